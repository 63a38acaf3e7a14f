"""`permitslip mcp`, between PyPI's client and server, and between bare pipes."""

import json
import os
import sqlite3
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

import httpx
import pytest

import peers
from stage import PATIENCE, Stage, until

MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Pipe:
    """A proxy in front of the echo server, spoken to in raw lines."""

    def __init__(self, stage: Stage, *options: str, **env: str) -> None:
        self.log = stage.folder / "received"
        self.log.touch()
        command = peers.proxy(stage, *options, "--", *peers.script("echo_server", self.log))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, env=os.environ | env, **pipes)

    def send(self, line: str) -> "Pipe":
        print(line, file=self.process.stdin, flush=True)
        return self

    def call(self, id: int, args: str, tool: str = "refund") -> "Pipe":
        params = f'{{"name":"{tool}","arguments":{args},"_meta":{{"progressToken":"p{id}"}}}}'
        return self.send(f'{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}')

    def call_with(self, meta: dict[str, Any], tool: str = "refund", **args: object) -> "Pipe":
        params = {"name": tool, "arguments": args, "_meta": meta}
        return self.send(json.dumps({"id": 1, "method": "tools/call", "params": params}))

    def cancel(self, id: int) -> None:
        self.send(json.dumps({"method": "notifications/cancelled", "params": {"requestId": id}}))
        assert self.send('{"id":"sync","method":"ping"}').response()["id"] == "sync"

    def read(self) -> dict[str, Any]:
        return json.loads(self.process.stdout.readline())

    def waits(self, id: int) -> str:
        return next(it for it in self.progress() if it["progressToken"] == f"p{id}")["message"]

    def progress(self) -> Iterator[dict[str, Any]]:
        while True:
            yield self.read()["params"]

    def response(self) -> dict[str, Any]:
        return next(message for message in iter(self.read, None) if "id" in message)

    def text(self) -> str:
        return "\n".join(block["text"] for block in self.response()["result"]["content"])

    def calls(self) -> list[str]:
        return [line for line in self.log.read_text().splitlines() if "tools/call" in line]

    def __enter__(self) -> "Pipe":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        self.process.stdout.close()


@pytest.fixture
def pipe(stage: Stage) -> Iterator[Pipe]:
    with Pipe(stage) as pipe:
        yield pipe


@pytest.mark.parametrize("back", ["stdio", "http"])
@pytest.mark.parametrize("front", ["stdio", "http"])
def test_the_published_client_and_server_work_in_both_revisions(
    stage: Stage, front: str, back: str
) -> None:
    stage.revise(
        '["refund"]', '["refund", "ship", "restock"]\n[tools.ship]\n[tools.restock]\n[tools.wipe]'
    )
    env = peers.mcp_2()
    with ExitStack() as started:
        server = ["--", *peers.script("shop_server", "stdio")]
        if back == "http":
            shop = peers.running(peers.script("shop_server", "http"), stage.folder, **env)
            server = ["--url", f"http://127.0.0.1:{started.enter_context(shop)}/mcp"]
        way = ["--", *peers.proxy(stage, *server)]
        if front == "http":
            way = [
                started.enter_context(peers.proxying(stage, *server, **env)),
                peers.api_key(stage),
            ]
        command = peers.script("shop_client", *way)
        client = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE)
        started.callback(client.kill)
        for _ in range(2):
            until("a call waits", lambda: stage.pending() or client.poll() is not None)
            assert client.poll() is None
            stage.approve()
        old, new = json.loads(client.communicate(timeout=PATIENCE)[0])

    assert (old["revision"], new["revision"]) == ("2025-11-25", "2026-07-28")
    assert (old["paid"], new["updated"]) == ("[100, 9000]", "shop://paid")
    for seen in (old, new):
        assert seen["tools"] == ["refund", "ship", "restock"]
        assert seen["allowed"][:2] == [False, "paid 100 [redacted]"]
        assert seen["unbound"][0] and "oap.unknown_capability" in seen["unbound"][1]
        assert seen["asks"] == [False, "9007199254740993 goes to Lyon"]
        assert seen["approved"] == [False, "paid 9000"]
        counts, messages = zip(*seen["progress"], strict=True)
        assert list(counts) == sorted(set(counts))
        assert "approve request" in messages[0] and messages[-1] == "paying"
    assert stage.unknown() == []


