"""An existing activity as the gate knows it. It gets permits here, and runs elsewhere."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python
from temporalio import activity
from typing_extensions import is_typeddict

from .._call import Facts
from .._types import Reader, adapter_of, strictly
from ._protocol import ToolSpec


@dataclass(frozen=True)
class ActivityTool:
    """An existing activity as a tool, under the activity's own name.

    The activity stays as it is, on any task queue. Give its worker a `Guard`.
    """

    activity: Callable[..., Any]
    _: KW_ONLY
    facts: Facts | None = None
    """Reads what rules see as `facts`."""
    idempotent: bool = False
    """Whether two runs with one input have the effect of one. It is then retried after anything."""
    no_effect_on: Collection[str | type[Exception]] = ()
    """The types of failure which mean that nothing happened, so that it may be retried."""
    task_queue: str | None = None
    """Where it runs, for calls whose options do not say."""
    listed: bool = False
    """Whether `tools_for` offers it to models."""

    def __post_init__(self) -> None:
        if isinstance(self.no_effect_on, str | type):
            raise TypeError("`no_effect_on` takes a list of types")


class Shape:
    """How an activity's inputs make a call's arguments, which are always a JSON object.

    They are the fields of its one input if that is a dataclass, a model or a `TypedDict`, and
    otherwise its parameters by name.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        name = activity._Definition.must_from_callable(function).name
        signature = inspect.signature(function, eval_str=True)
        parameters = [it for it in signature.parameters.values() if it.name != "self"]
        if name is None or any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters):
            raise TypeError(f"{function.__name__} needs a name and named parameters to be gated")
        self.name, self._function = name, function
        self._signature = signature.replace(parameters=parameters)
        self._whole = parameters[0].annotation if len(parameters) == 1 else None
        if not isinstance(self._whole, type) or not _has_fields(self._whole):
            self._whole = None

    @cached_property
    def read(self) -> Reader:
        config = getattr(self._whole, "model_config", {})
        return strictly(self._adapter.validate_json, takes_any=config.get("extra") == "allow")

    def arguments(self, inputs: Sequence[Any]) -> Any:
        """The arguments that these inputs stand for, with every default filled in."""
        bound = self._signature.bind(*inputs)
        bound.apply_defaults()
        return bound.args[0] if self._whole else bound.arguments

    def inputs(self, text: str) -> Sequence[Any]:
        """The inputs that these arguments stand for."""
        typed = self.read(text)
        parameters = self._signature.parameters.items()
        return [typed] if self._whole else [typed.get(name, it.default) for name, it in parameters]

    def layout(self) -> object:
        """The same for a workflow that does not know the activity, as the gate's `Layout`."""
        if self._whole:
            return "whole"
        defaults = [
            (name, None if it.default is it.empty else to_jsonable_python(it.default))
            for name, it in self._signature.parameters.items()
        ]
        return {"named": defaults}

    def spec(self) -> ToolSpec:
        description = inspect.getdoc(self._function) or ""
        return ToolSpec(self.name, description, self._adapter.json_schema())

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._whole) if self._whole else adapter_of(self._signature)


def _has_fields(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or is_typeddict(kind) or issubclass(kind, BaseModel)
