"""What workflows and workers say to each other. `sdk/protocol/schema.json` has the shapes.

Payloads are written here and not by the application's converter, which may change how values are
spelt, and by default makes text outside ASCII up to three times as large. A codec still applies.
"""

import json
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from pydantic_core import to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

DISPATCH = "permitslip.dispatch.v1"
SETTLE = "permitslip.settle.v1"
THAWED = "permitslip.thawed.v1"
ADVANCE = "permitslip.advance.v1"
FINISH = "permitslip.finish.v1"
RESOLUTION = "permitslip.resolution.v1"
TOOLS = "permitslip.tools.v1"

APPROVAL = "permitslip.approval.v1"
LATE = "permitslip.late.v1"
SIGNAL = "permitslip.vote.v1"
QUERY = "permitslip.state.v1"
HEADER = "permitslip.permit.v1"
SESSION = "permitslip.session.v1"

REFUSED = "permitslip.Refused"
"""The type of the failure with which a guard refuses an activity."""

RETRY = "permitslip.Retry"
"""The type of a failure whose details are its cause."""


@dataclass(frozen=True)
class ToolSpec:
    """A tool as a model is told about it."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""


def raw(value: object) -> RawValue:
    return raw_text(to_json(value))


def raw_text(text: str | bytes) -> RawValue:
    data = text.encode() if isinstance(text, str) else text
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def read(value: RawValue) -> Any:
    return json.loads(value.payload.data)


def duration(length: timedelta | None) -> dict[str, int] | None:
    if length is None:
        return None
    return {"secs": length.days * 86_400 + length.seconds, "nanos": length.microseconds * 1000}


def length_of(duration: dict[str, int]) -> timedelta:
    return timedelta(seconds=duration["secs"], microseconds=duration["nanos"] / 1000)
