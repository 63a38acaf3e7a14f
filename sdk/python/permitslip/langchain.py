"""LangChain and LangGraph: middleware that lets an agent's tools run only with a permit."""

from collections.abc import Awaitable, Callable, Mapping
from itertools import takewhile
from typing import Annotated, Any, NotRequired, TypeAlias, TypedDict
from uuid import uuid4

from langchain.agents.middleware import AgentMiddleware, AgentState, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

from ._call import BlockingCall, Call, CallPosition, Facts, Ran, Spec, complete, for_model
from ._caller import Conversation, Who, caller_of
from ._gate import Gate
from ._outcome import ToolError, Waiting, changed, waiting_to_json
from ._permit import Permit, running
from ._types import model_reader, recorded

__all__ = ["GateMiddleware"]

Result: TypeAlias = ToolMessage | Command[Any]


class _Input(TypedDict):
    """What entered a thread. The messages cannot say, as tools and middleware rewrite them."""

    first_id: str | None
    said: dict[str | None, str]
    """The user's messages, by id."""


class _State(AgentState[Any]):
    permitslip: NotRequired[Annotated[_Input, PrivateStateAttr]]


class GateMiddleware(AgentMiddleware[Any, Any]):
    """Puts an agent's tools behind the gate. List it last, so that it sees what would run.

    A call that needs approval waits for `wait` seconds, and then interrupts the graph with its
    `request`. Resuming with any value only makes it ask the gate again. A run with no `thread_id`
    cannot be resumed, so there the call waits to the end.

    In a graph of your own, give `wrap_tool_call` and `awrap_tool_call` to its `ToolNode`.
    """

    state_schema = _State

    def __init__(
        self,
        gate: Gate,
        caller: Who[ToolCallRequest],
        *,
        facts: Mapping[str, Facts] | None = None,
        wait: float | None = 0,
    ) -> None:
        super().__init__()
        self._gate, self._caller, self._facts, self._wait = gate, caller, facts or {}, wait

    def before_agent(self, state: _State, runtime: Runtime[Any]) -> dict[str, Any]:
        """Notes the message that starts this run."""
        messages = state["messages"]
        noted = state.get("permitslip") or _Input(first_id=_first_id(messages), said={})
        said = noted["said"]
        if _is_outermost(get_config()):
            said = said | _prompt([it for it in messages if it.id not in said])
        return {"permitslip": noted | {"said": said}}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        async def handle(request: ToolCallRequest) -> Result:
            return handler(request)

        return complete(self._run(_BlockingCall, request, handle))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        return await self._run(_Call, request, handler)

    async def _run(
        self,
        kind: "type[_Call]",
        request: ToolCallRequest,
        handler: Callable[[ToolCallRequest], Awaitable[Result]],
    ) -> Result:
        asked, tool = request.tool_call, request.tool
        thread = request.runtime.config.get("configurable", {}).get("thread_id")
        schema = tool.tool_call_schema if tool else None
        spec = Spec(asked["name"], model_reader(schema), self._facts.get(asked["name"]))
        caller = caller_of(self._caller, request)
        position, conversation = _position(request, thread), _conversation(request, thread)
        call = kind(self._gate, spec, asked["args"], caller, position, conversation)
        permit = await (call.authorize_once() if thread is None else call.authorize(self._wait))
        while isinstance(permit, Waiting):
            interrupt(waiting_to_json(permit) | {"message": permit.message()})
            permit = await call.authorize(wait=0)
        if not isinstance(permit, Permit):
            return _message(request, permit)
        permitted = request.override(tool_call={**asked, "args": permit.args})
        call.watch = _Watch(permit)
        answer = await call.attempt(permit, lambda _: handler(call.watch.over(permitted)))
        if not isinstance(answer, Ran):
            return _message(request, answer)
        if permit.ran_with and isinstance(message := answer.value, ToolMessage):
            note = changed(permit.ran_with)
            if isinstance(message.content, str):
                message.content += f"\n{note}"
            else:
                message.content.append({"type": "text", "text": note})
        return answer.value


