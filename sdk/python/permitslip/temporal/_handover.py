"""The workflow's side of an existing activity, between Temporal's terms and the gate's."""

import json
from base64 import b64decode
from contextvars import ContextVar
from typing import Any

from temporalio import exceptions, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, TimeoutType
from temporalio.worker import (
    Interceptor,
    StartActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from .. import _native
from .._types import recorded
from ._protocol import HEADER, RETRY, duration, length_of, raw_text

_pass = ContextVar[Payload | None]("permitslip.pass", default=None)


class AttachPermit(Interceptor):
    """Puts the permit in the header of the activity that is being scheduled."""

    def workflow_interceptor_class(
        self, input: WorkflowInterceptorClassInput
    ) -> type[WorkflowInboundInterceptor]:
        return _Inbound


class _Inbound(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Outbound(outbound))


class _Outbound(WorkflowOutboundInterceptor):
    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        if (header := _pass.get()) is not None:
            input.headers = {**input.headers, HEADER: header}
            _pass.set(None)
        return super().start_activity(input)


def start_once(
    name: str,
    handover: _native.Handover,
    fields: dict[str, Any],
    window: dict[str, Any],
    gate_queue: str,
    options: dict[str, Any],
) -> workflow.ActivityHandle[RawValue]:
    """Schedules one attempt, which starts while its permit holds."""
    once = {
        "activity_id": fields["executor"]["activity_id"],
        "task_queue": options.get("task_queue") or fields["task_queue"],
        "retry_policy": RetryPolicy(maximum_attempts=1),
        "schedule_to_start_timeout": length_of(window["start_within"]),
        "schedule_to_close_timeout": length_of(window["close_within"]),
    }
    if sealed := fields.get("sealed"):
        _pass.set(Payload.FromString(b64decode(sealed)))
    else:
        _pass.set(raw_text(handover.pass_for(gate_queue)).payload)
    inputs = [raw_text(text) for text in handover.inputs()]
    started = workflow.start_activity(name, args=inputs, **options | once)
    if _pass.get() is not None:
        raise RuntimeError("this workflow's worker needs the plugin `Tools` or `Calls`")
    return started


def schedule_of(options: dict[str, Any]) -> str:
    """The call's options as the gate's `Schedule`."""
    policy: RetryPolicy = options.get("retry_policy") or RetryPolicy()
    schedule = {
        "initial_interval": duration(policy.initial_interval),
        "backoff_coefficient": policy.backoff_coefficient,
        "maximum_interval": duration(policy.maximum_interval),
        "maximum_attempts": policy.maximum_attempts,
        "non_retryable": list(policy.non_retryable_error_types or ()),
        "schedule_to_start": duration(options.get("schedule_to_start_timeout") or None),
        "schedule_to_close": duration(options.get("schedule_to_close_timeout") or None),
    }
    return json.dumps(schedule)


def attempted(error: ActivityError) -> object:
    """A failure as the gate's `Attempted`."""
    match error.cause:
        case ApplicationError() as it:
            asked = {"non_retryable": it.non_retryable, "delay": duration(it.next_retry_delay)}
            return {"failed": {"kind": it.type, "cause": cause_of(error), **asked}}
        case exceptions.TimeoutError(type=TimeoutType.SCHEDULE_TO_START):
            return "queued"
        case exceptions.CancelledError():
            return {"broken": cause_of(error)}
    return {"silent": cause_of(error)}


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
