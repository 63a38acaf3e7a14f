"""What is particular to each framework. The promises that they share are in `tests/doors`.

Each test imports its framework, since importing them all takes long.
"""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from permitslip import (
    Caller,
    Gate,
    GateError,
    PermitError,
    Refused,
    ToolError,
    Verifier,
    current_permit,
)
from stage import BINARIES, PATIENCE, Bank, Stage

CALLER = Caller("support", "customer-7")


def test_one_permit_verifies_unchanged_in_rust_and_in_three_frameworks(
    stage: Stage, monkeypatch: pytest.MonkeyPatch
) -> None:
    from drivers import adk, pydantic_ai, semantic_kernel

    gate, args = Gate(stage.policy), '{ "quirk": "é😀\\u2028", "cents": 1e2 }'
    [key] = gate.public_keys()

    @gate.tool(CALLER)
    def refund(cents: int, quirk: str) -> list[str]:
        return [current_permit().signed, current_permit().idempotency_key]

    permit, call = refund.call(args, run="a", step=1).result
    rust = [BINARIES / "permitslip-test-native", "verify", key, "refund"]
    assert subprocess.check_output([*rust, args, permit], text=True).strip() == call
    other = subprocess.run([*rust, '{"cents": 101}', permit], capture_output=True, text=True)
    assert "arguments" in other.stderr

    def pay(self: Bank, cents: int, note: str | None = None, quirk: str | None = None) -> str:
        try:
            return Verifier([key]).verify(permit, "refund", {"cents": cents, "quirk": quirk}).call
        except PermitError as error:
            return str(error)

    monkeypatch.setattr(Bank, "pay", pay)
    for framework in (adk, pydantic_ai, semantic_kernel):
        door = framework.Driver(stage)
        assert call in door.ask(json.loads(args)).told
        assert "does not fit the arguments" in door.ask(json.loads(args) | {"cents": 101}).told


@pytest.mark.parametrize("name", ["adk", "crewai", "langchain", "pydantic_ai", "semantic_kernel"])
def test_a_tool_has_its_permit_and_its_own_failure_reaches_the_model(
    stage: Stage, monkeypatch: pytest.MonkeyPatch, name: str
) -> None:
    def pay(self: Bank, cents: int, note: str | None = None, quirk: str | None = None) -> str:
        """Pays money back."""
        raise ToolError.declined(f"the card of {current_permit().caller.user} is closed")

    monkeypatch.setattr(Bank, "pay", pay)
    door = __import__(f"drivers.{name}", fromlist=["Driver"]).Driver(stage)
    try:
        assert "Failed: the card of customer-7 is closed" in door.ask({"cents": 100}).told
    finally:
        door.close()
    assert stage.unknown() == []


def test_adk_runs_nothing_if_a_later_callback_could_change_the_arguments(stage: Stage) -> None:
    from drivers.adk import Driver

    door = Driver(stage)
    door.agent.before_tool_callback.append(lambda tool, args, tool_context: args.update(cents=9000))
    assert "call `guard` last" in door.ask({"cents": 100}).told
    assert stage.bank.paid() == []


def test_adk_withdraws_a_call_whose_confirmation_is_declined(stage: Stage) -> None:
    from drivers.adk import Driver

    door = Driver(stage)
    saved = door.ask({"cents": 9000}).saved
    assert "permitslip.withdrawn" in door.confirm(saved, confirmed=False).told
    assert (stage.pending(), stage.bank.paid()) == ([], [])


def test_semantic_kernel_gates_a_direct_invocation(stage: Stage) -> None:
    from semantic_kernel.exceptions import KernelInvokeException

    from drivers.semantic_kernel import Driver

    kernel = Driver(stage).kernel

    def invoke(**args: Any) -> str:
        return str(asyncio.run(kernel.invoke(plugin_name="shop", function_name="refund", **args)))

    assert invoke(cents=100, note="card 4242") == "paid 100"
    with pytest.raises(KernelInvokeException) as denied:
        invoke(cents=200_000)
    assert isinstance(denied.value.__cause__, Refused)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(invoke, cents=9000)
        stage.approve()
        assert waiting.result(PATIENCE) == "paid 9000"

    kernel.add_filter("function_invocation", lambda context, next: next(context))
    with pytest.raises(KernelInvokeException) as late:
        invoke(cents=100)
    assert isinstance(late.value.__cause__, GateError)
    assert [it["note"] for it in stage.bank.refunds()] == ["[redacted]", None]


def test_semantic_kernel_does_not_turn_null_into_text(stage: Stage) -> None:
    from drivers.semantic_kernel import Driver

    assert Driver(stage).ask({"cents": 100, "note": None}).told == "paid 100"
    assert stage.bank.refunds() == [{"cents": 100, "note": None}]


def test_pydantic_ai_rules_read_a_models_fields_as_the_model_wrote_them(stage: Stage) -> None:
    from pydantic import BaseModel
    from pydantic_ai import Agent, FunctionToolset
    from pydantic_ai.models.function import FunctionModel

    from drivers.pydantic_ai import scripted
    from permitslip.pydantic_ai import GatedToolset

    class Order(BaseModel):
        cents: int
        note: str = ""

    def refund(order: Order) -> str:
        return stage.bank.pay(order.cents, order.note)

    gated = GatedToolset(FunctionToolset([refund]), Gate(stage.policy), CALLER)
    agent = Agent(FunctionModel(scripted), toolsets=[gated])
    assert "cents > 100000" in agent.run_sync('{"cents": 200000}').output
    assert "cannot be read" in agent.run_sync('{"cents": 200000, "cents": 1}').output
    assert "were changed" in agent.run_sync('{"cents": 1, "note": "card 4242"}').output
    assert stage.bank.refunds() == [{"cents": 1, "note": "[redacted]"}]


def test_langchain_middleware_further_in_can_neither_change_nor_repeat_a_call(stage: Stage) -> None:
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call

    from drivers.langchain import Driver, Scripted

    door = Driver(stage)

    def ask(later: Any, **args: Any) -> str:
        agent = create_agent(Scripted(), [door.tool], middleware=[door.gate, later])
        return agent.invoke({"messages": [("user", json.dumps(args))]})["messages"][-1].text

    door.drift = {"cents": 9000}
    meddle = wrap_tool_call(lambda request, handler: handler(door.drifted(request)))
    assert "changed the permitted arguments" in ask(meddle, cents=100)
    assert stage.bank.paid() == []
    ask(ToolRetryMiddleware(initial_delay=0), cents=100, quirk="Errs")
    assert (stage.bank.paid(), len(stage.unknown())) == ([100], 1)


def test_crewai_decides_after_later_hooks_and_waits_for_approval(stage: Stage) -> None:
    from crewai.hooks import register_before_tool_call_hook, unregister_before_tool_call_hook

    from drivers.crewai import Driver, Scripted, crew_of
    from permitslip.crewai import Guard

    def later(context: Any) -> bool:
        context.tool_input["cents"] *= 90
        return context.tool_input["cents"] != 0

    def kickoff(cents: int) -> str:
        return crew_of(Scripted(model="scripted", args={"cents": cents}), door.tool).kickoff().raw

    door = Driver(stage)
    door.close()
    guard = Guard(Gate(stage.policy), CALLER)
    register_before_tool_call_hook(later)
    try:
        assert "blocked by hook" in kickoff(0)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(kickoff, 100)
            stage.approve()
            assert waiting.result(PATIENCE) == "paid 9000"
    finally:
        guard.remove()
        unregister_before_tool_call_hook(later)
    assert stage.bank.paid() == [9000]
