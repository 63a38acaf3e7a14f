"""The activities, which carry a workflow's words to the gate and hold no rule of their own."""

import asyncio
import json
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from pydantic_core import to_json
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from .. import _native
from .._call import Call, Spec, log
from .._caller import Conversation, caller_from_json
from .._gate import Gate
from .._outcome import ToolError
from .._permit import Permit
from .._tool import AsyncTool, Gated
from .._types import schema_of, text_of
from . import _protocol as protocol
from ._activity import ActivityTool, Shape
from ._guard import deadline, header_converter
from ._protocol import ToolSpec, duration, raw, raw_text, read

# While an activity is retried, Temporal keeps only 4 KiB of its last failure, and drops the details
# of a larger one. This many bytes of a cause leave room for escapes, a codec and the stack trace.
_MAX_GATE_CAUSE = 600


class _Dispatch(Call):
    """One dispatch of a call, in the activity that holds it."""

    def __init__(
        self, gate: Gate, spec: Spec, dispatch: dict[str, Any], for_activity: bool = False
    ) -> None:
        info, end = activity.info(), deadline(activity.info())
        task = {
            "namespace": info.namespace,
            "workflow_id": info.workflow_id or "",
            "time_limit": duration(max(end - info.started_time, timedelta()) if end else None),
            "heartbeat": duration(info.heartbeat_timeout),
        }
        executor = (info.activity_id, info.workflow_run_id or "") if for_activity else None
        input = _native.AuthorizeInput.of_dispatch(
            to_json(dispatch), to_json(task), spec.idempotent, executor
        )
        caller = caller_from_json(dispatch["caller"])
        self._begin(gate, spec, caller, Conversation(dispatch.get("session")), input)


