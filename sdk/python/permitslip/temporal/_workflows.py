"""The two workflows. They pass on what they see, and the gate decides."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import FailureError

from .. import _native
from ._protocol import ADVANCE, APPROVAL, FINISH, LATE, QUERY, SIGNAL, raw, read
from ._waits import PAUSE, Waiter, now

_QUICK = timedelta(seconds=2)
"""How long the gate may hold up a workflow task."""


@workflow.defn(name=APPROVAL, sandboxed=False)
class Approval:
    """Waits for one request."""

    @workflow.init
    def __init__(self, waiting: RawValue) -> None:
        self._waiting: dict[str, Any] = read(waiting)
        self._signals: list[str] = []
        self._waiter = Waiter()

    @workflow.run
    async def run(self, waiting: RawValue) -> RawValue:
        event: object = "opened"
        while True:
            advance = {"request": self._waiting["request"], "event": event, "time": now()}
            answer = await self._advance(raw(advance))
            self._waiting["until"] = None if answer == "void" else answer.get("wait_until")
            if self._waiting["until"] is None:
                return raw(answer)
            event = await self._waiter.unless_cancelled(self._next_event()) or "cancelled"

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        """Takes any payloads, because a handler that cannot would wedge the workflow."""
        data = payloads[0].payload.data if name == SIGNAL and payloads else b""
        if len(data) <= _native.MAX_SIGNAL and self._waiting["request"].encode() in data:
            with suppress(UnicodeDecodeError):
                self._signals.append(data.decode())

    @workflow.query(name=QUERY)
    def state(self) -> RawValue:
        return raw(self._waiting)

    async def _advance(self, input: RawValue) -> Any:
        """A local activity saves a round through the server. Its retries would hold the workflow's
        task and grow the history, so after one failure an ordinary activity takes over."""
        once = workflow.start_local_activity(
            ADVANCE,
            input,
            result_type=RawValue,
            schedule_to_close_timeout=_QUICK,
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        with suppress(FailureError):
            return read(await self._waiter.until(once, interrupt=False))
        return await self._waiter.keep_books(ADVANCE, input)

    async def _next_event(self) -> object:
        def is_stirred() -> bool:
            return bool(self._signals) or workflow.info().is_continue_as_new_suggested()

        if not is_stirred():
            # The gate's clock may be behind the workflow's.
            seconds = max((self._waiting["until"] - now()) / 1000, PAUSE.total_seconds())
            try:
                await workflow.wait_condition(is_stirred, timeout=seconds)
            except TimeoutError:
                return "timer"
        if not self._signals:
            workflow.continue_as_new(raw(self._waiting))
        batch = self._signals[: _native.SIGNALS_AT_ONCE]
        del self._signals[: len(batch)]
        return {"signals": batch}


@workflow.defn(name=LATE, sandboxed=False)
class LateReport:
    """Carries a result that came too late for its workflow to a worker with a gate."""

    @workflow.run
    async def run(self, finish: RawValue) -> None:
        await Waiter().keep_books(FINISH, finish)
