"""How a call ends, and what a tool says when it fails."""

import json
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, TypeVar

from pydantic import TypeAdapter

from . import _native

T = TypeVar("T")


@dataclass(frozen=True)
class Done:
    """The tool did its work."""

    json: str | None
    """Its result as JSON text, unless `omitted` says why that is not at hand."""
    ran_with: str | None = None
    """The arguments that ran, as JSON text, if a redaction or an approver's edit changed them."""
    omitted: str | None = None
    """`too_large`, `erased`, `unreported`, `handed_over` or `discarded`."""

    @property
    def result(self) -> Any:
        """The result as JSON values. If it was omitted, this raises `LookupError`."""
        return json.loads(self._text())

    def parse(self, kind: type[T]) -> T:
        """The result as the tool's own type."""
        return TypeAdapter(kind).validate_json(self._text())

    def message(self) -> str:
        """What to tell the model."""
        result = {"Err": self.omitted} if self.json is None else {"Ok": self.json}
        return _message(done={"result": result, "ran_with": self.ran_with})

    def _text(self) -> str:
        if self.json is None:
            raise LookupError(self.message())
        return self.json


@dataclass(unsafe_hash=True)
class Refused(Exception):
    """The tool did not run: the call was denied, rejected or withdrawn, or it expired."""

    code: str
    """A stable code, such as `permitslip.rejected` or `oap.limit_exceeded`."""
    reason: str

    def message(self) -> str:
        """What to tell the model."""
        return _message(refused={"code": self.code, "message": self.reason})

    def __str__(self) -> str:
        return f"{self.reason} ({self.code})"


@dataclass(unsafe_hash=True)
class Failed(Exception):
    """The tool ran and failed."""

    error: str

    def message(self) -> str:
        """What to tell the model."""
        return _message(failed=self.error)

    def __str__(self) -> str:
        return self.error


@dataclass(unsafe_hash=True)
class Unknown(Exception):
    """The tool started and never reported. A person must find out, and resolve the call."""

    call: str

    def message(self) -> str:
        """What to tell the model."""
        return _message(unknown=self.call)

    def __str__(self) -> str:
        return self.message().removeprefix("Unknown: ")


Outcome: TypeAlias = Done | Refused | Failed | Unknown


@dataclass(frozen=True)
class Waiting:
    """The call has not ended. Make it again, with the same run and step, to see how it stands."""

    request: str | None
    """The request that waits for votes. Without one, an operator has frozen the tool."""
    url: str | None = field(default=None, compare=False)
    """The request's page in the inbox."""
    reasons: tuple[str, ...] = field(default=(), compare=False)
    """Every reason why the call needs approval."""

    def message(self) -> str:
        """What to tell the model or the user."""
        why = f"request {self.request} needs approval" if self.request else "the tool is frozen"
        message = f"Waiting, and nothing was done yet: {why}."
        if self.reasons:
            message += f" Why: {'; '.join(it.rstrip('.') for it in self.reasons)}."
        return f"{message} The request is at {self.url} in the inbox." if self.url else message


class ToolError(Exception):
    """A tool's failure, with what is known about its effect.

    Any other exception says nothing about the effect, so it leaves the call's outcome unknown.
    """

    kind = "failed"

    @classmethod
    def retry(cls, cause: str) -> Self:
        """Nothing happened, and another attempt may succeed."""
        return cls._of("retry", cause)

    @classmethod
    def declined(cls, cause: str) -> Self:
        """Nothing happened, and no attempt will succeed. The call's budget is given back."""
        return cls._of("declined", cause)

    @classmethod
    def failed(cls, cause: str) -> Self:
        """It failed for good, perhaps half done. The call's budget stays used."""
        return cls(cause)

    @classmethod
    def _of(cls, kind: str, cause: str) -> Self:
        error = cls(cause)
        error.kind = kind
        return error


class InvalidArguments(Exception):
    """Raised by a facts function when the arguments name nothing. The call is denied."""


def outcome_of(outcome: dict[str, Any]) -> Outcome:
    """Reads the gate's `Outcome`."""
    match outcome:
        case {"done": {"result": result} as done}:
            return Done(result.get("Ok"), done.get("ran_with"), result.get("Err"))
        case {"refused": why}:
            return Refused(why["code"], why["message"])
        case {"failed": error}:
            return Failed(error)
    return Unknown(outcome["unknown"])


def waiting_of(fields: dict[str, Any]) -> Waiting:
    return Waiting(fields["request"], fields.get("url"), tuple(fields.get("reasons", ())))


def waiting_to_json(waiting: Waiting) -> dict[str, Any]:
    """What a framework keeps with a paused call."""
    return {"request": waiting.request, "url": waiting.url, "reasons": list(waiting.reasons)}


def changed(args: str) -> str:
    return f"{_native.CHANGED} {args}"


def _message(**outcome: Any) -> str:
    return _native.message(json.dumps(outcome))
