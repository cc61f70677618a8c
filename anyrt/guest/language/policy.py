"""Our RestrictedPython policy: what a program may say, and where it is metered.

The base class refuses every kind of syntax that it does not know. Its rewriting is switched off:
names are checked here once, so attribute access, indexing and arithmetic run at CPython's speed.
"""

import ast
import builtins
import gc
import sys
from types import ModuleType
from typing import Any, TypeVar

from RestrictedPython.transformer import INSPECT_ATTRIBUTES, RestrictingNodeTransformer

from anyrt.guest.language.fuel import EXHAUSTED, REMAINING, STEPS

# More hooks that no source text can spell; see `fuel`.
NEXT = "<next>"
COMPRESS = "<compress>"
GETATTR = "<getattr>"
STOP_ITERATION = "<StopIteration>"
MEMORY_ERROR = "<MemoryError>"
OUT_OF_MEMORY = "<out of memory>"

REFUSED_ATTRIBUTES = frozenset(
    {
        *INSPECT_ATTRIBUTES - {"tb_next"},
        *("__builtins__", "__closure__", "__code__", "__globals__", "__subclasses__"),
        *("__loader__", "__spec__"),
    }
)
_WATCHED = REFUSED_ATTRIBUTES | {"__self__"}
_NO_DEFAULT = object()

