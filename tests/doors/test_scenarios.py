"""The promises that hold at every door. `-k NAME` picks the door of `drivers/NAME.py`.

`DOORS` says what each door lacks and why, and `TABLE` what comes of a call that waits.
"""

import importlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum
from typing import Any

import pytest

from door import AGENT, USER, Door, Message, Turn, names
from permitslip import Application, Caller, Done, Gate, Unknown, VoteError
from stage import PATIENCE, Declined, Stage, until


class Lack(Enum):
    """Why a door cannot take part in something, and what the scenarios expect of it instead."""

    FACTS = "No code of the application is there to read facts. A rule that needs one denies."
    STEPS = "The caller names no step, so a call that is repeated after its answer is a new call."
    OUTCOMES = (
        "The host runs the tool unseen. A call is never running, and has no result to repeat."
    )
    REWRITING = "The answer is yes or no, so a call that was redacted or edited does not run."
    REPEATS = "Temporal starts no attempt beside another, so nothing repeats a running call."
    WORDS = "The host does not pass the user's messages on, so nothing is said."
    SESSIONS = "A call names no conversation, so a rule that reads memory denies."
    USERS = "A call names no user, so one that its user must confirm is denied."


FACTS, STEPS, OUTCOMES, REWRITING, REPEATS, WORDS, SESSIONS, USERS = Lack

DOORS: dict[str, set[Lack]] = {
    "adk": set(),
    "claude_code": {FACTS, STEPS, OUTCOMES, WORDS},
    "coroutine": set(),
    "crewai": set(),
    "crewai_react": set(),
    "cursor": {FACTS, STEPS, OUTCOMES, WORDS},
    "function": set(),
    "http_gate": set(),
    "langchain": set(),
    "langgraph": set(),
    "mcp_http": {FACTS, STEPS},
    "mcp_stdio": {FACTS, STEPS},
    "oap": {FACTS, STEPS, OUTCOMES, REWRITING, WORDS, SESSIONS, USERS},
    "openai_agents": {REPEATS},
    "pydantic_ai": set(),
    "semantic_kernel": set(),
    "temporal": {REPEATS},
    "temporal_activity": {REPEATS},
    "temporal_rust": {REPEATS},
}


def test_no_door_is_left_out() -> None:
    assert list(DOORS) == names()


@dataclass(frozen=True)
class Tried:
    """A door under test. None of its turns can go on for ever."""

    driver: Door
    stage: Stage
    lacks: set[Lack]

    def has(self, ability: Lack) -> bool:
        return ability not in self.lacks

    def ask(self, args: dict[str, Any]) -> Turn:
        with self.stage.in_time():
            return self.driver.ask(args)

    def chat(self, message: Message) -> Turn:
        with self.stage.in_time():
            return self.driver.chat(message)

    def resume(self, saved: Any, **changes: Any) -> Turn:
        with self.stage.in_time():
            return self.driver.resume(saved, **changes)


