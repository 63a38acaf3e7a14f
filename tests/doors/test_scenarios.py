"""The promises that hold at every door. `-k NAME` picks the door of `drivers/NAME.py`."""

import importlib
from collections.abc import Iterator

import pytest

from door import Door, Turn, names
from stage import Stage, until


@pytest.fixture(params=names())
def door(request: pytest.FixtureRequest, stage: Stage) -> Iterator[Door]:
    door = importlib.import_module(f"drivers.{request.param}").Driver(stage)
    yield door
    door.close()


def told(turn: Turn) -> str:
    assert turn.told is not None, "the call still waits"
    return turn.told


def waiting(door: Door, **args: object) -> object:
    """The saved state of a refund of 9000 that waits for approval."""
    turn = door.ask({"cents": 9000, **args})
    assert turn.told is None
    assert door.stage.bank.paid() == []
    return turn.saved


def test_an_allowed_call_runs_and_each_new_call_runs_again(door: Door, stage: Stage) -> None:
    assert "paid 100" in told(door.ask({"cents": 100}))
    assert "paid 100" in told(door.ask({"cents": 100}))
    assert stage.bank.paid() == [100, 100]
    assert stage.pending() == []


def test_a_denied_call_does_not_run_and_the_model_hears_why(door: Door, stage: Stage) -> None:
    assert "cents > 100000" in told(door.ask({"cents": 200_000}))
    assert stage.bank.paid() == []


def test_the_tool_never_sees_a_redacted_argument(door: Door, stage: Stage) -> None:
    said = told(door.ask({"cents": 100, "note": "card 4242"}))
    notes = [refund["note"] for refund in stage.bank.refunds()]
    if door.changes_arguments:
        assert "paid 100" in said and notes == ["[redacted]"]
    else:
        assert "did not run" in said and notes == []


def test_a_number_in_quotes_does_not_slip_past_a_rule(door: Door, stage: Stage) -> None:
    assert "paid" not in told(door.ask({"cents": "9000"}))
    assert stage.bank.paid() == []


def test_an_approved_call_runs(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    assert "paid 9000" in told(door.resume(saved))
    assert stage.bank.paid() == [9000]


def test_a_frameworks_own_approval_only_wakes_the_call(door: Door, stage: Stage) -> None:
    saved, request = waiting(door), stage.request()
    woken = door.resume(saved)
    assert woken.told is None
    assert (stage.bank.paid(), stage.pending()) == ([], [request])
    stage.approve()
    assert "paid 9000" in told(door.resume(woken.saved))
    assert stage.bank.paid() == [9000]


def test_a_rejected_call_does_not_run_and_the_model_hears_why(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.reject("the order was never paid")
    assert "the order was never paid" in told(door.resume(saved))
    assert stage.bank.paid() == []


def test_an_expired_call_does_not_run(door: Door, stage: Stage) -> None:
    stage.revise('within = "24h"', 'within = "2s"')
    turn = door.ask({"cents": 9000})
    until("the request has expired", lambda: not stage.pending())
    # On a slow machine it has expired before the door answers.
    assert "permitslip.expired" in told(turn if turn.told else door.resume(turn.saved))
    assert stage.bank.paid() == []


def test_an_approval_fits_no_other_arguments(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    turn = door.resume(saved, args={"cents": 90_000})
    assert stage.bank.paid() == []
    assert_asked_afresh_or_refused(turn, stage)


def test_an_approval_fits_no_other_caller(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    turn = door.resume(saved, user="customer-8")
    assert stage.bank.paid() == []
    assert_asked_afresh_or_refused(turn, stage)


def assert_asked_afresh_or_refused(turn: Turn, stage: Stage) -> None:
    assert stage.request() if turn.told is None else "permitslip.token_invalid" in turn.told


def test_an_attempt_that_never_reported_is_not_followed_by_another(
    door: Door, stage: Stage
) -> None:
    saved = waiting(door, quirk="Errs")
    stage.approve()
    door.resume(saved)
    again = door.resume(saved)
    assert stage.bank.paid() == [9000]
    if door.learns_outcomes:
        [call] = stage.unknown()
        assert call in told(again)


def test_a_changed_policy_voids_an_approval(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    stage.revise("cents > 5000", "cents > 4000")
    turn = door.resume(saved)
    assert turn.told is None
    assert stage.bank.paid() == []
    stage.approve()
    assert "paid 9000" in told(door.resume(turn.saved))
    assert stage.bank.paid() == [9000]


def test_resuming_twice_makes_one_request_and_one_effect(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    assert "paid 9000" in told(door.resume(saved))
    again = door.resume(saved)
    assert stage.bank.paid() == [9000]
    assert len(stage.pending()) == (0 if door.has_steps else 1)
    assert (again.told is not None) == door.has_steps
    if door.has_steps and door.learns_outcomes:
        assert "paid 9000" in told(again)


def test_no_allowed_call_runs_while_the_store_is_down(door: Door, stage: Stage) -> None:
    with stage.store_down():
        assert "store cannot be used" in told(door.ask({"cents": 100}))
        assert stage.bank.paid() == []


def test_an_approval_outlasts_a_store_that_is_down(door: Door, stage: Stage) -> None:
    saved = waiting(door)
    stage.approve()
    with stage.store_down():
        assert "store cannot be used" in told(door.resume(saved))
        assert stage.bank.paid() == []
    assert "paid 9000" in told(door.resume(saved))
    assert stage.bank.paid() == [9000]