def test_the_server_gets_the_canonical_text_that_was_checked(pipe: Pipe) -> None:
    pipe.call(1, '{ "data": [9007199254740993, 0.30000000000000004, "\\u00e9"], "cents": 1.0e2 }')
    assert (
        '"arguments":{"cents":100,"data":[9007199254740993,0.30000000000000004,"é"]}' in pipe.text()
    )


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ('{"cents": 999999, "cents": 1}', 'duplicate key "cents"'),
        ('{"cents": 1, "data": 0.123456789012345678901}', "17 significant digits"),
        ('{"cents": 1, "data": "\\ud800"}', "lone surrogate"),
        ('{"cents": 1, "CENTS": 999999}', "'CENTS' was unexpected"),
        ('{"cents": 1.5}', '`args.cents` is not of type "integer"'),
        ('"{\\"cents\\": 1}"', "do not fit the tool"),
        (json.dumps({"cents": 1, "data": "x" * 2_500_000}), "passes the limit"),
    ],
    ids=range(7),
)
def test_arguments_that_a_server_could_read_otherwise_are_denied(
    stage: Stage, pipe: Pipe, args: str, cause: str
) -> None:
    stage.unmask()
    text = pipe.call(1, args).text()
    assert cause in text and "oap.invalid_context" in text
    assert pipe.calls() == []


def test_no_other_form_of_a_call_reaches_the_server(pipe: Pipe) -> None:
    wipe = '"params":{"name":"wipe"}'
    for line, code in [
        (f'[{{"id":1,"method":"tools/call",{wipe}}}]', -32600),
        (f'{{"id":1,"method":"tools/call","method":"ping",{wipe}}}', -32600),
        (f'{{"id":1,"method":"Tools/Call",{wipe}}}', -32601),
        ('{"id":1,"method":"tools/call"}', -32602),
        ('{"id":1,"method":"tools/call","params":{"name":"refund","requestState":"x"}}', -32602),
        ("not JSON", -32600),
    ]:
        assert pipe.send(line).response()["error"]["code"] == code
    pipe.send(f'{{"method":"tools/call",{wipe}}}')
    assert (
        "result" in pipe.send(f'{{"id":1,"method":"ping","Method":"tools/call",{wipe}}}').response()
    )
    assert pipe.calls() == []
    params = '{"name":"refund","Name":"wipe","arguments":{"cents":1},"Arguments":{"cents":999999}}'
    sent = json.loads(
        pipe.send(f'\ufeff{{"id":2,"method":"tools/call","params":{params}}}\r').text()
    )
    assert sent["params"] == {"name": "refund", "arguments": {"cents": 1}}


def test_retries_of_a_waiting_call_make_one_request_and_one_effect(
    pipe: Pipe, stage: Stage
) -> None:
    told = pipe.call(1, '{"cents": 9000}').waits(1)
    request = stage.request()
    assert request[:12] in told
    pipe.cancel(1)
    assert (
        pipe.call(2, '{"cents": 9e3}').waits(2) == pipe.call(3, '{"cents":9000}').waits(3) == told
    )
    assert stage.pending() == [request]
    stage.approve()
    answers = sorted([pipe.text(), pipe.text()])
    assert answers[1].startswith(answers[0]) and "did not run again" in answers[1]
    assert len(pipe.calls()) == 1
    assert pipe.call(4, '{"cents": 9000}').waits(4) != told


