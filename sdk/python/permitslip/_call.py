"""One call through the gate: ask, wait, run, report. Every door in this package is built on it.

It is written once, as coroutines. Those of a `BlockingCall` never suspend, so `complete` runs them
in the caller's thread with no event loop.
"""

import asyncio
import inspect
import json
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from . import _native
from ._caller import Caller, Conversation, caller_to_json
from ._outcome import (
    Done,
    Failed,
    InvalidArguments,
    Outcome,
    ToolError,
    Unknown,
    Waiting,
    outcome_of,
    waiting_of,
)
from ._permit import Permit, running
from ._types import Arguments, Reader, recorded, text_of, untyped

T = TypeVar("T")

log = logging.getLogger("permitslip")

Facts: TypeAlias = Callable[[dict[str, Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
"""Gives what the application knows about a call, from its arguments as JSON values."""

FOR_EVER = 1e10
"""Seconds. Every request has a deadline before that."""


class HasGate(Protocol):
    _native: _native.Gate
    namespace: str


class CallPosition(NamedTuple):
    """Which call this is. Two calls with the same position, tool, arguments and caller are one."""

    run: str
    step: str
    provider_id: str | None = None


class Failure(NamedTuple):
    """What was reported about an attempt that raised."""

    kind: str
    text: str


@dataclass(frozen=True)
class Spec:
    """What the gate is told about a tool."""

    name: str
    read: Reader = untyped
    facts: Facts | None = None
    idempotent: bool = False
    lease: float | None = None


@dataclass(frozen=True)
class Ran(Generic[T]):
    """The tool ran just now, and returned `value`."""

    value: T
    outcome: Done


class Call:
    """A call that waits in an event loop."""

    def __init__(
        self,
        gate: HasGate,
        spec: Spec,
        args: Arguments,
        caller: Caller,
        position: CallPosition,
        conversation: Conversation | None = None,
    ) -> None:
        conversation = _within_running_tool(caller, conversation or Conversation())
        for parent in conversation.parents:
            caller = caller.narrowed(tools=parent.tools, until=parent.expires_at)
        header = {
            "run": {
                "namespace": gate.namespace,
                "workflow_id": position.run,
                "run_id": position.run,
            },
            "step": position.step,
            "provider_id": position.provider_id,
            "tool": spec.name,
            "caller": caller_to_json(caller),
            "session": conversation.session,
            "said": said_of(caller, conversation.said),
            "parents": _names(conversation.parents),
            "idempotent": spec.idempotent,
            "lease": spec.lease,
        }
        input = _native.AuthorizeInput(text_of(header), text_of(args))
        self._begin(gate, spec, caller, conversation, input)

    def _begin(
        self,
        gate: HasGate,
        spec: Spec,
        caller: Caller,
        conversation: Conversation,
        input: _native.AuthorizeInput,
    ) -> None:
        self._gate, self._spec, self._caller, self._input = gate._native, spec, caller, input
        self._conversation = conversation
        self._edited: str | None = None
        self._typed: Any = None
        self._outcome = "null"
        self.failure: Failure | None = None

    @property
    def outcome(self) -> dict[str, Any] | None:
        """The gate's answer to the last report. There is none if another attempt may follow."""
        outcome: dict[str, Any] | None = json.loads(self._outcome)
        return outcome

    async def run(
        self, tool: Callable[[Any], Awaitable[T]], wait: float | None
    ) -> Ran[T] | Outcome | Waiting:
        """Asks, and with a permit runs `tool` on the permit's arguments."""
        answer = await self.authorize(wait)
        return await self.attempt(answer, tool) if isinstance(answer, Permit) else answer

    async def authorize(self, wait: float | None) -> Permit | Outcome | Waiting:
        """Asks, and waits for approvers for `wait` seconds, or without one until they decide."""
        answer = await self.decide(FOR_EVER if wait is None else wait)
        if isinstance(answer, Permit):
            return answer
        return outcome_of(answer["ended"]) if "ended" in answer else waiting_of(answer["waiting"])

    async def authorize_once(self) -> Permit | Outcome | Waiting:
        """Waits to the end, for a call that nobody can make again. If its caller is cancelled or
        interrupted, nobody should be asked to approve it any more."""
        answer = await self.authorize(wait=0)
        try:
            return await self.authorize(wait=None) if isinstance(answer, Waiting) else answer
        except (asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            await self.settle("the caller stopped waiting")
            raise

    async def decide(self, wait: float | None) -> Permit | dict[str, Any]:
        """Gives the gate facts, as often as it needs them. A workflow's call has no `wait`."""
        start = time.monotonic()
        while True:
            facts = json.dumps(await self._read(self._edited or self._input.args))
            left = wait and max(min(wait, FOR_EVER) - (time.monotonic() - start), 0)
            answer = await self._until(self._gate.authorize(self._input, self._edited, facts, left))
            if not isinstance(answer, str):
                return Permit(answer, self._caller, self._conversation)
            fields: dict[str, Any] = json.loads(answer)
            if "needs_facts" not in fields:
                return fields
            self._edited = fields["needs_facts"]

    async def attempt(
        self, permit: Permit, tool: Callable[[Any], Awaitable[T]]
    ) -> Ran[T] | Outcome:
        """Runs the tool and reports. Any exception but a `ToolError` is recorded and passed on."""
        reset = running.set(permit)
        try:
            value = await tool(self.typed(permit))
        except BaseException as error:
            outcome = await self.fail(permit, error)
            if isinstance(error, ToolError):
                return outcome
            raise
        finally:
            running.reset(reset)
        return Ran(value, await self.succeed(permit, value))

    def typed(self, permit: Permit) -> Any:
        """The permit's arguments as the tool's types."""
        if permit.ran_with is None:
            return self._typed
        try:
            return self._spec.read(permit.ran_with)
        except InvalidArguments as cause:
            raise ToolError.declined(f"after redaction, {cause}") from None

    async def succeed(self, permit: Permit, value: object) -> Done:
        text = recorded(self.record_of(value))
        await self._finish(permit, self.kind_of_result(value), text)
        return Done(text, permit.ran_with)

    async def fail(self, permit: Permit, error: BaseException) -> Outcome:
        kind = self.kind_of_error(error)
        text = str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
        text = text.encode(errors="replace").decode()
        self.failure = Failure(kind, text)
        await self._finish(permit, kind, text)
        if outcome := self.outcome:
            return outcome_of(outcome)
        return Failed(text) if kind == "retry" else Unknown(permit.idempotency_key)

    async def settle(self, reason: str) -> dict[str, Any]:
        """Gives the call up, and withdraws its request."""
        return dict(json.loads(await self._until(self._gate.settle(self._input, reason))))

    def record_of(self, value: Any) -> object:
        """The part of a result that the store keeps."""
        return value

    def kind_of_result(self, value: Any) -> str:
        """The report that a result stands for. A framework may fail by returning."""
        return "done"

    def kind_of_error(self, error: BaseException) -> str:
        """The report that an exception stands for. A framework may know more of its own."""
        return error.kind if isinstance(error, ToolError) else "unknown"

    async def _read(self, text: str) -> dict[str, str]:
        try:
            self._typed = self._spec.read(text)
            if self._spec.facts is None:
                return {"facts": "{}"}
            return {"facts": text_of(await self._facts(self._spec.facts, untyped(text)))}
        except InvalidArguments as cause:
            return {"invalid": str(cause)}
        except Exception as cause:
            said = f"{type(cause).__name__}: {cause}".encode(errors="replace").decode()
            # With `exc_info`, the log would quote the exception whole, and so perhaps arguments.
            log.warning(
                "the facts of the tool %r cannot be read: %r\n%s",
                self._spec.name,
                _native.without_arguments(said, text),
                "".join(traceback.format_tb(cause.__traceback__)).rstrip(),
            )
            return {"unavailable": said}

    async def _finish(self, permit: Permit, kind: str, text: str) -> None:
        task = self._gate.finish(permit.idempotency_key, permit.attempt, kind, text)
        self._outcome = await self._until(task)

    async def _facts(self, facts: Facts, args: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(facts):
            return await facts(args)
        found = await asyncio.to_thread(facts, args)
        return await found if inspect.isawaitable(found) else found

    async def _until(self, task: "_native.Task[T]") -> T:
        return await task


class BlockingCall(Call):
    """A call that waits in its thread, without the GIL."""

    async def _facts(self, facts: Facts, args: dict[str, Any]) -> Any:
        found = facts(args)
        if inspect.iscoroutine(found):
            found.close()
            raise TypeError("a blocking call cannot wait for async facts")
        return found

    async def _until(self, task: "_native.Task[T]") -> T:
        return task.wait()


def said_of(caller: Caller, found: Iterable[str]) -> list[str]:
    """The user's messages: those that the application gave, and those that an adapter found."""
    return [text_of(it) for it in dict.fromkeys([*caller.said, *found]) if it]


def _within_running_tool(caller: Caller, conversation: Conversation) -> Conversation:
    """A run that a gated tool starts goes on in that tool's session, and an agent prompts it."""
    outer = running.get()
    if outer is None:
        return conversation
    inherited = outer.caller.session or outer._conversation.session
    if inherited and outer.caller.user == caller.user:
        conversation = conversation._replace(session=inherited)
    return conversation._replace(said=())


def _names(parents: Sequence[Caller]) -> list[str]:
    """A parent that names its own parents takes the place of those that were derived for it."""
    names = list[str]()
    for parent in parents:
        names = [*(parent.parents or names), parent.agent]
    return names


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine of a `BlockingCall`."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise RuntimeError("a blocking call cannot wait for an event loop")


def for_model(answer: Ran[Any] | Outcome | Waiting) -> Any:
    """The tool's own result if that tells the whole story, else a message."""
    if isinstance(answer, Ran):
        return answer.value if answer.outcome.ran_with is None else answer.outcome.message()
    if isinstance(answer, Done) and answer.json is not None and answer.ran_with is None:
        return answer.result
    return answer.message()


def value_of(answer: Ran[T] | Outcome | Waiting) -> Any:
    """What a direct call returns or raises, once it has waited to the end."""
    if isinstance(answer, Exception):
        raise answer
    assert not isinstance(answer, Waiting)
    return answer.value if isinstance(answer, Ran) else answer.result
