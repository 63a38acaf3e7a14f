"""Waiting for the gate's work in an event loop."""

import asyncio
from typing import TypeVar
from weakref import WeakKeyDictionary

from . import _native

T = TypeVar("T")


class _Waiters:
    """The jobs that one event loop waits for."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.bell, self.by_key = _native.Bell(), dict[int, asyncio.Future[None]]()
        loop.add_reader(self.bell.fileno(), self._wake)

    def _wake(self) -> None:
        for key in self.bell.woken():
            if (waiter := self.by_key.get(key)) and not waiter.done():
                waiter.set_result(None)


_loops = WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]()


async def awaited(job: "_native.Job[T]") -> T:
    """The job's answer."""
    loop, key = asyncio.get_running_loop(), id(job)
    waiters = _loops.get(loop) or _loops.setdefault(loop, _Waiters(loop))
    try:
        while (answer := job.poll(waiters.bell, key)) is None:
            waiters.by_key[key] = loop.create_future()
            await waiters.by_key[key]
        return answer
    finally:
        waiters.by_key.pop(key, None)
        job.leave()
