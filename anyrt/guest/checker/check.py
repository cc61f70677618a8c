"""Check one source: its syntax, the policy, its imports and its names."""

import ast
from collections.abc import Sequence

from anyrt.guest.checker.needs import Needs
from anyrt.guest.hostcalls.encoding import to_json
from anyrt.guest.language.compiler import parse, room_to_recurse
from anyrt.guest.language.policy import Policy
from anyrt.protocol.frames import Checked
from anyrt.protocol.values import Json, decode

_DECLARATIONS = _CREDENTIALS, _HOSTS = "__any_credentials__", "__any_hosts__"
_ASYNC_MAIN = "main cannot be async: write def main(args), and call asyncio.run() in it"


def check(source: str, filename: str, files: Sequence[str] = ()) -> Checked:
    """For a module of a package, `files` are the paths in its folder, `filename` among them."""
    policy = Policy()
    problems: list[tuple[int, str]] = []
    declared: dict[str, Json] = {}
    uses = []
    try:
        needs = Needs(tree := parse(source, filename))
        problems += needs.refused_imports(filename, files)
        problems += [(node.lineno, _ASYNC_MAIN) for node in tree.body if _is_async_main(node)]
        with room_to_recurse():
            policy.visit(tree)
            code = None if policy.problems else compile(tree, filename, "exec", dont_inherit=True)
            declared = _constants(tree)
            if code:
                problems += needs.undefined_names(code)
                uses = needs.programs()
    except SyntaxError as error:
        problems.append((error.lineno or 1, error.msg))
    except RecursionError:
        problems.append((1, "the source is too complex"))
    problems = sorted(problems + policy.problems)
    return Checked(problems, declared.get(_CREDENTIALS), uses, declared.get(_HOSTS))


def _is_async_main(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.AsyncFunctionDef) and statement.name == "main"


class _Constants(ast.NodeTransformer):
    """Replaces names by the literals that were assigned to them."""

    def __init__(self) -> None:
        self.values: dict[str, Json] = {}

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self.values[node.id]) if node.id in self.values else node


def _constants(tree: ast.Module) -> dict[str, Json]:
    constants = _Constants()
    for statement in tree.body:
        match statement:
            case (
                ast.Assign([ast.Name(name)], value)
                | ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value)
            ):
                try:
                    constant = ast.literal_eval(constants.visit(value))
                    if name in _DECLARATIONS:
                        constant = decode(to_json(constant))
                    constants.values[name] = constant
                except (ValueError, TypeError):
                    constants.values.pop(name, None)
                    if name in _DECLARATIONS:
                        reason = f"{name} must be JSON made of literals and module constants"
                        raise SyntaxError(reason, ("", statement.lineno, None, None)) from None
    return constants.values
