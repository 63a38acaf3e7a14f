"""What a workflow asks of the gate. All of it is deterministic, and holds no secret."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypedDict, Unpack

from pydantic_core import to_json
from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, is_cancelled_exception

from .._call import said_of
from .._caller import Caller, caller_to_json
from .._outcome import Outcome, Refused, Waiting, outcome_of
from .._types import Arguments, text_of
from ._activity import Shape
from ._protocol import RESOLUTION, TOOLS, ToolSpec, duration, raw, read
from ._runner import TIMEOUT, CallRunner
from ._waits import BOOKKEEPING, run_state


class Options(TypedDict, total=False):
    """`on_waiting`, and an activity's options. No timeout counts the wait for approval."""

    on_waiting: Callable[[Waiting], object] | None
    """Is called in the workflow when the call starts to wait for approval, and again for each
    request that takes the first one's place. It is workflow code, so a replay calls it too."""
    task_queue: str | None
    schedule_to_close_timeout: timedelta | None
    schedule_to_start_timeout: timedelta | None
    start_to_close_timeout: timedelta | None
    """60 seconds, unless there is a `schedule_to_close_timeout`."""
    heartbeat_timeout: timedelta | None
    retry_policy: RetryPolicy | None
    summary: str | None
    priority: Priority


async def call(
    caller: Caller,
    tool: str,
    args: Arguments,
    *,
    provider_id: str | None = None,
    **options: Unpack[Options],
) -> Outcome:
    """Asks the gate to run a tool for `caller`, and waits for people if the policy says so.

    The caller must come from the application, never from the model. Calls may run in parallel. A
    call that is cancelled finds out how it stands, and then raises `asyncio.CancelledError` with
    that as its attribute `outcome`.
    """
    return await make(caller, tool, args, provider_id, options, is_activity=False)


async def call_activity(
    caller: Caller, activity: Callable[..., Any], *args: Any, **options: Unpack[Options]
) -> Outcome:
    """As `call`, for an existing activity with what `execute_activity` would take.

    The workflow's own worker needs it as an `ActivityTool`.
    """
    shape = Shape(activity)
    return await make(caller, shape.name, shape.arguments(args), None, options, is_activity=True)


async def tools_for(caller: Caller) -> list[ToolSpec]:
    """The listed tools of the workflow's worker that `caller` may use today, to hand to a model."""
    return [ToolSpec(**it) for it in await _look_up(TOOLS, caller_to_json(caller), None)]


async def resolution(call: str) -> Outcome:
    """Waits until a call's outcome is no longer unknown: its tool reports, or a person resolves it.

    The wait adds nothing to the history as it goes on.
    """
    return outcome_of(await _look_up(RESOLUTION, call, "a call waits to be resolved"))


async def make(
    caller: Caller,
    tool: str,
    args: Arguments,
    provider_id: str | None,
    options: Options,
    *,
    is_activity: bool,
    said: Sequence[str] = (),
) -> Outcome:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"a call has no option {', '.join(sorted(unknown))}")
    on_waiting = options.pop("on_waiting", None)
    if inspect.iscoroutinefunction(on_waiting):
        raise TypeError("`on_waiting` is not awaited; let a plain function start a task")
    try:
        text = text_of(args)
    except (TypeError, ValueError) as cause:
        return Refused("oap.invalid_context", f"the arguments are not JSON: {cause}")
    timeout = options.get("start_to_close_timeout") or options.get("schedule_to_close_timeout")
    if not timeout:
        options["start_to_close_timeout"] = timeout = TIMEOUT
    tool = text_of(tool)
    step, occurrence = run_state().number_call(tool, text, to_json(caller_to_json(caller)))
    dispatch = {
        "run_id": workflow.info().original_execution_run_id,
        "step": str(step),
        "occurrence": occurrence,
        "tool": tool,
        "args": text,
        "caller": caller_to_json(caller),
        "provider_id": provider_id and text_of(provider_id),
        "timeout": duration(timeout) if is_activity else None,
    }
    runner = CallRunner(dispatch, said_of(caller, said), dict(options), on_waiting)
    outcome = await runner.run()
    if runner.cancellation:
        runner.cancellation.outcome = outcome  # type: ignore[attr-defined]
        raise runner.cancellation
    return outcome


async def _look_up(name: str, input: object, summary: str | None) -> Any:
    options: dict[str, Any] = {**BOOKKEEPING, "summary": summary}
    try:
        return read(await workflow.execute_activity(name, raw(input), **options))
    except ActivityError as error:
        if is_cancelled_exception(error):
            raise asyncio.CancelledError from error
        raise
