"""A bare MCP server that logs each line it gets, and answers a call with that very line.

A call with the argument `hold` is answered once a file of that name exists.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"cents": {"type": "integer"}, "hold": {}, "data": {}}}
PAGES = {
    None: {"tools": [{"name": "wipe", "inputSchema": {}}], "nextCursor": "2"},
    "2": {
        "tools": [{"name": "refund", "inputSchema": SCHEMA}, {"name": "Write", "inputSchema": {}}]
    },
}


def answer(line: str) -> None:
    request = json.loads(line)
    params = request.get("params", {})
    arguments = params.get("arguments", {})
    while "hold" in arguments and not Path(arguments["hold"]).exists():
        time.sleep(0.02)
    result = {
        "tools/list": PAGES[params.get("cursor")],
        "tools/call": {"content": [{"type": "text", "text": line.strip()[:1000]}]},
        "ping": {"settings": [name for name in os.environ if name.startswith("PERMITSLIP_")]},
    }.get(request["method"], {})
    if "id" in request:
        sys.stdout.write(
            json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + "\n"
        )
        sys.stdout.flush()


print("Starting, and saying so where no server should.", flush=True)
for line in sys.stdin:
    with open(sys.argv[1], "a") as log:
        log.write(line)
    threading.Thread(target=answer, args=[line], daemon=True).start()
