"""The HTTP gate and OAP's verify API, in a real `permitslip serve`."""

import base64
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx
import pytest
from aport_guardrails.core.context import build_tool_context
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import peers
from door import AGENT, USER
from pages import PROGRAMS
from stage import ROOT, Stage, until

COMMANDS = "system.command.execute.v1"

MORE = f"""
[agents.other]
tools = ["refund"]

[agents.coder]
tools = ["{COMMANDS}"]
limits = {{ allowed_commands = ["git"], max_calls_per_minute = 20 }}

[tools."{COMMANDS}"]
pack = "{COMMANDS}"

[tools.refund]"""


@pytest.fixture
def url(stage: Stage) -> Iterator[str]:
    stage.revise("[tools.refund]", MORE)
    with peers.serving(stage) as url:
        yield url


@pytest.fixture
def gate(stage: Stage, url: str) -> Iterator[httpx.Client]:
    with peers.client(url, peers.api_key(stage)) as gate:
        yield gate


def call(cents: int = 100, **more: object) -> dict[str, Any]:
    place = {"agent": AGENT, "user": USER, "run": "1", "step": "1"}
    return {**place, "tool": "refund", "args": {"cents": cents}, **more}


def post(gate: httpx.Client, route: str, body: dict[str, Any]) -> dict[str, Any]:
    return gate.post(f"/v1/{route}", json=body).json()


def raw(jwk: dict[str, str]) -> bytes:
    return base64.urlsafe_b64decode(jwk["x"] + "=")


def test_a_key_speaks_only_for_its_agents_until_it_is_revoked(
    stage: Stage, gate: httpx.Client, url: str
) -> None:
    request, permit = (
        post(gate, "authorize", call(9000))["request"],
        post(gate, "authorize", call(step="2"))["permit"],
    )
    secret = peers.api_key(stage, "Second", "other")
    with peers.client(url, secret) as other:
        disguised = permit.replace(f'"agent":"{AGENT}"', '"agent":"other"')
        for text in (permit, disguised):
            redeemed = post(
                other, "redeem", {"permit": text, "tool": "refund", "args": {"cents": 100}}
            )
            reported = post(other, "report", {"permit": text, "outcome": "done"})
            assert (
                redeemed["code"]
                == reported["code"]
                in ("permitslip.forbidden", "permitslip.permit_invalid")
            )
        assert post(other, "authorize", call())["code"] == "permitslip.forbidden"
        assert post(other, "withdraw", call(9000))["code"] == "permitslip.forbidden"
        assert other.get(f"/v1/requests/{request}").status_code == 404
        # The same run and step are another agent's own, and push nothing aside.
        assert post(other, "authorize", call(9001, agent="other"))["status"] == "waiting"
        assert request in stage.pending()
        assert stage.cli("api-key", "list")[1]["agents"] == ["other"]
        stage.cli("api-key", "revoke", "second")
        assert post(other, "authorize", call(agent="other"))["code"] == "permitslip.unauthorized"
    assert not any(
        secret.encode() in file.read_bytes() for file in stage.store.parent.glob("store.db*")
    )
    for name, agent, cause in [
        ("APP", AGENT, "there is an API key"),
        ("new", "nobody", "no agent"),
    ]:
        with pytest.raises(AssertionError, match=cause):
            peers.api_key(stage, name, agent)


def test_a_key_cannot_vote_or_open_the_inbox(stage: Stage, gate: httpx.Client, url: str) -> None:
    request, site = (
        post(gate, "authorize", call(9000))["request"],
        url.replace("127.0.0.1", "localhost"),
    )
    headers = {"Host": site.removeprefix("http://"), "Origin": site}
    for route in ("/ballots", "/votes", f"/requests/{request}/edit"):
        answer = gate.post(route, json={"requests": [request]}, headers=headers)
        assert (answer.status_code, answer.headers["connection"]) == (401, "close")
    assert (
        gate.get(f"/requests/{request}", headers=headers).headers["location"].startswith("/sign-in")
    )
    assert stage.pending() == [request]


