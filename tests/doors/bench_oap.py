"""Times the doors outside Python beside the local evaluator of `aport-agent-guardrails`.

Every side allows the same write of a file under the pack `data.file.write.v1`. permitslip signs the
decision and flushes it to disk; the HTTP gate and the MCP proxy then record an outcome too. Rounds
alternate, and each figure is the median round's time for one call.

APort's evaluator is a script, and is run directly: its Python wrapper also waits three idle seconds
for a timer that the script leaves behind. It refuses a context over 100 KB, so for the large call
it gets only the content's length, as from its own hooks.
"""

import argparse
import http.client
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import aport_guardrails

import peers
from door import AGENT
from measure import report
from stage import ROOT, Stage

PACK, SIZES = "data.file.write.v1", (200, 200_000)

CALLS = 20
"""In a round, permitslip makes so many calls, and APort one."""

POLICY = f"""
[agents.{AGENT}]
tools = ["Write", "{PACK}"]
limits."data.file.write".allowed_paths = ["/srv/app"]

[tools]
Write.pack = "{PACK}"
"{PACK}".pack = "{PACK}"
"""

Call = Callable[[dict[str, Any]], None]
"""Makes one call, and checks that it was allowed."""


def aport(stage: Stage) -> Call:
    passport = stage.folder / "passport.json"
    document = stage.cli("passport", "show", AGENT, "--signed")
    passport.write_text(json.dumps(document | {"passport_id": AGENT, "owner_id": "bench"}))
    script = Path(aport_guardrails.__file__).with_name("runtime-bundle") / "bin/aport-guardrail.sh"
    # It starts `python3`, which must not be a version manager's slow wrapper.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {"PATH": path, "HOME": str(stage.folder), "OPENCLAW_PASSPORT_FILE": str(passport)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def call(args: dict[str, Any]) -> None:
        if len(args["content"]) > 100_000:
            args = {"file_path": args["file_path"], "content_length": len(args["content"])}
        subprocess.run([script, "write_file", json.dumps(args)], env=env, check=True, **quiet)

    return call


@contextmanager
def posting(stage: Stage) -> Iterator[Callable[[str, dict[str, Any]], Any]]:
    headers = {"Authorization": f"Bearer {peers.api_key(stage)}"}
    with peers.serving(stage) as url, closing(http.client.HTTPConnection(url[7:])) as gate:

        def post(route: str, body: dict[str, Any]) -> Any:
            gate.request("POST", route, json.dumps(body).encode(), headers)
            return json.load(gate.getresponse())

        yield post


@contextmanager
def http_gate(stage: Stage) -> Iterator[Call]:
    steps = map(str, itertools.count())

    def call(args: dict[str, Any]) -> None:
        place = {"agent": AGENT, "run": "1", "step": next(steps)}
        permit = post("/v1/authorize", {**place, "tool": "Write", "args": args})["permit"]
        assert post("/v1/report", {"permit": permit, "outcome": "done"})["status"] == "done"

    with posting(stage) as post:
        yield call


@contextmanager
def oap_api(stage: Stage) -> Iterator[Call]:
    def call(args: dict[str, Any]) -> None:
        answer = post(f"/api/verify/policy/{PACK}", {"agent_id": AGENT, "context": args})
        assert answer["decision"]["allow"]

    with posting(stage) as post:
        yield call


@contextmanager
def hook(stage: Stage) -> Iterator[Call]:
    command = [peers.PERMITSLIP, "hook", "claude-code", "--project", stage.folder, "--agent", AGENT]
    event = {"hook_event_name": "PreToolUse", "session_id": "1", "tool_name": "Write"}

    def call(args: dict[str, Any]) -> None:
        subprocess.run(command, input=json.dumps(event | {"tool_input": args}).encode(), check=True)

    yield call


@contextmanager
def mcp(stage: Stage) -> Iterator[Call]:
    def call(args: dict[str, Any]) -> None:
        params = {"name": "Write", "arguments": args}
        request = json.dumps({"id": 1, "method": "tools/call", "params": params})
        print(request, file=proxy.stdin, flush=True)
        assert "isError" not in json.loads(proxy.stdout.readline())["result"]

    command = peers.proxy(stage, "--", *peers.script("echo_server", os.devnull))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as proxy:
        yield call


def seconds(call: Call, count: int, args: dict[str, Any]) -> float:
    start = time.perf_counter()
    for _ in range(count):
        call(args)
    return (time.perf_counter() - start) / count


def measure(ours: Call, theirs: Call, size: int, rounds: int) -> tuple[float, float]:
    args = {"content": "", "file_path": "/srv/app/notes.txt"}
    args["content"] = "x" * (size - len(json.dumps(args, separators=(",", ":"))))
    ours(args)
    pairs = [(seconds(ours, CALLS, args), seconds(theirs, 1, args)) for _ in range(rounds)]
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    twenty_times = "at most 0.05x"
    for name, door, goal in [
        ("HTTP gate", http_gate, twenty_times),
        ("Hook", hook, twenty_times),
        ("OAP's verify API", oap_api, None),
        ("MCP proxy", mcp, None),
    ]:
        # The system's temporary folder may be in memory, where nothing is durable.
        with TemporaryDirectory(dir=ROOT / "target") as folder:
            stage = Stage(Path(folder), POLICY)
            theirs = aport(stage)
            with door(stage) as ours:
                for size in SIZES:
                    times = measure(ours, theirs, size, rounds)
                    report(f"{name}, {size:,} bytes / APort", *times, goal)


if __name__ == "__main__":
    main()
