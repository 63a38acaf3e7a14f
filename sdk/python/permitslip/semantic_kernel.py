"""Semantic Kernel: filters that let a kernel's functions run only with a permit."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from semantic_kernel import Kernel
from semantic_kernel.agents.runtime.in_process.message_handler_context import MessageHandlerContext
from semantic_kernel.contents import (
    AuthorRole,
    ChatHistory,
    FunctionCallContent,
    FunctionResultContent,
    TextContent,
)
from semantic_kernel.contents.history_reducer.chat_history_reducer_utils import SUMMARY_METADATA_KEY
from semantic_kernel.exceptions import FunctionExecutionException
from semantic_kernel.filters import (
    AutoFunctionInvocationContext,
    FilterTypes,
    FunctionInvocationContext,
)
from semantic_kernel.functions import FunctionResult, KernelArguments, KernelFunctionFromMethod

from ._call import Call, CallPosition, Facts, Ran, Spec, for_model, value_of
from ._caller import Conversation, Who, caller_of
from ._gate import Gate
from ._native import GateError
from ._outcome import InvalidArguments, Waiting, waiting_of, waiting_to_json
from ._permit import Permit
from ._types import Reader, function_reader, untyped

__all__ = ["Guard"]

_KEY = "permitslip"
"""Where a call's metadata keeps its position, since a chat history has no ids of its own."""

_INJECTED = ("kernel", "service", "execution_settings", "arguments")

_asked = ContextVar[AutoFunctionInvocationContext | None]("permitslip.asked", default=None)

_is_rendered = ContextVar("permitslip.is_rendered", default=False)
"""Whether the history comes from a template, which puts functions' results in a user's message."""


@dataclass(eq=False)
class Guard:
    """Puts the functions of `kernel` behind the gate. Make it after the kernel's other filters.

    Policies name a function as the model does: `plugin-function`. A model's call that needs
    approval ends the loop, and `resume` takes it up. `kernel.invoke` waits to the end instead.
    """

    kernel: Kernel
    gate: Gate
    caller: Who[FunctionInvocationContext]
    facts: Mapping[str, Facts] | None = None
    wait: float | None = 0
    """Seconds that a model's call waits for approvers before it ends the loop."""

    def __post_init__(self) -> None:
        # Only the first filter knows the model's call, and `kernel.invoke` passes only the second.
        self.kernel.add_filter(FilterTypes.AUTO_FUNCTION_INVOCATION, self._remember)
        self.kernel.add_filter(FilterTypes.FUNCTION_INVOCATION, self._filter)

    def waiting(self, history: ChatHistory) -> list[Waiting]:
        """The calls in `history` that have not ended."""
        marks = (call.metadata.get(_KEY, {}) for call in _calls(history))
        return [waiting_of(mark) for mark in marks if "request" in mark]

    async def resume(
        self, history: ChatHistory, arguments: KernelArguments | None = None
    ) -> list[Waiting]:
        """Asks the gate again for each call that waits, and puts its answer in `history`.

        Once no call waits, hand the history to the model again.
        """
        for call in [it for it in _calls(history) if "request" in it.metadata.get(_KEY, {})]:
            answers = ChatHistory(messages=list(history.messages))
            await self.kernel.invoke_function_call(call, answers, arguments=arguments)
            _replace_result(history, call, answers.messages[-1].items[0])
        return self.waiting(history)

    def __deepcopy__(self, memo: object) -> "Guard":
        return self

    async def _remember(
        self,
        context: AutoFunctionInvocationContext,
        next: Callable[[AutoFunctionInvocationContext], Awaitable[None]],
    ) -> None:
        reset = _asked.set(context)
        try:
            await next(context)
        finally:
            _asked.reset(reset)

    async def _filter(
        self,
        context: FunctionInvocationContext,
        next: Callable[[FunctionInvocationContext], Awaitable[None]],
    ) -> None:
        """Only leaving `next` out stops a function."""
        function, asked = context.function, _asked.get()
        if asked is not None and asked.function is not function:
            asked = None
        if asked is None and function.is_prompt:
            return await _run_prompt(context, next)
        if context.kernel.function_invocation_filters[0][1] != self._filter:
            raise GateError("a later filter could change the arguments; make the `Guard` last")
        name, caller = function.fully_qualified_name, caller_of(self.caller, context)
        names = {it.name for it in function.parameters}.difference(_INJECTED)
        args = {key: value for key, value in context.arguments.items() if key in names}
        spec = Spec(name, _reader(context, args), (self.facts or {}).get(name))
        mark = _mark(asked, caller.session)
        position = CallPosition(mark["run"], mark["step"], mark.get("id"))
        conversation = Conversation(mark["run"], _said(asked.chat_history)) if asked else None
        call = (_Streamed if context.is_streaming else Call)(
            self.gate, spec, args, caller, position, conversation
        )
        permit = await (call.authorize(self.wait) if asked else call.authorize_once())
        for key in waiting_to_json(Waiting(None)):
            mark.pop(key, None)

        async def run(_: object) -> Any:
            assert isinstance(permit, Permit)
            context.arguments = _with(context, args, permit.args)
            reset = _asked.set(None)
            try:
                await next(context)
            finally:
                _asked.reset(reset)
            return context.result.value if context.result else None

        answer = await call.attempt(permit, run) if isinstance(permit, Permit) else permit
        if asked and isinstance(answer, Waiting):
            asked.terminate = True
            mark.update(waiting_to_json(answer))
        if not isinstance(answer, Ran) or (asked and answer.outcome.ran_with):
            value = for_model(answer) if asked else value_of(answer)
            context.result = FunctionResult(function=function.metadata, value=value)