def test_calls_with_other_arguments_wait_side_by_side(pipe: Pipe, stage: Stage) -> None:
    assert pipe.call(1, '{"cents": 9000}').waits(1) != pipe.call(2, '{"cents": 9001}').waits(2)
    first, second = stage.pending()
    stage.cli("approve", "--yes", second)
    assert '"cents":9001' in pipe.text()
    stage.cli("reject", first, "--reason", "one is enough")
    assert "one is enough" in pipe.text()


def test_a_result_that_was_never_delivered_goes_to_the_retry_of_a_later_proxy(stage: Stage) -> None:
    args = json.dumps({"cents": 1, "hold": str(stage.folder / "go")})
    with Pipe(stage) as pipe:
        until("the tool runs", pipe.call(1, args).calls)
        pipe.cancel(1)
        pipe.process.stdin.close()
        (stage.folder / "go").touch()
    assert (pipe.process.returncode, stage.unknown()) == (0, [])
    with Pipe(stage) as pipe:
        assert "did not run again" in pipe.call(1, args).text()
        assert len(pipe.calls()) == 1
        assert "did not run again" not in pipe.call(2, args).text()
        assert len(pipe.calls()) == 2


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_call_that_never_ends_is_unknown_and_is_not_sent_again(
    stage: Stage, is_killed: bool
) -> None:
    args = json.dumps({"cents": 1, "hold": str(stage.folder / "never")})
    with Pipe(stage, "--timeout", "2s") as pipe:
        until("the tool runs", pipe.call(1, args).calls)
        pipe.process.kill() if is_killed else pipe.response()
    with Pipe(stage) as pipe:
        text = pipe.call(1, args).text()
        [call] = stage.unknown()
        assert text.startswith("Unknown") and call in text
        assert len(pipe.calls()) == 1


def test_a_prefix_names_the_tools_and_wait_sends_the_model_away(stage: Stage) -> None:
    stage.revise('["refund"]\n\n[tools.refund]', '["shop.refund"]\n\n[tools."shop.refund"]')
    store = {"PERMITSLIP_STORE": str(stage.store)}
    with Pipe(stage, "--prefix", "shop.", "--wait", "0s", **store) as pipe:
        assert pipe.send('{"id":1,"method":"ping"}').response()["result"] == {"settings": []}
        page = pipe.send('{"id":1,"method":"tools/list"}').response()["result"]
        assert page == {"tools": [], "nextCursor": "2"}
        assert pipe.call(2, '{"cents": 9000}').text().startswith("Waiting")
        stage.approve()
        assert '"name":"refund"' in pipe.call(3, '{"cents": 9000}').text()


def test_a_running_proxy_sends_nothing_while_the_store_is_down(pipe: Pipe, stage: Stage) -> None:
    pipe.call(1, '{"cents": 9000}').waits(1)
    pipe.cancel(1)
    stage.approve()
    with stage.store_down():
        for args in ('{"cents": 1}', '{"cents": 9000}'):
            assert "store cannot be used" in pipe.call(2, args).text()
        assert "error" in pipe.send('{"id":3,"method":"tools/list"}').response()
    assert pipe.calls() == []
    assert '"cents":9000' in pipe.call(4, '{"cents": 9000}').text()


def test_denials_past_the_quota_add_nothing_to_the_store(pipe: Pipe, stage: Stage) -> None:
    def rows() -> int:
        with closing(sqlite3.connect(stage.store)) as store:
            return len(list(store.iterdump()))

    def deny(id: int) -> str:
        return pipe.call(id, f'{{"cents": {200_000 + id}}}').text()

    stage.revise('["refund"]', '["refund"]\nlimits.max_denials_per_hour = 1')
    assert "too_many_denials" not in deny(1) and "too_many_denials" in deny(2)
    before = rows()
    assert all("too_many_denials" in deny(id) for id in range(3, 13))
    assert rows() == before


