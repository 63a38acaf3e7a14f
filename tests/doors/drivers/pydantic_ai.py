"""pydantic-ai's agent loop, resumed from a history that was saved as JSON."""

from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, FunctionToolset
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.tools import ToolApproved

from door import AGENT, USER, Door, Message, Turn
from permitslip import Caller, Gate, GateError
from permitslip.pydantic_ai import GatedToolset
from stage import Stage


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    """Calls the first tool with the prompt as its arguments, and then repeats what it is told."""
    last = messages[-1].parts[-1]
    if isinstance(last, ToolReturnPart | RetryPromptPart):
        return ModelResponse([TextPart(str(last.content))])
    return ModelResponse([ToolCallPart(info.function_tools[0].name, last.content, "call-1")])


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        tools = FunctionToolset()
        tools.add_function(stage.bank.pay, name="refund")
        gated = GatedToolset(
            tools, Gate(stage.policy), lambda ctx: Caller(AGENT, ctx.deps), self.facts_of()
        )
        self.agent = Agent(
            FunctionModel(scripted), toolsets=[gated], output_type=[str, DeferredToolRequests]
        )

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.run(ToolCallPart("", args).args_as_json_str(), deps=USER)

    def chat(self, message: Message) -> Turn:
        return self.run(message.text, deps=message.user, conversation_id=message.session)

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        results = DeferredToolResults(approvals={"call-1": ToolApproved(override_args=args)})
        history = ModelMessagesTypeAdapter.validate_json(saved)
        return self.run(None, message_history=history, deferred_tool_results=results, deps=user)

    def run(self, prompt: str | None, **options: Any) -> Turn:
        try:
            result = self.agent.run_sync(prompt, **options)
        except (GateError, ConnectionError) as error:
            return Turn(str(error))
        if isinstance(result.output, str):
            return Turn(result.output, result.all_messages_json())
        return Turn(None, result.all_messages_json(), str(result.output.metadata))
