"""`use()`: programs as modules, each loaded once per run and version."""

import marshal
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from anyrt.guest.language import compiler, tracebacks
from anyrt.guest.process import link
from anyrt.guest.runtime.encoding import to_json
from anyrt.protocol import frames
from anyrt.protocol.values import decode

# The builtins of all guest code; the worker fills them in.
BUILTINS: dict[str, object] = {}

# By the number that the host gives each version of a program.
_payloads: dict[int, tuple[bool, bytes, str]] = {}
_modules: dict[int, ModuleType] = {}


def begin() -> None:
    _payloads.clear()
    _modules.clear()


def new_module(name: str) -> ModuleType:
    module = ModuleType(name)
    vars(module)["__builtins__"] = BUILTINS
    # `dataclasses` and `typing` look a class's module up by name. A library keeps its own.
    taken = sys.modules.get(name)
    if taken is None or getattr(taken, "__builtins__", None) is BUILTINS:
        sys.modules[name] = module
    return module


def _source(number: int) -> str:
    link.send(frames.SOURCE, b"%d" % number)
    return str(decode(link.answer()))


def load(spec: str, *, first: bool = False) -> ModuleType:
    """Read the host's answer to a USE, and run the module unless it has run already.

    The first module of a run is compiled before any guest code, so the host may cache it.
    """
    head, _, data = link.answer().partition(b"\n")
    number, object_id, is_source = decode(head)
    if number in _modules:
        return _modules[number]
    is_source, data, filename = _payloads.setdefault(number, (is_source, data, f"<{spec}>"))
    tracebacks.register(filename, lambda: _source(number))
    if is_source:
        data = compiler.bytecode(data.decode(), filename)
        if first:
            link.send(frames.BYTECODE, data)
    code: CodeType = marshal.loads(data)
    module = _modules[number] = new_module(spec.rpartition(":")[2].partition("@")[0])
    vars(module)["use"] = _use_from(object_id)
    try:
        exec(code, vars(module))
    except BaseException:
        del _modules[number]
        raise
    return module


def _use_from(object_id: str | None) -> Callable[[str], Any]:
    def use(spec: str) -> Any:
        """Load a program as a module: `name@v1` from this space, `alias:name@v1` from another."""
        if not isinstance(spec, str):
            raise TypeError(f"use() takes a string such as 'name@v1', not {type(spec).__name__}")
        link.send(frames.USE, to_json((spec, object_id)))
        return load(spec)

    return use


use = _use_from(None)
