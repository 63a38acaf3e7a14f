"""Carries out the commands of the gate's `CallDriver`, which holds the protocol of one call.

One more turn of the event loop can reorder parallel branches and so break the replay of running
workflows. Keep each command's awaits as they are.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from pydantic_core import to_json
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError

from .. import _native
from .._outcome import Outcome, Waiting, outcome_of, waiting_of
from ._existing import cause_of, failure_of, result_text, start_once
from ._protocol import APPROVAL, DISPATCH, FINISH, SETTLE, THAWED, duration, length_of, raw, read
from ._sessions import default_session
from ._waits import BOOKKEEPING, Waiter, run_state

TIMEOUT = timedelta(seconds=60)
"""How long one attempt may take, unless the call says otherwise."""


class CallRunner(Waiter):
    def __init__(
        self,
        dispatch: dict[str, Any],
        said: list[str],
        options: dict[str, Any],
        on_waiting: Callable[[Waiting], object] | None,
    ) -> None:
        super().__init__()
        self._on_waiting = on_waiting
        label = _native.label(dispatch["tool"])
        # By default a cancelled activity returns while its tool still runs.
        shared: dict[str, Any] = {
            "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            "result_type": RawValue,
        }
        self._options: dict[str, Any] = (
            options | shared | {"summary": options.get("summary") or label}
        )
        self._gate_options = self._options
        if dispatch["timeout"]:
            # The options are an existing activity's, whose task queue need not have a gate.
            own = {"start_to_close_timeout": TIMEOUT, "summary": f"authorize {label}"}
            self._gate_options = shared | own
        self._queue: str | None = self._gate_options.get("task_queue")
        start = {
            "dispatch": dispatch,
            "size": len(to_json(dispatch)),
            "session": default_session(),
            "said": said,
            "schedule": _schedule_of(options),
            "gate_queue": self._queue or workflow.info().task_queue,
            "current_run_id": workflow.info().run_id,
        }
        self._driver = _native.CallDriver(to_json(start))

    async def run(self) -> Outcome:
        event: object = "started"
        while True:
            match json.loads(self._driver.next(to_json(event), self.status(), run_state())):
                case {"dispatch": dispatch}:
                    event = await self._dispatch(dispatch)
                case {"wait_for_approval": command}:
                    pending = command.pop("pending", None)
                    if pending and self._on_waiting:
                        self._on_waiting(waiting_of(pending))
                    answer = await self.unless_cancelled(self._approval(**command))
                    event = {"approval_ended": answer} if answer else {"failed": "no answer"}
                case {"wait_for_thaw": command}:
                    await self._wait_for_thaw(**command)
                    event = "woke"
                case {"run_activity": command}:
                    event = {"activity_ended": await self._run_activity(command)}
                case {"finish": command}:
                    event = await self._keep_books(FINISH, "finished", **command)
                case {"settle": command}:
                    event = await self._keep_books(SETTLE, "settled", **command)
                case {"sleep": {"duration": length, "cancellable": cancellable}}:
                    await self.sleep(length_of(length), cancellable=cancellable)
                    event = "woke"
                case command:
                    return outcome_of(command["return"])

    async def _dispatch(self, dispatch: object) -> object:
        if self.cancellation:
            return {"failed": "cancelled"}
        try:
            started = workflow.start_activity(DISPATCH, raw(dispatch), **self._gate_options)
            return {"dispatched": read(await self.until(started, interrupt=True))}
        except ActivityError as error:
            return {"failed": cause_of(error)}
        except asyncio.CancelledError as cancellation:
            self.cancellation = self.cancellation or cancellation
            return {"failed": "cancelled"}

    async def _approval(
        self, workflow_id: str, input: object, timeout: dict[str, int], summary: str
    ) -> object:
        """Nothing here cancels the child. Settling the call closes the request, which ends it."""
        child = asyncio.create_task(
            workflow.execute_child_workflow(
                APPROVAL,
                raw(input),
                id=workflow_id,
                task_queue=self._queue,
                result_type=RawValue,
                static_summary=summary,
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
                # A reset starts the same request's workflow again.
                id_reuse_policy=WorkflowIDReusePolicy.TERMINATE_IF_RUNNING,
            )
        )
        child.add_done_callback(_has_answer)
        await workflow.wait([child], timeout=length_of(timeout).total_seconds())
        return read(child.result()) if _has_answer(child) else None

    async def _wait_for_thaw(self, tool: str, summary: str) -> None:
        with suppress(ActivityError, asyncio.CancelledError):
            started = workflow.start_activity(THAWED, raw(tool), **self._bookkeeping(summary))
            await self.until(started, interrupt=True)

    async def _run_activity(self, command: dict[str, Any]) -> object:
        try:
            started = start_once(command, self._options)
            return {"completed": result_text(await self.until(started, interrupt=True))}
        except ActivityError as error:
            return failure_of(error)
        except asyncio.CancelledError:
            return {"aborted": "the call was cancelled"}

    async def _keep_books(self, name: str, event: str, input: object, summary: str) -> object:
        try:
            started = workflow.start_activity(name, raw(input), **self._bookkeeping(summary))
            return {event: read(await self.until(started, interrupt=False))}
        except ActivityError as error:
            return {"failed": cause_of(error)}

    def _bookkeeping(self, summary: str) -> dict[str, Any]:
        return {**BOOKKEEPING, "task_queue": self._queue, "summary": summary}


def _schedule_of(options: dict[str, Any]) -> object:
    """The call's options as the driver's `Schedule`."""
    policy: RetryPolicy = options.get("retry_policy") or RetryPolicy()
    return {
        "initial_interval": duration(policy.initial_interval),
        "backoff_coefficient": policy.backoff_coefficient,
        "maximum_interval": duration(policy.maximum_interval),
        "maximum_attempts": policy.maximum_attempts,
        "non_retryable": list(policy.non_retryable_error_types or ()),
        "schedule_to_start": duration(options.get("schedule_to_start_timeout") or None),
        "schedule_to_close": duration(options.get("schedule_to_close_timeout") or None),
    }


def _has_answer(child: "asyncio.Future[Any]") -> bool:
    return child.done() and not child.cancelled() and child.exception() is None
