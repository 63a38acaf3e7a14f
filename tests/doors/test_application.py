"""Approvals in an application's own pages, and the link and reasons of a call that waits."""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import jsonschema
import pytest

import peers
from door import AGENT, USER
from pages import shell
from stage import BINARIES, ROOT, Stage

POLICY = """
[agents.support]
tools = ["refund", "send"]

[agents.other]
tools = ["refund"]

[tools.refund]
redact = ["note"]
rules = [
  { condition = "cents > 5000", effect = "escalate", message = "It is large" },
  { condition = "cents > 8000", effect = "escalate", message = "It is very large" },
]
approval.standing = { up_to = "8h", calls = 5 }

[tools.send]
escalate_when = "true"
approval.by = "user"
"""

REQUESTS = "/v1/application/requests"

OPENAPI = json.loads((ROOT / "sdk/http/src/api/openapi.json").read_text())


def fitting(name: str, answer: httpx.Response) -> dict[str, Any]:
    """The answer's body, once it is seen to be what `openapi.json` promises."""
    assert answer.status_code == 200, answer.text
    schema = {"$ref": f"#/components/schemas/{name}", "components": OPENAPI["components"]}
    jsonschema.validate(answer.json(), schema)
    return answer.json()


def problem(answer: httpx.Response) -> tuple[int, str]:
    content = OPENAPI["components"]["responses"]["Problem"]["content"]
    jsonschema.validate(answer.json(), content["application/json"]["schema"])
    return answer.status_code, answer.json()["code"].removeprefix("permitslip.")


@dataclass
class Shop:
    """A server, an agent's client and an application's client."""

    stage: Stage
    agent: httpx.Client
    app: httpx.Client

    def call(self, step: int, tool: str = "refund", **more: object) -> httpx.Response:
        call = {"agent": AGENT, "user": USER, "session": "chat", "run": "1", "step": str(step)}
        body = {**call, "tool": tool, "args": {"cents": 9000}, **more}
        return self.agent.post("/v1/authorize", json=body)

    def ask(self, step: int, tool: str = "refund", **more: object) -> dict[str, Any]:
        return self.read(fitting("Waiting", self.call(step, tool, **more))["request"])

    def read(self, request: str) -> dict[str, Any]:
        return fitting("Request", self.app.get(f"{REQUESTS}/{request}"))

    def vote(self, view: dict[str, Any], **vote: object) -> httpx.Response:
        body = {"digest": view["digest"], "verdict": "approve", **vote}
        return self.app.post(f"{REQUESTS}/{view['id']}/votes", json=body)


@pytest.fixture
def shop(tmp_path: Path) -> Iterator[Shop]:
    stage = Stage(tmp_path, POLICY)
    agents = stage.cli("api-key", "add", "agents", "--agent", AGENT, "--agent", "other")["secret"]
    page = stage.cli("api-key", "add", "page", "--application", "--agent", AGENT)["secret"]
    with (
        peers.serving(stage) as url,
        peers.client(url, agents) as agent,
        peers.client(url, page) as app,
    ):
        yield Shop(stage, agent, app)
    stage.cli("ledger", "verify")


def test_a_waiting_answer_has_every_reason_and_a_link_to_this_servers_inbox(shop: Shop) -> None:
    answer = fitting("Waiting", shop.call(1))
    link = f"http://localhost:{shop.agent.base_url.port}/requests/{answer['request']}"
    assert (answer["url"], answer["reasons"]) == (link, ["It is large", "It is very large"])
    assert {link} <= set(answer["message"].split()) and "It is very large" in answer["message"]
    with shop.stage.frozen():
        frozen = fitting("Waiting", shop.call(2, args={"cents": 1}))
    assert (frozen["url"], frozen["reasons"]) == (None, [])


