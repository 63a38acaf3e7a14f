"""OpenAI Agents in a Temporal workflow: tools that run only with a permit."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

from agents import FunctionTool, RunContextWrapper
from agents.tool_context import ToolContext

from ._caller import Who, caller_of
from .temporal import Options, ToolSpec
from .temporal._activity import Shape
from .temporal._calls import make

__all__ = ["activity_as_tool", "as_tool"]


def activity_as_tool(
    activity: Callable[..., Any],
    caller: Who[ToolContext[Any]],
    *,
    strict_json_schema: bool = True,
    **options: Unpack[Options],
) -> FunctionTool:
    """Takes the place of Temporal's `activity_as_tool`. The model is told each call's outcome.

    The workflow's own worker needs the activity as an `ActivityTool`.
    """
    for it in inspect.signature(activity, eval_str=True).parameters.values():
        kind = getattr(it.annotation, "__origin__", it.annotation)
        if isinstance(kind, type) and issubclass(kind, RunContextWrapper):
            raise TypeError(f"{activity.__name__} takes a context, which no permit would cover")
    spec = Shape(activity).spec()
    shown = replace(spec, name=activity.__name__)
    return _tool(shown, spec.name, caller, strict_json_schema, options, is_activity=True)


def as_tool(
    spec: ToolSpec,
    caller: Who[ToolContext[Any]],
    *,
    strict_json_schema: bool = True,
    **options: Unpack[Options],
) -> FunctionTool:
    """The same for a tool that `tools_for` lists."""
    return _tool(spec, spec.name, caller, strict_json_schema, options, is_activity=False)


def _tool(
    shown: ToolSpec,
    name: str,
    caller: Who[ToolContext[Any]],
    strict: bool,
    options: Options,
    *,
    is_activity: bool,
) -> FunctionTool:
    async def invoke(context: ToolContext[Any], text: str) -> str:
        who, id = caller_of(caller, context), context.tool_call_id
        outcome = await make(who, name, text or "{}", id, options.copy(), is_activity=is_activity)
        return outcome.message()

    return FunctionTool(
        shown.name, shown.description, shown.parameters, invoke, strict_json_schema=strict
    )
