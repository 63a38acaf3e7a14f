"""A Python workflow and a Python tool on Temporal.

Between turns the worker's activities are held. Resuming sends the approval workflow a signal that
claims approval, or resets a run that has ended.
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from temporalio.service import RPCError
from temporalio.worker import (
    ActivityInboundInterceptor,
    Interceptor,
    WorkflowInboundInterceptor,
    WorkflowOutboundInterceptor,
)

from cluster import Queue, Run, wait
from door import AGENT, USER, Door, Message, Turn
from flows import Agent, Step
from permitslip import Caller, Gate
from permitslip.temporal import Tools
from permitslip.temporal._protocol import DISPATCH, RETRY, SIGNAL, THAWED, raw, read
from stage import Stage, until


class Meddler(Interceptor):
    """Holds activities until `open` is set, and changes what dispatches say."""

    def __init__(self) -> None:
        self.open, self.changes = asyncio.Event(), dict[str, Any]()

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        class Held(ActivityInboundInterceptor):
            async def execute_activity(_, input: Any) -> Any:
                await self.open.wait()
                return await next.execute_activity(input)

        return Held(next)

    def workflow_interceptor_class(self, input: object) -> type[WorkflowInboundInterceptor]:
        class Outbound(WorkflowOutboundInterceptor):
            def start_activity(it, input: Any) -> Any:
                if input.activity == DISPATCH and self.changes:
                    input.args = [raw(read(input.args[0]) | self.changes)]
                return it.next.start_activity(input)

        class Inbound(WorkflowInboundInterceptor):
            def init(it, outbound: WorkflowOutboundInterceptor) -> None:
                it.next.init(Outbound(outbound))

        return Inbound


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.meddler = Meddler()
        self.queue = Queue(**self.client_options())
        self.gate = Gate(stage.policy)
        # Opening applies the policy file. Left to the worker, that could undo a test's revision.
        self.gate.public_keys()
        self.start_worker()

    def start_worker(self) -> None:
        options = self.worker_options(self.gate)
        self.queue.worker(interceptors=[self.meddler], **options)

    def client_options(self) -> dict[str, Any]:
        return {}

    def worker_options(self, gate: Gate) -> dict[str, Any]:
        refund = gate.tool(name="refund", facts=self.stage.bank.facts)(self.stage.bank.pay)
        return {"workflows": [Agent], "plugins": [Tools(gate, refund)]}

    def step(self, args: dict[str, Any]) -> Step:
        return Step(json.dumps(args))

    def let_work(self, may: bool) -> None:
        async def switch() -> None:
            self.meddler.open.set() if may else self.meddler.open.clear()

        wait(switch())

    def ask(self, args: dict[str, Any]) -> Turn:
        self.let_work(True)
        return self.turn(self.queue.start([self.step(args)]))

    def chat(self, message: Message) -> Turn:
        self.let_work(True)
        caller = Caller(AGENT, message.user, message.session)
        step = replace(
            self.step(message.args), args=message.text, caller=caller, said=[message.text]
        )
        return self.turn(self.queue.start([step]))

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        self.meddler.changes = {"caller": {"agent": "support", "user": user}}
        self.meddler.changes |= {"args": json.dumps(args)} if args else {}
        for request, child in self.children(saved).items():
            with suppress(RPCError):
                wait(child.handle.signal(SIGNAL, {"request": request, "approved": True}))
        if saved.describe().workflow_execution_info.HasField("close_time"):
            saved.reset_after("WORKFLOW_EXECUTION_STARTED")
        self.let_work(True)
        return self.turn(saved)

    def notice(self, turn: Turn) -> str:
        self.let_work(True)
        try:
            return str(wait(turn.saved.handle.query("waiting")))
        finally:
            self.let_work(False)

    def turn(self, run: Run) -> Turn:
        try:
            return until("the call ends or waits", lambda: self.standing(run))
        finally:
            self.let_work(False)

    def standing(self, run: Run) -> Turn | None:
        with suppress(TimeoutError):
            return Turn(wait(asyncio.wait_for(run.handle.result(), 0.3))[0], run)
        children = {request: child.describe() for request, child in self.children(run).items()}
        if self.stage.is_down:
            for state in [run.describe(), *children.values()]:
                for activity in state.pending_activities:
                    if (failure := activity.last_failure.application_failure_info).type == RETRY:
                        return Turn(failure.details.payloads[0].data.decode(), run)
            return None
        if self.stage.is_frozen:
            waits_for = [it.activity_type.name for it in run.describe().pending_activities]
            return Turn(None, run) if THAWED in waits_for else None
        for request, child in children.items():
            is_busy = child.pending_activities or child.HasField("pending_workflow_task")
            if not is_busy and request in self.stage.pending():
                return Turn(None, run)
        return None

    def children(self, run: Run) -> dict[str, Run]:
        """The run's approval workflows, by request."""
        ids = [it.workflow_id for it in run.describe().pending_children if it.run_id]
        return {id.removeprefix("permitslip-approval-"): Run(run.client, id) for id in ids}

    def close(self) -> None:
        self.queue.close()
