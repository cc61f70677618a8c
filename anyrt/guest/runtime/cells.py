"""`subcell`: run source text in the run's one persistent namespace, as a notebook does."""

import ast
import dis
import json
from collections import Counter
from collections.abc import Iterator
from functools import cache
from types import CodeType

from anyrt.guest.hostcalls import limits, modules
from anyrt.guest.hostcalls.encoding import stable_repr
from anyrt.guest.language import compiler, tracebacks
from anyrt.guest.runtime import output
from anyrt.guest.runtime.describe import inferSchema
from anyrt.guest.stdlib import imports, legacy
from anyrt.protocol.values import Object

# The runtime's names, which a cell may not rebind; the worker fills them in.
RESERVED: set[str] = set()

_uses: Counter[str] = Counter()


class ReservedNameError(Exception):
    pass


@cache
def _namespace() -> Object:
    namespace = vars(modules.new_module("__main__"))
    namespace["json"] = imports.view(json.__name__)
    return namespace


def _rebindings(tree: ast.Module, *codes: CodeType) -> Iterator[tuple[int, str]]:
    """Every name bound or deleted at module scope, or declared global, with its line."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            yield from ((node.lineno, name) for name in node.names)
    for code in codes:
        yield from _stores(code, "STORE_NAME", "DELETE_NAME", "STORE_GLOBAL")


def _stores(code: CodeType, *operations: str) -> Iterator[tuple[int, str]]:
    for step in dis.get_instructions(code):
        if step.opname in operations:
            yield (step.positions and step.positions.lineno) or 1, step.argval
        elif isinstance(step.argval, CodeType):  # a comprehension's `:=` reaches out
            yield from _stores(step.argval, "STORE_GLOBAL")


def _run(source: str, filename: str) -> object:
    tree = compiler.parse(source, filename)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    codes = [compiler.translate(tree, filename)]
    if isinstance(last, ast.Expr):
        codes.append(compiler.translate(ast.Expression(last.value), filename))
    if legacy.active and (clashes := [at for at in _rebindings(tree, *codes) if at[1] in RESERVED]):
        line, name = min(clashes)
        raise ReservedNameError(f"line {line}: '{name}' is a runtime name; choose another")
    return [eval(code, _namespace()) for code in codes][-1]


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
    filename = _filename(cell_id)
    tracebacks.register(filename, lambda: code)
    cell = output.cells[cell_id] = output.Cell()
    output.active.append(cell)
    last = error = None
    try:
        cell.last = _run(code, filename)
        if cell.last is not None:
            last = _summary(cell.last, stable_repr(cell.last))
    except MemoryError:
        limits.out_of_memory()
    except ReservedNameError as refused:
        error = {"type": "ReservedNameError", "message": str(refused), "traceback": ""}
    except BaseException as raised:
        error = tracebacks.report(raised)
    finally:
        output.end_line()
        output.active.pop()
    prints = [_summary(value, text) for value, text in cell.prints]
    return {"ok": error is None, "prints": prints, "last": last, "error": error}
