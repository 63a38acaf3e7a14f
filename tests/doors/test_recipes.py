"""The pages' commands and files, typed into a shell beside a real Temporal server.

Shell functions stand in for `cargo` and `docker`, and start the programs of this build.
"""

import json
import os
import re
import shutil
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pytest
import yaml

import cluster
import peers
from pages import PROGRAMS, RELEASED, TODAY, Edition, blocks, editions, shell
from permitslip import Caller, Done, Gate, Refused, Verifier, current_permit
from stage import BINARIES, PATIENCE, ROOT, Stage, until

EXAMPLE = ROOT / "worker-example/permitslip.toml"

SMALL = '"customer-7", "text": "Please refund $18 on A-1001"'
LARGE = '"customer-9", "text": "Please refund $120 on A-1003"'


@pytest.fixture(autouse=True)
def terminal(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(BINARIES), prepend=os.pathsep)
    monkeypatch.setenv("USER", "finance-lead")
    for name in [it for it in os.environ if it.startswith(("TEMPORAL_", "OPENAI_", "SUPPORT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    (tmp_path / "temporal.toml").touch()


@pytest.fixture
def temporal(terminal: None, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TEMPORAL_ADDRESS", cluster.address())
    monkeypatch.setenv("PATH", str(cluster.cli().parent), prepend=os.pathsep)


def says(script: str, folder: Path) -> str:
    return shell(script, folder, check=True, timeout=PATIENCE).stdout


@contextmanager
def working(script: str, folder: Path) -> Iterator[None]:
    """Runs a script that ends by becoming a worker."""
    command = ["bash", "-euc", script]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as worker:
        try:
            assert any(line.startswith("Working on") for line in worker.stdout)
            yield
        finally:
            worker.terminate()


def with_id(script: str, folder: Path) -> str:
    """Fills in the id of the request that waits, and answers the question of `approve`."""
    [request] = until(
        "a request waits", lambda: json.loads(says("permitslip pending --json", folder))["requests"]
    )
    return script.replace("approve ID", "approve --yes ID").replace(" ID", f" {request['id'][:8]}")


def ends_done(script: str, folder: Path) -> None:
    """Runs a script that approves the waiting request, and waits for its tool."""
    script, show = with_id(script, folder), with_id("permitslip show ID", folder)
    says(script, folder)
    until("the tool has run", lambda: "Outcome: done" in says(show, folder))


@pytest.mark.parametrize(
    ("edition", "program"),
    [(TODAY, "deploy"), (RELEASED, "released-deploy")],
    ids=["today", "released"],
)
def test_the_readmes_first_tool(
    edition: Edition, program: str, temporal: None, tmp_path: Path
) -> None:
    """`tests/install` compiles the same project."""
    _, install, start, release = edition.blocks("README", "sh")
    checkout, project = tmp_path / "permitslip", tmp_path / "releaser"
    checkout.mkdir()
    for name in ("sdk", "worker-example"):
        (checkout / name).symlink_to(ROOT / name)
    cargo = """cargo() {
        if [ $1 = install ]; then grep -qx 'name = "permitslip"' "${!#}/Cargo.toml"
        else command cargo "$@"; fi
    }
    """
    says(cargo + install, checkout)
    assert "impl Tool for Deploy" in (project / "src/main.rs").read_text()
    (project / "permitslip.toml").write_text(edition.blocks("README", "toml")[-2])

    with working(f"cargo() {{ [ $1 = run ] && exec {program}; }}\n{start}", project):
        ask, pending, decide = release.partition("permitslip pending")
        assert "deployed to staging" in says(ask, project)
        ends_done(pending + decide, project)


@pytest.mark.parametrize(
    ("edition", "program", "policy"),
    [(TODAY, '"$3"', EXAMPLE), (RELEASED, "released-example", PROGRAMS / "permitslip.toml")],
    ids=["today", "released"],
)
def test_the_examples_worker(
    edition: Edition, program: str, policy: Path, temporal: None, tmp_path: Path
) -> None:
    _, start, ticket = edition.blocks("example", "sh")
    shutil.copy(policy, tmp_path)
    with working(f'cargo() {{ exec {program} "${{@:5}}"; }}\n{start}', tmp_path):
        assert "on its way" in says(ticket, tmp_path)


def test_the_released_recipe_for_adopting_gates_an_activity(temporal: None, tmp_path: Path) -> None:
    [policy], (_, export) = RELEASED.blocks("adopting", "toml"), RELEASED.blocks("adopting", "sh")
    Stage(tmp_path, policy).revise('mode = "observe"', "")
    says(export, tmp_path)
    with working("exec released-example adopting", tmp_path):
        run = """--type Return --task-queue adopting --input '{"cents": %d}'"""
        assert "paid 100" in says(f"temporal workflow execute {run % 100}", tmp_path)
        says(f"temporal workflow start {run % 9000}", tmp_path)
        ends_done("permitslip approve ID", tmp_path)


@editions("operations")
def test_the_docker_commands_without_their_containers(
    edition: Edition, temporal: None, tmp_path: Path
) -> None:
    """`sdk/cli/tests/fleet/compose.rs` runs the services' own commands, with split keys."""
    script = edition.blocks("operations", "sh")[1]
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    assert set(re.findall(r"compose (?:exec|run --rm) (\S+)", script)) <= set(services)
    docker = 'docker() { case $2 in up) ;; exec) "${@:4}";; run) "${@:5}";; *) false;; esac; }\n'
    folder = tmp_path / "docker"
    for name in ("worker", "inbox"):
        (folder / name).mkdir(parents=True)
    setup = (
        f'PERMITSLIP_ACTOR=$USER sh "{ROOT}/docker/setup" "{EXAMPLE}" "$PWD/worker" "$PWD/inbox"'
    )
    with working(f"{setup}\nexec worker-example worker", folder):
        *start, approve = script.splitlines()
        says(docker + "\n".join(start), tmp_path)
        ends_done(docker + approve, folder)
    assert re.fullmatch(r"POSTGRES_PASSWORD=\w{32}\n", (folder / ".env").read_text())


@editions("commands", "example")
def test_a_new_approver_votes_by_signal(edition: Edition, temporal: None, tmp_path: Path) -> None:
    signal, enrol = edition.blocks("commands", "sh")
    keygen, add = enrol.splitlines()
    laptop = tmp_path / "laptop"
    laptop.mkdir()
    Stage(tmp_path, EXAMPLE.read_text())
    says(add.replace("ed25519:…", says(keygen, laptop).strip()), tmp_path)
    shutil.copy(tmp_path / ".permitslip/keys/trusted.pub", laptop)
    with working("exec worker-example worker", tmp_path):
        says(
            edition.blocks("example", "sh")[2].replace("execute", "start").replace(SMALL, LARGE),
            tmp_path,
        )
        settings = f"export PERMITSLIP_KEYS=. PERMITSLIP_STORE='{tmp_path}/.permitslip/store.db'"
        ends_done(f"{settings}; cd laptop\n{signal}", tmp_path)


@editions("adopting")
def test_adopting_observes_and_exports_the_keys(
    edition: Edition, temporal: None, tmp_path: Path
) -> None:
    stage = Stage(tmp_path, *edition.blocks("adopting", "toml"))
    stage.cli("key", "rotate", "gate")
    count, export = edition.blocks("adopting", "sh")
    assert re.search(r"Total: \d+", says(count, tmp_path))
    says(export, tmp_path)
    gate = Gate(stage.policy)
    assert (tmp_path / "gate.pub").read_text().split() == gate.public_keys()

    @gate.tool(Caller("support"), name="Payments::refund")
    def refund(cents: int) -> str:
        return current_permit().signed

    assert isinstance(refund.call({"cents": 9000}, run="run", step=1), Done)
    assert "oap.approval_required" in says("permitslip ledger list", tmp_path)
    assert isinstance(refund.call({"cents": "9000"}, run="run", step=2), Refused)
    stage.revise('mode = "observe"', "")
    Verifier(tmp_path / "gate.pub").verify(refund(1), "Payments::refund", {"cents": 1})


def test_a_misspelt_limit_gets_the_error_that_the_guide_shows(tmp_path: Path) -> None:
    policy = blocks("policies", "toml")[0].replace("daily_cap", "dialy_cap")
    (tmp_path / "permitslip.toml").write_text(policy)
    ran = shell("permitslip policy lint 2>&1", tmp_path)
    assert ran.returncode == 1 and blocks("policies", "text")[0] in ran.stdout


@editions("rules")
def test_each_condition_holds_for_one_call_and_not_for_another(
    edition: Edition, tmp_path: Path
) -> None:
    limits = {"max_per_tx": 100, "supported": ["USD"], "blocked_categories": ["arms"]}
    passport = {"agent_id": "a", "status": "active", "assurance_level": "L0", "limits": limits}
    passport["capabilities"] = [{"id": "shop.pay"}]
    (tmp_path / "passport.json").write_text(json.dumps(passport))
    conditions = edition.blocks("rules", "text")[0].splitlines()
    rules = [{"condition": it, "deny_code": f"shop.line_{n}"} for n, it in enumerate(conditions)]
    (tmp_path / "pack.json").write_text(json.dumps({"policy_id": "shop.pay.v1", "rules": rules}))

    def code(**change: object) -> str:
        call = {"amount": 100, "currency": "USD", "items": [{"category": "books"}]} | change
        command = "permitslip policy eval --pack pack.json --passport passport.json --context -"
        return json.loads(shell(command, tmp_path, input=json.dumps(call)).stdout)["code"]

    assert code() == code(order_total=100) == "oap.allowed"
    assert [
        code(amount=101),
        code(currency="EUR"),
        code(order_total=100, refunded=1),
        code(items=[{"category": "Arms"}]),
    ] == [rule["deny_code"] for rule in rules]


@editions("notifications", "approvals")
def test_a_webhook_has_the_fields_that_the_page_shows(edition: Edition, tmp_path: Path) -> None:
    shown, posts = json.loads(*edition.blocks("notifications", "json")), []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            posts.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    stage = Stage(
        tmp_path, f"agents.support.tools = ['refund']\n{edition.blocks('approvals', 'toml')[0]}"
    )
    secret = tomllib.loads(*edition.blocks("notifications", "toml"))["notify"]["pager"]["secret"]
    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        (tmp_path / ".permitslip/relay.toml").write_text(
            f"notify.pager = {{ webhook = 'http://127.0.0.1:{receiver.server_port}', "
            f"secret = '{secret}' }}"
        )
        with peers.serving(stage) as url, peers.client(url, peers.api_key(stage)) as gate:
            call = {"agent": "support", "run": "run", "step": "1", "tool": "refund"}
            gate.post("/v1/authorize", json=call | {"args": {"cents": 12000, "order": 81}})
            receiver.timeout = PATIENCE
            receiver.handle_request()

    def steady(event: dict[str, Any]) -> dict[str, Any]:
        varying = dict.fromkeys(event["data"].keys() & {"link", "call", "request", "deadline"})
        return event | {"timestamp": bool(event["timestamp"]), "data": event["data"] | varying}

    assert [steady(it) for it in posts] == [steady(shown)]
