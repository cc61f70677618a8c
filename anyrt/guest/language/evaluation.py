"""`eval`, `exec` and `compile` for cells. Their code is checked and metered like any other."""

import ast
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from anyrt.guest.language import compiler, scopes


@dataclass(frozen=True)
class Compiled:
    """What `compile` gives: source that is known to compile. Bytecode never reaches a program."""

    source: str
    filename: str
    mode: str


@lru_cache(maxsize=64)
def _code(compiled: Compiled) -> CodeType:
    tree = compiler.parse(compiled.source, compiled.filename, compiled.mode)
    return compiler.translate(tree, compiled.filename)


def guest_compile(source: str | bytes | ast.AST, filename: str, mode: str) -> Compiled:
    if mode not in ("exec", "eval", "single"):
        raise ValueError("compile() mode must be 'exec', 'eval' or 'single'")
    if isinstance(source, ast.AST):
        source = ast.unparse(source)
    elif isinstance(source, bytes):
        source = source.decode()
    elif not isinstance(source, str):
        raise TypeError(f"the source must be text, bytes or an AST, not {type(source).__name__}")
    compiled = Compiled(source.lstrip(" \t") if mode == "eval" else source, filename, mode)
    _code(compiled)
    return compiled


def run(source: Any, mode: str, builtins: dict[str, Any], outer: Any, inner: Any) -> Any:
    """Run with these globals and locals. Builtins that the globals name replace the usual ones."""
    if not isinstance(source, Compiled):
        source = guest_compile(source, "<string>", mode)
    if not isinstance(outer, dict):
        raise TypeError(f"globals must be a dict, not {type(outer).__name__}")
    hooks = {name: value for name, value in builtins.items() if scopes.is_hook(name)}
    if not isinstance(outer, scopes.Scope):
        if clashes := hooks.keys() & outer.keys():
            raise KeyError(f"the name {min(clashes)} is not allowed")
        given = outer.get("__builtins__", builtins) or {}
        outer["__builtins__"] = (given if isinstance(given, dict) else vars(given)) | hooks
    return eval(_code(source), scopes.namespace_of(outer), scopes.namespace_of(inner))


def _run_from(frame: FrameType, source: object, mode: str, outer: Any, inner: Any) -> Any:
    if outer is None:
        outer = scopes.Scope(frame.f_globals)
        inner = scopes.locals_of(frame) if inner is None else inner
    return run(source, mode, frame.f_builtins, outer, inner)


def guest_eval(source: object, /, globals: object = None, locals: object = None) -> Any:  # noqa: A002
    return _run_from(scopes.caller(), source, "eval", globals, locals)


def guest_exec(source: object, /, globals: object = None, locals: object = None) -> None:  # noqa: A002
    _run_from(scopes.caller(), source, "exec", globals, locals)
