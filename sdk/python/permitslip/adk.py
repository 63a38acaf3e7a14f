"""Google ADK: tool callbacks that let an agent's tools run only with a permit."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any, NamedTuple
from uuid import uuid4
from weakref import WeakKeyDictionary

from google.adk.agents import BaseAgent, LlmAgent
from google.adk.events import Event
from google.adk.tools._forwarding_artifact_service import ForwardingArtifactService
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.base_tool import BaseTool
from google.adk.tools.function_tool import FunctionTool
from google.adk.tools.tool_context import ToolContext

from ._call import Call, CallPosition, Facts, Spec, for_model
from ._caller import Caller, Conversation, Who, caller_of
from ._gate import Gate
from ._native import GateError
from ._outcome import ToolError, Waiting, changed, outcome_of, waiting_to_json
from ._permit import Permit, running
from ._types import Reader, function_reader, untyped

__all__ = ["guard"]


def guard(
    agent: BaseAgent,
    gate: Gate,
    caller: Who[ToolContext],
    *,
    facts: Mapping[str, Facts] | None = None,
    wait: float | None = 0,
) -> None:
    """Puts every tool of `agent`, and of the agents below it, behind the gate.

    Call it after the agents have their own callbacks. A call that needs approval waits for `wait`
    seconds, and then asks for a confirmation whose payload has its `request`. Confirming only makes
    the call ask the gate again, and wait there to the end. Declining withdraws it.
    """
    for each in {id(it): it for it in _agents(agent)}.values():
        callbacks = _Callbacks(each, gate, caller, facts or {}, wait)
        each.before_tool_callback = [*each.canonical_before_tool_callbacks, callbacks.before]
        each.after_tool_callback = [callbacks.after, *each.canonical_after_tool_callbacks]
        each.on_tool_error_callback = [callbacks.error, *each.canonical_on_tool_error_callbacks]


class _Started(NamedTuple):
    call: Call
    permit: Permit
    outer: Permit | None
    """The permit of the tool that this agent runs in."""


class _Callbacks:
    def __init__(
        self,
        agent: LlmAgent,
        gate: Gate,
        caller: Who[ToolContext],
        facts: Mapping[str, Facts],
        wait: float | None,
    ) -> None:
        self.agent, self.gate, self.caller, self.facts, self.wait = agent, gate, caller, facts, wait
        self.started = WeakKeyDictionary[ToolContext, _Started]()

    async def before(
        self, tool: BaseTool, args: dict[str, Any], tool_context: ToolContext
    ) -> dict[str, Any] | None:
        """Returning `None` runs the tool."""
        if self.agent.canonical_before_tool_callbacks[-1] != self.before:
            raise GateError("a later callback could change the arguments; call `guard` last")
        spec = Spec(tool.name, _reader(tool), self.facts.get(tool.name))
        caller = caller_of(self.caller, tool_context)
        conversation = _conversation(self.caller, tool_context)
        call = Call(self.gate, spec, args, caller, _position(tool_context), conversation)
        confirmation = tool_context.tool_confirmation
        if confirmation and not confirmation.confirmed:
            return _response(outcome_of(await call.settle("the confirmation was declined")))
        answer = await call.authorize(self.wait)
        if isinstance(answer, Waiting) and confirmation:
            # ADK asks for one confirmation of a call, so this one cannot pause again.
            answer = await call.authorize(wait=None)
        if isinstance(answer, Waiting):
            payload = waiting_to_json(answer)
            tool_context.request_confirmation(hint=answer.message(), payload=payload)
            tool_context.actions.skip_summarization = True
        if not isinstance(answer, Permit):
            return _response(answer)
        try:
            call.typed(answer)
        except ToolError as error:
            return _response(await call.fail(answer, error))
        args.clear()
        args.update(answer.args)
        self.started[tool_context] = _Started(call, answer, running.get())
        running.set(answer)
        return None

    async def after(
        self, tool: BaseTool, args: dict[str, Any], tool_context: ToolContext, tool_response: Any
    ) -> dict[str, Any] | None:
        if tool_context not in self.started:
            return None
        call, permit = self.end(tool_context)
        actions = tool_context.actions
        if actions.requested_tool_confirmations or actions.requested_auth_configs:
            # ADK will run the tool again from its start.
            await call.fail(permit, ToolError.retry("the tool asked the user first"))
            return None
        await call.succeed(permit, tool_response)
        if permit.ran_with is None:
            return None
        if not isinstance(tool_response, dict):
            return {"result": tool_response, "permitslip": changed(permit.ran_with)}
        return tool_response | {"permitslip": changed(permit.ran_with)}

    async def error(
        self, tool: BaseTool, args: dict[str, Any], tool_context: ToolContext, error: Exception
    ) -> dict[str, Any] | None:
        if tool_context not in self.started:
            return None
        call, permit = self.end(tool_context)
        outcome = await call.fail(permit, error)
        return _response(outcome) if isinstance(error, ToolError) else None

    def end(self, tool_context: ToolContext) -> tuple[Call, Permit]:
        call, permit, outer = self.started.pop(tool_context)
        running.set(outer)
        return call, permit


def _response(answer: Any) -> dict[str, Any]:
    result = for_model(answer)
    if isinstance(answer, Exception):
        return {"error": result}
    return result if isinstance(result, dict) else {"result": result}


def _agents(agent: BaseAgent) -> Iterator[LlmAgent]:
    below = list(agent.sub_agents)
    if isinstance(agent, LlmAgent):
        yield agent
        below += [tool.agent for tool in agent.tools if isinstance(tool, AgentTool)]
    for each in below:
        yield from _agents(each)


def _reader(tool: BaseTool) -> Reader:
    if isinstance(tool, FunctionTool):
        return function_reader(tool.func, tool._ignore_params)
    return untyped


def _position(context: ToolContext) -> CallPosition:
    """The step is the event in which the model made the call, since providers reuse their ids."""
    for event in reversed(context.session.events):
        for number, call in enumerate(event.get_function_calls()):
            if call.id == context.function_call_id:
                return CallPosition(context.session.id, f"{event.id}.{number}", call.id)
    return CallPosition(context.session.id, str(uuid4()), context.function_call_id)


def _conversation(who: Who[ToolContext], context: ToolContext) -> Conversation:
    """An `AgentTool` runs its agent in a scratch session, whose "user" is the calling agent."""
    parents = [_caller_as(who, context, it) for it in _ancestors(context)]
    artifacts = context._invocation_context.artifact_service
    if isinstance(artifacts, ForwardingArtifactService):
        calling = artifacts.tool_context
        outer = _conversation(who, calling)
        delegator = _caller_as(who, calling, calling._invocation_context.agent)
        return outer._replace(parents=[*outer.parents, delegator, *parents])
    session = context.session
    said = [text for event in session.events for text in _said(event)]
    # Two users of ADK can have sessions with the same id.
    return Conversation(f"{session.app_name}/{session.user_id}/{session.id}", said, parents)


def _said(event: Event) -> list[str]:
    """ADK also writes summaries and the input of a single-turn agent as events of the user."""
    if event.author != "user" or event.node_info.path or event.actions.compaction:
        return []
    parts = event.content.parts if event.content else None
    return [part.text for part in parts or () if part.text]


def _ancestors(context: ToolContext) -> list[LlmAgent]:
    """Outermost first. An agent without a model, such as a `SequentialAgent`, is no link."""
    found, agent = list[LlmAgent](), context._invocation_context.agent
    while agent := getattr(agent, "parent_agent", None):
        if isinstance(agent, LlmAgent):
            found.insert(0, agent)
    return found


def _caller_as(who: Who[ToolContext], context: ToolContext, agent: Any) -> Caller:
    """The caller that `agent` would have in this context."""
    view = copy(context)
    view._invocation_context = context._invocation_context.model_copy(update={"agent": agent})
    try:
        return caller_of(who, view)
    except Exception:
        # The function may know only the agents that have tools. Leaving the link out would free
        # the child from its parent's limits.
        return Caller(agent.name)
