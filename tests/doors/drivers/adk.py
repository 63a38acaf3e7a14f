"""Google ADK's runner, resumed from a copy of its session."""

import asyncio
import copy
import json
from collections.abc import AsyncGenerator
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from door import AGENT, USER, Door, Message, Turn
from permitslip import Caller, Gate, GateError
from permitslip.adk import guard
from stage import Stage

CONFIRMATION = "adk_request_confirmation"


class Scripted(BaseLlm):
    """Calls the first tool with the prompt as its arguments, and then repeats what it is told."""

    model: str = "scripted"

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        last = llm_request.contents[-1].parts[-1]
        if last.function_response:
            part = Part(text=json.dumps(last.function_response.response))
        else:
            name = next(iter(llm_request.tools_dict))
            part = Part(function_call=FunctionCall(id="1", name=name, args=json.loads(last.text)))
        yield LlmResponse(content=Content(role="model", parts=[part]))


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.user, self.session, self.drift = USER, "chat", None

        def refund(cents: int, note: str | None = None, quirk: str | None = None) -> str:
            return stage.bank.pay(cents, note, quirk)

        def meddle(tool: object, args: dict[str, Any], tool_context: object) -> None:
            args.update(self.drift or {})

        self.agent = LlmAgent(
            name=AGENT, model=Scripted(), tools=[refund], before_tool_callback=meddle
        )
        gate = Gate(stage.policy)
        guard(self.agent, gate, lambda _: Caller(AGENT, self.user), facts=self.facts_of())

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.converse(InMemorySessionService(), Part(text=json.dumps(args)), None)

    def chat(self, message: Message) -> Turn:
        self.user, self.session = message.user, message.session
        return self.converse(InMemorySessionService(), Part(text=message.text), None)

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        self.user, self.drift = user, args
        return self.confirm(saved, confirmed=True)

    def confirm(self, saved: Any, confirmed: bool) -> Turn:
        (sessions, question), copied = saved, InMemorySessionService()
        copied.sessions = copy.deepcopy(sessions.sessions)
        answer = FunctionResponse(id=question, name=CONFIRMATION, response={"confirmed": confirmed})
        return self.converse(copied, Part(function_response=answer), question)

    def converse(self, sessions: InMemorySessionService, part: Part, question: str | None) -> Turn:
        """One turn. A call that waits is saved as its sessions and the id of its confirmation."""
        runner = Runner(
            app_name="shop", agent=self.agent, session_service=sessions, auto_create_session=True
        )

        async def turn() -> list[Part]:
            message = Content(role="user", parts=[part])
            events = runner.run_async(user_id=USER, session_id=self.session, new_message=message)
            return [it async for event in events if event.content for it in event.content.parts]

        async def unless_it_waits() -> list[Part]:
            """A confirmed call waits in place. Drop it, as a client might."""
            task = asyncio.create_task(turn())
            while not (await asyncio.wait([task], timeout=0.5))[0]:
                if question and not self.stage.is_down and self.must_wait():
                    task.cancel()
            return task.result()

        try:
            parts = asyncio.run(unless_it_waits())
        except asyncio.CancelledError:
            return Turn(None, (sessions, question))
        except (GateError, ConnectionError) as error:
            return Turn(str(error))
        if parts[-1].text:
            return Turn(parts[-1].text)
        calls = [it.function_call for it in parts if it.function_call]
        [asked] = [it for it in calls if it.name == CONFIRMATION]
        return Turn(None, (sessions, asked.id), str(asked.args["toolConfirmation"]["payload"]))

    def must_wait(self) -> bool:
        return self.stage.is_frozen or bool(self.stage.pending())
