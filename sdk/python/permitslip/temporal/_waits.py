"""How workflow code waits. A cancellation is noted, and the waiter decides what it stops."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError

from .. import _native
from ._protocol import read

T = TypeVar("T")

PAUSE = timedelta(seconds=1)
"""The pause before something that ended abnormally is started again."""

BOOKKEEPING = workflow.ActivityConfig(
    start_to_close_timeout=timedelta(seconds=10),
    retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10)),
)
"""The options of an activity that only talks to the store: short, and retried for ever."""


@dataclass
class Run:
    """What the calls of one run share. It follows from the run's own steps, so a replay agrees."""

    calls: _native.Calls = field(default_factory=_native.Calls)
    task_time: int = 0
    scheduled: int = 0
    """The bytes that calls have scheduled in the workflow task of `task_time`."""


_runs = WeakKeyDictionary[asyncio.AbstractEventLoop, Run]()


def this_run() -> Run:
    return _runs.setdefault(asyncio.get_running_loop(), Run())


def now() -> int:
    """The workflow's time in milliseconds."""
    return workflow.time_ns() // 1_000_000


class Waiter:
    """One line of work, which goes on to an orderly end when its task is cancelled."""

    def __init__(self) -> None:
        self.cancellation: asyncio.CancelledError | None = None

    async def until(self, work: "asyncio.Future[T]", *, interrupt: bool) -> T:
        """Waits for the end of `work`. With `interrupt`, it is asked to stop on a cancellation."""
        while not work.done():
            try:
                if interrupt and self.cancellation:
                    # An answer that came with the cancellation would be lost. Let it arrive first.
                    await workflow.wait_condition(lambda: True)
                    interrupt = False
                    work.cancel()
                await workflow.wait([work])
            except asyncio.CancelledError as cancellation:
                self.cancellation = self.cancellation or cancellation
        return work.result()

    async def unless_cancelled(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Waits for `work`, unless there is a cancellation before it ends."""
        if self.cancellation:
            work.close()
            return None
        try:
            return await work
        except asyncio.CancelledError as cancellation:
            self.cancellation = cancellation
            return None

    async def sleep(self, length: timedelta) -> None:
        """Nothing cuts this short."""
        await self.until(asyncio.create_task(workflow.sleep(length)), interrupt=False)

    async def keep_books(self, name: str, input: RawValue, **options: Any) -> Any:
        """Runs an activity until it answers. Nothing cancels this."""
        while True:
            await self.make_room(len(input.payload.data))
            options = {**BOOKKEEPING, **options, "result_type": RawValue}
            try:
                started = workflow.start_activity(name, input, **options)
                return read(await self.until(started, interrupt=False))
            except ActivityError:
                await self.sleep(PAUSE)

    async def make_room(self, size: int) -> None:
        """Waits for a workflow task with room for so many bytes: this one, unless it is full."""
        run = this_run()
        while True:
            if run.task_time != workflow.time_ns():
                run.task_time, run.scheduled = workflow.time_ns(), 0
            if run.scheduled == 0 or run.scheduled + size <= _native.BYTES_PER_TASK:
                run.scheduled += size
                return
            await self.sleep(timedelta(milliseconds=1))
