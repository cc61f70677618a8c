"""The `span` decorator: record a call, and group the effects inside it."""

import math
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from anyrt.guest.hostcalls import ipc
from anyrt.guest.hostcalls.encoding import HasRef, encoder, stable_repr, to_json
from anyrt.guest.language.tracebacks import message_of
from anyrt.protocol.frames import EFFECT, check_shape
from anyrt.protocol.values import Json, Object

_P = ParamSpec("_P")
_R = TypeVar("_R")

# From 3.14 reading `__annotations__` evaluates them, and they may name what is defined later.
_ANNOTATIONS = "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"


def _placeholder(value: object) -> Json:
    if isinstance(value, HasRef):
        return value.ref()
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes>"
    try:
        return stable_repr(value)
    except Exception:
        return f"<{type(value).__name__}>"


_dumps = encoder(_placeholder)


def _plain(value: object) -> Json:
    """The slow way, for the keys and floats that the JSON encoder refuses."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    return value


def _record(name: str, payload: Object, field: str) -> None:
    """Whatever `payload[field]` holds, recording it does not fail the call."""
    try:
        try:
            body = _dumps((name, payload))
        except (TypeError, ValueError):
            check_shape(payload)
            body = _dumps((name, _plain(payload)))
    except ValueError as error:
        body = to_json((name, payload | {field: {"unrecorded": str(error)}}))
    if field == "input" and "mock" in payload[field]:
        ipc.ask(EFFECT, body)  # a bad mock spec must fail the call
    else:
        ipc.notify(body)


def _arguments(function: Any, args: tuple[object, ...], keywords: Object) -> Object:
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    named = dict(zip(names, args, strict=False))
    if names[:1] == ("self",):
        named.pop("self", None)
    for index in range(len(names), len(args)):
        named[f"arg{index}"] = args[index]
    return named | keywords


def span(
    name: str | None = None, kind: str | None = None, label: str | None = None
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Record each call of the decorated function, by default as `<module>.<function>`."""
    if not (name is None or isinstance(name, str)):
        raise TypeError("span must be called: write @span() or @span(kind='getter')")
    if not (kind is None or isinstance(kind, str)) or not (label is None or isinstance(label, str)):
        raise TypeError("a span's kind and label are text")
    marks = {"kind": kind} if kind else {}
    if label:
        marks["label"] = label

    # The annotations are quoted because evaluating them would triple the cost of decorating.
    def decorate(function: "Callable[_P, _R]") -> "Callable[_P, _R]":
        def spanned(*args: "_P.args", **keywords: "_P.kwargs") -> "_R":
            begin = {
                "name": name or f"{spanned.__module__}.{spanned.__name__}",
                "input": _arguments(function, args, keywords),
            }
            _record("span.begin", begin | marks, "input")
            try:
                result = function(*args, **keywords)
            except BaseException as error:
                failure = {"type": type(error).__name__, "message": message_of(error)}
                _record("span.end", {"ok": False, "error": failure}, "error")
                raise
            _record("span.end", {"ok": True, "output": result}, "output")
            return result

        # Cheaper than functools.wraps, which counts in a module of a hundred spans.
        spanned.__module__ = getattr(function, "__module__", "builtins")
        spanned.__name__ = getattr(function, "__name__", "function")
        spanned.__qualname__ = getattr(function, "__qualname__", "function")
        spanned.__doc__ = function.__doc__
        setattr(spanned, _ANNOTATIONS, getattr(function, _ANNOTATIONS, None))
        spanned.__dict__ = {
            **getattr(function, "__dict__", {}),
            "__wrapped__": function,
            "__span_kind__": kind,
        }
        return spanned

    return decorate
