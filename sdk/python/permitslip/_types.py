"""Between JSON text and a tool's own types.

Reading is strict. A rule that sees "9000" or "true" must not let a tool run with 9000 or True.
"""

import inspect
import json
import typing
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, NotRequired, TypeAlias

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from ._outcome import InvalidArguments

Arguments: TypeAlias = str | Mapping[str, Any]
"""A call's arguments: JSON text as a model wrote it, or values."""

Reader: TypeAlias = Callable[[str], Any]
"""Reads canonical text as a tool's types, or raises `InvalidArguments`."""


def text_of(args: Arguments) -> str:
    """A lone surrogate becomes its escape, for the gate to deny like any other unreadable text."""
    if isinstance(args, str):
        return args if args.isascii() else args.encode(errors="backslashreplace").decode()
    try:
        return to_json(args, by_alias=True).decode()
    except ValueError:
        return json.dumps(args)


def recorded(result: object) -> str:
    """Any result as JSON. The tool has had its effect, so no result may fail to be recorded."""
    try:
        return to_json(result, bytes_mode="base64", inf_nan_mode="strings", fallback=str).decode()
    except ValueError:
        return json.dumps(ascii(result))


def untyped(text: str) -> Any:
    """The reader of a tool that declares no Python types."""
    args = from_json(text)
    if not isinstance(args, dict):
        raise InvalidArguments("the arguments are not a JSON object")
    return args


def strictly(validate_json: Callable[..., Any], *, takes_any: bool = False) -> Reader:
    """A reader that coerces nothing, and refuses what the type would drop."""

    def read(text: str) -> Any:
        try:
            return validate_json(text, strict=True, extra=None if takes_any else "forbid")
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                raise InvalidArguments(f"the tool has no argument `{field}`") from None
            cause = f"{field}: {first['msg']}" if field else first["msg"]
            raise InvalidArguments(f"the arguments do not fit the tool: {cause}") from None

    return read


def model_reader(schema: object) -> Reader:
    """The reader of a tool whose schema may be a pydantic model."""
    if not hasattr(schema, "model_validate_json"):
        return untyped
    config = getattr(schema, "model_config", {})
    return strictly(schema.model_validate_json, takes_any=config.get("extra") == "allow")


def function_reader(function: Callable[..., Any], injected: Collection[str] = ()) -> Reader:
    """The reader of a function's parameters, apart from those that a framework fills in."""
    hashable = type(function).__hash__ is not None
    return (_cached if hashable else _function_reader)(function, tuple(injected))


def adapter_of(signature: inspect.Signature, injected: Collection[str] = ()) -> TypeAdapter[Any]:
    """The type of a function's arguments: an object with a field for each parameter."""
    fields = dict[str, Any]()
    for name, it in signature.parameters.items():
        if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL) and name not in injected:
            hint = Any if it.annotation is it.empty else it.annotation
            fields[name] = hint if it.default is it.empty else NotRequired[hint]
    extra: Any = "allow" if _takes_any(signature) else "forbid"
    config = ConfigDict(extra=extra, arbitrary_types_allowed=True)
    return TypeAdapter(with_config(config)(typing.cast(Any, TypedDict)("Arguments", fields)))


def schema_of(function: Callable[..., Any]) -> tuple[str, dict[str, Any]]:
    """A function's description, and the JSON Schema of its arguments."""
    adapter = adapter_of(inspect.signature(function, eval_str=True))
    return inspect.getdoc(function) or "", adapter.json_schema()


def _takes_any(signature: inspect.Signature) -> bool:
    return any(it.kind is it.VAR_KEYWORD for it in signature.parameters.values())


def _function_reader(function: Callable[..., Any], injected: tuple[str, ...]) -> Reader:
    signature = inspect.signature(function, eval_str=True)
    return strictly(adapter_of(signature, injected).validate_json, takes_any=_takes_any(signature))


_cached = lru_cache(maxsize=1024)(_function_reader)