@pytest.fixture(params=DOORS)
def name(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture
def enter(name: str, stage: Stage) -> Iterator[Callable[[], Tried]]:
    """Opens the door, for a test that first sets the stage."""
    driver = importlib.import_module(f"drivers.{name}").Driver
    with ExitStack() as opened:
        yield lambda: Tried(opened.enter_context(closing(driver(stage))), stage, DOORS[name])


@pytest.fixture
def door(enter: Callable[[], Tried]) -> Tried:
    return enter()


def told(turn: Turn) -> str:
    assert turn.told is not None, "the call still waits"
    return turn.told


def still_waiting(door: Tried, turn: Turn) -> Any:
    """The saved state of a call that waits, while nothing has run."""
    assert (turn.told, door.stage.bank.paid()) == (None, [])
    return turn.saved


def waiting(door: Tried, **args: object) -> Any:
    """The saved state of a refund of 9000 that waits for approval."""
    return still_waiting(door, door.ask({"cents": 9000, **args}))


CARD, MASK = "card 4242", "[redacted]"

FEATURES = """once_per = "args.note"
counters.spent = { sum = "cents", window = "ever" }
rules = [{ condition = "usage.spent + cents > 30000", message = "It has spent {usage.spent}." }]
"""
"""One refund for each card, and a budget. `POLICY` redacts the card."""


def asked(door: Tried, cents: int) -> None:
    """Checks that approvers see these arguments, with their own facts and without the card."""
    args, facts = door.stage.shown()
    assert (args["cents"], args["note"]) == (cents, MASK if door.has(REWRITING) else CARD)
    assert facts == ({"fee": cents // 100} if door.has(FACTS) else {})


# Each event makes a call that waits, and gives the state from which that call will end.


def approve(door: Tried) -> Any:
    saved = waiting(door, note=CARD)
    asked(door, 9000)
    door.stage.approve()
    return saved


def reject(door: Tried) -> Any:
    saved = waiting(door, note=CARD)
    door.stage.reject("the order was never paid")
    return saved


def edit(door: Tried) -> Any:
    saved = waiting(door, note=CARD)
    door.stage.edit(cents=7000)
    if door.has(FACTS):
        # This vote is for the edit beside the old facts, so the gate asks again.
        door.stage.approve()
        saved = still_waiting(door, door.resume(saved))
    asked(door, 7000)
    door.stage.approve()
    return saved


def expire(door: Tried) -> Any:
    door.stage.revise('within = "24h"', 'within = "1s"')
    # On a slow machine it has expired before the door answers.
    saved = door.ask({"cents": 9000, "note": CARD}).saved
    until("the request has expired", lambda: not door.stage.pending())
    door.stage.revise('within = "1s"', 'within = "24h"')
    return saved


def freeze(door: Tried) -> Any:
    saved = waiting(door, note=CARD)
    with door.stage.frozen():
        door.stage.approve()
        return still_waiting(door, door.resume(saved))


def suspend(door: Tried) -> Any:
    saved = approve(door)
    door.stage.cli("passport", "suspend", AGENT)
    return saved


def change_policy(door: Tried) -> Any:
    saved = approve(door)
    door.stage.revise("cents > 100000", "cents > 90000")
    saved = still_waiting(door, door.resume(saved))
    asked(door, 9000)
    door.stage.approve()
    return saved


@dataclass(frozen=True)
class Row:
    answer: str
    """What the model hears. A retry hears it again."""
    ran: list[int]
    """The amount of each run, whose card is masked. The budget counts just these."""
    same_card: str
    """What a later call with the same `once_per` key hears."""


TAKEN, FREE = "permitslip.conflict", "paid 100"

TABLE = {
    approve: Row("paid 9000", [9000], TAKEN),
    reject: Row("the order was never paid (permitslip.rejected)", [], FREE),
    edit: Row("paid 7000", [7000], TAKEN),
    expire: Row("permitslip.expired", [], FREE),
    freeze: Row("paid 9000", [9000], TAKEN),
    suspend: Row("oap.passport_suspended", [], FREE),
    change_policy: Row("paid 9000", [9000], TAKEN),
}

INSTEAD = {(edit, REWRITING): Row("cannot pass on a change", [], FREE)}
"""The rows that differ at a door which lacks something."""


@pytest.mark.parametrize("event", TABLE)
def test_a_waiting_call_ends_as_the_table_says(
    enter: Callable[[], Tried], name: str, stage: Stage, event: Callable[[Tried], Any]
) -> None:
    """One tool has every feature that its door allows, so each event meets them all at once."""
    lacks = DOORS[name]
    row = next((INSTEAD[event, it] for it in lacks if (event, it) in INSTEAD), TABLE[event])
    redact, note = ("", CARD) if REWRITING in lacks else ('redact = ["note"]\n', MASK)
    stage.revise('redact = ["note"]\n', FEATURES + redact)
    if FACTS not in lacks:
        stage.bank.charge_fees()
        stage.revise("cents > 5000", "facts.fee > 50")
    door, effects = enter(), [{"cents": cents, "note": note} for cents in row.ran]

    saved = event(door)
    assert row.answer in told(door.resume(saved))
    assert (refunds(stage), stage.pending()) == (effects, [])
    if event is suspend:
        stage.cli("passport", "resume", AGENT)

    retry = door.resume(saved)
    if door.has(STEPS) or row.ran:
        # Without steps the retry is a new call, to which `once_per` gives the first one's outcome.
        assert (row.answer if door.has(OUTCOMES) else "let through before") in told(retry)
    elif event is reject:
        assert row.answer in told(retry)
    else:
        assert retry.told is None and stage.request()
    assert refunds(stage) == effects

    too_much = door.ask({"cents": 50_000, "note": "another card"})
    assert f"It has spent {sum(row.ran)}." in told(too_much)
    assert row.same_card in told(door.ask({"cents": 100, "note": CARD}))
    assert refunds(stage) == (effects or [{"cents": 100, "note": note}])
    assert stage.unknown() == []


def refunds(stage: Stage) -> list[dict[str, Any]]:
    """What ran, without the arguments that only the Rust tool has."""
    return [{"cents": it["cents"], "note": it["note"]} for it in stage.bank.refunds()]


@pytest.mark.parametrize("name", [name for name, lacks in DOORS.items() if FACTS in lacks])
def test_a_rule_that_needs_a_fact_denies_at_a_door_without_facts(door: Tried, stage: Stage) -> None:
    stage.revise("cents > 5000", "facts.fee > 50")
    assert "oap.policy_error" in told(door.ask({"cents": 100}))
    assert (stage.bank.paid(), stage.pending()) == ([], [])


def assert_ran_as_edited(door: Tried, turn: Turn) -> None:
    if door.has(REWRITING):
        assert "paid 7000" in told(turn) and door.stage.bank.paid() == [7000]
    else:
        assert "did not run" in told(turn) and door.stage.bank.paid() == []


def test_an_edited_call_runs_once_with_the_edit(door: Tried, stage: Stage) -> None:
    saved = waiting(door)
    stage.edit(cents=7000)
    stage.approve()
    assert_ran_as_edited(door, door.resume(saved))
    assert stage.pending() == []


def test_an_edit_that_leaves_a_mask_in_place_is_decided_on_the_real_value(
    door: Tried, stage: Stage
) -> None:
    stage.revise('"cents > 100000"', f"'note == \"{CARD}\" and cents > 9000'")
    waiting(door, note=CARD)
    request = stage.request()
    assert stage.shown()[0]["note"] == MASK
    with pytest.raises(Declined, match="cents > 9000"):
        stage.edit(cents=9500)
    assert stage.pending() == [request]


def test_todays_policy_says_who_approves_an_edited_call(door: Tried, stage: Stage) -> None:
    stage.cli("approver", "add", "finance-lead", "--group", "finance")
    stage.revise(
        '"24h" }', '"24h", group = "finance" }\ntiers = [{ when = "cents > 8000", own_key = true }]'
    )
    saved = waiting(door)
    stage.edit(cents=7000)
    stage.revise('"finance"', '"audit"')
    saved = still_waiting(door, door.resume(saved))
    with pytest.raises(Declined, match="audit"):
        stage.approve()
    stage.cli("approver", "add", "finance-lead", "--group", "audit")
    stage.approve()
    assert_ran_as_edited(door, door.resume(saved))


def application(stage: Stage) -> Application:
    key = stage.cli("api-key", "add", "desk", "--agent", AGENT, "--application")["secret"]
    return Gate(stage.policy).application(key)


REASONS = """rules = [
  { condition = "cents > 6000", effect = "escalate", message = "Finance checks it.", approval.group = "finance" },
  { condition = "cents > 7000", effect = "escalate", message = "Legal checks it.", approval.group = "legal" },
  { condition = "cents > 8000", effect = "escalate", message = "Its user confirms it.", approval.by = "user" },
]"""  # noqa: E501


def test_a_call_shows_each_reason_and_waits_for_two_groups_and_its_user(
    enter: Callable[[], Tried], stage: Stage
) -> None:
    stage.cli("approver", "add", "finance-lead", "--group", "finance", "--group", "legal")
    stage.cli("approver", "add", "counsel", "--group", "legal")
    stage.revise('escalate_when = "cents > 5000"\nredact = ["note"]', REASONS)
    app, door = application(stage), enter()

    cents, reasons = 9000, ["Finance checks it", "Legal checks it", "Its user confirms it"]
    if not door.has(USERS):
        assert "names no user" in told(door.ask({"cents": cents}))
        cents, reasons = 8000, reasons[:2]

    turn = door.ask({"cents": cents})
    saved, [request] = still_waiting(door, turn), app.pending()
    notice = door.driver.notice(turn)
    assert all(it in notice for it in [*reasons, f"/requests/{request.id}"]), notice

    # One person in both groups meets one requirement.
    stage.approve()
    if door.has(USERS):
        with pytest.raises(VoteError, match="only the user"):
            app.vote(request.id, request.digest, "approve", user="customer-8")
        app.vote(request.id, request.digest, "approve", user=USER)
    saved = still_waiting(door, door.resume(saved))
    app.vote(request.id, request.digest, "approve", approver="counsel")
    assert f"paid {cents}" in told(door.resume(saved))
    assert stage.bank.paid() == [cents]
    assert stage.cli("ledger", "verify")["application_votes"] == 1 + door.has(USERS)


def test_a_rejection_holds_and_a_standing_approval_lasts_in_their_conversation(
    enter: Callable[[], Tried], stage: Stage
) -> None:
    stage.revise('"24h" }', '"24h", standing = { up_to = "1h", calls = 1 } }')
    stage.unmask()
    app, door = application(stage), enter()

    def say(cents: int, **more: Any) -> Turn:
        return door.chat(Message(cents, "a note", **more))

    assert "paid 100" in told(say(100))
    assert say(7000).told is None
    stage.reject("the order was never paid")
    # At a door without steps, the first of these collects the rejected call's answer.
    for _ in range(2):
        assert "the order was never paid (permitslip.rejected)" in told(say(7000))

    assert say(9000).told is None
    [request] = app.pending()
    hour = timedelta(hours=1)
    app.vote(request.id, request.digest, "approve", approver="finance-lead", standing=hour)
    assert "permitslip.rejected" in told(say(7000))
    assert say(8000, user="customer-8").told is None
    assert "paid 8000" in told(say(8000))
    assert say(6000).told is None
    # A workflow goes on by itself with the call that was approved.
    assert [it for it in stage.bank.paid() if it != 9000] == [100, 8000]


def test_an_approval_runs_out_while_its_caller_is_away(door: Tried, stage: Stage) -> None:
    stage.revise('"24h"', '"24h", valid_for = "1s"')
    saved = waiting(door)
    stage.approve()
    time.sleep(1.1)
    assert "permitslip.approval_expired" in told(door.resume(saved))
    assert stage.bank.paid() == []


def test_suspension_and_revocation_stop_an_observed_tool(
    enter: Callable[[], Tried], stage: Stage
) -> None:
    stage.revise("redact =", 'mode = "observe"\nredact =')
    door = enter()
    assert "paid 200000" in told(door.ask({"cents": 200_000}))
    for command, code in [
        ("suspend", "oap.passport_suspended"),
        ("revoke", "oap.passport_revoked"),
    ]:
        stage.cli("passport", command, AGENT)
        assert code in told(door.ask({"cents": 100}))
    assert stage.bank.paid() == [200_000]


@pytest.mark.parametrize("name", [it for it in DOORS if not DOORS[it] & {OUTCOMES, REPEATS}])
def test_a_repeat_of_a_running_call_changes_nothing(door: Tried, stage: Stage) -> None:
    saved = waiting(door, quirk="Late")
    stage.approve()
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(door.resume, saved)
            until("the tool runs", stage.bank.has_started)
            repeat = pool.submit(door.resume, saved)
            # A repeat may wait for the outcome. Without steps it must come before the answer.
            wait([repeat], timeout=1 if door.has(STEPS) else PATIENCE)
            assert stage.unknown() == []
        finally:
            stage.bank.release()
    assert "paid 9000" in told(first.result())
    assert repeat.result().told is None or "paid 9000" in told(repeat.result())
    assert (stage.bank.paid(), stage.pending()) == ([9000], [])


@pytest.mark.parametrize(("lease", "answer"), [(PATIENCE, Done), (1, Unknown)])
def test_a_direct_repeat_waits_for_the_outcome_until_the_lease_is_over(
    stage: Stage, lease: int, answer: type
) -> None:
    refund = Gate(stage.policy).tool(Caller(AGENT), name="refund", lease=lease)(stage.bank.pay)

    def call() -> object:
        return refund.call({"cents": 100, "quirk": "Late"}, run="run", step=1)

    with stage.in_time(), ThreadPoolExecutor() as pool:
        first = pool.submit(call)
        until("the tool runs", stage.bank.has_started)
        repeat = pool.submit(call)
        wait([repeat], timeout=1 if answer is Done else PATIENCE)
        stage.bank.release()
    assert isinstance(repeat.result(), answer)
    assert first.result() == call() == Done('"paid 100"')
    assert stage.bank.paid() == [100]


def test_an_allowed_call_runs_and_each_new_call_runs_again(door: Tried, stage: Stage) -> None:
    assert "paid 100" in told(door.ask({"cents": 100}))
    assert "paid 100" in told(door.ask({"cents": 100}))
    assert stage.bank.paid() == [100, 100]
    assert stage.pending() == []


def test_a_denied_call_does_not_run_and_the_model_hears_why(door: Tried, stage: Stage) -> None:
    assert "cents > 100000" in told(door.ask({"cents": 200_000}))
    assert stage.bank.paid() == []


def test_the_tool_never_sees_a_redacted_argument(door: Tried, stage: Stage) -> None:
    said = told(door.ask({"cents": 100, "note": "card 4242"}))
    notes = [refund["note"] for refund in stage.bank.refunds()]
    if door.has(REWRITING):
        assert "paid 100" in said and notes == ["[redacted]"]
    else:
        assert "did not run" in said and notes == []


def test_a_number_in_quotes_does_not_slip_past_a_rule(door: Tried, stage: Stage) -> None:
    assert "paid" not in told(door.ask({"cents": "9000"}))
    assert stage.bank.paid() == []


def test_a_frameworks_own_approval_only_wakes_the_call(door: Tried, stage: Stage) -> None:
    saved, request = waiting(door), stage.request()
    woken = door.resume(saved)
    assert woken.told is None
    assert (stage.bank.paid(), stage.pending()) == ([], [request])
    stage.approve()
    assert "paid 9000" in told(door.resume(woken.saved))
    assert stage.bank.paid() == [9000]


def test_an_approval_fits_no_other_arguments(door: Tried, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    turn = door.resume(saved, args={"cents": 90_000})
    assert stage.bank.paid() == []
    assert_asked_afresh_or_refused(turn, stage)


def test_an_approval_fits_no_other_caller(door: Tried, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    turn = door.resume(saved, user="customer-8")
    assert stage.bank.paid() == []
    assert_asked_afresh_or_refused(turn, stage)


def assert_asked_afresh_or_refused(turn: Turn, stage: Stage) -> None:
    assert stage.request() if turn.told is None else "permitslip.token_invalid" in turn.told


def test_an_attempt_that_never_reported_is_not_followed_by_another(
    door: Tried, stage: Stage
) -> None:
    saved = waiting(door, quirk="Errs")
    stage.approve()
    door.resume(saved)
    again = door.resume(saved)
    assert stage.bank.paid() == [9000]
    if door.has(OUTCOMES):
        [call] = stage.unknown()
        assert call in told(again)


def test_resuming_twice_makes_one_request_and_one_effect(door: Tried, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    assert "paid 9000" in told(door.resume(saved))
    again = door.resume(saved)
    assert stage.bank.paid() == [9000]
    assert len(stage.pending()) == (0 if door.has(STEPS) else 1)
    assert (again.told is not None) == door.has(STEPS)
    if door.has(STEPS) and door.has(OUTCOMES):
        assert "paid 9000" in told(again)


def test_a_discarded_result_reaches_the_model_once(
    enter: Callable[[], Tried], stage: Stage
) -> None:
    stage.revise("redact", "discard_result = true\nredact")
    door = enter()
    saved = waiting(door)
    stage.approve()
    assert "paid 9000" in told(door.resume(saved))
    assert stage.cli("ledger", "verify")["discarded_results"] == int(door.has(OUTCOMES))
    if door.has(STEPS) and door.has(OUTCOMES) and door.has(REPEATS):
        assert "was not kept" in told(door.resume(saved))
    assert stage.bank.paid() == [9000]


def test_no_allowed_call_runs_while_the_store_is_down(door: Tried, stage: Stage) -> None:
    with stage.store_down():
        assert "store cannot be used" in told(door.ask({"cents": 100}))
        assert stage.bank.paid() == []


def test_an_approval_outlasts_a_store_that_is_down(door: Tried, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    with stage.store_down():
        assert "store cannot be used" in told(door.resume(saved))
        assert stage.bank.paid() == []
    assert "paid 9000" in told(door.resume(saved))
    assert stage.bank.paid() == [9000]


SAID, VOUCHED, UNLABELLED = 1, 2, 3
"""Amounts. Each waits for approval unless the session's memory is as its name says."""

MEMORY = """labels = ["paid"]
vouches.receipt = "{result}"
escalate_when = '''(cents == 1 and not said(note))
    or (cents == 2 and not vouched("receipt", note))
    or (cents == 3 and labelled("paid"))'''"""


def test_a_session_remembers_for_its_own_user_and_conversation(
    name: str, stage: Stage, enter: Callable[[], Tried]
) -> None:
    # The MCP server wraps a result that is text in an object.
    rules = MEMORY.format(result="result.result" if name.startswith("mcp") else "result")
    stage.revise('escalate_when = "cents > 5000"\nredact = ["note"]', rules)
    door = enter()

    def runs(cents: int, note: str, **more: Any) -> bool:
        before = stage.bank.paid()
        turn = door.chat(Message(cents, note, **more))
        assert stage.bank.paid() == before + ([] if turn.told is None else [cents]), turn.told
        return turn.told is not None

    if not door.has(SESSIONS):
        assert "no session" in told(door.chat(Message(UNLABELLED, "first")))
        assert stage.bank.paid() == []
        return
    assert runs(UNLABELLED, "DE-1001", is_said=True)
    assert not runs(UNLABELLED, "again")
    assert runs(SAID, "DE-1001") == door.has(WORDS)
    assert not runs(SAID, "XX-666")
    assert runs(VOUCHED, "paid 3") == door.has(OUTCOMES)
    assert not runs(VOUCHED, "paid 666")
    for other in ({"user": "customer-8"}, {"session": "chat-2"}):
        assert not runs(SAID, "DE-1001", **other)
        assert not runs(VOUCHED, "paid 3", **other)
        assert runs(UNLABELLED, "elsewhere", **other)
