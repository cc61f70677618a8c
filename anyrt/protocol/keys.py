"""Refuse the keys of a JSON object that its reader has no use for, and name the nearest one."""

from collections.abc import Iterable
from functools import cache
from typing import Annotated, Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from anyrt.protocol.values import Json

T = TypeVar("T")


def convert(value: Json, shape: type[T], *, strict: bool = True) -> T:
    """`msgspec.convert`, which also raises its `ValidationError` for a key that `shape` lacks."""
    _check(value, _struct_in(shape), "")
    return msgspec.convert(value, shape, strict=strict)


def unknown_key(key: str, known: Iterable[str], within: str = "") -> str:
    """What to tell whoever gave `key` where only those in `known` have a meaning."""
    import difflib

    key, names = key[:80], list(known)
    near = difflib.get_close_matches(key, names, 1, 0.4)
    guess = f"did you mean `{within}{near[0]}`? " if near else ""
    listed = f"The keys are {', '.join(names)}" if names else "None is taken"
    return f"unknown key `{within}{key}`{';' if near else '.'} {guess}{listed}"


def _check(value: Json, struct: type[Struct] | None, within: str) -> None:
    if struct is None:
        return
    fields = _fields(struct)
    for item in value if isinstance(value, list) else (value,):
        for key in item if isinstance(item, dict) else ():
            if key not in fields:
                raise msgspec.ValidationError(unknown_key(key, fields, within))
            if inner := fields[key]:
                _check(item[key], inner, f"{within}{key}.")


@cache
def _fields(struct: type[Struct]) -> dict[str, type[Struct] | None]:
    return {field.encode_name: _struct_in(field.type) for field in msgspec.structs.fields(struct)}


def _struct_in(kind: Any) -> type[Struct] | None:
    """The struct that an object of this type, or in a list of this type, is read as."""
    if isinstance(kind, type):
        return kind if issubclass(kind, Struct) else None
    origin, parts = get_origin(kind), get_args(kind)
    if origin is dict:
        return None
    return next(filter(None, map(_struct_in, parts[:1] if origin is Annotated else parts)), None)
