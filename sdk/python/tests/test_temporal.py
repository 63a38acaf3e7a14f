"""Calls on Temporal. The promises that every door shares are in `tests/doors`."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pytest
from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Replayer

from cluster import Queue, Run, address, wait
from flows import CALLER, Agent, Payments, Relay, Step
from permitslip import Caller, Gate, GateError, ToolError, Unknown, current_permit
from permitslip.temporal import ActivityTool, Calls, Guard, Tools, call, resolution, tools_for
from permitslip.temporal._protocol import QUERY, SIGNAL
from stage import ROOT, Stage, until

HISTORIES = Path(__file__).parent / "histories"

SMALL, LARGE = Step('{"cents": 100}'), Step('{"cents": 9000}')


@pytest.fixture
def queue() -> Iterator[Queue]:
    queue = Queue()
    yield queue
    queue.close()


def serve(queue: Queue, stage: Stage, tool: Any = None, *more: type, **marks: Any) -> None:
    gate = Gate(stage.policy)
    refund = gate.tool(name="refund", **marks)(tool or stage.bank.pay)
    queue.worker(workflows=[Agent, *more], plugins=[Tools(gate, refund)])


def approval(queue: Queue, stage: Stage) -> Run:
    return Run(queue.client, f"permitslip-approval-{stage.request()}")


def test_an_allowed_call_is_one_activity(queue: Queue, stage: Stage) -> None:
    serve(queue, stage)
    run = queue.start([SMALL])
    assert run.result() == ['"paid 100"']
    assert run.events().count("ACTIVITY_TASK_SCHEDULED") == 1
    assert len(run.events()) == 11


def test_each_parallel_call_gets_its_own_answer(queue: Queue, stage: Stage) -> None:
    serve(queue, stage)
    run = queue.start([LARGE, SMALL, LARGE])
    first, second = until("both wait", lambda: len(found := stage.pending()) == 2 and found)
    stage.cli("approve", "--yes", first)
    stage.cli("reject", second, "--reason", "once is enough")
    told = run.result()
    assert sorted(it[:7] for it in told) == ['"paid 1', '"paid 9', "Refused"]
    assert (told[1], stage.bank.paid()) == ('"paid 100"', [100, 9000])


def test_no_signal_wedges_or_answers_a_request(queue: Queue, stage: Stage) -> None:
    serve(queue, stage)
    run, child = queue.start([LARGE]), approval(queue, stage).handle
    request = stage.request()
    garbage = RawValue(Payload(metadata={"encoding": b"?"}, data=b"\xff" + request.encode()))
    signals = [[], [True], [1, 2], [garbage], [request * 20_000], *[[{"request": request}]] * 30]
    for args in signals:
        wait(child.signal(SIGNAL, args=args))
    wait(child.signal("approve", True))
    state = until("it has a deadline", lambda: (it := wait(child.query(QUERY)))["until"] and it)
    assert (state["request"], stage.pending()) == (request, [request])
    stage.approve()
    assert run.result() == ['"paid 9000"']


def test_a_request_outlasts_its_approval_workflow(queue: Queue, stage: Stage) -> None:
    serve(queue, stage)
    run = queue.start([LARGE])
    wait(approval(queue, stage).handle.terminate())
    until("it starts again", lambda: run.events().count("CHILD_WORKFLOW_EXECUTION_STARTED") == 2)
    stage.approve()
    assert run.result() == ['"paid 9000"']


@pytest.mark.parametrize("end", ["cancel", "terminate"])
def test_a_run_that_ends_withdraws_its_request(queue: Queue, stage: Stage, end: str) -> None:
    serve(queue, stage)
    run, child = queue.start([LARGE]), approval(queue, stage)
    wait(getattr(run.handle, end)())
    assert child.result()["refused"]["code"] == "permitslip.withdrawn"
    assert (stage.pending(), stage.bank.paid()) == ([], [])
    if end == "cancel":
        assert run.result()[0].startswith("Cancelled. Refused")


@workflow.defn(sandboxed=False)
class Branches:
    @workflow.run
    async def run(self, branches: list[list[Step]]) -> list[list[str]]:
        async def in_turn(steps: list[Step]) -> list[str]:
            return [await step.make() for step in steps]

        return list(await asyncio.gather(*map(in_turn, branches)))


def test_a_reset_repeats_no_call_whatever_their_new_order(queue: Queue, stage: Stage) -> None:
    serve(queue, stage, None, Branches)
    other = Step('{"cents": 200}')
    run = queue.start([[LARGE, SMALL, SMALL], [other, other, other]], "Branches")
    until("one branch has ended", lambda: len(stage.bank.paid()) == 3)
    stage.approve()
    first = run.result()
    run.reset_after("WORKFLOW_EXECUTION_STARTED")
    assert (run.result(), stage.bank.paid()) == (first, [200, 200, 200, 9000, 100, 100])


def test_a_call_cancelled_before_a_worker_takes_it_is_refused(queue: Queue, stage: Stage) -> None:
    queue.worker(workflows=[Agent], plugins=[Calls()])
    run = queue.start([replace(SMALL, task_queue=f"{queue.name}-gate")])
    until("it is scheduled", lambda: run.describe().pending_activities)
    wait(run.handle.cancel())
    until("it is cancelled", lambda: "ACTIVITY_TASK_CANCELED" in run.events())
    queue.worker(f"{queue.name}-gate", plugins=[Tools(Gate(stage.policy))])
    assert "permitslip.withdrawn" in run.result()[0]


def test_a_cancelled_call_waits_for_its_tool_and_holds_its_outcome(
    queue: Queue, stage: Stage
) -> None:
    def refund(cents: int) -> str:
        stage.bank.pay(cents)
        until("it is cancelled", lambda: activity.heartbeat() or activity.is_cancelled())
        return "finished"

    serve(queue, stage, refund)
    run = queue.start([replace(SMALL, heartbeat=30)])
    until("it has paid", stage.bank.paid)
    wait(run.handle.cancel())
    assert (run.result(), stage.unknown()) == (['Cancelled. "finished"'], [])


@pytest.mark.parametrize(
    "point",
    ["WORKFLOW_EXECUTION_STARTED", "ACTIVITY_TASK_COMPLETED", "CHILD_WORKFLOW_EXECUTION_COMPLETED"],
)
def test_a_reset_does_not_refund_twice(queue: Queue, stage: Stage, point: str) -> None:
    serve(queue, stage)
    run = queue.start([LARGE])
    stage.approve()
    run.result()
    run.reset_after(point)
    assert (run.result(), stage.bank.paid()) == (['"paid 9000"'], [9000])


@pytest.mark.parametrize(
    ("error", "idempotent", "told", "attempts"),
    [
        (ToolError.retry("busy"), False, "Failed: busy", [1, 2, 3]),
        (ToolError.declined("closed"), False, "Failed: closed", [1]),
        (OSError("broken"), False, "Unknown", [1]),
        (OSError("broken"), True, "Unknown", [1, 2, 3]),
    ],
)
def test_only_a_failure_that_is_safe_to_repeat_is_retried(
    queue: Queue, stage: Stage, error: Exception, idempotent: bool, told: str, attempts: list[int]
) -> None:
    seen = []

    async def refund(cents: int) -> None:
        seen.append(current_permit().attempt)
        raise error

    serve(queue, stage, refund, idempotent=idempotent)
    assert queue.start([replace(SMALL, attempts=3)]).result()[0].startswith(told)
    assert seen == attempts


@workflow.defn(sandboxed=False)
class Patient:
    @workflow.run
    async def run(self, args: str) -> str:
        outcome = await call(CALLER, "refund", args, start_to_close_timeout=timedelta(seconds=3))
        assert isinstance(outcome, Unknown)
        return (await resolution(outcome.call)).message()


def test_a_late_result_is_recorded_and_resolves_its_call(queue: Queue, stage: Stage) -> None:
    def refund(cents: int) -> str:
        until("the call is given up", lambda: run.events().count("ACTIVITY_TASK_SCHEDULED") > 1)
        return stage.bank.pay(cents)

    run = queue.start(SMALL.args, "Patient")
    serve(queue, stage, refund, Patient)
    assert (run.result(), stage.bank.paid()) == ('"paid 100"', [100])


def test_the_log_and_the_pending_failure_say_why_facts_are_down(
    queue: Queue, stage: Stage, caplog: pytest.LogCaptureFixture
) -> None:
    def read_order(args: dict[str, Any]) -> dict[str, Any]:
        raise OSError(f"timeout for {args['note']}; " + "é" * 5000)

    serve(queue, stage, facts=read_order)
    private = "Ann Lee"
    run = queue.start([Step(f'{{"cents": 100, "note": "{private}"}}')])
    until("it fails", lambda: any(it.attempt > 1 for it in run.describe().pending_activities))
    [pending] = run.describe().pending_activities
    [details] = pending.last_failure.application_failure_info.details.payloads
    assert f"OSError: timeout for {private};".encode() in details.data
    assert "'refund' cannot be read: 'OSError: timeout for … …;" in caplog.text
    assert "in read_order" in caplog.text
    assert private not in caplog.text
    wait(run.handle.terminate())


def test_a_frozen_tool_waits_for_the_thaw(queue: Queue, stage: Stage) -> None:
    serve(queue, stage)
    stage.cli("freeze", "refund", "--reason", "an incident")
    run = queue.start([SMALL])
    until("it waits", lambda: any(it.attempt > 1 for it in run.describe().pending_activities))
    assert stage.bank.paid() == []
    stage.cli("thaw", "refund", "--reason", "it is over")
    assert run.result() == ['"paid 100"']


def test_no_size_of_call_or_result_wedges_a_workflow(queue: Queue, stage: Stage) -> None:
    serve(queue, stage, lambda cents, text: "é" * cents * 1000)
    fits = Step('{"cents": 1, "text": "{pad}"}', pad=500_000)
    rambles = Step('{"cents": 1250, "text": ""}')
    *done, refused, omitted = queue.start(
        [*[fits] * 5, replace(fits, pad=1_250_000), rambles]
    ).result()
    assert done == [f'"{"é" * 1000}"'] * 5
    assert "permitslip.too_large" in refused
    assert omitted.startswith("Done") and "too large" in omitted


def test_a_tool_that_no_policy_names_is_denied(queue: Queue, stage: Stage) -> None:
    serve(queue, stage)
    assert "oap.unknown_capability" in queue.start([Step("{}", "[x](y)\0")]).result()[0]


@workflow.defn(sandboxed=False)
class Lister:
    @workflow.run
    async def run(self, agent: str) -> Any:
        return await tools_for(Caller(agent))


def test_a_caller_is_offered_only_the_tools_of_its_passport(queue: Queue, stage: Stage) -> None:
    gate = Gate(stage.policy)
    tools = [gate.tool(name=name)(stage.bank.pay) for name in ("refund", "deploy")]
    queue.worker(workflows=[Lister], plugins=[Tools(gate, *tools)])
    [spec] = queue.start("support", "Lister").result()
    assert (spec["name"], spec["parameters"]["required"]) == ("refund", ["cents"])
    assert spec["description"].startswith("The body of the tool")
    assert queue.start("stranger", "Lister").result() == []


@pytest.mark.parametrize("kind", ["tool", "activity"])
def test_a_rust_workflow_uses_a_python_worker(queue: Queue, stage: Stage, kind: str) -> None:
    gate, refund = Gate(stage.policy), Payments(stage.bank).refund
    tool = gate.tool(name="refund")(stage.bank.pay) if kind == "tool" else ActivityTool(refund)
    plugins = [Tools(gate, tool), Guard(gate.public_keys(), [refund])]
    queue.worker(activities=[refund], plugins=plugins)
    queue.rust_worker(stage, f"{queue.name}-rust")
    step = {"tool": "refund", "args": LARGE.args, "task_queue": queue.name}
    step["timeout"] = {"secs": 60, "nanos": 0}
    plan = {"caller": {"agent": "support"}, "turns": [[step]]}
    run = queue.start(plan, task_queue=f"{queue.name}-rust")
    stage.approve()
    assert run.result()[0]["done"]["result"] == {"Ok": '"paid 9000"'}


class Scrambler(PayloadCodec):
    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        texts = (it.SerializeToString()[::-1] for it in payloads)
        return [Payload(metadata={"encoding": b"scrambled"}, data=it) for it in texts]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [Payload.FromString(it.data[::-1]) for it in payloads]


@pytest.mark.parametrize("kind", ["tool", "activity"])
def test_with_a_codec_a_history_shows_nothing_of_a_call(stage: Stage, kind: str) -> None:
    def facts(args: dict[str, Any]) -> dict[str, Any]:
        raise OSError(f"no facts about {args}")

    def busy(cents: int, note: str | None = None, quirk: str | None = None) -> None:
        raise ToolError.retry(f"too busy for {quirk}")

    queue = Queue(data_converter=DataConverter(payload_codec=Scrambler()))
    gate, refund = Gate(stage.policy), Payments(stage.bank).refund
    stage.revise('["refund"]', '["refund", "lookup"]\n[tools.lookup]')
    tool = gate.tool(name="refund")(busy) if kind == "tool" else ActivityTool(refund)
    lookup = gate.tool(name="lookup", facts=facts)(busy)
    plugins = [Tools(gate, tool, lookup), Guard(gate.public_keys(), [refund])]
    queue.worker(workflows=[Agent], activities=[refund], plugins=plugins)
    try:
        step = Step('{"cents": 9000, "quirk": "a secret"}', attempts=1)
        run = queue.start([step, replace(step, tool="lookup")])
        stage.approve()
        told, unread = run.result()
        assert ("too busy for a secret" if kind == "tool" else "paid 9000") in told
        assert "no facts about" in unread
        stored = b"".join(event.SerializeToString() for event in run.history().events)
        assert [it for it in (b"a secret", b"customer-7", b"salt") if it in stored] == []
    finally:
        queue.close()


def test_todays_histories_and_the_recorded_ones_replay(queue: Queue, stage: Stage) -> None:
    gate, refund = Gate(stage.policy), Payments(stage.bank).refund
    stage.revise('["refund"]', '["refund", "transfer"]\n[tools.transfer]')
    tools = Tools(gate, ActivityTool(refund), gate.tool(name="transfer")(stage.bank.pay))
    # With no cache, each workflow task replays the run so far.
    options = {"workflows": [Agent], "activities": [refund], "max_cached_workflows": 0}
    queue.worker(plugins=[tools], **options)
    runs = {"calls": queue.start([Step("", inputs=[9000]), replace(SMALL, tool="transfer")])}
    runs["approval"] = approval(queue, stage)
    stage.approve()
    assert "paid 9000" in runs["calls"].result()[0]
    runs["cancelled"] = queue.start([LARGE])
    stage.request()
    wait(runs["cancelled"].handle.cancel())
    runs["cancelled"].result()

    histories = {name: run.history() for name, run in runs.items()}
    files = [HISTORIES / f"{name}.json" for name in runs]
    files.append(ROOT / "tests/histories/approval-workflow.json")
    recorded = [WorkflowHistory.from_json("recorded", it.read_text()) for it in files]

    async def replay(workflow: type, history: WorkflowHistory) -> None:
        await Replayer(workflows=[workflow], plugins=[Calls()]).replay_workflow(history)

    for history in [*histories.values(), *recorded]:
        asyncio.run(replay(Agent, history))
    with pytest.raises(workflow.NondeterminismError):
        asyncio.run(replay(Changed, histories["calls"]))
    assert sorted(stage.bank.paid()) == [100, 9000]


@workflow.defn(name="Agent", sandboxed=False)
class Changed:
    @workflow.run
    async def run(self, steps: list[Step]) -> None:
        await workflow.sleep(1)


def test_mistakes_in_setting_up_a_worker_are_named(stage: Stage) -> None:
    gate, refund = Gate(stage.policy), Payments(stage.bank).refund
    with pytest.raises(TypeError, match="ActivityTool"):
        Tools(gate, refund)
    with pytest.raises(ValueError, match="two tools are named refund"):
        Tools(gate, ActivityTool(refund), gate.tool(name="refund")(stage.bank.pay))
    with pytest.raises(GateError, match=r"none\.toml"):
        asyncio.run(Tools(Gate(stage.folder / "none.toml")).run_worker(None, None))


SAYS = Step('{"cents": 100, "note": "DE-1001"}', said=["Pay DE-1001, please."])
RELIES = Step('{"cents": 200, "note": "DE-1001"}')


def remember(stage: Stage) -> None:
    stage.revise('"cents > 100000"', '"not said(note)"')
    stage.unmask()


def test_the_users_words_add_no_event_and_travel_once(queue: Queue, stage: Stage) -> None:
    remember(stage)
    serve(queue, stage, None, Branches)
    assert len((run := queue.start([SAYS])).result()) == 1
    assert (stage.bank.paid(), len(run.events())) == ([100], 11)
    run = queue.start([[SAYS, replace(RELIES, said=SAYS.said)]], "Branches")
    assert run.result() == [['"paid 100"', '"paid 200"']]
    assert sum(b"please" in it.SerializeToString() for it in run.history().events[1:]) == 1
    assert "not said(note)" in queue.start([RELIES]).result()[0]


@pytest.mark.parametrize("hops", [["continue"], ["child"], ["continue", "child", "continue"]])
def test_later_runs_and_children_share_a_session(
    queue: Queue, stage: Stage, hops: list[str]
) -> None:
    remember(stage)
    serve(queue, stage, None, Relay)
    plan = list(zip([SAYS, *[RELIES] * len(hops)], [*hops, "return"], strict=True))
    assert queue.start(plan, "Relay").result() == '"paid 200"'
    assert stage.bank.paid() == [100, *[200] * len(hops)]


@workflow.defn(sandboxed=False)
class Forgetful:
    """Gives the user's words only before a reset."""

    @workflow.run
    async def run(self, _: None) -> str:
        info = workflow.info()
        return await (SAYS if info.run_id == info.first_execution_run_id else RELIES).make()


