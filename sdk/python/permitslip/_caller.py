"""Who makes a call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

C = TypeVar("C")


@dataclass(frozen=True)
class Caller:
    """Who makes a call. The application says so; the model never does."""

    agent: str
    """The agent whose passport is checked."""
    user: str | None = None
    """The person whom the agent acts for. By default that person cannot approve the call."""
    session: str | None = None
    """The conversation, if the application has one."""


Who: TypeAlias = Caller | Callable[[C], Caller]
"""A caller, or a function that finds the caller of each call in a framework's context."""

Own: TypeAlias = Caller | Callable[[], Caller]
"""The same for a plain function, which has no context."""


def caller_of(who: Who[C], context: C) -> Caller:
    return who if isinstance(who, Caller) else who(context)
