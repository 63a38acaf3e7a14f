"""OpenAI Agents in a Temporal workflow: tools that run only with a permit."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Unpack

from agents import FunctionSpanData, FunctionTool, RunContextWrapper, get_current_span
from agents.tool_context import ToolContext
from temporalio import workflow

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
        said = list(_said(context)) if _is_outermost() else []
        outcome = await make(
            who, name, text or "{}", id, options.copy(), is_activity=is_activity, said=said
        )
        return outcome.message()

    return FunctionTool(
        shown.name, shown.description, shown.parameters, invoke, strict_json_schema=strict
    )


def _said(context: ToolContext[Any]) -> Iterator[str]:
    item: Any
    for item in context.turn_input:
        match item:
            case {"role": "user", "content": str(text)}:
                yield text
            case {"role": "user", "content": list(parts)}:
                yield from (it["text"] for it in parts if it.get("type") == "input_text")


def _is_outermost() -> bool:
    """Whether neither a workflow nor a tool started this run, with a prompt of its own making.

    Only the spans show that one tool runs inside another. They nest even while tracing is off.
    """
    span: Any = get_current_span()
    tools = 0
    while token := getattr(span, "_prev_span_token", None):
        tools += isinstance(span.span_data, FunctionSpanData)
        span = token.old_value
    return tools == 1 and workflow.info().parent is None
