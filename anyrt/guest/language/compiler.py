"""From source text to metered bytecode."""

import ast
import marshal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from anyrt.guest.language.policy import Policy
from anyrt.protocol.frames import MAX_SOURCE_BYTES

# Enough to walk a chain of two thousand operators, and well within the C stack.
_TREE_FRAMES = 6000


@contextmanager
def room_to_recurse() -> Iterator[None]:
    """Let a source compile, or not, however deep in the stack it is first used."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _TREE_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


def parse(source: str, filename: str, mode: str = "exec") -> Any:
    """Raises SyntaxError, with a line, for whatever is wrong with the text."""
    try:
        if len(source.encode()) > MAX_SOURCE_BYTES:
            raise ValueError(f"the source is larger than {MAX_SOURCE_BYTES >> 20} MiB")
        with room_to_recurse():
            return ast.parse(source.removeprefix("\ufeff"), filename, mode)
    except (MemoryError, RecursionError):  # the parser raises both when its own stack is full
        raise SyntaxError("the source is too complex", (filename, 1, None, None)) from None
    except ValueError as error:
        raise SyntaxError(str(error), (filename, 1, None, None)) from None


def translate(
    tree: ast.Module | ast.Expression | ast.Interactive, filename: str, rules: type[Policy] = Policy
) -> CodeType:
    """Apply the policy and compile. Raises SyntaxError for the first thing refused."""
    policy = rules()
    with room_to_recurse():
        policy.visit(tree)
        if policy.problems:
            line, message = min(policy.problems)
            raise SyntaxError(message, (filename, line, None, None))
        mode = {ast.Module: "exec", ast.Expression: "eval"}.get(type(tree), "single")
        code: CodeType = compile(tree, filename, mode, dont_inherit=True)
    return code


def bytecode(source: str, filename: str) -> bytes:
    """A module always runs from these bytes, cached or not: loading can reorder a set literal."""
    return marshal.dumps(translate(parse(source, filename), filename))
