"""The gate, in this process."""

import atexit
import inspect
import json
import os
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, ParamSpec, Self, TypeVar, Unpack, overload

from . import _native
from ._application import Application
from ._call import FOR_EVER, Facts, Spec
from ._caller import Own
from ._permit import Expected, VerifiedPermit, intent, verified
from ._tool import AsyncTool, Tool
from ._types import Arguments

P = ParamSpec("P")
R = TypeVar("R")

atexit.register(_native.wait_for_detached)


class Gate:
    """The gate of the project that `policy` lies in. It opens when it is first used.

    It then makes the file the active policy, if that differs from the last one that a worker
    applied. With `policy=None` it applies nothing, and uses the current folder's set-up.
    `PERMITSLIP_KEYS` and `PERMITSLIP_STORE` override where the keys and the store are.

    `namespace` scopes `once_per` keys. On Temporal, the workflow's namespace takes its place.
    """

    def __init__(
        self, policy: str | os.PathLike[str] | None = "permitslip.toml", namespace: str = "default"
    ) -> None:
        self._native = _native.Gate(policy)
        self.namespace = namespace

    def tool(
        self,
        caller: Own | None = None,
        *,
        name: str | None = None,
        facts: Facts | None = None,
        idempotent: bool = False,
        lease: float | None = None,
    ) -> "Decorator":
        """A decorator that lets a function run only with a permit, and only on its arguments.

        Args:
            caller: Who calls, unless each call says.
            name: The tool's name in the policy. The default is the function's.
            facts: Reads what rules see as `facts`. It runs before each decision, so it must change
                nothing.
            idempotent: Whether running twice with one idempotency key has the effect of running
                once. Only then is an attempt that never reported tried again.
            lease: Seconds until an attempt that has not reported counts as unknown; 300 by default.
        """
        if inspect.isfunction(caller) and inspect.signature(caller).parameters:
            raise TypeError("write `@gate.tool()`; a function that gives the caller takes nothing")
        spec = Spec(name or "", facts=facts, idempotent=idempotent, lease=lease)
        return Decorator(self, spec, caller)

    def decided(self, request: str, wait: float | None = None) -> bool:
        """Waits until a request no longer does, or for `wait` seconds, and says whether it is so.

        Make its call again to learn how it ended.
        """
        return _is_closed(self._native.wait(request, FOR_EVER if wait is None else wait).wait())

    async def adecided(self, request: str, wait: float | None = None) -> bool:
        """As `decided`, in an event loop."""
        return _is_closed(await self._native.wait(request, FOR_EVER if wait is None else wait))

    def application(self, key: str) -> Application:
        """Lets the application that has this key read its agents' requests, and pass on people's
        votes. To vote, this process must hold the record key."""
        return Application(self, key)

    def public_keys(self) -> list[str]:
        """The keys that sign permits, for a `Verifier`."""
        return list(json.loads(self._native.public_keys().wait()))

    def redeem(
        self, permit: str, tool: str, args: Arguments, **expected: Unpack[Expected]
    ) -> VerifiedPermit:
        """Verifies a permit and uses it up, so that of all executors shown it, one acts."""
        return verified(self._native.redeem(permit, intent(tool, args, expected)).wait())

    async def aredeem(
        self, permit: str, tool: str, args: Arguments, **expected: Unpack[Expected]
    ) -> VerifiedPermit:
        """As `redeem`, in an event loop."""
        return verified(await self._native.redeem(permit, intent(tool, args, expected)))

    def __deepcopy__(self, memo: object) -> Self:
        # Frameworks copy their agents. The copies share the gate.
        return self


@dataclass(frozen=True)
class Decorator:
    """What `Gate.tool` gives."""

    gate: Gate
    spec: Spec
    caller: Own | None

    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]]) -> AsyncTool[P, R]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, function: Callable[P, R]) -> Tool[P, R]: ...
    def __call__(self, function: Callable[..., Any]) -> Tool[..., Any] | AsyncTool[..., Any]:
        kind = AsyncTool if inspect.iscoroutinefunction(function) else Tool
        spec = replace(self.spec, name=self.spec.name or function.__name__)
        return kind(self.gate, function, spec, self.caller)


def _is_closed(state: str) -> bool:
    return json.loads(state) is not None
