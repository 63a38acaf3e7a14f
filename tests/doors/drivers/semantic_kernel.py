"""Semantic Kernel's function-calling loop, resumed from a history that was saved as JSON."""

import asyncio
import json
from typing import Any, ClassVar

from semantic_kernel import Kernel
from semantic_kernel.connectors.ai import FunctionChoiceBehavior, PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import (
    ChatHistory,
    ChatMessageContent,
    FunctionCallContent,
    FunctionResultContent,
)
from semantic_kernel.functions import kernel_function

from door import AGENT, USER, Door, Message, Turn
from permitslip import Caller, Gate
from permitslip.semantic_kernel import Guard
from stage import Stage


class Scripted(ChatCompletionClientBase):
    """Calls `tool` with the prompt as its arguments, and then repeats what it is told."""

    SUPPORTS_FUNCTION_CALLING: ClassVar[bool] = True
    ai_model_id: str = "scripted"
    tool: str = "shop-refund"

    async def _inner_get_chat_message_contents(
        self, chat_history: ChatHistory, settings: PromptExecutionSettings
    ) -> list[ChatMessageContent]:
        last = chat_history.messages[-1].items[-1]
        if isinstance(last, FunctionResultContent):
            return [ChatMessageContent(role="assistant", content=str(last.result))]
        call = FunctionCallContent(id="call-1", name=self.tool, arguments=last.text)
        return [ChatMessageContent(role="assistant", items=[call])]


async def chat(kernel: Kernel, history: ChatHistory) -> str:
    settings = PromptExecutionSettings(function_choice_behavior=FunctionChoiceBehavior.Auto())
    return str(await Scripted().get_chat_message_content(history, settings, kernel=kernel))


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        stage.revise('["refund"]\n\n[tools.refund]', '["shop-refund"]\n\n[tools.shop-refund]')
        self.user, self.kernel, self.chats = USER, Kernel(), dict[str, str]()

        @kernel_function
        def refund(cents: int, note: str | None = None, quirk: str | None = None) -> str:
            return stage.bank.pay(cents, note, quirk)

        self.kernel.add_function("shop", refund)
        self.guard = Guard(
            self.kernel,
            Gate(stage.policy),
            lambda _: Caller(AGENT, self.user),
            self.facts_of("shop-refund"),
        )

    def ask(self, args: dict[str, Any]) -> Turn:
        history = ChatHistory()
        history.add_user_message(json.dumps(args))
        return asyncio.run(self.go_on(history))

    def chat(self, message: Message) -> Turn:
        self.user, name = message.user, f"{message.user}/{message.session}"
        history = ChatHistory.restore_chat_history(self.chats.get(name, "{}"))
        history.add_user_message(message.text)
        turn = asyncio.run(self.go_on(history))
        if turn.told is not None:
            history.add_assistant_message(turn.told)
            self.chats[name] = history.serialize()
        return turn

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        self.user, history = user, ChatHistory.restore_chat_history(saved)
        if args:
            history.messages[1].items[0].arguments = json.dumps(args)
        return asyncio.run(self.go_on(history))

    async def go_on(self, history: ChatHistory) -> Turn:
        if not await self.guard.resume(history):
            told = await chat(self.kernel, history)
        if self.guard.waiting(history):
            # The loop ended at the call, whose result says that it waits or gives the error.
            told = str(history.messages[-1].items[0].result)
        saved = history.serialize()
        notice = str(self.guard.waiting(ChatHistory.restore_chat_history(saved)))
        return Turn(None if told.startswith("Waiting") else told, saved, notice)