class Activities:
    def __init__(
        self, gate: Gate, tools: Mapping[str, Gated | ActivityTool], threads: Executor
    ) -> None:
        self._gate, self._tools, self._threads = gate, tools, threads
        self._shapes = {
            name: Shape(it.activity) for name, it in tools.items() if isinstance(it, ActivityTool)
        }

    def all(self) -> list[Callable[..., Any]]:
        waits: list[Callable[..., Any]] = [self.advance, self.thawed, self.resolution]
        return [self.dispatch, self.finish, self.settle, self.listing, *waits]

    @activity.defn(name=protocol.DISPATCH)
    async def dispatch(self, input: RawValue) -> RawValue:
        """No tool is interrupted, since that would leave its outcome unknown."""
        attempt = asyncio.create_task(self._attempt(read(input)))
        while not attempt.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([attempt])
        with _retried():
            return attempt.result()

    @activity.defn(name=protocol.SETTLE)
    async def settle(self, input: RawValue) -> RawValue:
        settle = read(input)
        dispatch, reason = settle["dispatch"], settle["reason"]
        with _retried():
            outcome = await _Dispatch(self._gate, Spec(""), dispatch).settle(reason)
        return raw_text(_native.within_limit(json.dumps(outcome)))

    @activity.defn(name=protocol.THAWED)
    async def thawed(self, tool: str) -> None:
        """Fails for as long as the tool is frozen. Temporal's retries add nothing to a history."""
        with _retried():
            if json.loads(await self._gate._native.is_frozen(tool)):
                _not_yet("the tool is frozen; `permitslip thaw` lets its calls go on")

    @activity.defn(name=protocol.ADVANCE)
    async def advance(self, input: RawValue) -> RawValue:
        with _retried():
            return raw_text(await self._gate._native.advance(input.payload.data))

    @activity.defn(name=protocol.FINISH)
    async def finish(self, input: RawValue) -> RawValue:
        info = activity.info()
        reporter = {"workflow_id": info.workflow_id, "run_id": info.workflow_run_id}
        with _retried():
            return raw_text(await self._gate._native.record(input.payload.data, to_json(reporter)))

    @activity.defn(name=protocol.RESOLUTION)
    async def resolution(self, call: str) -> RawValue:
        """Fails for as long as the outcome is unknown, so that retries do the waiting."""
        try:
            with _retried():
                outcome = await self._gate._native.outcome(call)
        except (LookupError, ValueError) as cause:
            raise ApplicationError(str(cause), non_retryable=True) from None
        if "unknown" in (json.loads(outcome) or ["unknown"]):
            _not_yet("the outcome is still unknown")
        return raw_text(_native.within_limit(outcome))

    @activity.defn(name=protocol.TOOLS)
    async def listing(self, caller: RawValue) -> RawValue:
        listed = [name for name, it in self._tools.items() if isinstance(it, Gated) or it.listed]
        with _retried():
            usable = await self._gate._native.usable(caller.payload.data, sorted(listed))
        return raw([self._spec_of(name) for name in json.loads(usable)])

    async def _attempt(self, dispatch: dict[str, Any]) -> RawValue:
        info, name = activity.info(), dispatch["tool"]
        tool = self._tools.get(name)
        if isinstance(tool, ActivityTool):
            spec = Spec(name, self._shapes[name].read, tool.facts, tool.idempotent)
        else:
            spec = Spec(name, facts=_missing) if tool is None else tool._spec
        call = _Dispatch(self._gate, spec, dispatch, isinstance(tool, ActivityTool))
        answer = await call.decide(wait=None)
        if not isinstance(answer, Permit):
            was_reset = info.workflow_run_id != dispatch["run_id"]
            return raw_text(await self._gate._native.reply(to_json(answer), was_reset))
        assert tool is not None, "a tool without facts gets no permit"
        if isinstance(tool, ActivityTool):
            return await self._permit_activity(call, answer, tool, self._shapes[name])
        return await self._run(call, answer, tool)

    async def _run(self, call: Call, permit: Permit, tool: Gated) -> RawValue:
        async def in_thread(args: dict[str, Any]) -> Any:
            work = partial(copy_context().run, tool._blocking, args)
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)

        try:
            await call.attempt(permit, tool._invoke if isinstance(tool, AsyncTool) else in_thread)
        except Exception:
            log.exception("the outcome of call %s is unknown", permit.idempotency_key)
        if outcome := call.outcome:
            return _ended(outcome)
        if call.failure and (call.failure.kind == "retry" or permit._native.is_idempotent):
            raise _retry("the tool failed; the details say why", call.failure.text)
        return _ended({"unknown": permit.idempotency_key})

    async def _permit_activity(
        self, call: Call, permit: Permit, tool: ActivityTool, shape: Shape
    ) -> RawValue:
        fields = json.loads(permit._native.for_activity()) | {
            # A set has no order, so only the guard can tell whether its input is the same.
            "respelt": True,  # `args_differ_from_input`, as the wire names it
            "layout": shape.layout(),
            "task_queue": tool.task_queue,
            "no_effect": [it if isinstance(it, str) else it.__name__ for it in tool.no_effect_on],
        }
        converter = header_converter(activity.client())
        if converter.payload_codec:
            shown = _native.pass_of(text_of(fields), activity.info().task_queue)
            [sealed] = await converter.payload_codec.encode([raw_text(shown).payload])
            fields["sealed"] = b64encode(sealed.SerializeToString()).decode()
        reply = raw({"permitted": fields})
        try:
            call.typed(permit)
            if len(reply.payload.data) > _native.MAX_PAYLOAD:
                raise ToolError.declined("the call is too large to send with its permit")
        except ToolError as error:
            await call.fail(permit, error)
            return _ended(call.outcome or {"unknown": permit.idempotency_key})
        return reply

    def _spec_of(self, name: str) -> ToolSpec:
        tool = self._tools[name]
        if isinstance(tool, ActivityTool):
            return self._shapes[name].spec()
        return ToolSpec(name, *schema_of(tool._function))


async def _missing(args: object) -> NoReturn:
    """The gate denies the call unless a policy allows it; then another worker may have the tool."""
    raise LookupError("this worker has no such tool; give it to `Tools`")


def _ended(outcome: object) -> RawValue:
    return raw_text(f'{{"ended":{_native.within_limit(json.dumps(outcome))}}}')


def _retry(message: str, cause: str) -> ApplicationError:
    """A codec covers a failure's details and not its message, and a cause may quote arguments."""
    return ApplicationError(message, cause[: _native.MAX_ERROR], type=protocol.RETRY)


def _not_yet(message: str) -> NoReturn:
    raise ApplicationError(message, category=ApplicationErrorCategory.BENIGN)


@contextmanager
def _retried() -> Iterator[None]:
    try:
        yield
    except _native.GateError as error:
        cause = str(error).encode()[:_MAX_GATE_CAUSE].decode(errors="ignore")
        raise _retry("the gate cannot answer yet; the details say why", cause) from None
