"""CrewAI: tool hooks that let every agent's tools run only with a permit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import Any, NamedTuple
from uuid import uuid4

from crewai.agent.spreadsheet_inputs import _trusted_urls
from crewai.agents.agent_executor import AgentExecutor
from crewai.execution import get_execution_uuid
from crewai.flow.flow_context import current_flow_id
from crewai.hooks import ToolCallHookContext
from crewai.hooks.contexts import ExecutionStartContext
from crewai.hooks.dispatch import (
    HookAborted,
    InterceptionPoint,
    get_global_hook_list,
    get_scoped_hooks,
    run_hooks,
)
from crewai.hooks.tool_hooks import before_tool_call_reducer
from crewai.utilities.i18n import I18N_DEFAULT

from ._call import BlockingCall, CallPosition, Facts, Ran, Spec, complete, for_model
from ._caller import Conversation, Who, caller_of
from ._gate import Gate
from ._permit import current_permit, running
from ._types import model_reader, recorded

__all__ = ["Guard", "run"]

_BEFORE, _AFTER = InterceptionPoint.PRE_TOOL_CALL, InterceptionPoint.POST_TOOL_CALL
_START = InterceptionPoint.EXECUTION_START

_NOT_THE_USERS = {"crew_chat_messages", "crewai_trigger_payload"}
"""Inputs that CrewAI fills itself, with a chat's transcript or with an event such as a mail."""


class _Kickoff(NamedTuple):
    """The outermost kickoff. Those inside it share its id."""

    id: str | None
    said: list[str]


_kickoff = ContextVar[_Kickoff | None]("permitslip.kickoff", default=None)
_run = ContextVar[tuple[str, Iterator[int]] | None]("permitslip.run", default=None)
_answer = ContextVar[tuple[str, Any] | None]("permitslip.answer", default=None)


@contextmanager
def run(id: str) -> Iterator[None]:
    """Names a run, which is then the session of its kickoffs, and numbers its calls in order.

    If a crew starts again under the same name, such as after a crash, a call that it makes again
    joins its request or gets its recorded result.
    """
    reset = _run.set((id, count(1)))
    try:
        yield
    finally:
        _run.reset(reset)


class Guard:
    """Puts the tools of every agent in this process behind the gate, until `remove`.

    A crew cannot pause, so a call that needs approval waits to the end. With `wait` in seconds, the
    model is told after that long that the call still waits.
    """

    def __init__(
        self,
        gate: Gate,
        caller: Who[ToolCallHookContext],
        *,
        facts: Mapping[str, Facts] | None = None,
        wait: float | None = None,
    ) -> None:
        self._gate, self._caller, self._facts, self._wait = gate, caller, facts or {}, wait
        hooks = get_global_hook_list(_BEFORE)
        if any(isinstance(getattr(hook, "__self__", None), Guard) for hook in hooks):
            raise RuntimeError("a process has one `Guard`; let its `caller` tell crews apart")
        hooks.append(self._before)
        get_global_hook_list(_AFTER).insert(0, self._after)
        get_global_hook_list(_START).insert(0, _note_kickoff)

    def remove(self) -> None:
        """Takes the hooks away."""
        get_global_hook_list(_BEFORE).remove(self._before)
        get_global_hook_list(_AFTER).remove(self._after)
        get_global_hook_list(_START).remove(_note_kickoff)

    def _before(self, context: ToolCallHookContext) -> bool:
        """Runs the tool itself, and always blocks CrewAI's own run.

        CrewAI runs a tool after a hook that raises, and runs it again if the tool raises.
        """
        _answer.set(None)
        try:
            hooks = [*get_global_hook_list(_BEFORE), *get_scoped_hooks(_BEFORE)]
            later = hooks[hooks.index(self._before) + 1 :]
            run_hooks(_BEFORE, context, later, reducer=before_tool_call_reducer)
            _answer.set(complete(self._call(context)))
        except HookAborted:
            raise
        except Exception as error:
            _answer.set((f"Error executing tool: {error}", error))
        return False

    def _after(self, context: ToolCallHookContext) -> str | None:
        answer = _answer.get()
        _answer.set(None)
        if answer is None:
            return None
        text, context.raw_tool_result = answer
        return text

    async def _call(self, context: ToolCallHookContext) -> tuple[str, Any]:
        name, tool = context.tool_name, context.tool
        if tool is None:
            raise LookupError(f"there is no tool named {name}")
        spec = Spec(name, model_reader(tool.args_schema), self._facts.get(name))
        caller, named = caller_of(self._caller, context), _run.get()
        owner = context.task or context.agent
        position = CallPosition(str(owner.id if owner else uuid4()), str(uuid4()))
        if named:
            position = CallPosition(named[0], str(next(named[1])))
        call = BlockingCall(self._gate, spec, context.tool_input, caller, position, _conversation())

        async def invoke(_: object) -> Any:
            return tool.invoke(current_permit().args)

        answer = await call.run(invoke, self._wait)
        result = for_model(answer)
        if isinstance(answer, Ran) and answer.outcome.ran_with is None:
            return tool.format_output_for_agent(result), result
        return result if isinstance(result, str) else recorded(result), result


def _conversation() -> Conversation:
    """A coworker works inside the gated tool that delegates to it."""
    named, kickoff, outer = _run.get(), _current_kickoff(), running.get()
    return Conversation(
        session=named[0] if named else get_execution_uuid(),
        said=kickoff.said if kickoff else (),
        parents=(*outer._conversation.parents, outer.caller) if outer else (),
    )


def _current_kickoff() -> _Kickoff | None:
    kickoff = _kickoff.get()
    return kickoff if kickoff and kickoff.id == get_execution_uuid() else None


def _note_kickoff(start: ExecutionStartContext) -> None:
    """A crew inside a flow may be given earlier agents' output as its inputs."""
    is_in_flow = start.crew is not None and current_flow_id.get() is not None
    if not is_in_flow and _current_kickoff() is None:
        _kickoff.set(_Kickoff(get_execution_uuid(), _said(start)))


def _said(start: ExecutionStartContext) -> list[str]:
    if isinstance(start.flow, AgentExecutor):
        return [_message(start.flow._kickoff_input)]
    if start.inputs or start.crew is None:
        given = (value for name, value in start.inputs.items() if name not in _NOT_THE_USERS)
        return [str(it) for it in given if type(it) in (str, int)]
    # `Agent.message` makes a task of its message. A planner adds its own text to each task.
    tasks = [] if start.crew.planning else start.crew.tasks
    return [it._original_description or it.description for it in tasks]


def _message(prompt: str) -> str:
    """The message of `Agent.kickoff`, without the spreadsheets and memories that follow it."""
    memories = I18N_DEFAULT.slice("memory").partition("{memory}")[0]
    return prompt.partition("\n\n" if _trusted_urls.get() else memories)[0]