class _Streamed(Call):
    """The function's work is done while its stream is read, after the filters."""

    def record_of(self, value: Any) -> object:
        return None

    def kind_of_result(self, value: Any) -> str:
        return "handed_over"


def _reader(context: FunctionInvocationContext, asked: dict[str, Any]) -> Reader:
    """The kernel converts arguments after the filters, and can turn 1 into True or "1"."""
    function = context.function
    if not isinstance(function, KernelFunctionFromMethod):
        return untyped

    def read(text: str) -> Any:
        # A function from an OpenAPI or MCP plugin takes anything, and declares types elsewhere.
        typed, args = function_reader(function.method, _INJECTED)(text), untyped(text)
        trial = context.model_copy(update={"arguments": _with(context, asked, args)})
        try:
            converted = function.gather_function_parameters(trial)
        except FunctionExecutionException as cause:
            raise InvalidArguments(f"the arguments do not fit the tool: {cause}") from None
        for name in args.keys() & converted.keys():
            if converted[name] not in (typed[name], args[name]):
                raise InvalidArguments(f"the kernel would change the argument `{name}`")
        return typed

    return read


def _with(
    context: FunctionInvocationContext, old: dict[str, Any], new: dict[str, Any]
) -> KernelArguments:
    """The kernel's arguments with the function's own replaced. It would read null as "None"."""
    optional = {
        it.name
        for it in context.function.parameters
        if not it.is_required and it.default_value is None
    }
    arguments = copy(context.arguments)
    for name in old:
        arguments.pop(name, None)
    arguments.update({k: v for k, v in new.items() if v is not None or k not in optional})
    return arguments


def _mark(asked: AutoFunctionInvocationContext | None, session: str | None) -> dict[str, Any]:
    """A call's position. A model's call keeps it, so that a saved history resumes the same call."""
    mark = {"run": session or str(uuid4()), "step": str(uuid4())}
    if asked is None or asked.function_call_content is None:
        return mark
    earlier = (it.metadata[_KEY] for it in _calls(asked.chat_history) if _KEY in it.metadata)
    mark |= {"run": next(earlier, mark)["run"], "id": asked.function_call_content.id or ""}
    kept: dict[str, Any] = asked.function_call_content.metadata.setdefault(_KEY, mark)
    return kept


def _calls(history: ChatHistory | None) -> Iterator[FunctionCallContent]:
    for message in history.messages if history else ():
        yield from (item for item in message.items if isinstance(item, FunctionCallContent))


def _replace_result(history: ChatHistory, call: FunctionCallContent, result: Any) -> None:
    """Providers reuse ids, so a call's result is the first after it that has its id."""
    is_past = False
    for message in history.messages:
        for index, item in enumerate(message.items):
            is_past |= item is call
            if is_past and isinstance(item, FunctionResultContent) and item.id == call.id:
                message.items[index] = result
                return
    history.add_message(result.to_chat_message_content())


def _said(history: ChatHistory | None) -> list[str]:
    """The user's messages, apart from summaries and those that a function may have added."""
    if history is None or _is_rendered.get() or _is_orchestrated():
        return []
    said, is_users_turn = list[str](), True
    for message in history.messages:
        if any(isinstance(it, FunctionCallContent | FunctionResultContent) for it in message.items):
            is_users_turn = False
        elif message.role == AuthorRole.ASSISTANT:
            is_users_turn = True
        elif (
            message.role == AuthorRole.USER
            and is_users_turn
            and SUMMARY_METADATA_KEY not in message.metadata
        ):
            said += [it.text for it in message.items if isinstance(it, TextContent)]
    return said


def _is_orchestrated() -> bool:
    """An orchestration's manager writes to its agents in the user's role."""
    try:
        MessageHandlerContext.agent_id()
    except RuntimeError:
        return False
    return True


async def _run_prompt(
    context: FunctionInvocationContext, next: Callable[[FunctionInvocationContext], Awaitable[None]]
) -> None:
    with _rendered():
        await next(context)
    if context.result and isinstance(context.result.value, AsyncIterator):
        context.result.value = _rendered_stream(context.result.value)


async def _rendered_stream(stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """A streamed prompt calls its functions while it is read, after the filters."""
    while True:
        with _rendered():
            chunk = await anext(stream, None)
        if chunk is None:
            return
        yield chunk


@contextmanager
def _rendered() -> Iterator[None]:
    reset = _is_rendered.set(True)
    try:
        yield
    finally:
        _is_rendered.reset(reset)
