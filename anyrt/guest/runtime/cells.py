"""`subcell`: run source text in the run's one persistent namespace, as a notebook does."""

import ast
import json
import re
import sys
from collections import Counter
from functools import cache
from types import CodeType
from typing import Any

from anyrt.guest.hostcalls import ipc, limits, modules
from anyrt.guest.hostcalls.encoding import stable_repr
from anyrt.guest.hostcalls.pins import pinned
from anyrt.guest.language import compiler, evaluation, tracebacks
from anyrt.guest.runtime import output
from anyrt.guest.runtime.describe import inferSchema
from anyrt.guest.stdlib import imports, legacy
from anyrt.guest.stdlib.patching import named
from anyrt.protocol.frames import CONFINE, EFFECT
from anyrt.protocol.values import Object, encode

# Beyond a program's. A program runs text only through `subcell`, which shows in its source.
BUILTINS = named(
    {
        "compile": evaluation.guest_compile,
        "eval": evaluation.guest_eval,
        "exec": evaluation.guest_exec,
    }
)

_uses: Counter[str] = Counter()


@cache
def _namespace() -> Object:
    namespace = vars(modules.new_module("__main__"))
    namespace["__builtins__"] = {}
    namespace["json"] = imports.view(json.__name__)
    return namespace


@cache
def _confine() -> None:
    """The host must know before a cell's code runs, since that code can alter this runtime."""
    ipc.ask(EFFECT, encode((CONFINE, {})))


def require_cell(action: str) -> None:
    """For a library that would obey text. Only a run that the host has confined may let it."""
    if not _uses:
        raise RuntimeError(f"only a cell may {action}; use subcell(code, cell_id)")


def parse(source: str, filename: str) -> list[Any]:
    """The cell's statements and, if it ends in an expression, that expression."""
    tree = compiler.parse(source, filename)
    if tree.body and isinstance(tree.body[-1], ast.Expr):
        return [tree, ast.Expression(tree.body.pop().value)]
    return [tree]


def _compile(source: str, filename: str) -> list[CodeType]:
    return [compiler.translate(tree, filename) for tree in parse(source, filename)]


def _run(source: str, filename: str) -> object:
    _namespace()["__builtins__"].update(modules.BUILTINS | BUILTINS)
    try:
        return [eval(code, _namespace()) for code in _compile(source, filename)][-1]
    except SystemExit as leaving:
        if leaving.code not in (None, 0) or legacy.active:
            raise
        return None


def _report(error: BaseException) -> Object:
    """Says the way back, if the error looks like the use of a builtin that a cell has rebound."""
    report = tracebacks.report(error)
    if isinstance(error, TypeError | AttributeError):
        for name, value in _namespace().items():
            is_hidden = name in modules.BUILTINS and name[0] != "_"
            used = re.search(rf"(?<![\w.]){name}[(.]", report["traceback"]) if is_hidden else None
            if used and type(value).__name__ in report["message"]:
                report["traceback"] += f"A cell has rebound `{name}`; `del {name}` restores it.\n"
    return report


def _filename(cell_id: str) -> str:
    """New each time: functions from an earlier cell with this id still need their own lines."""
    _uses[cell_id] += 1
    return f"<cell {cell_id}>" if _uses[cell_id] == 1 else f"<cell {cell_id} #{_uses[cell_id]}>"


def _summary(value: object, text: str) -> Object:
    return {"repr": text, "size": len(text), "schema": inferSchema(value)}


def subcell(code: str, cell_id: str) -> Object:
    """Run source text, and return `{ok, prints, last, error}`. Its exceptions are not raised."""
    if not isinstance(code, str):
        raise TypeError(f"subcell() takes source text, not {type(code).__name__}")
    _confine()
    filename = _filename(cell_id)
    tracebacks.register(filename, lambda: code)
    cell = output.cells[cell_id] = output.Cell()
    output.active.append(cell)
    last = error = None
    streams = sys.stdout, sys.stderr
    try:
        cell.last = _run(code, filename)
        if cell.last is not None:
            last = _summary(cell.last, stable_repr(cell.last))
    except MemoryError:
        limits.out_of_memory()
    except BaseException as raised:
        error = _report(raised)
    finally:
        sys.stdout, sys.stderr = streams  # or one failed cell could silence all later ones
        output.end_line()
        output.active.pop()
    prints = [_summary(value, text) for value, text in cell.prints]
    told = {"ok": error is None, "prints": prints, "last": last, "error": error}
    return pinned("cell", (str(cell_id), code, error and error["type"]), told)
