"""The modules, names and programs that a source needs, found without running it."""

import ast
import dis
import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from types import CodeType

from anyrt.guest.hostcalls import modules
from anyrt.guest.hostcalls.ipc import EffectError
from anyrt.guest.language.advice import advice
from anyrt.guest.stdlib import imports

_OF_A_MODULE = {"__name__", "__doc__", "__package__", "__annotations__"}
_CATCH_ALL = ("Exception", "BaseException")


class Needs:
    """Passes over code that never runs, and code whose failure the program expects.

    Make it before the policy rewrites the tree.
    """

    def __init__(self, tree: ast.Module) -> None:
        self._top, self._nodes = list(tree.body), list(ast.walk(tree))
        self._blocks = [  # the lines of each body, and the errors that are harmless in it
            (range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1), _harmless(node))
            for node in self._nodes
            if isinstance(node, ast.If | ast.Try | ast.With)
        ]

    def _spared_lines(self, *errors: str) -> set[int]:
        spared = (lines for lines, harmless in self._blocks if harmless & {"*", *errors})
        return {line for lines in spared for line in lines}

    def refused_imports(self, file: str, files: Sequence[str]) -> Iterator[tuple[int, str]]:
        spared = self._spared_lines("ImportError", "ModuleNotFoundError", *_CATCH_ALL)
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom) and node.lineno not in spared:
                try:
                    # A package that makes an effect as it is imported can only be tried in a run.
                    with redirect_stdout(io.StringIO()), suppress(EffectError):
                        _try_import(node, file, files)
                except ImportError as error:
                    yield node.lineno, str(error)
                except Exception as error:  # an installed package may raise anything
                    yield node.lineno, f"the import fails with {type(error).__name__}: {error}"

    def undefined_names(self, code: CodeType) -> Iterator[tuple[int, str]]:
        """A problem for the first use of each name that nothing defines."""
        names = {node.id for node in self._nodes if isinstance(node, ast.Name)}
        settled = _OF_A_MODULE | modules.BUILTINS.keys()
        for node in self._nodes:
            match node:
                case ast.ImportFrom(str(module), [ast.alias("*")], 0):
                    try:
                        with suppress(ImportError), redirect_stdout(io.StringIO()):
                            settled.update(vars(imports.guest_import(module, fromlist=("*",))))
                    except Exception:
                        return
                case ast.ImportFrom(_, [ast.alias("*")]):
                    return  # another module of the program may define anything
        spared = self._spared_lines("NameError")
        for line, name in _unbound_reads(code, names - settled):
            if name not in settled and line not in spared:
                settled.add(name)
                hint = advice(NameError(name=name))
                yield line, f"name '{name}' is not defined" + (f". {hint}" if hint else "")

    def programs(self) -> list[tuple[int, str]]:
        """The line and spec of each `use("…")`; none if the program has a `use` of its own."""
        calls, spared = [], self._spared_lines("EffectError", *_CATCH_ALL)
        for node in self._nodes:
            match node:
                case ast.Name("use", ast.Store()) | ast.arg("use"):
                    return []
                case ast.FunctionDef("use") | ast.AsyncFunctionDef("use") if node in self._top:
                    return []
                case ast.Call(ast.Name("use"), [ast.Constant(str(spec))]):
                    calls.append((node.lineno, spec))
        return sorted(call for call in calls if call[0] not in spared)


def _harmless(block: ast.If | ast.Try | ast.With) -> set[str]:
    """The names of the errors that a block catches: "*" for all, or for one that never runs."""
    caught: list[ast.expr | None] = []
    match block:
        case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING")):
            return {"*"}
        case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
            return {"*"}
        case ast.Try(handlers=handlers):
            caught = [handler.type for handler in handlers]
        case ast.With(items):
            for item in items:
                match item.context_expr:
                    case ast.Call(ast.Name("suppress") | ast.Attribute(attr="suppress"), errors):
                        caught += errors
    named = (node for each in caught for node in ast.walk(each or ast.Name("*")))
    return {node.id for node in named if isinstance(node, ast.Name)}


def _try_import(node: ast.Import | ast.ImportFrom, file: str, files: Sequence[str]) -> None:
    """Raise the ImportError that a run would. Of a package, only the files' names are known."""
    names = tuple(alias.name for alias in node.names)
    if isinstance(node, ast.Import):
        for name in names:
            imports.guest_import(name)
    elif node.level and files:
        parts = modules.locate(file, node.module or "", node.level)
        if not modules.file_of(parts, files):  # a bare folder has only its modules to give
            for name in (name for name in names if name != "*"):
                modules.file_of((*parts, name), files)
    else:
        imports.guest_import(node.module or "", fromlist=names, level=node.level)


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
