"""One attempt of an existing activity, between the driver's terms and Temporal's."""

from base64 import b64decode
from contextvars import ContextVar
from typing import Any

from temporalio import exceptions, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, TimeoutType
from temporalio.worker import (
    StartActivityInput,
    WorkflowOutboundInterceptor,
)

from .. import _native
from .._types import recorded
from ._protocol import HEADER, RETRY, duration, length_of, raw, raw_text

_pass = ContextVar[Payload | None]("permitslip.pass", default=None)


class AttachPermit(WorkflowOutboundInterceptor):
    """Puts the permit in the header of the activity that is being scheduled."""

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        if (header := _pass.get()) is not None:
            input.headers = {**input.headers, HEADER: header}
            _pass.set(None)
        return super().start_activity(input)


def start_once(
    command: dict[str, Any], options: dict[str, Any]
) -> workflow.ActivityHandle[RawValue]:
    """Schedules the driver's `ActivityCommand`, with its permit in a header."""
    once = {
        "activity_id": command["activity_id"],
        "task_queue": options.get("task_queue") or command["task_queue"],
        "retry_policy": RetryPolicy(maximum_attempts=1),
        "schedule_to_start_timeout": length_of(command["start_within"]),
        "schedule_to_close_timeout": command["close_within"] and length_of(command["close_within"]),
    }
    sealed = command["sealed"]
    _pass.set(Payload.FromString(b64decode(sealed)) if sealed else raw(command["pass"]).payload)
    inputs = [raw_text(text) for text in command["inputs"]]
    started = workflow.start_activity(command["name"], args=inputs, **options | once)
    if _pass.get() is not None:
        raise RuntimeError("this workflow's worker needs the plugin `Tools` or `Calls`")
    return started


def failure_of(error: ActivityError) -> object:
    """A failure as the driver's `ActivityResult`."""
    match error.cause:
        case ApplicationError() as it:
            asked = {"non_retryable": it.non_retryable, "delay": duration(it.next_retry_delay)}
            return {"failed": {"kind": it.type, "cause": cause_of(error), **asked}}
        case exceptions.TimeoutError(type=TimeoutType.SCHEDULE_TO_START):
            return "never_started"
        case exceptions.CancelledError():
            return {"aborted": cause_of(error)}
    return {"timed_out": cause_of(error)}


def cause_of(error: ActivityError) -> str:
    """Why an activity failed, in its own words."""
    cause = error.cause
    if isinstance(cause, ApplicationError) and cause.type == RETRY and cause.details:
        return str(cause.details[0])
    return (cause if isinstance(cause, FailureError) else error).message[: _native.MAX_ERROR]


def result_text(result: RawValue | None) -> str:
    """A result as JSON text. Temporal sends `None` and bytes in forms of their own."""
    encoding = result.payload.metadata.get("encoding", b"") if result else b"binary/null"
    if result is None or encoding == b"binary/null":
        return "null"
    data = result.payload.data
    return data.decode(errors="replace") if encoding.startswith(b"json/") else recorded(data)
