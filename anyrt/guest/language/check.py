"""Find what is wrong with a source without running it."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from anyrt.guest.language.compiler import parse, room_to_recurse
from anyrt.guest.language.names import catches, needed_programs, never_runs, undefined_names
from anyrt.guest.language.policy import Policy
from anyrt.guest.runtime import modules
from anyrt.guest.runtime.encoding import to_json
from anyrt.guest.stdlib import imports
from anyrt.protocol.frames import Checked
from anyrt.protocol.values import Json, decode

_CREDENTIALS = "__any_credentials__"
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError", "Exception", "BaseException")


class _Noting(Policy):
    """Notes each name and each `use("…")` on its way."""

    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()
        self.uses: list[tuple[int, str]] = []

    def visit_Name(self, node: ast.Name) -> ast.AST:
        self.names.add(node.id)
        return super().visit_Name(node)

    def visit_Call(self, node: Any) -> Any:
        match node:
            case ast.Call(ast.Name("use"), [ast.Constant(str(spec))]):
                self.uses.append((node.lineno, spec))
        return super().visit_Call(node)


def check(source: str, filename: str, files: Sequence[str] = ()) -> Checked:
    """For a module of a package, `files` are the paths in its folder, `filename` among them."""
    policy, source = _Noting(), source.removeprefix("\ufeff")
    problems: list[tuple[int, str]] = []
    credentials, uses = None, []
    try:
        tree = parse(source, filename)
        with room_to_recurse():
            problems += _refused_imports(tree, filename, files)
            policy.visit(tree)
            code = None if policy.problems else compile(tree, filename, "exec", dont_inherit=True)
            credentials = _credentials(tree)
            if code:
                problems += undefined_names(source, code, policy.names)
                uses = needed_programs(source, policy.uses)
    except SyntaxError as error:
        problems.append((error.lineno or 1, error.msg))
    except RecursionError:
        problems.append((1, "the source is too complex"))
    return Checked(sorted(problems + policy.problems), credentials, uses)


def _refused_imports(node: ast.AST, file: str, files: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Passes over imports that never run, and those whose failure the program expects."""
    children = list(ast.iter_child_nodes(node))
    try:
        match node:
            case ast.Import(names):
                for alias in names:
                    imports.guest_import(alias.name)
            case ast.ImportFrom(str(module), names, 0) if module != "__future__":
                imports.guest_import(module, fromlist=tuple(alias.name for alias in names))
            case ast.ImportFrom(level=level) if level:
                _check_relative(node, file, files)
            case ast.If(test) if never_runs(test):
                children = list(node.orelse)
            case ast.Try() | ast.With() if catches(node, *_IMPORT_ERRORS):
                children = [child for child in children if child not in node.body]
    except ImportError as error:
        yield getattr(node, "lineno", 1), str(error)
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _refused_imports(child, file, files)


def _check_relative(node: ast.ImportFrom, file: str, files: Sequence[str]) -> None:
    """Raise the ImportError that a run would, as far as the names of the files tell."""
    if not files:
        raise ImportError(modules.ONE_FILE)
    parts = modules.locate(tuple(file.split("/")[:-1]), node.module or "", node.level)
    needed = [parts]
    if modules.file_of(parts, files) == "":  # a bare folder has only its modules to give
        needed = [(*parts, alias.name) for alias in node.names if alias.name != "*"]
    for each in needed:
        if modules.file_of(each, files) is None:
            raise modules.no_module(each)


class _Constants(ast.NodeTransformer):
    """Replaces names by the literals that were assigned to them."""

    def __init__(self) -> None:
        self.values: dict[str, Json] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self.values[node.id]) if node.id in self.values else node


def _credentials(tree: ast.Module) -> Json:
    constants = _Constants()
    for statement in tree.body:
        match statement:
            case (
                ast.Assign([ast.Name(name)], value)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
            ):
                try:
                    constant = ast.literal_eval(constants.visit(value))
                    if name == _CREDENTIALS:
                        constant = decode(to_json(constant))
                    constants.values[name] = constant
                except (ValueError, TypeError):
                    constants.values.pop(name, None)
                    if name == _CREDENTIALS:
                        reason = f"{name} must be JSON made of literals and module constants"
                        raise SyntaxError(reason, ("", statement.lineno, None, None)) from None
    return constants.values.get(_CREDENTIALS)
