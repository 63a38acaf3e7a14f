"""APort's published client in API mode. It names no user, so each user has a key of their own."""

from contextlib import ExitStack
from typing import Any

from aport_guardrails.core.context import build_tool_context

import peers
from door import AGENT, USER, Turn
from drivers import claude_code
from stage import Stage

PACK = "finance.payment.refund.v1"


class Driver(claude_code.Driver):
    is_timed = False

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        stage.revise('["refund"]\n\n[tools.refund]', f'["{PACK}"]\n\n[tools."{PACK}"]')
        self.started = ExitStack()
        url = self.started.enter_context(peers.serving(stage))
        config = {"mode": "api", "api_url": url, "agent_id": AGENT}
        self.clients = {
            user: peers.oap_client(stage.folder, api_key=peers.api_key(stage, user), **config)
            for user in (USER, "customer-8")
        }

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        args = args or saved[1]
        context = build_tool_context("finance.payment.refund", args)
        decision = self.clients[user].verify_sync({}, {}, context)
        if decision["allow"]:
            return Turn(self.pay(args), saved)
        [reason] = decision["reasons"]
        waits = reason["code"] in ("oap.approval_required", "permitslip.waiting")
        message = f"{reason['message']} ({reason['code']})"
        return Turn(None if waits else message, saved, message)

    def close(self) -> None:
        self.started.close()
