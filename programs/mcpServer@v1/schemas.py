"""A JSON Schema of a function's arguments, from its signature."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

Object = dict[str, Any]

_TYPES: dict[Any, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    **dict.fromkeys((list, tuple, set, Sequence), "array"),
    **dict.fromkeys((dict, Mapping), "object"),
}


def input_schema(function: Callable[..., Any]) -> Object:
    hints: Object = {}
    with suppress(Exception):  # an annotation may name what only a type checker has
        hints = typing.get_type_hints(function)
    properties, required, takes_more = {}, [], False
    for name, each in inspect.signature(function).parameters.items():
        takes_more |= each.kind is each.VAR_KEYWORD
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            properties[name] = _schema(hints.get(name, each.annotation))
            if each.default is each.empty:
                required.append(name)
            elif isinstance(each.default, str | int):
                properties[name]["default"] = each.default
    closed = {} if takes_more else {"additionalProperties": False}
    return {"type": "object", "properties": properties, "required": required, **closed}


def _schema(annotation: Any) -> Object:
    """Empty for one that JSON has no word for."""
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": choices} if all(choices := list(map(_schema, inner))) else {}
    if origin is typing.Literal:
        return {"enum": [each for each in inner if isinstance(each, str | int | None)]}
    if not (kind := _TYPES.get(origin) if isinstance(origin, type) else None):
        return {}
    if kind == "array":  # some clients refuse an array that has no `items`
        return {"type": kind, "items": _schema(inner[0]) if len(inner) == 1 else {}}
    return {"type": kind}