@pytest.mark.parametrize(
    ("setting", "inbox"),
    [("", "http://localhost:8787"), ("https://inbox.example.com/", "https://inbox.example.com")],
)
def test_a_hook_and_the_proxy_give_the_link_and_the_reasons(
    tmp_path: Path, setting: str, inbox: str
) -> None:
    stage = Stage(tmp_path, POLICY)
    env = os.environ | {"PERMITSLIP_URL": setting}
    event = {"hook_event_name": "PreToolUse", "session_id": "chat", "tool_name": "refund"}
    hook = [peers.PERMITSLIP, "hook", "claude-code", "--project", str(tmp_path), "--wait", "0s"]
    text = json.dumps(event | {"tool_input": {"cents": 9000}})
    ran = subprocess.run(
        [*hook, "--agent", AGENT], input=text, env=env, capture_output=True, text=True
    )

    proxy = peers.proxy(stage, "--wait", "0s", "--", *peers.script("bank_server", tmp_path))
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    refund = {"name": "refund", "arguments": {"cents": 9001}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(proxy, env=env, text=True, **pipes) as process:

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        send(id=1, method="initialize", params=hello)
        process.stdout.readline()
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=refund)
        result = json.loads(process.stdout.readline())["result"]

    told = [ran.stderr, result["content"][0]["text"]]
    for words, request in zip(told, stage.pending(), strict=True):
        assert f"{inbox}/requests/{request}" in words.split()
        assert "It is large; It is very large" in words


def test_only_the_user_confirms_and_only_what_was_shown(shop: Shop) -> None:
    view, other = shop.ask(1, "send"), shop.ask(2, "send", args={"cents": 1})
    assert [it["text"] for it in view["missing"]] == ["the user's confirmation"]
    assert problem(shop.vote(view, user="somebody-else")) == (403, "vote_refused")
    assert problem(shop.vote(view, approver="finance-lead")) == (403, "vote_refused")
    assert problem(shop.vote(view, user=USER, digest=other["digest"])) == (409, "other_digest")
    assert shop.call(1, "send").json()["status"] == "waiting"

    for _ in range(2):
        after = fitting("Request", shop.vote(view, user=USER))
        assert (after["state"], after["missing"]) == ("approved", [])
    assert problem(shop.vote(view, user=USER, verdict="reject")) == (409, "closed")
    assert shop.call(1, "send").json()["status"] == "run"

    fitting("Request", shop.vote(other, user=USER, verdict="reject", reason="Wrong address"))
    assert "Wrong address" in shop.call(2, "send", args={"cents": 1}).json()["message"]
    assert shop.read(other["id"])["call"]["status"] == "refused"


def test_a_view_has_neither_a_masked_value_nor_the_tools_result(shop: Shop) -> None:
    call = {"args": {"cents": 9000, "note": "hush"}, "facts": {"fee": 90}}
    view = shop.ask(1, **call)
    assert (json.loads(view["args"])["cents"], json.loads(view["facts"])) == (9000, {"fee": 90})
    assert (view["caller"]["user"], view["call"]["status"]) == (USER, "awaiting_votes")
    assert shop.app.get(REQUESTS).json()["requests"] == [view]
    assert problem(shop.vote(view, user=USER)) == (403, "vote_refused")
    fitting("Request", shop.vote(view, approver="finance-lead"))
    report = {"permit": shop.call(1, **call).json()["permit"], "outcome": "done", "result": "hush"}
    shop.agent.post("/v1/report", json=report).raise_for_status()
    after = shop.read(view["id"])
    assert after["call"]["status"] == "done"
    assert "hush" not in json.dumps([view, after])


def test_an_edit_leads_to_the_new_request(shop: Shop) -> None:
    view = shop.ask(1)
    shop.stage.edit(cents=6000)
    new = shop.read(shop.read(view["id"])["replaced_by"])
    assert (new["replaces"], new["args"]) == (view["id"], '{"cents":6000}')
    assert problem(shop.vote(view, approver="finance-lead")) == (409, "closed")
    assert shop.call(1).json()["url"] == new["url"]


