"""One call on its way: dispatch, wait for approval, dispatch again, and settle if need be."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError

from .. import _native
from .._outcome import Outcome, outcome_of
from ._handover import attempted, cause_of, result_text, schedule_of, start_once
from ._protocol import APPROVAL, DISPATCH, FINISH, SETTLE, THAWED, length_of, raw, raw_text, read
from ._waits import BOOKKEEPING, PAUSE, Waiter, now

TIMEOUT = timedelta(seconds=60)
"""How long one attempt may take, unless the call says otherwise."""

_GRACE = 30
"""How many seconds past a request's deadline a call waits for the approval workflow."""

_CANCELLED = "the call was cancelled"


class Flight(Waiter):
    def __init__(self, dispatch: dict[str, Any], options: dict[str, Any]) -> None:
        super().__init__()
        self._dispatch, self._input = dispatch, raw(dispatch)
        self.size = len(self._input.payload.data)
        self._label = _native.label(dispatch["tool"])
        # By default a cancelled activity returns while its tool still runs.
        shared: dict[str, Any] = {
            "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            "result_type": RawValue,
        }
        self._options: dict[str, Any] = (
            options | shared | {"summary": options.get("summary") or self._label}
        )
        self._gate_options = self._options
        if dispatch["timeout"]:
            # The options are an existing activity's, whose task queue need not have a gate.
            own = {"start_to_close_timeout": TIMEOUT, "summary": f"authorize {self._label}"}
            self._gate_options = shared | own
        self._queue: str | None = self._gate_options.get("task_queue")
        self._retries: _native.Retries | None = None

    async def fly(self) -> Outcome:
        while True:
            await self.make_room(self.size)
            if self.cancellation:
                return await self._settle(_CANCELLED)
            try:
                started = workflow.start_activity(DISPATCH, self._input, **self._gate_options)
                [(kind, answer)] = read(await self.until(started, interrupt=True)).items()
            except ActivityError as error:
                return await self._give_up(cause_of(error))
            except asyncio.CancelledError as cancellation:
                self.cancellation = self.cancellation or cancellation
                continue
            if kind == "ended":
                return outcome_of(answer)
            self._dispatch["step"] = answer["step"]
            if kind == "frozen":
                await self._wait_for_thaw()
            elif kind == "escalated":
                advanced = await self.unless_cancelled(self._wait_for_votes(answer)) or {}
                if "refused" in advanced:
                    return outcome_of(advanced)
                self._dispatch["token"] = advanced.get("approved")
            elif (outcome := await self._hand_over(answer)) is not None:
                return outcome
            self._input = raw(self._dispatch)

    async def _wait_for_votes(self, escalated: dict[str, Any]) -> dict[str, Any] | None:
        """The approval workflow's answer. Without one, the next dispatch asks the store.

        Nothing here cancels that workflow. Settling the call closes the request, which ends it.
        """
        child = asyncio.create_task(
            workflow.execute_child_workflow(
                APPROVAL,
                raw({"request": escalated["request"], "until": None}),
                id=_native.approval_id(escalated["request"]),
                task_queue=self._queue,
                result_type=RawValue,
                static_summary=f"{self._label} waits for approval",
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
                # A reset starts the same request's workflow again.
                id_reuse_policy=WorkflowIDReusePolicy.TERMINATE_IF_RUNNING,
            )
        )
        child.add_done_callback(_has_answer)
        await workflow.wait([child], timeout=max(escalated["deadline"] - now(), 0) / 1000 + _GRACE)
        if _has_answer(child):
            advanced = read(child.result())
            return None if advanced == "void" else dict(advanced)
        await workflow.sleep(PAUSE)
        return None

    async def _wait_for_thaw(self) -> None:
        """However this ends, the next dispatch asks the store."""
        options: dict[str, Any] = {**BOOKKEEPING, **self._about("wait to thaw")}
        with suppress(ActivityError, asyncio.CancelledError):
            started = workflow.start_activity(THAWED, raw(self._dispatch["tool"]), **options)
            await self.until(started, interrupt=True)

    async def _hand_over(self, fields: dict[str, Any]) -> Outcome | None:
        """Uses one permit of an existing activity. `None` means: dispatch the call again."""
        retries = self._retries = self._retries or _native.Retries(schedule_of(self._options))
        handover = _native.Handover(json.dumps(fields))
        await self.make_room(self.size * (1 + fields["respelt"]))
        window, ended = json.loads(retries.window(handover, now())), json.dumps("unused")
        if window and not self.cancellation:
            name, queue = self._dispatch["tool"], self._queue or workflow.info().task_queue
            try:
                started = start_once(name, handover, fields, window, queue, self._options)
                ended = json.dumps({"done": result_text(await self.until(started, interrupt=True))})
            except ActivityError as error:
                ended = json.dumps(attempted(error))
            except asyncio.CancelledError:
                ended = json.dumps({"broken": _CANCELLED})
        judged = retries.judge(handover, ended, now())
        if judged is None:
            return await self._give_up(json.loads(ended)["failed"]["cause"])
        finish, next = judged
        if ending := await self.keep_books(FINISH, raw_text(finish), **self._about("record")):
            return outcome_of(ending)
        pause = length_of(json.loads(retries.pause(next, now())))
        if pause is None:
            return await self._give_up("its activity is not tried again")
        await self.unless_cancelled(workflow.sleep(pause))
        return None

    async def _give_up(self, cause: str) -> Outcome:
        reason = _CANCELLED if self.cancellation else f"the call was given up: {cause}"
        return await self._settle(reason)

    async def _settle(self, reason: str) -> Outcome:
        """Stops further permits and learns what happened, which only the store knows."""
        input = raw({"dispatch": self._dispatch, "reason": reason})
        return outcome_of(await self.keep_books(SETTLE, input, **self._about("settle")))

    def _about(self, verb: str) -> dict[str, Any]:
        return {"task_queue": self._queue, "summary": f"{verb} {self._label}"}


def _has_answer(child: "asyncio.Future[Any]") -> bool:
    return child.done() and not child.cancelled() and child.exception() is None