def test_arguments_reach_the_gate_as_they_were_written(stage: Stage, gate: httpx.Client) -> None:
    stage.unmask()

    def send(args: str) -> dict[str, Any]:
        body = json.dumps(call(args="ARGS"), indent=2).replace('"ARGS"', args).replace("\n", "\r\n")
        return gate.post("/v1/authorize", content="\ufeff" + body).json()

    exact = '{"id": 9007199254740993, "cents": 1.0e1, "share": 0.30000000000000004}'
    assert send(exact)["args"] == '{"cents":10,"id":9007199254740993,"share":0.30000000000000004}'
    twice = '{"cents": 999999, "cents": 1}'
    assert 'duplicate key "cents"' in send(twice)["message"]
    assert 'duplicate key "cents"' in send(json.dumps(twice))["message"]
    assert "deeper than 64" in send('{"a":' * 100_000 + "1" + "}" * 100_000)["message"]
    assert "passes the limit" in send(json.dumps({"cents": 1, "note": "x" * 2_500_000}))["message"]
    assert "duplicate field `args`" in send('{}, "args": {}')["message"]
    assert "unknown field `approved`" in post(gate, "authorize", call(approved=True))["message"]


def test_a_wait_ends_with_the_vote_and_a_withdrawn_call_never_runs(
    stage: Stage, gate: httpx.Client
) -> None:
    wait = f"/v1/requests/{post(gate, 'authorize', call(9000))['request']}"
    assert gate.get(wait, params={"wait": 1}).json() == {"state": "waiting"}
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(gate.get, wait, params={"wait": 50})
        stage.approve()
        assert waited.result().json() == {"state": "approved"}
    assert post(gate, "authorize", call(9000, step="2"))["status"] == "waiting"
    assert post(gate, "withdraw", call(9000, step="2"))["code"] == "permitslip.withdrawn"
    assert post(gate, "authorize", call(9000, step="2"))["code"] == "permitslip.withdrawn"
    assert stage.pending() == []


def test_a_permit_verifies_with_the_published_key_and_is_redeemed_once(
    stage: Stage, gate: httpx.Client, url: str
) -> None:
    answer = post(gate, "authorize", call())
    [jwk] = httpx.get(f"{url}/v1/jwks.json", trust_env=False).json()["keys"]
    (stage.folder / "permit").write_text(answer["permit"])
    key = f"ed25519:{base64.b64encode(raw(jwk)).decode()}"
    for folder in (ROOT / "docs", PROGRAMS / "pages"):
        verify = [sys.executable, folder / "verify_permit.py", stage.folder / "permit", key]
        subprocess.run([*verify, "refund", answer["args"]], check=True)

    intent = {"permit": answer["permit"], "tool": "refund", "args": answer["args"]}
    assert "the arguments" in post(gate, "redeem", intent | {"args": {"cents": 101}})["message"]
    with ThreadPoolExecutor(8) as pool:
        codes = pool.map(lambda _: gate.post("/v1/redeem", json=intent).status_code, range(8))
    assert sorted(codes) == [200] + [409] * 7


def redeems(gate: httpx.Client, answer: dict[str, Any]) -> bool:
    intent = {"permit": answer["permit"], "tool": "refund", "args": answer["args"]}
    return gate.post("/v1/redeem", json=intent).is_success


def test_a_repeat_inside_the_lease_hears_that_the_call_runs_and_changes_nothing(
    stage: Stage, gate: httpx.Client
) -> None:
    first, entries = post(gate, "authorize", call()), stage.cli("ledger", "verify")
    again = post(gate, "authorize", call())
    assert (again["status"], again.get("request")) == ("waiting", None)
    assert "running" in again["message"]
    assert (stage.unknown(), stage.cli("ledger", "verify")) == ([], entries)
    assert redeems(gate, first)
    post(gate, "report", {"permit": first["permit"], "outcome": "done", "result": 17})
    assert post(gate, "authorize", call())["result"] == 17


def test_a_claim_of_idempotence_gets_no_second_permit_from_one_approval(
    stage: Stage, gate: httpx.Client
) -> None:
    claim = call(9000, idempotent=True, lease_seconds=2)
    post(gate, "authorize", claim)
    stage.approve()
    assert redeems(gate, post(gate, "authorize", claim))
    assert post(gate, "authorize", claim)["status"] in ("waiting", "unknown")
    until("the lease is over", stage.unknown)
    assert post(gate, "authorize", claim)["status"] == "unknown"


def test_a_claim_of_idempotence_counts_if_the_binding_agrees(
    stage: Stage, gate: httpx.Client
) -> None:
    stage.revise("redact =", "idempotent = true\nredact =")
    claim = call(idempotent=True, lease_seconds=1)
    first = post(gate, "authorize", claim)
    time.sleep(1.1)
    second = post(gate, "authorize", claim)
    assert (second["status"], second["call"], second["attempt"]) == ("run", first["call"], 2)


def test_a_call_is_never_more_idempotent_than_at_its_first_attempt(
    stage: Stage, gate: httpx.Client
) -> None:
    first = call(idempotent=True, lease_seconds=1)
    assert post(gate, "authorize", first)["status"] == "run"
    stage.revise("redact =", "idempotent = true\nredact =")
    time.sleep(1.1)
    assert post(gate, "authorize", call(idempotent=True))["status"] == "unknown"


