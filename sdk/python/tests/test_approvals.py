"""An application's view of requests, and the test kit."""

import asyncio
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
from temporalio.client import WorkflowQueryFailedError
from temporalio.worker import Replayer

from cluster import Queue, wait
from flows import Agent, Step
from permitslip import (
    Caller,
    Done,
    Gate,
    PermitError,
    Verifier,
    VoteError,
    Waiting,
    current_permit,
)
from permitslip.temporal import Calls, Tools
from permitslip.testing import TestGate
from stage import BINARIES, Stage, until

POLICY = """
agents.support.tools = ["refund"]
agents.other.tools = ["refund"]

[tools.refund]
deny_when = "cents > 100000"
redact = ["note"]
approval = { within = "24h", standing = { up_to = "8h", calls = 2 } }

[[tools.refund.rules]]
condition = "cents > 5000"
effect = "escalate"
message = "It is large."

[[tools.refund.rules]]
condition = "cents > 20000"
effect = "escalate"
message = "Finance checks it."
approval = { group = "finance", quorum = 2 }

[[tools.refund.rules]]
condition = "cents > 30000"
effect = "escalate"
message = "Legal checks it."
approval.group = "legal"

[[tools.refund.rules]]
condition = "cents == 1 or cents > 40000"
effect = "escalate"
message = "Its user confirms it."
approval.by = "user"
"""

CALLER = Caller("support", "customer-7", "chat-1")

Refund = Callable[..., Any]


@pytest.fixture
def kit(tmp_path: Path) -> Iterator[TestGate]:
    """Whatever the test did, the ledger must verify afterwards."""
    (tmp_path / "permitslip.toml").write_text(POLICY)
    with TestGate(tmp_path / "permitslip.toml") as kit:
        yield kit
        command(kit, "ledger", "verify")
    assert not kit.folder.exists()


def command(kit: TestGate, *args: str) -> str:
    return subprocess.check_output([BINARIES / "permitslip", *args], env=kit.env, text=True)


@pytest.fixture
def refund(kit: TestGate) -> Refund:
    """Makes or repeats the one call that has these arguments."""

    @kit.gate.tool()
    def refund(cents: int, note: str = "") -> str:
        return f"paid {cents}"

    return lambda cents, caller=CALLER, **more: refund.call(
        {"cents": cents, **more}, run="run", step=cents, caller=caller
    )


def test_an_application_reads_what_an_approver_would_see(kit: TestGate, refund: Refund) -> None:
    waiting = refund(35_000, note="card 4242")
    app = kit.gate.application(kit.application_key("support"))
    [request] = app.pending()
    assert request == app.request(request.id) == asyncio.run(app.arequest(request.id))
    assert (request.id, request.url) == (waiting.request, waiting.url)
    assert request.reasons == waiting.reasons
    assert request.reasons == ("It is large.", "Finance checks it.", "Legal checks it.")
    assert all(it in waiting.message() for it in (request.url, "large", "Finance", "Legal"))
    assert (request.tool, request.caller) == ("refund", CALLER)
    assert (request.args, request.facts) == ({"cents": 35_000, "note": "[redacted]"}, {})
    assert [(it.group, it.quorum) for it in request.missing] == [("finance", 2), ("legal", 1)]
    assert (request.state, request.call.status) == ("waiting", "awaiting_votes")
    assert request.deadline - request.asked == timedelta(hours=24)
    assert (request.standing.up_to, request.standing.calls) == (timedelta(hours=8), 2)
    assert "4242" not in repr(request)


def test_an_application_lists_its_agents_requests_by_user_and_page(
    kit: TestGate, refund: Refund
) -> None:
    first, second = refund(6000).request, refund(7000, Caller("support", "customer-8")).request
    hidden = kit.request(refund(8000, Caller("other", "customer-7")))
    app = kit.gate.application(kit.application_key("support"))
    assert [it.id for it in app.pending()] == [first, second]
    assert [it.id for it in app.pending(limit=1)] == [first]
    assert [it.id for it in app.pending(after=first)] == [second]
    assert [it.id for it in asyncio.run(app.apending("customer-8"))] == [second]
    with pytest.raises(LookupError):
        app.request(hidden.id)
    with pytest.raises(LookupError):
        app.vote(hidden.id, hidden.digest, "reject", user="customer-7")


def test_only_the_user_confirms_and_only_what_was_shown(kit: TestGate, refund: Refund) -> None:
    request, other = kit.request(refund(1)), kit.request(refund(6000))
    app = kit.gate.application(kit.application_key("support"))
    kit.add_approver("finance-lead")
    for digest, voter in [
        (other.digest, {"user": "customer-7"}),
        (request.digest, {"user": "customer-8"}),
        (request.digest, {"approver": "finance-lead"}),
    ]:
        with pytest.raises(VoteError):
            app.vote(request.id, digest, "approve", **voter)
    for verdict, voter in [
        ("approve", {}),
        ("approve", {"user": "customer-7", "approver": "finance-lead"}),
        ("yes", {"user": "customer-7"}),
    ]:
        with pytest.raises(ValueError):
            app.vote(request.id, request.digest, verdict, **voter)
    with pytest.raises(VoteError, match="somebody else"):
        app.vote(other.id, other.digest, "approve", user="customer-7")
    assert isinstance(refund(1), Waiting)

    for _ in range(2):
        voted = asyncio.run(app.avote(request.id, request.digest, "approve", user="customer-7"))
        assert (voted.state, voted.missing) == ("approved", ())
    assert refund(1).result == "paid 1"
    assert app.request(request.id).call.status == "done"


