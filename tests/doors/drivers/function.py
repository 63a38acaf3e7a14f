"""A plain function, called by a loop of the application's own."""

from typing import Any
from uuid import uuid4

from door import AGENT, USER, Door, Message, Turn
from permitslip import Caller, Gate, GateError, Outcome, Waiting
from stage import Stage


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.refund = Gate(stage.policy).tool(name="refund", facts=stage.bank.facts)(stage.bank.pay)

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.resume((str(uuid4()), args))

    def chat(self, message: Message) -> Turn:
        caller = Caller(AGENT, message.user, message.session, said=message.text)
        answer = self.call(message.args, run=str(uuid4()), step=1, caller=caller)
        return Turn(None if isinstance(answer, Waiting) else answer.message())

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        run, asked = saved
        try:
            answer = self.call(args or asked, run=run, step=1, caller=Caller(AGENT, user))
        except GateError as error:
            return Turn(str(error))
        if isinstance(answer, Waiting):
            return Turn(None, saved, repr(answer))
        return Turn(answer.message(), saved)

    def call(self, args: dict[str, Any], **place: Any) -> Outcome | Waiting:
        return self.refund.call(args, **place)
