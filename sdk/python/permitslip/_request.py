"""A request for approval, as people are shown it."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from ._caller import Caller, caller_from_json


@dataclass(frozen=True)
class Requirement:
    """So many people of one group, so many approvers in all, or the user."""

    by: Literal["user"] | None
    """Set if the user whom the agent acts for must confirm."""
    group: str | None
    quorum: int
    own_key: bool
    """Whether a person must sign with their own key, so that no application can vote for them."""
    text: str
    """Such as "2 approvals from the group finance"."""


@dataclass(frozen=True)
class Standing:
    """The standing approval that a request offers, which also lets later calls like it through."""

    up_to: timedelta
    """The longest time that a voter can choose."""
    calls: int
    """How many later calls it lets through at most."""
    scope: dict[str, Any]
    """The later calls that it covers, as JSON values. Show this before a person chooses it."""
    until: datetime | None
    """When it ends, once it was given."""


@dataclass(frozen=True)
class CallStatus:
    """How a request's call stands now."""

    id: str
    status: str
    """Such as `awaiting_votes`, `approved`, `running`, `done` or `refused`."""
    message: str


@dataclass(frozen=True)
class Request:
    """A call that people must decide, as it stood when it was read.

    A model wrote the arguments, and the sentence and the reasons may quote them. Show all as text.
    """

    id: str
    digest: str
    """Covers what is shown. A vote names it, and so counts for nothing else."""
    url: str
    """Its page in the inbox."""
    state: Literal["waiting", "approved", "rejected", "expired", "withdrawn", "void"]
    sentence: str
    """The call in the policy's words."""
    tool: str
    args: Any
    """The arguments as JSON values, with the policy's masks. `None` once they are erased."""
    facts: Any
    caller: Caller | None
    """`None` once it is erased. An application is never shown such a request."""
    reasons: tuple[str, ...]
    """Every reason why the call needs approval. A vote lifts them all, so show them all."""
    required: tuple[Requirement, ...]
    missing: tuple[Requirement, ...]
    """What the votes so far leave to be met."""
    asked: datetime
    deadline: datetime
    standing: Standing | None
    replaces: str | None
    """The request whose edit this one is."""
    replaced_by: str | None
    call: CallStatus


def request_of(text: str) -> Request:
    """Reads the gate's `RequestView`."""
    return _request(json.loads(text))


def requests_of(text: str) -> list[Request]:
    return [_request(view) for view in json.loads(text)]


def _request(view: dict[str, Any]) -> Request:
    return Request(
        id=view["id"],
        digest=view["digest"],
        url=view["url"],
        state=view["state"],
        sentence=view["sentence"],
        tool=view["tool"],
        args=json.loads(view["args"] or "null"),
        facts=json.loads(view["facts"] or "null"),
        caller=view["caller"] and caller_from_json(view["caller"]),
        reasons=tuple(view["reasons"]),
        required=tuple(map(_requirement, view["required"])),
        missing=tuple(map(_requirement, view["missing"])),
        asked=datetime.fromisoformat(view["asked"]),
        deadline=datetime.fromisoformat(view["deadline"]),
        standing=view["standing"] and _standing(view["standing"]),
        replaces=view["replaces"],
        replaced_by=view["replaced_by"],
        call=CallStatus(view["call"]["id"], view["call"]["status"], view["call"]["message"]),
    )


def _requirement(view: dict[str, Any]) -> Requirement:
    return Requirement(view["by"], view["group"], view["quorum"], view["own_key"], view["text"])


def _standing(view: dict[str, Any]) -> Standing:
    until = view["until"] and datetime.fromisoformat(view["until"])
    return Standing(timedelta(seconds=view["up_to_seconds"]), view["calls"], view["scope"], until)
