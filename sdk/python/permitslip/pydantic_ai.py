"""pydantic-ai: a toolset whose tools run only with a permit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from uuid import uuid4

from pydantic import ValidationError
from pydantic_ai import RunContext, ToolReturn
from pydantic_ai._run_context import _TOOL_FUNCTION_RUN_CONTEXT
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
from pydantic_ai.messages import (
    ModelMessage,
    RetryPromptPart,
    TextContent,
    ToolCallPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.tools import AgentDepsT
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ._call import Call, CallPosition, Facts, Spec, for_model
from ._caller import Conversation, Who, caller_of
from ._gate import Gate
from ._outcome import Waiting, waiting_to_json
from ._types import Arguments, strictly, text_of

__all__ = ["GatedToolset"]


@dataclass
class GatedToolset(WrapperToolset[AgentDepsT]):
    """Puts a toolset behind the gate. Wrap the toolset that holds the tools, inside any others.

    A call that needs approval ends the run with `DeferredToolRequests`, whose metadata has its
    `request`. Approving it there only makes the call ask the gate again.
    """

    gate: Gate
    caller: Who[RunContext[AgentDepsT]]
    facts: Mapping[str, Facts] = field(default_factory=dict)
    wait: float | None = 0
    """Seconds to wait for approvers before deferring. With `None` it never defers."""
    _outer: Sequence[RunContext[Any]] | None = field(default=None, repr=False, kw_only=True)
    """The runs that this one was started in, once it has started."""

    async def for_run(self, ctx: RunContext[AgentDepsT]) -> AbstractToolset[AgentDepsT]:
        """Only now does the context show which tool or hook, if any, has started the run."""
        calling = _TOOL_FUNCTION_RUN_CONTEXT.get()
        outer = [calling] if calling else ctx._enclosing_runs
        return replace(self, wrapped=await self.wrapped.for_run(ctx), _outer=outer)

    async def call_tool(
        self,
        name: str,
        tool_args: dict[str, Any],
        ctx: RunContext[AgentDepsT],
        tool: ToolsetTool[AgentDepsT],
    ) -> Any:
        validate = partial(tool.args_validator.validate_json, context=ctx.validation_context)
        takes_any = bool(tool.tool_def.parameters_json_schema.get("additionalProperties"))
        spec = Spec(name, strictly(validate, takes_any=takes_any), self.facts.get(name))
        step, part = _find(ctx)
        args: Arguments = tool_args
        try:
            # Rules read the model's own words, unless something has changed them on the way here.
            if part and validate(words := text_of(part.args or {})) == tool_args:
                args = words
        except ValidationError:
            pass
        position = CallPosition(ctx.conversation_id or str(uuid4()), step, ctx.tool_call_id)
        caller = caller_of(self.caller, ctx)
        call = _Call(self.gate, spec, args, caller, position, self._conversation(ctx))
        answer = await call.run(lambda it: self.wrapped.call_tool(name, it, ctx, tool), self.wait)
        if isinstance(answer, Waiting):
            raise ApprovalRequired(waiting_to_json(answer))
        return for_model(answer)

    def _conversation(self, ctx: RunContext[AgentDepsT]) -> Conversation:
        """A delegated run has an agent's prompt, and belongs to that agent's conversation."""
        if self._outer:
            return Conversation(self._outer[0].conversation_id)
        return Conversation(ctx.conversation_id, [] if self._outer is None else list(_said(ctx)))


class _Call(Call):
    def record_of(self, value: Any) -> object:
        return value.return_value if isinstance(value, ToolReturn) else value

    def kind_of_error(self, error: BaseException) -> str:
        match error:
            case ApprovalRequired():
                # The tool asks to be run again from its start.
                return "retry"
            case CallDeferred():
                return "handed_over"
            case ModelRetry() | ToolFailed():
                return "failed"
        return super().kind_of_error(error)


def _find(ctx: RunContext[Any]) -> tuple[str, ToolCallPart | None]:
    """The call's position in the history, which a resume keeps, and the call.

    The provider's id only tells apart calls that a trimmed history puts at one position.
    """
    for index in reversed(range(len(ctx.messages))):
        for number, part in enumerate(ctx.messages[index].parts):
            if isinstance(part, ToolCallPart) and part.tool_call_id == ctx.tool_call_id:
                return f"{index}.{number}/{part.tool_call_id[:200]}", part
    return str(uuid4()), None


def _said(ctx: RunContext[Any]) -> Iterator[str]:
    """Only a run's first message holds the user's prompt. Tools write `UserPromptPart`s too."""
    firsts = {message.run_id: message for message in reversed(ctx.messages)}
    for run, message in reversed(firsts.items()):
        # A history processor's summary belongs to no run, or to another conversation.
        if run is None or message.conversation_id != ctx.conversation_id:
            continue
        prompt = _prompt(message)
        if run == ctx.run_id and prompt != ctx.prompt:
            continue
        for item in [prompt] if isinstance(prompt, str) else prompt:
            if isinstance(item, str | TextContent):
                yield item if isinstance(item, str) else item.content


def _prompt(message: ModelMessage) -> str | Sequence[UserContent]:
    kinds = UserPromptPart | ToolReturnPart | RetryPromptPart
    match [part for part in message.parts if isinstance(part, kinds)]:
        case [UserPromptPart(content=content)]:
            return content
    return ()
