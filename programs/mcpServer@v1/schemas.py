"""A JSON Schema of a function's arguments, from its signature, and the check of a call by it."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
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
_FORMATS: dict[Any, str] = {date: "date", datetime: "date-time"}


def input_schema(function: Callable[..., Any]) -> Object:
    hints: Object = {}
    with suppress(Exception):  # an annotation may name what only a type checker has
        hints = typing.get_type_hints(function)
    properties, required, takes_more = {}, [], False
    for name, each in inspect.signature(function).parameters.items():
        takes_more |= each.kind is each.VAR_KEYWORD
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            properties[name] = _schema(hints.get(name, each.annotation))
            if each.default is each.empty:
                required.append(name)
            elif isinstance(each.default, str | int):
                properties[name]["default"] = each.default
    closed = {} if takes_more else {"additionalProperties": False}
    return {"type": "object", "properties": properties, "required": required, **closed}


def bound(function: Callable[..., Any], arguments: Object) -> inspect.BoundArguments:
    """Raises unless they fit: text in place of a number may give a wrong result."""
    signature, given = inspect.signature(function), dict(arguments)
    for name, schema in input_schema(function)["properties"].items():
        if name in given and not (given[name] is None is signature.parameters[name].default):
            try:
                given[name] = _read(given[name], schema)
            except ValueError:
                raise TypeError(f"{name} must fit {schema}, not be {given[name]!r:.80}") from None
    first = [p.name for p in signature.parameters.values() if p.kind is p.POSITIONAL_ONLY]
    return signature.bind(*[given.pop(name) for name in first if name in given], **given)


def _read(value: Any, schema: Object) -> Any:
    """Raises ValueError."""
    for choice in schema.get("anyOf", ()):
        with suppress(ValueError):
            return _read(value, choice)
    kind, actual = schema.get("type"), _TYPES[type(value)]
    if kind == "integer" and actual == "number" and value.is_integer():
        return int(value)
    fits = kind in (None, actual) or (kind, actual) == ("number", "integer")
    if "anyOf" in schema or not fits or value not in schema.get("enum", [value]):
        raise ValueError
    if "format" in schema:
        return (date if schema["format"] == "date" else datetime).fromisoformat(value)
    return [_read(item, schema["items"]) for item in value] if kind == "array" else value


def _schema(annotation: Any) -> Object:
    """Empty for one that JSON has no word for."""
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": choices} if all(choices := list(map(_schema, inner))) else {}
    if origin is typing.Literal:
        return {"enum": [each for each in inner if isinstance(each, str | int | None)]}
    if isinstance(origin, type) and origin in _FORMATS:
        return {"type": "string", "format": _FORMATS[origin]}
    if not (kind := _TYPES.get(origin) if isinstance(origin, type) else None):
        return {}
    if kind == "array":  # some clients refuse an array that has no `items`
        return {"type": kind, "items": _schema(inner[0]) if len(inner) == 1 else {}}
    return {"type": kind}
