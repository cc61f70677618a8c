"""The names and programs that a source needs, found without running it."""

import ast
import dis
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

from anyrt.guest.language.advice import advice
from anyrt.guest.runtime.modules import BUILTINS
from anyrt.guest.stdlib import imports

_OF_A_MODULE = {"__name__", "__doc__", "__package__", "__annotations__"}


def never_runs(test: ast.expr) -> bool:
    """Whether this is the test of a block for type checkers, or for `python file.py`."""
    match test:
        case ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"):
            return True
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return False


def _handled(node: ast.Try | ast.With) -> Iterator[ast.expr | None]:
    """What each `except` or `suppress(…)` names."""
    if isinstance(node, ast.Try):
        yield from (handler.type for handler in node.handlers)
        return
    for item in node.items:
        match item.context_expr:
            case ast.Call(ast.Name("suppress") | ast.Attribute(attr="suppress"), errors):
                yield from errors


def catches(node: ast.Try | ast.With, *errors: str) -> bool:
    return any(
        named is None
        or any(isinstance(each, ast.Name) and each.id in errors for each in ast.walk(named))
        for named in _handled(node)
    )


def _spared_lines(tree: ast.Module, *errors: str) -> set[int]:
    """Those that never run, and those where the program expects one of these errors."""
    lines: set[int] = set()
    for node in ast.walk(tree):
        if (isinstance(node, ast.If) and never_runs(node.test)) or (
            isinstance(node, ast.Try | ast.With) and catches(node, *errors)
        ):
            lines.update(range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1))
    return lines


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _unbound_reads(module: CodeType, names: set[str]) -> list[tuple[int, str]]:
    """Each line that reads one of these as a global that nothing assigns.

    The compiler has settled every name's scope, so its output is asked.
    """
    reads, bound = [], set()
    for code in _codes(module):
        if names.isdisjoint(code.co_names):
            continue
        steps = [s for s in dis.get_instructions(code) if s.opcode in dis.hasname]
        own = {step.argval for step in steps if step.opname == "STORE_NAME"}
        bound |= own if code is module else set()
        bound |= {step.argval for step in steps if step.opname == "STORE_GLOBAL"}
        reads += [
            ((step.positions and step.positions.lineno) or 1, step.argval)
            for step in steps
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval not in own
        ]
    return sorted(read for read in reads if read[1] in names and read[1] not in bound)


def _starred(tree: ast.Module, names: set[str]) -> Iterator[str]:
    """What `import *` binds. From another module of the program, it may be any of `names`."""
    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(str(module), [ast.alias("*")], 0):
                with suppress(ImportError):
                    yield from vars(imports.guest_import(module, fromlist=("*",)))
            case ast.ImportFrom(_, [ast.alias("*")]):
                yield from names


def undefined_names(source: str, code: CodeType, names: set[str]) -> Iterator[tuple[int, str]]:
    """A problem for the first use of each of the source's `names` that nothing defines."""
    if reads := _unbound_reads(code, names - _OF_A_MODULE - BUILTINS.keys()):
        tree = ast.parse(source)
        settled, spared = set(_starred(tree, names)), _spared_lines(tree, "NameError")
        for line, name in reads:
            if name not in settled and line not in spared:
                settled.add(name)
                hint = advice(NameError(name=name))
                yield line, f"name '{name}' is not defined" + (f". {hint}" if hint else "")


def needed_programs(source: str, calls: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Of these calls of `use`, those that are the runtime's and that are meant to succeed."""
    if not calls:
        return []
    for node in ast.walk(tree := ast.parse(source)):
        match node:
            case ast.Name("use", ast.Store()) | ast.arg("use"):
                return []
    if any(isinstance(node, ast.FunctionDef) and node.name == "use" for node in tree.body):
        return []
    spared = _spared_lines(tree, "EffectError", "Exception", "BaseException")
    return [(line, spec) for line, spec in calls if line not in spared]
