"""A client of `mcp` 2 that prints what it gets from the shop, in each revision of the protocol.

Usage: shop_client.py URL KEY, or shop_client.py -- COMMAND...
"""

import asyncio
import json
import os
import sys
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult


def transport() -> Any:
    first, second, *rest = sys.argv[1:]
    if first == "--":
        return StdioServerParameters(command=second, args=rest, env=dict(os.environ))
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {second}"}, timeout=90)
    return streamable_http_client(first, http_client=http)


async def answer(*_: object) -> ElicitResult:
    return ElicitResult(action="accept", content={"city": "Lyon"})


async def tour(mode: str) -> dict[str, Any]:
    seen: dict[str, Any] = {"progress": []}

    async def progress(done: float, total: float | None, message: str | None) -> None:
        seen["progress"].append([done, message])

    async with Client(transport(), mode=mode, elicitation_callback=answer) as client:

        async def call(tool: str, **args: object) -> list[object]:
            listen = progress if args.get("cents") == 9000 else None
            result = await client.call_tool(tool, args, progress_callback=listen)
            return [bool(result.is_error), *(block.text for block in result.content)]

        seen["revision"] = client.protocol_version
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        seen["allowed"] = await call("refund", cents=100, note="card 4242")
        seen["unbound"] = await call("wipe")
        seen["asks"] = await call("ship", order=9007199254740993)
        seen["approved"] = await call("refund", cents=9000)
        seen["paid"] = (await client.read_resource("shop://paid")).contents[0].text
        if mode == "auto":
            async with client.listen(resource_subscriptions=["shop://paid"]) as events:
                await call("restock")
                seen["updated"] = (await anext(aiter(events))).uri
    return seen


print(json.dumps([asyncio.run(tour(mode)) for mode in ("legacy", "auto")]))