def test_an_approvers_reason_reaches_the_model(kit: TestGate, refund: Refund) -> None:
    request = kit.request(refund(6000))
    app = kit.gate.application(kit.application_key("support"))
    kit.add_approver("finance-lead")
    app.vote(request.id, request.digest, "reject", approver="finance-lead", reason="never paid")
    assert "never paid" in refund(6000).message()


def test_an_agents_key_and_a_revoked_key_are_no_applications(stage: Stage) -> None:
    gate, add = Gate(stage.policy), ("api-key", "add", "--agent", "support")
    agents, own = stage.cli(*add, "agent"), stage.cli(*add, "desk", "--application")
    assert gate.application(own["secret"]).pending() == []
    stage.cli("api-key", "revoke", "desk")
    for key in (agents["secret"], own["secret"], ""):
        with pytest.raises(PermissionError):
            gate.application(key).pending()


def test_the_kit_meets_one_groups_requirement_or_all(kit: TestGate, refund: Refund) -> None:
    waiting = refund(45_000)
    kit.approve(waiting, group="finance")
    assert {it.group or it.by for it in kit.request(waiting).missing} == {"legal", "user"}
    assert refund(45_000) == waiting
    with pytest.raises(VoteError, match="needs no vote"):
        kit.approve(waiting, group="finance")
    kit.approve(waiting)
    assert refund(45_000).result == "paid 45000"
    with pytest.raises(VoteError):
        kit.approve(waiting)


def test_the_kit_decides_many_requests_with_one_signature(kit: TestGate, refund: Refund) -> None:
    amounts = range(6000, 6020)
    for cents in amounts:
        refund(cents)
    requests = kit.waiting(20)
    kit.approve(*requests[:15])
    kit.reject(*requests[15:], reason="never paid")
    assert [isinstance(refund(it), Done) for it in amounts] == [True] * 15 + [False] * 5
    assert kit.pending() == []
    with pytest.raises(TimeoutError, match="0 of 1"):
        kit.waiting(timeout=0)


def test_the_kit_gives_a_standing_approval_that_ends_in_time(kit: TestGate, refund: Refund) -> None:
    waiting = refund(9000)
    with pytest.raises(VoteError):
        kit.approve(waiting, standing=timedelta(hours=9))
    kit.approve(waiting, standing=timedelta(hours=1))
    assert refund(8000).result == "paid 8000"
    kit.skip_to(kit.request(waiting).standing.until + timedelta(seconds=1))
    assert isinstance(refund(7000), Waiting)


def test_the_kit_edits_rejects_and_expires(kit: TestGate, refund: Refund) -> None:
    edited, rejected, expired, left = map(refund, (9000, 1, 7000, 6000))
    with pytest.raises(VoteError, match="100000"):
        kit.edit(edited, {"cents": 200_000})
    new = kit.edit(edited, {"cents": 25_000})
    assert (new.replaces, kit.request(edited).replaced_by) == (edited.request, new.id)
    kit.approve(new)
    kit.reject(rejected, reason="not mine")
    kit.expire(expired)
    assert refund(9000).result == "paid 25000"
    assert (refund(1).code, refund(7000).code) == ("permitslip.rejected", "permitslip.expired")
    assert [it.id for it in kit.pending()] == [left.request]
    with pytest.raises(ValueError, match="waits for no approval"):
        kit.approve(refund(100))


def test_the_kits_clock_moves_forward_only(kit: TestGate, refund: Refund) -> None:
    refund(9000)
    with pytest.raises(ValueError, match="forward"):
        kit.skip_to(kit.now() - timedelta(hours=1))
    kit.skip(timedelta(hours=23))
    assert isinstance(refund(9000), Waiting)
    kit.skip(timedelta(hours=1))
    assert refund(9000).code == "permitslip.expired"


def test_the_kit_leaves_the_real_gate_alone_and_forges_nothing_for_it(
    stage: Stage, monkeypatch: pytest.MonkeyPatch
) -> None:
    gate = Gate(stage.policy)

    @gate.tool(CALLER)
    def refund(cents: int) -> str:
        return current_permit().signed

    def call() -> Any:
        return refund.call({"cents": 9000}, run="run", step=1)

    real, verifier = call(), Verifier(gate.public_keys())
    monkeypatch.setenv("PERMITSLIP_KEYS", str(stage.keys))
    monkeypatch.setenv("PERMITSLIP_STORE", str(stage.store))
    with TestGate(gate) as kit:
        with pytest.raises(LookupError):
            kit.approve(real)
        kit.approve(call())
        permit, key = call().result, kit.application_key("support")
    with pytest.raises(PermitError):
        verifier.verify(permit, "refund", {"cents": 9000})
    with pytest.raises(PermissionError):
        gate.application(key).pending()
    assert (call(), stage.pending()) == (real, [real.request])


def test_a_workflow_hears_of_its_request_and_of_an_edits(kit: TestGate) -> None:
    @kit.gate.tool()
    def refund(cents: int) -> str:
        return f"paid {cents}"

    def heard(count: int) -> list[dict[str, Any]]:
        def query() -> Any:
            with suppress(WorkflowQueryFailedError):
                return wait(run.handle.query("waiting"))[count - 1 :]

        return until("the workflow is told", query)

    with closing(Queue()) as queue:
        queue.worker(workflows=[Agent], plugins=[Tools(kit.gate, refund)])
        run = queue.start([Step('{"cents": 9000}')])
        [first] = wait(kit.awaiting())
        assert heard(1) == [{"request": first.id, "url": first.url, "reasons": ["It is large."]}]
        new = kit.edit(first, {"cents": 25_000})
        assert heard(2) == [{"request": new.id, "url": new.url, "reasons": list(new.reasons)}]
        kit.approve(new)
        assert "paid 25000" in run.result()[0]
        assert len(heard(1)) == 2
        wait(Replayer(workflows=[Agent], plugins=[Calls()]).replay_workflow(run.history()))
