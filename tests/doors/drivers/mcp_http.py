"""The same over streamable HTTP on both sides, with one proxy for all turns."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Any

import httpx
from mcp.client.streamable_http import streamable_http_client

import peers
from door import USER, Turn
from drivers import mcp_stdio
from stage import PATIENCE, Stage


class Driver(mcp_stdio.Driver):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.started, self.key = ExitStack(), peers.api_key(stage)
        self.port = self.start_server(0)
        server = f"http://127.0.0.1:{self.port}/mcp"
        self.url = self.started.enter_context(peers.proxying(stage, "--url", server))

    def start_server(self, port: int) -> int:
        command = peers.script("bank_server", self.stage.folder, port)
        return self.started.enter_context(peers.running(command, self.stage.folder))

    def resume(self, saved: Any, *, args: dict[str, Any] | None = None, user: str = USER) -> Turn:
        paid = self.stage.bank.paid()
        turn = super().resume(saved, args=args, user=user)
        if saved.get("quirk") == "Errs" and self.stage.bank.paid() != paid:
            self.start_server(self.port)
        return turn

    def turned_away(self) -> str:
        with peers.client(self.url, self.key) as proxy:
            return proxy.post(self.url, json={"id": 1, "method": "initialize"}).json()["message"]

    @asynccontextmanager
    async def transport(self, user: str) -> AsyncIterator[Any]:
        headers = {"Authorization": f"Bearer {self.key}", "Permitslip-User": user}
        async with (
            httpx.AsyncClient(headers=headers, timeout=PATIENCE, trust_env=False) as http,
            streamable_http_client(self.url, http_client=http) as streams,
        ):
            yield streams

    def close(self) -> None:
        self.started.close()
