"""LangChain's `create_agent`, resumed from a copy of its checkpoints."""

import copy
import json
from typing import Any
from uuid import uuid4

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from door import AGENT, USER, Door, Message, Turn
from permitslip import Caller, Gate, GateError
from permitslip.langchain import GateMiddleware
from stage import Stage


class Scripted(BaseChatModel):
    """Calls `refund` with the prompt as its arguments, and then repeats what it is told."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Any, **options: Any) -> "Scripted":
        return self

    def _generate(self, messages: list[BaseMessage], *args: Any, **options: Any) -> ChatResult:
        last = messages[-1]
        if isinstance(last, ToolMessage):
            reply = AIMessage(last.content)
        else:
            call = {"id": "call-1", "name": "refund", "args": json.loads(last.text)}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.user, self.drift = USER, None
        self.tool = StructuredTool.from_function(stage.bank.pay, name="refund")
        self.gate = GateMiddleware(
            Gate(stage.policy), lambda _: Caller(AGENT, self.user), facts=self.facts_of()
        )

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.run({"messages": [("user", json.dumps(args))]}, InMemorySaver(), str(uuid4()))

    def chat(self, message: Message) -> Turn:
        self.user = message.user
        return self.run({"messages": [("user", message.text)]}, InMemorySaver(), message.session)

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        self.user, self.drift = user, args
        return self.run(Command(resume=True), *copy.deepcopy(saved))

    def run(self, input: Any, saver: InMemorySaver, thread: str) -> Turn:
        try:
            state = self.invoke(input, saver, {"configurable": {"thread_id": thread}})
        except (GateError, ConnectionError) as error:
            return Turn(str(error))
        if "__interrupt__" in state:
            return Turn(None, (saver, thread), str(state["__interrupt__"][0].value))
        return Turn(state["messages"][-1].text, (saver, thread))

    def invoke(self, input: Any, saver: InMemorySaver, config: Any) -> dict[str, Any]:
        meddle = wrap_tool_call(lambda request, handler: handler(self.drifted(request)))
        agent = create_agent(
            Scripted(), [self.tool], middleware=[meddle, self.gate], checkpointer=saver
        )
        return agent.invoke(input, config)

    def drifted(self, request: Any) -> Any:
        call = request.tool_call
        return request.override(tool_call=call | {"args": self.drift or call["args"]})