class _Watch(BaseCallbackHandler):
    """Stands at the tool's start, where middleware further in cannot get round it."""

    raise_error = run_inline = True

    def __init__(self, permit: Permit) -> None:
        self.args, self.started = permit.args, False
        self.error: BaseException | None = None

    def over(self, request: ToolCallRequest) -> ToolCallRequest:
        if request.tool is None:
            return request
        callbacks = request.tool.callbacks
        if isinstance(callbacks, BaseCallbackManager):
            callbacks = callbacks.copy()
            callbacks.add_handler(self, inherit=False)
        else:
            callbacks = [*(callbacks or []), self]
        return request.override(tool=request.tool.model_copy(update={"callbacks": callbacks}))

    def on_tool_start(self, *args: Any, inputs: Any = None, **kwargs: Any) -> None:
        if self.started:
            raise RuntimeError(
                "a permit runs its tool once; list the gate after retrying middleware"
            )
        if inputs != self.args:
            self.error = ToolError.declined("later middleware changed the permitted arguments")
            raise self.error
        self.started = True

    def on_tool_error(self, error: BaseException, **kwargs: Any) -> None:
        self.error = error


class _Call(Call):
    watch: _Watch

    def record_of(self, value: Any) -> object:
        return value.content if isinstance(value, ToolMessage) else value

    def kind_of_result(self, value: Any) -> str:
        # A `ToolNode` can turn an exception into a message.
        if self.watch.error:
            return self.kind_of_error(self.watch.error)
        if isinstance(value, ToolMessage) and value.status == "error":
            return "failed" if self.watch.started else "declined"
        return "done"

    def kind_of_error(self, error: BaseException) -> str:
        match error:
            case GraphInterrupt():
                # The tool asks to be run again from its start.
                return "retry"
            case ParentCommand():
                return "handed_over"
        return super().kind_of_error(error)


class _BlockingCall(_Call, BlockingCall):
    pass


def _message(request: ToolCallRequest, answer: Any) -> ToolMessage:
    content, asked = for_model(answer), request.tool_call
    return ToolMessage(
        content if isinstance(content, str) else recorded(content),
        name=asked["name"],
        tool_call_id=asked["id"],
        status="error" if isinstance(answer, Exception) else "success",
    )


def _position(request: ToolCallRequest, thread: object) -> CallPosition:
    """The step is the message in which the model made the call, since providers reuse their ids."""
    messages, id = _messages(request.state), request.tool_call["id"]
    run = str(uuid4() if thread is None else thread)
    for index in reversed(range(len(messages))):
        calls = messages[index].tool_calls if isinstance(messages[index], AIMessage) else []
        for number, call in enumerate(calls):
            if call["id"] == id:
                return CallPosition(run, f"{messages[index].id or index}.{number}", id)
    task = request.runtime.execution_info
    return CallPosition(run, f"{task.task_id if task else uuid4()}/{id}", id)


def _messages(state: Any) -> list[Any]:
    messages = state.get("messages", []) if isinstance(state, dict) else state
    messages = getattr(messages, "messages", messages)
    return messages if isinstance(messages, list) else []


def _conversation(request: ToolCallRequest, thread: object) -> Conversation:
    noted = request.state.get("permitslip") if isinstance(request.state, dict) else None
    if noted is None:
        # In a graph of the application's own, any node may have written any later message.
        messages = _messages(request.state)
        opening = list(takewhile(lambda it: not isinstance(it, AIMessage), messages))
        said = _prompt(opening) if _is_outermost(request.runtime.config) else {}
        noted = _Input(first_id=_first_id(messages), said=said)
    session = noted["first_id"] if thread is None else str(thread)
    return Conversation(session, list(noted["said"].values()))


def _prompt(messages: list[Any]) -> dict[str | None, str]:
    """The last message, if only the user can have written it.

    A tool may have written one that follows its result, and middleware either of two in a row.
    """
    match [it for it in messages if not isinstance(it, SystemMessage)]:
        case [*_, HumanMessage() | ToolMessage(), _]:
            return {}
        case [*_, HumanMessage() as last] if "lc_source" not in last.additional_kwargs:
            return {last.id: str(last.text)}
    return {}


def _first_id(messages: list[Any]) -> str | None:
    return next((it.id for it in messages if isinstance(it, HumanMessage)), None)


def _is_outermost(config: RunnableConfig) -> bool:
    """A graph that runs inside a node or a tool has a namespace of several parts. One with a
    thread of its own starts a new namespace, but inherits the outer one in its metadata."""
    own = config.get("configurable", {}).get("checkpoint_ns", "")
    inherited = config.get("metadata", {}).get("checkpoint_ns") or own
    return "|" not in own and inherited == own and running.get() is None