def test_an_approver_chooses_a_standing_approval_within_the_offer(shop: Shop) -> None:
    view = shop.ask(1)
    assert (view["standing"]["up_to_seconds"], view["standing"]["until"]) == (8 * 3600, None)
    for seconds in (0, 8 * 3600 + 1, 2**64 - 1):
        refused = shop.vote(view, approver="finance-lead", standing_seconds=seconds)
        assert problem(refused) == (400, "malformed")
    after = fitting("Request", shop.vote(view, approver="finance-lead", standing_seconds=3600))
    assert after["standing"]["until"]
    assert shop.call(2, args={"cents": 8500}).json()["status"] == "run"
    assert shop.call(3, args={"cents": 9001}).json()["status"] == "waiting"


def test_the_list_is_paged_and_has_only_the_keys_agents_and_the_named_user(shop: Shop) -> None:
    ids = [shop.ask(step, user=user)["id"] for step, user in enumerate([USER, "a b", USER, USER])]
    foreign = shop.call(1, agent="other").json()["request"]

    def page(**query: str | int) -> tuple[list[str], str | None]:
        found = fitting("Requests", shop.app.get(REQUESTS, params=query))
        return [it["id"] for it in found["requests"]], found["next"]

    assert page() == page(limit=4) == (ids, None)
    assert page(user="a b") == ([ids[1]], None)
    assert page(user="") == ([], None)
    assert page(user=USER, limit=2) == ([ids[0], ids[2]], ids[2])
    assert page(user=USER, limit=2, after=ids[2]) == ([ids[3]], None)
    assert problem(shop.app.get(f"{REQUESTS}/{foreign}")) == (404, "not_found")
    guess = {"id": foreign, "digest": shop.read(ids[0])["digest"]}
    assert problem(shop.vote(guess, approver="finance-lead")) == (404, "not_found")


def test_neither_kind_of_key_does_the_others_work(shop: Shop) -> None:
    view = shop.ask(1, "send")
    swapped = Shop(shop.stage, agent=shop.app, app=shop.agent)
    assert problem(swapped.vote(view, user=USER)) == (403, "forbidden")
    for path in (REQUESTS, f"{REQUESTS}/{view['id']}"):
        assert problem(shop.agent.get(path)) == (403, "forbidden")
        assert problem(shop.app.get(path, headers={"Authorization": ""})) == (401, "unauthorized")
    for path in ("authorize", "withdraw", "redeem", "report"):
        assert problem(shop.app.post(f"/v1/{path}", json={})) == (401, "unauthorized")
    assert shop.app.post("/api/verify/policy/refund", json={"context": {}}).status_code == 401

    shop.stage.cli("api-key", "revoke", "page")
    assert problem(shop.vote(view, user=USER)) == (401, "unauthorized")
    assert shop.stage.pending() == [view["id"]]


def test_what_cannot_be_read_is_no_vote(shop: Shop) -> None:
    view = shop.ask(1, "send")
    votes: list[dict[str, object]] = [
        {},
        {"user": USER, "approver": "finance-lead"},
        {"user": USER, "verdict": "yes"},
        {"user": USER, "digest": "abc"},
        {"user": USER, "reason": "x" * 100_000},
        {"user": USER, "standing": "1h"},
        {"user": USER, "standing_seconds": 60},
        {"user": USER, "verdict": "reject", "standing_seconds": 60},
    ]
    for vote in votes:
        assert problem(shop.vote(view, **vote)) == (400, "malformed"), vote.keys()
    for path in ("?limit=0", "?limit=501", "?after=1", "?usr=a", "/1"):
        assert problem(shop.app.get(REQUESTS + path)) == (400, "malformed"), path
    assert shop.read(view["id"]) == view


def test_the_manuals_example(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    page = (ROOT / "docs/applications.md").read_text()
    policy, script = (page.split(f"```{it}\n")[1].split("```")[0] for it in ("toml", "sh"))
    monkeypatch.setenv("PATH", f"{BINARIES}{os.pathsep}{os.environ['PATH']}")
    with peers.serving(Stage(tmp_path, policy)) as url:
        said = shell(script.replace("http://127.0.0.1:8787", url), tmp_path, check=True).stdout
    assert said.split() == ["waiting", "approved", "run"]
