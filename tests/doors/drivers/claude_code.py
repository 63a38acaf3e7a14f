"""`permitslip hook claude-code`, run and obeyed as Claude Code does. To resume is to call again."""

import json
import subprocess
from typing import Any
from uuid import uuid4

from door import AGENT, USER, Door, Message, Turn
from peers import PERMITSLIP


class Driver(Door):
    host = "claude-code"

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.resume((str(uuid4()), args))

    def chat(self, message: Message) -> Turn:
        return self.resume((message.session, message.args), user=message.user)

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        session, args = saved[0], args or saved[1]
        event = {"tool_name": "refund", "tool_input": args, "tool_use_id": str(uuid4())}
        options = ["--project", self.stage.folder, "--agent", AGENT, "--user", user, "--wait", "0s"]
        command, text = (
            [PERMITSLIP, "hook", self.host, *options],
            json.dumps(event | self.event(session)),
        )
        ran = subprocess.run(command, input=text, capture_output=True, text=True)
        if ran.returncode == 2:
            return Turn(None if ran.stderr.startswith("Waiting") else ran.stderr, saved, ran.stderr)
        return Turn(self.pay(self.updated(json.loads(ran.stdout or "{}")) or args), saved)

    def event(self, session: str) -> dict[str, Any]:
        return {"hook_event_name": "PreToolUse", "session_id": session, "cwd": "/"}

    def updated(self, reply: dict[str, Any]) -> dict[str, Any] | None:
        return reply.get("hookSpecificOutput", {}).get("updatedInput")

    def pay(self, args: dict[str, Any]) -> str:
        try:
            return self.stage.bank.pay(args["cents"], args.get("note"), args.get("quirk"))
        except ConnectionError as error:
            return str(error)
