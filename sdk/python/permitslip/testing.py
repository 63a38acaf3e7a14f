"""A throwaway gate for tests, with approvers who do what the test tells them.

`pytest_plugins = ["permitslip.testing"]` gives the fixture `test_gate`.
"""

import asyncio
import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Self, TypeAlias

from . import _native
from ._gate import Gate
from ._outcome import Waiting
from ._request import Request, request_of, requests_of
from ._types import Arguments, text_of

__all__ = ["TestGate"]

Named: TypeAlias = Request | Waiting | str
"""A request, the answer of the call that waits for it, or its id."""

Source: TypeAlias = Gate | str | os.PathLike[str]
"""A program's own gate, or a policy file."""

_ALL = 2**31 - 1
_PAUSE = 0.01


class TestGate:
    """A real gate with your policy, and with keys and a store that go when it is closed.

    Its keys are random, so no other gate accepts its permits, tokens or votes. It never opens the
    keys or the store beside the policy file, or those that the environment names.

    Given a `Gate`, it takes that gate's policy file, and until it is closed, that gate and its
    tools use the throwaway keys and store. An operation that cannot be done raises `VoteError`.
    """

    __test__ = False

    def __init__(self, source: Source = "permitslip.toml") -> None:
        self.gate = source if isinstance(source, Gate) else Gate(source)
        self._real = self.gate._native
        if self._real.policy is None:
            raise ValueError("this gate names no policy file; give the test gate the file's path")
        self._kit = _native.TestGate(self._real.policy)
        self.gate._native = self._kit.gate
        self._restores = self.gate is source
        self.folder = Path(self._kit.folder)
        """Holds the keys and the store."""
        self.env = {"PERMITSLIP_KEYS": str(self._kit.keys), "PERMITSLIP_STORE": self._kit.store}
        """Makes a command, or a worker in another process, use this gate."""

    def close(self) -> None:
        """Deletes the keys and the store, and gives a program's gate its own back."""
        if self._restores:
            self.gate._native, self._restores = self._real, False
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def pending(self) -> list[Request]:
        """The requests that wait now, oldest first."""
        return requests_of(self._kit.pending(_ALL).wait())

    def waiting(self, count: int = 1, timeout: float = 60) -> list[Request]:
        """The oldest `count` requests, once so many wait. It may raise `TimeoutError`."""
        end = time.monotonic() + timeout
        while not _are_enough(self._kit.count(count).wait(), count, end):
            time.sleep(_PAUSE)
        return requests_of(self._kit.pending(count).wait())

    async def awaiting(self, count: int = 1, timeout: float = 60) -> list[Request]:
        """As `waiting`, in an event loop, such as the one that a worker runs in."""
        end = time.monotonic() + timeout
        while not _are_enough(await self._kit.count(count), count, end):
            await asyncio.sleep(_PAUSE)
        return requests_of(await self._kit.pending(count))

    def request(self, request: Named) -> Request:
        """A request as it stands now."""
        return request_of(self._kit.request(_id(request)).wait())

    def approve(
        self, *requests: Named, group: str | None = None, standing: timedelta | None = None
    ) -> None:
        """Casts the votes that the requests still need, or only those of one `group`.

        Each requirement is met by different people, and the user confirms where that is required.
        Each person signs once for up to 500 requests. With `standing`, all choose a standing
        approval that lasts so long.
        """
        seconds = None if standing is None else standing.total_seconds()
        self._kit.approve([_id(it) for it in requests], group, seconds).wait()

    def reject(self, *requests: Named, reason: str = "") -> None:
        """Rejects requests. The model is told the reason."""
        self._kit.reject([_id(it) for it in requests], reason).wait()

    def edit(self, request: Named, args: Arguments) -> Request:
        """Replaces all of a request's arguments, and gives the new request, which has no votes."""
        return request_of(self._kit.edit(_id(request), text_of(args)).wait())

    def expire(self, request: Named) -> None:
        """Ends a request as its deadline would. Other requests keep waiting."""
        self._kit.expire(_id(request)).wait()

    def add_approver(self, name: str, *groups: str) -> None:
        """Enrols an approver, whose votes an application can then pass on."""
        self._kit.add_approver(name, list(groups)).wait()

    def application_key(self, *agents: str) -> str:
        """A new key for `Gate.application`, which sees these agents' requests."""
        return str(json.loads(self._kit.application_key(list(agents)).wait()))

    def now(self) -> datetime:
        """The time by the gate's clock, which keeps running."""
        return datetime.fromtimestamp(self._kit.now() / 1000, UTC)

    def skip(self, length: timedelta) -> None:
        """Moves the gate's clock forward. Temporal and other processes keep the real time."""
        if length < timedelta():
            raise ValueError(f"the gate's clock only moves forward, and it is {self.now()} there")
        self._kit.skip(length.total_seconds())

    def skip_to(self, time: datetime) -> None:
        """Moves the gate's clock forward to a time, which needs a time zone."""
        # The clock counts whole milliseconds, and must not stop short of the time.
        self.skip(time - self.now() + timedelta(milliseconds=1))


def _id(request: Named) -> str:
    if isinstance(request, Request):
        return request.id
    id = request.request if isinstance(request, Waiting) else request
    if not isinstance(id, str):
        raise ValueError(f"{request!r} waits for no approval")
    return id


def _are_enough(found: str, count: int, end: float) -> bool:
    if int(found) < count and time.monotonic() > end:
        raise TimeoutError(f"only {found} of {count} requests wait")
    return int(found) >= count


if find_spec("pytest"):
    import pytest

    @pytest.fixture
    def test_gate() -> Iterator[Callable[[Source], TestGate]]:
        """Makes a `TestGate` from a program's gate or a policy file, and closes it afterwards."""
        with ExitStack() as gates:
            yield lambda source: gates.enter_context(TestGate(source))
