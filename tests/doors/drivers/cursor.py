"""`permitslip hook cursor`, run and obeyed as Cursor does."""

from typing import Any

from drivers import claude_code


class Driver(claude_code.Driver):
    host = "cursor"

    def event(self, session: str) -> dict[str, Any]:
        return {"hook_event_name": "preToolUse", "conversation_id": session, "user_email": None}

    def updated(self, reply: dict[str, Any]) -> dict[str, Any] | None:
        assert reply["permission"] == "allow"
        return reply.get("updated_input")
