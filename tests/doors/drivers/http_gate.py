"""A program that has only HTTP, and redeems each permit before it pays."""

import json
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

import peers
from door import AGENT, USER, Door, Message, Turn
from stage import Stage


class Driver(Door):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.started = ExitStack()
        url = self.started.enter_context(peers.serving(stage))
        self.gate = self.started.enter_context(peers.client(url, peers.api_key(stage)))

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.resume((str(uuid4()), args))

    def chat(self, message: Message) -> Turn:
        conversation = {"session": message.session, "said": [message.text]}
        return self.turn((str(uuid4()), message.args), message.args, message.user, conversation)

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        return self.turn(saved, args or saved[1], user, {})

    def turn(self, saved: Any, args: dict[str, Any], user: str, more: dict[str, Any]) -> Turn:
        call = more | {
            "agent": AGENT,
            "user": user,
            "run": saved[0],
            "step": "1",
            "tool": "refund",
            "args": args,
        }
        answer = self.authorize(call, args)
        if answer.get("status") == "needs_facts":
            answer = self.authorize(
                call | {"facts_for": answer["args"]}, json.loads(answer["args"])
            )
        if answer.get("status") == "run":
            answer = self.run(answer["permit"], answer["args"])
        message = answer.pop("message")
        return Turn(None if answer.get("status") == "waiting" else message, saved, str(answer))

    def authorize(self, call: dict[str, Any], about: dict[str, Any]) -> dict[str, Any]:
        facts = {"facts": self.stage.bank.facts(about)} if self.stage.bank.facts else {}
        return self.gate.post("/v1/authorize", json=call | facts).json()

    def run(self, permit: str, args: str) -> dict[str, Any]:
        intent = {"permit": permit, "tool": "refund", "args": args, "observed": self.is_observed}
        self.gate.post("/v1/redeem", json=intent).raise_for_status()
        try:
            report = {"outcome": "done", "result": self.stage.bank.pay(**json.loads(args))}
        except ConnectionError as error:
            report = {"outcome": "unknown", "error": str(error)}
        return self.gate.post("/v1/report", json={"permit": permit, **report}).json()

    def close(self) -> None:
        self.started.close()
