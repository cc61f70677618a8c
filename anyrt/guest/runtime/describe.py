"""`describe`, `help` and `inferSchema`: short texts for a model to read."""

import inspect
import sys
from collections.abc import Collection, Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from anyrt.guest.hostcalls import modules
from anyrt.guest.hostcalls.encoding import stable_repr
from anyrt.guest.hostcalls.pins import pinned
from anyrt.guest.runtime import output
from anyrt.guest.stdlib import legacy

_SCHEMA_KEYS = 8
_SCHEMA_LEVELS = 2

# From Python 3.14 an annotation may name what does not exist, as long as nobody evaluates it.
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.FORWARDREF


class _Shown(str):
    """A default value's text, for `Signature` to print as it is."""

    __repr__ = str.__str__


def _heading(name: str, function: Any) -> str:
    """`name(parameters) [kind]`. Annotations are left out: they cost tokens and say little."""
    if signature := legacy.recorded(legacy.SIGNATURES, function):
        return name + signature
    try:
        parameters = list(inspect.signature(function, **_UNEVALUATED).parameters.values())
    except (TypeError, ValueError):
        return f"{name}(…)"
    shown = [
        each.replace(
            annotation=each.empty,
            default=each.empty if each.default is each.empty else _Shown(stable_repr(each.default)),
        )
        for index, each in enumerate(parameters)
        if (index, each.name) != (0, "self")
    ]
    kind = getattr(function, "__span_kind__", None)
    return f"{name}{inspect.Signature(shown)}" + (f" [{kind}]" if kind else "")


def _doc(obj: object) -> str:
    return legacy.recorded(legacy.DOCSTRINGS, obj) or inspect.getdoc(obj) or ""


def _members(target: Any) -> Iterator[tuple[str, Any]]:
    """What a program, class or instance itself defines, in the order written."""
    if not isinstance(target, ModuleType):
        cls = target if isinstance(target, type) else type(target)
        names = dict.fromkeys(name for base in cls.__mro__[:-1] for name in vars(base))
        yield from ((name, getattr(cls, name, None)) for name in names)
    elif isinstance(listed := getattr(target, "__all__", None), Collection):
        yield from ((name, getattr(target, name)) for name in listed)
    else:
        own = modules.names_of_program(target)
        for name, value in vars(target).items():
            if getattr(value, "__module__", None) in own:
                yield name, value


def describe(obj: object) -> str:
    """A function's signature and docstring; for anything else, its docstring and methods."""
    name = obj.__name__ if isinstance(obj, type | ModuleType | FunctionType) else type(obj).__name__
    return pinned("describe", name, _described(obj))


def _described(obj: object) -> str:
    doc = _doc(obj)
    if inspect.isroutine(obj):
        return f"{_heading(getattr(obj, '__name__', 'function'), obj)}\n{doc}".rstrip()
    lines = []
    for name, member in _members(obj):
        is_method = inspect.isroutine(member) and callable(member)  # not a cached_property
        listed = is_method and getattr(member, "__any_listed__", True)
        if listed and not name.startswith("_") and name != "main":
            summary = _doc(member).partition("\n")[0]
            lines.append(f"  {_heading(name, member)}" + (f" — {summary}" if summary else ""))
    return "\n".join([doc, "", "Methods:", *lines]).strip() if lines else doc


def help(obj: object) -> None:  # noqa: A001
    """Print `describe(obj)`."""
    output.print(describe(obj))


def _schema(value: object, level: int) -> str:
    if isinstance(value, dict):
        if level >= _SCHEMA_LEVELS:
            return f"dict[{len(value)}]"
        fields = [f"{k}:{_schema(v, level + 1)}" for k, v in islice(value.items(), _SCHEMA_KEYS)]
        return "{" + ", ".join(fields + ["…"] * (len(value) > _SCHEMA_KEYS)) + "}"
    if isinstance(value, list | tuple):
        if not value:
            return "list[0]"
        item = "…" if level >= _SCHEMA_LEVELS else _schema(value[0], level + 1)
        return f"list[{len(value)} × {item}]"
    return type(value).__name__


def inferSchema(v: object) -> str:
    """The shape of a value in one line, such as `{id:int, name:str}`."""
    return _schema(v, 0)
