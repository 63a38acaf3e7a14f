"""The workflow: the agent's loop, in which each tool call goes through the gate."""

import asyncio
import json
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow

from permitslip import Caller, Done, Waiting
from permitslip.temporal import call

with workflow.unsafe.imports_passed_through():
    from .model import ToolCall, ToolResult, next_turn


@dataclass(frozen=True)
class Message:
    """What a user wrote. The application names the user and the conversation; the model cannot."""

    user: str
    conversation: str
    text: str


@workflow.defn
class Payables:
    """Answers one message."""

    def __init__(self) -> None:
        self.waits: dict[object, Waiting] = {}

    @workflow.run
    async def run(self, message: Message) -> str:
        caller = Caller("payables", user=message.user, session=message.conversation)
        return await self.work(caller, message.text)

    @workflow.query
    def waiting(self) -> list[Waiting]:
        """The calls that wait for people, each with its link and its reasons."""
        return list(self.waits.values())

    async def work(self, caller: Caller, task: str) -> str:
        results: list[list[ToolResult]] = []
        while True:
            turn = await workflow.execute_activity(
                next_turn, args=[task, results], start_to_close_timeout=timedelta(minutes=1)
            )
            if not turn.calls:
                return turn.answer
            results.append(await asyncio.gather(*(self.use(caller, it) for it in turn.calls)))

    async def use(self, caller: Caller, asked: ToolCall) -> ToolResult:
        if asked.tool == "ask_clerk":
            task = json.loads(asked.args)["task"]
            return ToolResult(await self.work(caller.delegate_to("clerk"), task))

        key = object()

        def note(waiting: Waiting) -> None:
            self.waits[key] = waiting

        outcome = await call(caller, asked.tool, asked.args, on_waiting=note)
        self.waits.pop(key, None)
        return ToolResult(outcome.message(), is_error=not isinstance(outcome, Done))