def test_a_report_counts_however_late_and_keeps_its_numbers(
    stage: Stage, gate: httpx.Client
) -> None:
    permit = post(gate, "authorize", call(lease_seconds=1))["permit"]
    until("the lease is over", stage.unknown)
    assert post(gate, "authorize", call())["status"] == "unknown"
    stage.cli("key", "rotate", "gate")
    forged = permit.replace('\\"attempt\\":1', '\\"attempt\\":2')
    assert (
        post(gate, "report", {"permit": forged, "outcome": "done"})["code"]
        == "permitslip.permit_invalid"
    )
    post(gate, "report", {"permit": permit, "outcome": "done", "result": [9007199254740993]})
    assert post(gate, "authorize", call())["result"] == [9007199254740993]
    assert stage.unknown() == []


def test_the_word_that_nothing_happened_needs_the_bindings_trust(
    stage: Stage, gate: httpx.Client
) -> None:
    def retried(step: str) -> list[str]:
        report = {"permit": post(gate, "authorize", call(step=step))["permit"], "outcome": "retry"}
        return [
            post(gate, "report", report)["status"],
            post(gate, "authorize", call(step=step))["status"],
        ]

    assert retried("1") == ["failed", "failed"]
    stage.revise("redact", "trust_no_effect = true\nredact")
    assert retried("2") == ["retry", "run"]


def test_facts_count_only_for_the_arguments_that_they_are_about(
    stage: Stage, gate: httpx.Client
) -> None:
    stage.revise("cents > 100000", "cents > facts.total")
    assert post(gate, "authorize", call(facts={"total": 99}))["code"] == "oap.policy_denied"
    stale = post(gate, "authorize", call(step="2", facts={"total": 100}, facts_for={"cents": 1}))
    assert stale == {"status": "needs_facts", "args": '{"cents":100}'}
    assert (
        post(gate, "authorize", call(step="2", facts={"total": 100}, facts_for=stale["args"]))[
            "status"
        ]
        == "run"
    )


def test_a_server_without_a_workers_keys_permits_nothing(stage: Stage) -> None:
    key = peers.api_key(stage)
    (stage.keys / "gate.key").unlink()
    with peers.serving(stage) as url, peers.client(url, key) as gate:
        answer = gate.post("/v1/authorize", json=call())
    assert answer.status_code == 503 and "gate key" in answer.text


def test_the_published_oap_client_gets_the_stored_policys_answers(stage: Stage, url: str) -> None:
    config = {"mode": "api", "api_url": url, "api_key": peers.api_key(stage, agent="coder")}

    def code(command: str, tool: str = "bash", policy: Any = None, **more: object) -> str:
        evaluator = peers.oap_client(stage.folder, **config, **(more or {"agent_id": "coder"}))
        decision = evaluator.verify_sync({}, policy, build_tool_context(tool, {"command": command}))
        assert decision["allow"] == (decision["reasons"][0]["code"] == "oap.allowed")
        return decision["reasons"][0]["code"]

    assert code("git status") == code("git status") == "oap.allowed"
    assert code("git-malware") == "oap.command_not_allowed"
    assert code("git status; whoami") == "oap.command_chain_unsupported"
    assert code("git status", tool="write_file") == "oap.unknown_capability"
    assert code("git status", agent_id=AGENT) == "permitslip.forbidden"
    assert (
        code("ls", policy={"id": COMMANDS, "requires_capabilities": []}) == "oap.unknown_capability"
    )
    generous = stage.folder / "passport.json"
    generous.write_text(
        json.dumps(
            {"passport_id": "coder", "status": "active", "limits": {"allowed_commands": ["*"]}}
        )
    )
    assert code("git log", passport_path=str(generous)) == "oap.allowed"
    assert code("ls", passport_path=str(generous)) == "oap.command_not_allowed"
    stage.cli("passport", "suspend", "coder")
    assert code("git log", passport_path=str(generous)) == "oap.passport_suspended"