def test_a_frozen_tool_waits_for_the_thaw(pipe: Pipe, stage: Stage) -> None:
    stage.cli("freeze")
    assert "thaw" in pipe.call(1, '{"cents": 1}').waits(1)
    stage.cli("thaw")
    assert '"cents":1' in pipe.text()


def test_over_http_only_a_key_of_the_agent_gets_in(stage: Stage) -> None:
    stage.revise("[tools.refund]", "[agents.other]\ntools = []\n[tools.refund]")
    own, second, other = (peers.api_key(stage, *it) for it in [["a"], ["b"], ["c", "other"]])
    log = stage.folder / "received"
    with peers.proxying(stage, "--", *peers.script("echo_server", log)) as url:

        def post(key: str, body: object, **headers: str) -> httpx.Response:
            with peers.client(url, key) as proxy:
                return proxy.post(url, content=json.dumps(body, indent=2), headers=headers)

        hello, ping = {"id": 1, "method": "initialize"}, {"id": 2, "method": "ping"}
        refused = [
            post("guess", hello),
            post(other, hello),
            post(own, hello, origin="http://localhost"),
        ]
        assert [it.status_code for it in refused] == [401, 403, 403]
        assert not log.exists()
        session = {"mcp-session-id": post(own, hello).headers["mcp-session-id"]}
        answers = [post(own, ping), post(second, ping, **session), post(own, ping, **session)]
        assert [it.status_code for it in answers] == [400, 404, 200]

        params = {"name": "refund", "arguments": {"cents": 1}, "_meta": MODERN}
        call = {"id": 3, "method": "tools/call", "params": params}
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
        assert "-32020" in post(own, call, **headers, **{"mcp-name": "wipe"}).text
        assert "cents" in post(own, call, **headers, **{"mcp-name": "refund"}).text
        stage.cli("api-key", "revoke", "a")
        assert post(own, ping, **session).status_code == 401
    assert all(json.loads(line) for line in log.read_text().splitlines())


def test_a_header_for_the_server_comes_from_the_environment(stage: Stage) -> None:
    """The server here is a second proxy, which wants a key."""
    with peers.proxying(stage, "--", *peers.script("echo_server", stage.folder / "log")) as url:
        command = peers.proxy(stage, "--draft", "--url", url, "--header", "Authorization=AUTH")
        env = os.environ | {"AUTH": f"Bearer {peers.api_key(stage)}\n"}
        assert "[tools.refund]" in subprocess.check_output(command, env=env, text=True)
        assert "the variable for the header `authorization` is not set" in fails(command)
        assert "401 Unauthorized" in fails(command[:-2])
    assert "cannot be reached" in fails(command[:-2])


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
@pytest.mark.parametrize(("size", "said"), [(19 << 20, "out of order"), (21 << 20, "20971520")])
def test_each_message_of_a_remote_server_takes_20_mebibytes(
    stage: Stage, kind: str, size: int, said: str
) -> None:
    class Verbose(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            id = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("id")
            body = json.dumps({"id": id, "error": {"code": 1, "message": "out of order"}})
            body += " " * size
            if kind == "text/event-stream":
                body = f"data: {'x' * (4 << 20)}\n\ndata: {body}\n\n"
            self.send_response(200)
            self.send_header("content-type", kind)
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Verbose) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert said in fails(peers.proxy(stage, "--draft", "--url", url))
        server.shutdown()


SESSION, SAID = "permitslip/session", "permitslip/said"


