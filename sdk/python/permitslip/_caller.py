"""Who makes a call, and in which conversation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar

C = TypeVar("C")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True)
class Caller:
    """Who makes a call. The application says so; the model never does."""

    agent: str
    """The agent whose passport is checked."""
    user: str | None = None
    """The person whom the agent acts for. By default that person cannot approve the call."""
    session: str | None = None
    """The conversation, if the application has one."""
    _: KW_ONLY
    parents: Sequence[str] = ()
    """The agents that delegated the work, outermost first. Each must allow the call too."""
    tools: Sequence[str] | None = None
    """The only tools that it may call, of those that its passport allows."""
    expires_at: datetime | None = None
    """From this time on, its calls are denied."""
    if TYPE_CHECKING:
        said: Sequence[str] = ()
        """The user's own messages, which rules read with `said`."""
    else:
        # As a field, the user's words would be compared, logged and serialised with the caller.
        said: InitVar[Sequence[str]] = ()

    def __post_init__(self, *said: Sequence[str]) -> None:
        if self.expires_at and self.expires_at.utcoffset() is None:
            raise ValueError("a caller's expiry needs a time zone, as in `datetime.now(UTC)`")
        object.__setattr__(self, "said", _texts(*said))
        object.__setattr__(self, "parents", _texts(self.parents))
        if self.tools is not None:
            object.__setattr__(self, "tools", tuple(sorted(set(_texts(self.tools)))))

    def delegate_to(self, agent: str) -> Self:
        """A sub-agent of this caller. It keeps the user, the session and any narrowing."""
        return replace(self, agent=agent, parents=(*self.parents, self.agent), said=())

    def narrowed(
        self, *, tools: Iterable[str] | None = None, until: datetime | None = None
    ) -> Self:
        """This caller with only these tools, or only until then. Nothing is given back."""
        kept = self.tools
        if tools is not None:
            kept = [it for it in _texts(tools) if self.tools is None or it in self.tools]
        expiry = min(filter(None, [self.expires_at, until]), default=None)
        return replace(self, tools=kept, expires_at=expiry)


class Conversation(NamedTuple):
    """What a framework knows about a call, beyond its caller. It is no part of its identity."""

    session: str | None = None
    said: Sequence[str] = ()
    """The user's messages that entered the outermost run."""
    parents: Sequence[Caller] = ()
    """The callers of the agents that delegated the work, outermost first."""


Who: TypeAlias = Caller | Callable[[C], Caller]
"""A caller, or a function that finds the caller of each call in a framework's context."""

Own: TypeAlias = Caller | Callable[[], Caller]
"""The same for a plain function, which has no context."""


def caller_of(who: Who[C], context: C) -> Caller:
    return who if isinstance(who, Caller) else who(context)


def caller_to_json(caller: Caller) -> dict[str, Any]:
    """The gate's `Caller`, as JSON values."""
    fields: dict[str, Any] = {"agent": caller.agent, "user": caller.user, "session": caller.session}
    if caller.parents:
        fields["parents"] = caller.parents
    if caller.tools is not None:
        fields["tools"] = caller.tools
    if caller.expires_at:
        fields["expires_at"] = (caller.expires_at - _EPOCH) // _MILLISECOND
    return fields


def caller_from_json(fields: dict[str, Any]) -> Caller:
    if (expiry := fields.get("expires_at")) is not None:
        fields = fields | {"expires_at": _EPOCH + expiry * _MILLISECOND}
    return Caller(**fields)


def _texts(texts: Iterable[str]) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else tuple(texts)
