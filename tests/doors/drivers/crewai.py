"""A CrewAI crew. It cannot pause, so resuming is a new kickoff of the same run."""

import json
from typing import Any
from uuid import uuid4

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool

from door import AGENT, USER, Door, Message, Turn
from permitslip import Caller, Gate
from permitslip.crewai import Guard, run
from stage import Stage


class Scripted(BaseLLM):
    """Calls `refund` with `args`, natively or in ReAct text, and then repeats what it is told."""

    args: dict[str, Any]
    native: bool = True

    def supports_function_calling(self) -> bool:
        return self.native

    def call(self, messages: Any, *args: Any, **options: Any) -> Any:
        told = [it["content"] for it in messages if it["role"] in ("tool", "assistant")]
        if told:
            text = told[-1].rpartition("Observation: ")[2]
            return text if self.native else f"Final Answer: {text}"
        if not self.native:
            return f"Thought: I will.\nAction: refund\nAction Input: {json.dumps(self.args)}"
        function = {"name": "refund", "arguments": json.dumps(self.args)}
        return [{"id": "call-1", "type": "function", "function": function}]


def crew_of(llm: BaseLLM, *tools: Any) -> Crew:
    agent = Agent(role=AGENT, goal="Help", backstory="A shop", llm=llm, tools=list(tools))
    task = Task(description="Refund the order", expected_output="A receipt", agent=agent)
    return Crew(agents=[agent], tasks=[task], tracing=False)


class Driver(Door):
    native = True

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)

        @tool
        def refund(cents: int, note: str | None = None, quirk: str | None = None) -> str:
            """Pays money back."""
            return stage.bank.pay(cents, note, quirk)

        self.user, self.tool = USER, refund
        self.guard = Guard(
            Gate(stage.policy), lambda _: Caller(AGENT, self.user), facts=self.facts_of(), wait=0
        )

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.resume((str(uuid4()), args))

    def chat(self, message: Message) -> Turn:
        self.user = message.user
        llm = Scripted(model="scripted", args=message.args, native=self.native)
        with run(message.session):
            told = crew_of(llm, self.tool).kickoff({"message": message.text}).raw
        return Turn(None if told.startswith("Waiting") else told)

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        (job, asked), self.user = saved, user
        llm = Scripted(model="scripted", args=args or asked, native=self.native)
        with run(job):
            told = crew_of(llm, self.tool).kickoff().raw
        return Turn(None if told.startswith("Waiting") else told, saved, told)

    def close(self) -> None:
        self.guard.remove()
