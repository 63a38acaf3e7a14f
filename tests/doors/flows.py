"""Workflows that make the calls that a test plans, in place of a model's, and existing activities.

Temporal's sandbox imports this anew for each run.
"""

import asyncio
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.common import RetryPolicy

from permitslip import Caller, Waiting
from permitslip.temporal import call, call_activity

CALLER = Caller("support", "customer-7")


def announce(waiting: Waiting) -> None:
    """Lets the query `waiting` give every request that the workflow was told of."""
    earlier = workflow.get_query_handler("waiting") or list
    workflow.set_query_handler("waiting", lambda: [*earlier(), waiting])


@dataclass
class Step:
    """One call. In `args`, `{pad}` stands for `pad` letters of two bytes each."""

    args: str
    tool: str = "refund"
    inputs: list[Any] | None = None
    """With these, it is a call of the activity `Payments.refund`."""
    pad: int = 0
    timeout: float = 60
    heartbeat: float = 0
    attempts: int = 0
    task_queue: str | None = None
    caller: Caller = CALLER
    said: list[str] = field(default_factory=list)

    async def make(self) -> str:
        quick = timedelta(milliseconds=100)
        options: dict[str, Any] = {
            "start_to_close_timeout": timedelta(seconds=self.timeout),
            "heartbeat_timeout": timedelta(seconds=self.heartbeat),
            "retry_policy": RetryPolicy(quick, 1, quick, self.attempts),
            "task_queue": self.task_queue,
            "on_waiting": announce,
        }
        caller = replace(self.caller, said=self.said)
        try:
            if self.inputs is None:
                args = self.args.replace("{pad}", "é" * self.pad)
                return (await call(caller, self.tool, args, provider_id="1", **options)).message()
            return (await call_activity(caller, Payments.refund, *self.inputs, **options)).message()
        except asyncio.CancelledError as cancelled:
            return f"Cancelled. {cancelled.outcome.message()}"


@workflow.defn
class Agent:
    """Makes its calls in parallel, and gives what the model would be told of each."""

    @workflow.run
    async def run(self, steps: list[Step]) -> list[str]:
        if len(steps) == 1:
            return [await steps[0].make()]
        return list(await asyncio.gather(*(step.make() for step in steps)))


class Payments:
    """An activity that was written before the gate."""

    def __init__(self, bank: Any) -> None:
        self.bank = bank

    @activity.defn
    async def refund(self, cents: int, note: str | None = None, quirk: str | None = None) -> str:
        """Pays money back."""
        return self.bank.pay(cents, note, quirk)


@workflow.defn
class Relay:
    """Makes its first call, and leaves the others to a child or to its own next run."""

    @workflow.run
    async def run(self, plan: list[tuple[Step, str]]) -> str:
        (step, then), *rest = plan
        told = await step.make()
        match then:
            case "continue":
                workflow.continue_as_new(rest)
            case "child":
                return await workflow.execute_child_workflow(Relay.run, rest)
        return told
