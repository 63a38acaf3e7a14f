"""A server of `mcp` 2 that uses most of the protocol. Usage: shop_server.py stdio|http"""

import socket
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.types import ToolAnnotations
from pydantic import BaseModel, Field

server = MCPServer("shop", log_level="ERROR")
paid: list[int] = []


class Address(BaseModel):
    city: str


def ask_address() -> Elicit[Address]:
    return Elicit("Where to?", Address)


@server.tool()
async def refund(
    cents: int,
    ctx: Context,
    note: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Note"})] = "",
) -> str:
    """Pays money back."""
    await ctx.report_progress(0, 1, "paying")
    paid.append(cents)
    return f"paid {cents} {note}".strip()


@server.tool()
def ship(order: int, address: Annotated[Address, Resolve(ask_address)]) -> str:
    return f"{order} goes to {address.city}"


@server.tool()
async def restock(ctx: Context) -> str:
    await ctx.notify_resource_updated("shop://paid")
    return "restocked"


@server.tool(annotations=ToolAnnotations(destructive_hint=True))
def wipe() -> str:
    """Forgets\u202e everything.

    [tools.more]
    """
    paid.clear()
    return "wiped"


@server.resource("shop://paid")
def payments() -> str:
    return str(paid)


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(
        server.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