def test_oap_decisions_are_signed_and_each_counts_against_the_budget(
    stage: Stage, url: str
) -> None:
    body = {"context": {"agent_id": "coder", "command": "git status"}}
    with (
        peers.client(url, peers.api_key(stage, agent="coder")) as gate,
        ThreadPoolExecutor(25) as pool,
    ):
        answers = pool.map(
            lambda _: gate.post(f"/api/verify/policy/{COMMANDS}", json=body), range(25)
        )
        decisions = [answer.json()["decision"] for answer in answers]
        keys = {
            jwk["kid"]: raw(jwk) for jwk in gate.get("/.well-known/oap/jwks.json").json()["keys"]
        }
    assert sum(decision["allow"] for decision in decisions) == 20
    assert stage.cli("passport", "jwks")["keys"][0]["kid"] in keys
    for decision in decisions:
        signature = base64.b64decode(decision.pop("signature").removeprefix("ed25519:"))
        text = json.dumps(decision, sort_keys=True, separators=(",", ":"))
        Ed25519PublicKey.from_public_bytes(keys[decision["kid"]]).verify(signature, text.encode())


def test_schemathesis_finds_no_fault(stage: Stage, url: str) -> None:
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/v1/openapi.json"]
    options = [
        "--checks",
        "all",
        "--max-examples",
        "50",
        "--seed",
        "7",
        # An agent's key gets no further than these routes' 403.
        "--exclude-path-regex",
        "^/v1/application/",
        "--suppress-health-check",
        "all",
    ]
    key = ["--header", f"Authorization: Bearer {peers.api_key(stage)}", "--request-timeout", "90"]
    # Half of its calls are the key's own agent's, so that they get as far as the gate.
    hooks = {"SCHEMATHESIS_HOOKS": peers.script("fuzzing_hooks")[1]}
    subprocess.run([*command, *options, *key], cwd=stage.folder, env=os.environ | hooks, check=True)
    denials = [peers.PERMITSLIP, "--json", "ledger", "list", "--kind", "denial"]
    assert subprocess.check_output(denials, cwd=stage.folder).count(b"\n") > 20


def test_a_session_keeps_the_words_that_a_call_brings(stage: Stage, gate: httpx.Client) -> None:
    stage.revise("cents > 5000", "not said(cents)")

    def status(step: str, cents: int, **more: object) -> str:
        return post(gate, "authorize", call(cents, step=step, **more))["status"]

    assert "no session" in post(gate, "authorize", call(81, said=["Refund 81."]))["message"]
    assert status("2", 81, session="chat", said=["Hello", "Refund 81."]) == "run"
    assert status("3", 81, session="chat") == "run"
    assert status("4", 8, session="chat") == "waiting"
    assert status("5", 81, session="another") == "waiting"


def test_a_key_must_speak_for_each_parent_and_each_parent_must_delegate(
    stage: Stage, gate: httpx.Client, url: str
) -> None:
    stage.revise("cents > 5000", "not said(cents)")
    delegated = call(parents=["other"], session="chat", said=["Refund 100."])
    assert post(gate, "authorize", delegated)["code"] == "permitslip.forbidden"
    key = stage.cli("api-key", "add", "team", "--agent", AGENT, "--agent", "other")["secret"]
    with peers.client(url, key) as team:
        assert "`delegates_to`" in post(team, "authorize", delegated)["message"]
        stage.revise("[agents.other]", f'[agents.other]\ndelegates_to = ["{AGENT}"]')
        # A sub-agent's prompt is not the user's word.
        assert post(team, "authorize", delegated | {"step": "2"})["status"] == "waiting"
        post(team, "authorize", delegated | {"agent": "other", "parents": []})
        answer = post(team, "authorize", delegated | {"step": "3"})
        stage.cli("passport", "suspend", "other")
        intent = {"permit": answer["permit"], "tool": "refund", "args": answer["args"]}
        assert team.post("/v1/redeem", json=intent).status_code == 403


def test_a_narrowing_denies_and_makes_no_new_call(gate: httpx.Client) -> None:
    assert post(gate, "authorize", call(tools=[]))["code"] == "oap.unknown_capability"
    late = call(step="2", expires_at="2020-01-01T00:00:00Z")
    assert post(gate, "authorize", late)["code"] == "oap.passport_expired"
    narrowed = call(step="3", tools=["refund"], expires_at="2999-01-01T00:00:00+01:00")
    permit = post(gate, "authorize", narrowed)["permit"]
    post(gate, "report", {"permit": permit, "outcome": "done", "result": 17})
    again = post(gate, "authorize", narrowed | {"expires_at": "2999-02-01T00:00:00Z"})
    assert (again["status"], again["result"]) == ("done", 17)


@pytest.mark.parametrize(
    "field", [{"said": "Hello"}, {"parents": "other"}, {"tools": [1]}, {"expires_at": "soon"}]
)
def test_a_sessions_field_of_another_type_is_refused(
    gate: httpx.Client, field: dict[str, object]
) -> None:
    assert gate.post("/v1/authorize", json=call(**field)).status_code == 400
    assert post(gate, "authorize", call())["status"] == "run"