def test_memory_outlives_a_reset(queue: Queue, stage: Stage) -> None:
    remember(stage)
    serve(queue, stage, None, Forgetful)
    run = queue.start(None, "Forgetful")
    assert run.result() == '"paid 100"'
    run.reset_after("WORKFLOW_EXECUTION_STARTED")
    assert run.result() == '"paid 200"'


def test_memory_outlives_a_killed_worker(queue: Queue, stage: Stage) -> None:
    remember(stage)
    site = {"address": address(), "queue": queue.name, "bank": stage.folder}
    site |= {"keys": stage.keys, "store": stage.store}
    command = [sys.executable, ROOT / "tests/doors/worker.py"]
    worker = subprocess.Popen(command, stdin=subprocess.PIPE, text=True)
    queue.processes.append(worker)
    print(json.dumps(site, default=str), file=worker.stdin, flush=True)
    later = replace(RELIES, task_queue=f"{queue.name}-later")
    run = queue.start([(SAYS, "continue"), (later, "return")], "Relay")
    until(
        "the second call is scheduled",
        lambda: (
            stage.bank.paid()
            and any(
                it.activity_options.task_queue.name == later.task_queue
                for it in run.describe().pending_activities
            )
        ),
    )
    worker.kill()
    serve(queue, stage, None, Relay)
    gate = Gate(stage.policy)
    queue.worker(later.task_queue, plugins=[Tools(gate, gate.tool(name="refund")(stage.bank.pay))])
    assert run.result() == '"paid 200"'


def test_a_narrowed_caller_reaches_its_tool_whole(queue: Queue, stage: Stage) -> None:
    caller = CALLER.narrowed(tools=["refund"], until=datetime(2100, 1, 1, tzinfo=UTC))
    serve(queue, stage, lambda cents: current_permit().caller == caller)
    steps = [replace(SMALL, caller=it) for it in (caller, caller.narrowed(tools=[]))]
    whole, refused = queue.start(steps).result()
    assert (whole, "oap.unknown_capability" in refused) == ("true", True)


@pytest.mark.parametrize("how", ["tool", "untraced tool", "child"])
def test_an_openai_agents_prompt_from_another_is_not_said(stage: Stage, how: str) -> None:
    from drivers.openai_agents import scripted
    from flows_openai import Delegating, OpenAIAgent

    remember(stage)
    queue, refund = Queue(plugins=[scripted()]), Payments(stage.bank).refund
    tools = Tools(Gate(stage.policy), ActivityTool(refund))
    queue.worker(workflows=[Delegating, OpenAIAgent], activities=[refund], plugins=[tools])
    try:
        assert "not said(note)" in queue.start(how, "Delegating").result()
    finally:
        queue.close()
