"""The permit that a running tool holds, and its check by a third party."""

import json
import os
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from . import _native
from ._caller import Caller, Conversation, caller_from_json, caller_to_json
from ._types import Arguments, text_of


class Permit:
    """Allows one attempt of one call. It exists only once its ledger entry is committed."""

    def __init__(self, native: _native.Permit, caller: Caller, conversation: Conversation) -> None:
        native.receive()
        self._native, self._conversation = native, conversation
        self.caller = caller
        """Who made the call."""

    @property
    def args(self) -> dict[str, Any]:
        """The arguments that were checked, as JSON values."""
        return dict(json.loads(self._native.args))

    @property
    def facts(self) -> dict[str, Any]:
        """The facts that the decision rests on."""
        return dict(json.loads(self._native.facts))

    @property
    def idempotency_key(self) -> str:
        """A key for the system that the tool acts on. It is the same on every attempt."""
        return self._native.call

    @property
    def attempt(self) -> int:
        """The attempt's number, from 1."""
        return self._native.attempt

    @property
    def signed(self) -> str:
        """The signed permit as JSON text, for a `Verifier` in any process."""
        return self._native.signed

    @property
    def ran_with(self) -> str | None:
        """The arguments as JSON text, if a redaction or an approver's edit changed them."""
        return self._native.args if self._native.changed else None


running: ContextVar[Permit | None] = ContextVar("permitslip.permit", default=None)


def current_permit() -> Permit:
    """The permit of the gated tool that calls this."""
    if permit := running.get():
        return permit
    raise _native.PermitError("no gated tool is running here")


@dataclass(frozen=True)
class VerifiedPermit:
    """What the gate signed. It runs nothing."""

    call: str
    caller: Caller
    step: str
    attempt: int
    policy_version: str | None


class Expected(TypedDict, total=False):
    """What else a permit must fit."""

    caller: Caller
    approved_for: tuple[str, int]
    """The step and the attempt."""
    policy_version: str
    observed: bool
    """Whether a permit that was given in observe mode will do."""


class Verifier:
    """Checks permits with a gate's public keys, or with a file that has one on each line.

    That proves authority, not single use: see `Gate.redeem`.
    """

    def __init__(self, keys: str | os.PathLike[str] | Iterable[str]) -> None:
        is_file = isinstance(keys, str | os.PathLike)
        self._keys = _native.Keys.load(keys) if is_file else _native.Keys(list(keys))  # type: ignore[arg-type]

    def verify(
        self, permit: str, tool: str, args: Arguments, **expected: Unpack[Expected]
    ) -> VerifiedPermit:
        """Raises `PermitError` unless `permit` allows `tool` to run now with exactly `args`."""
        return verified(self._keys.verify(permit, intent(tool, args, expected)))


def intent(
    tool: str, args: Arguments, expected: Expected, executor: dict[str, str] | None = None
) -> _native.Intent:
    if unknown := expected.keys() - Expected.__annotations__.keys():
        raise TypeError(f"a permit cannot be checked for {', '.join(sorted(unknown))}")
    parts = {"tool": tool, "observed": False, "executor": executor, **expected}
    if caller := expected.get("caller"):
        parts["caller"] = caller_to_json(Caller(caller.agent, caller.user, caller.session))
    if approved := expected.get("approved_for"):
        parts["approved_for"] = {"step_index": approved[0], "attempt": approved[1]}
    return _native.Intent(text_of(parts), text_of(args))


def verified(text: str) -> VerifiedPermit:
    fields = json.loads(text)
    return VerifiedPermit(**fields | {"caller": caller_from_json(fields["caller"])})