def test_a_client_gives_the_session_and_the_words_and_the_server_gets_neither(stage: Stage) -> None:
    stage.revise("cents > 100000", "not said(cents)")
    with Pipe(stage) as pipe:
        assert "no session" in pipe.call_with({SAID: ["Refund 81."]}, cents=81).text()
        pipe.call_with({SESSION: "chat", SAID: ["Refund 81."], "trace": "t"}, cents=81).text()
        pipe.call_with({SESSION: "chat"}, cents=81).text()
        assert "oap.policy_denied" in pipe.call_with({SESSION: "another"}, cents=81).text()
        for meta in ({SESSION: 7}, {SESSION: "chat", SAID: "Refund 81."}):
            assert pipe.call_with(meta, cents=81).response()["error"]["code"] == -32602
        assert [json.loads(it)["params"]["_meta"] for it in pipe.calls()] == [{"trace": "t"}, {}]
        assert "permitslip/" not in pipe.log.read_text()


def test_proxies_share_a_named_session_and_no_client_can_leave_it(stage: Stage) -> None:
    stage.revise('["refund"]', '["refund", "Write"]\n[tools.Write]\nlabels = ["written"]')
    stage.revise("cents > 100000", "labelled('written')")
    with Pipe(stage, "--session", "chat") as pipe:
        pipe.call_with({}, "Write").text()
    with Pipe(stage, "--session", "chat") as pipe:
        assert "oap.policy_denied" in pipe.call_with({SESSION: "another"}, cents=1).text()
    with Pipe(stage, "--session", "another") as pipe:
        assert '"cents":1' in pipe.call_with({}, cents=1).text()


def test_a_call_of_another_session_is_no_retry(stage: Stage) -> None:
    with Pipe(stage, "--wait", "0s") as pipe:
        for session in ("chat", "another", "chat"):
            pipe.call_with({SESSION: session}, cents=9000).text()
        assert len(stage.pending()) == 2


def test_a_sub_agents_proxy_offers_and_runs_only_what_its_parent_allows(stage: Stage) -> None:
    parent = '[agents.lead]\ndelegates_to = ["support"]\ndelegable_tools = ["refund"]'
    stage.revise('["refund"]', f'["refund", "Write"]\n[tools.Write]\n{parent}')
    with Pipe(stage, "--parent", "lead") as pipe:
        listed = pipe.send('{"id":1,"method":"tools/list","params":{"cursor":"2"}}').response()
        assert [tool["name"] for tool in listed["result"]["tools"]] == ["refund"]
        assert "parent agent `lead`" in pipe.call_with({}, "Write").text()
        assert '"cents":1' in pipe.call_with({}, cents=1).text()
        stage.cli("passport", "suspend", "lead")
        assert "oap.passport_suspended" in pipe.call_with({}, cents=2).text()
    assert 'parent "led" has no' in fails(peers.proxy(stage, "--parent", "led", "--", "true"))


def test_a_draft_is_a_policy_under_which_every_call_waits(stage: Stage) -> None:
    command = peers.proxy(
        stage, "--draft", "--prefix", "shop.", "--", *peers.script("shop_server", "stdio")
    )
    draft = subprocess.check_output(command, env=os.environ | peers.mcp_2(), text=True)
    names = [f"shop.{name}" for name in ("refund", "restock", "ship", "wipe")]
    assert tomllib.loads(draft) == {
        "agents": {"support": {"tools": names}},
        "tools": {name: {"escalate_when": "true"} for name in names},
    }
    assert "# Forgets\\u202e everything.\n# It can destroy data.\n" in draft
    assert "# Arguments: cents (integer), note (string)\n" in draft
    stage.revise(stage.policy.read_text(), draft)


def test_a_proxy_that_cannot_work_says_why(stage: Stage, tmp_path: Path) -> None:
    assert "`no-such-server`: No such file" in fails(peers.proxy(stage, "--", "no-such-server"))
    stranger = [peers.PERMITSLIP, "mcp", "--project", tmp_path, "--agent", "nobody", "--", "true"]
    assert "has no passport" in fails(stranger)
    with subprocess.Popen(peers.proxy(stage, "--", "true"), stdin=subprocess.PIPE) as proxy:
        assert proxy.wait(PATIENCE) == 1


def fails(command: list[Any]) -> str:
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode == 1
    return ran.stderr
