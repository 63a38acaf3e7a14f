"""PyPI's MCP client and server, with a new proxy between them for each turn.

The client gives up when it hears that the call waits. To resume is to call again.
"""

import asyncio
import os
import subprocess
from typing import Any

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

import peers
from door import USER, Door, Message, Turn


class Driver(Door):
    is_timed = False
    progress = ""

    def ask(self, args: dict[str, Any]) -> Turn:
        return self.resume(args)

    def chat(self, message: Message) -> Turn:
        meta = {"permitslip/session": message.session, "permitslip/said": [message.text]}
        return Turn(asyncio.run(self.call(message.args, message.user, meta)))

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        if self.stage.is_down:
            return Turn(self.turned_away())
        return Turn(asyncio.run(self.call(args or saved, user)), saved, self.progress)

    def turned_away(self) -> str:
        """Why a client cannot even connect."""
        return subprocess.run(self.command(USER), input="", capture_output=True, text=True).stderr

    def command(self, user: str) -> list[str]:
        server = peers.script("bank_server", self.stage.folder)
        return peers.proxy(self.stage, "--user", user, "--", *server)

    def transport(self, user: str) -> Any:
        command, *args = self.command(user)
        return stdio_client(StdioServerParameters(command=command, args=args, env=dict(os.environ)))

    async def call(self, args: dict[str, Any], user: str, meta: Any = None) -> str | None:
        async def give_up(progress: float, total: float | None, message: str | None) -> None:
            self.progress = message or ""
            call.cancel()

        async with self.transport(user) as streams, ClientSession(*streams[:2]) as session:
            await session.initialize()
            call = asyncio.create_task(
                session.call_tool("refund", args, progress_callback=give_up, meta=meta)
            )
            await asyncio.wait([call])
        return None if call.cancelled() else "\n".join(it.text for it in call.result().content)