_Node = TypeVar("_Node", bound=ast.AST)
_Scope = TypeVar("_Scope", ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _refusal(attribute: str) -> str:
    return f"the attribute {attribute} is not allowed: it leads to the interpreter's internals"


def check_attribute(name: str) -> None:
    """The rule on attributes, for a name that is known only at run time."""
    if name in REFUSED_ATTRIBUTES:
        raise AttributeError(_refusal(name))


def _is_guest_class(target: object) -> bool:
    module = sys.modules.get(target.__module__) if isinstance(target, type) else None
    return STEPS in getattr(module, "__builtins__", ())


def guest_getattr(target: object, name: str, default: object = _NO_DEFAULT, /) -> Any:
    if name == "__subclasses__" and _is_guest_class(target):
        gc.collect()  # or a class that was defined again would be listed in some runs only
    elif name in _WATCHED:
        check_attribute(name)
        if isinstance(getattr(target, name, None), ModuleType):
            raise AttributeError(_refusal(name))
    return getattr(target, name) if default is _NO_DEFAULT else getattr(target, name, default)


def guest_setattr(target: object, name: str, value: object, /) -> None:
    check_attribute(name)
    setattr(target, name, value)


def guest_delattr(target: object, name: str, /) -> None:
    check_attribute(name)
    delattr(target, name)


def _at(place: Any, node: _Node) -> _Node:
    return ast.copy_location(node, place)


def _hook(place: ast.AST, name: str) -> ast.expr:
    return _at(place, ast.Name(name, ast.Load()))


def _call(place: ast.AST, name: str, *args: ast.expr) -> ast.expr:
    return _at(place, ast.Call(_hook(place, name), list(args), []))


def _do(expression: ast.expr) -> ast.stmt:
    return _at(expression, ast.Expr(expression))


def _step(place: ast.AST) -> ast.expr:
    """Costs one step, and is true."""
    return _call(place, NEXT, _hook(place, STEPS))


def _metered(iterable: ast.expr) -> ast.expr:
    return _call(iterable, COMPRESS, iterable, _hook(iterable, STEPS))


def _on(place: ast.AST, exception: str, hook: str) -> ast.ExceptHandler:
    return _at(place, ast.ExceptHandler(_hook(place, exception), None, [_do(_call(place, hook))]))


def _step_statement(place: ast.AST) -> ast.stmt:
    """Like `_step`, and a fifth cheaper."""
    take = _do(_call(place, NEXT, _hook(place, REMAINING)))
    return _at(place, ast.Try([take], [_on(place, STOP_ITERATION, EXHAUSTED)], [], []))


def _memory_handler(place: ast.AST) -> ast.ExceptHandler:
    """Put ahead of whatever could swallow a MemoryError, so that the limit ends the run."""
    return _on(place, MEMORY_ERROR, OUT_OF_MEMORY)


def _ending_at_memory_limit(place: ast.AST, body: list[ast.stmt]) -> ast.stmt:
    return _at(place, ast.Try(body, [_memory_handler(place)], [], []))


class Policy(RestrictingNodeTransformer):
    """Visit a tree to meter it in place. It may be compiled only if `problems` is empty."""

    def __init__(self) -> None:
        super().__init__()
        self.problems: list[tuple[int, str]] = []
        self._in_function = False

    def error(self, node: ast.AST, info: str) -> None:
        self.problems.append((getattr(node, "lineno", 1), info))

    def check_name(self, node: ast.AST, name: str | None, allow_magic_methods: bool = True) -> None:
        if name == "__builtins__":
            self.error(node, "the name __builtins__ is not allowed")

    def _check_attribute(self, node: ast.AST, name: str) -> None:
        if name in REFUSED_ATTRIBUTES:
            self.error(node, _refusal(name))

    def _as_written(self, node: _Node) -> _Node:
        self.node_contents_visit(node)
        return node

    visit_AnnAssign = visit_Assign = visit_AugAssign = visit_Call = _as_written
    visit_Import = visit_Module = visit_Nonlocal = visit_Subscript = _as_written
    visit_DictComp = visit_GeneratorExp = visit_ListComp = visit_SetComp = _as_written
    visit_Match = visit_match_case = visit_MatchAs = visit_MatchMapping = _as_written
    visit_MatchOr = visit_MatchSequence = visit_MatchSingleton = visit_MatchStar = _as_written
    visit_MatchValue = visit_ParamSpec = visit_TypeAlias = _as_written
    visit_TypeVar = visit_TypeVarTuple = _as_written
    visit_Await = visit_Interactive = _as_written

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        self.check_name(node, node.id)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        # Harmless on a method, or on a program's own class, so these are judged when they run.
        match node:
            case ast.Attribute(_, "__self__", ast.Load()):
                pass
            case ast.Attribute(ast.Name(name), "__subclasses__", ast.Load()) if not hasattr(
                builtins, name
            ):
                pass
            case _:
                self._check_attribute(node, node.attr)
                return self._as_written(node)
        return _call(node, GETATTR, self.visit(node.value), _at(node, ast.Constant(node.attr)))

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        for name in node.kwd_attrs:
            self._check_attribute(node, name)
        return self._as_written(node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        for alias in node.names:
            self._check_attribute(node, alias.name)
        return node

    def _scope(self, node: _Scope, *, is_function: bool) -> _Scope:
        outer, self._in_function = self._in_function, is_function
        self._as_written(node)
        self._in_function = outer
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return self._scope(node, is_function=False)

    def visit_FunctionDef(self, node: Any) -> Any:
        self._scope(node, is_function=True)
        after_docstring = int(ast.get_docstring(node, clean=False) is not None)
        node.body.insert(after_docstring, _step_statement(node.body[0]))
        return node

    def visit_AsyncFunctionDef(self, node: Any) -> Any:
        """A task would keep a MemoryError as its result."""
        self.visit_FunctionDef(node)
        start = int(ast.get_docstring(node, clean=False) is not None)
        node.body[start:] = [_ending_at_memory_limit(node, node.body[start:])]
        return node

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        self._as_written(node)
        node.body = _at(node.body, ast.BoolOp(ast.And(), [_step(node.body), node.body]))
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self._as_written(node)
        node.iter = _metered(node.iter)
        return node

    def visit_AsyncFor(self, node: ast.AsyncFor) -> ast.AST:
        self._as_written(node)
        node.body.insert(0, _step_statement(node))
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self._as_written(node)
        if node.is_async:
            node.ifs.insert(0, _step(node.iter))
        else:
            node.iter = _metered(node.iter)
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        self._as_written(node)
        test = node.test
        if node.orelse or not self._in_function:
            node.test = _at(test, ast.BoolOp(ast.And(), [_step(test), test]))
            return node
        # A `for` over the fuel is four times cheaper, but it takes a variable and the `else`.
        ended = _at(test, ast.UnaryOp(ast.Not(), test))
        leave = _at(test, ast.If(ended, [_at(test, ast.Break())], []))
        variable = _at(test, ast.Name("<step>", ast.Store()))
        stop = _do(_call(test, EXHAUSTED))
        return _at(node, ast.For(variable, _hook(test, REMAINING), [leave, *node.body], [stop]))

    def visit_Try(self, node: Any) -> Any:
        self._as_written(node)
        node.handlers.insert(0, _memory_handler(node))
        return node

    visit_TryStar = visit_Try

    def visit_With(self, node: Any) -> Any:
        self._as_written(node)
        node.body = [_ending_at_memory_limit(node, node.body)]
        return node

    visit_AsyncWith = visit_With
