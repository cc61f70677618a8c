"""The language of release 0.1.0, for a run that `stdlib/legacy.py` describes.

Its traces hold what that release refused, word for word, since a conversation sends errors to the
model. The host sends this module only to such a run.
"""

import ast
import dis
import errno
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from types import CodeType, ModuleType
from typing import Any

from anyrt.guest import api
from anyrt.guest.hostcalls.modules import BUILTINS, before_loading
from anyrt.guest.hostcalls.pins import pin
from anyrt.guest.language import compiler, policy, tracebacks
from anyrt.guest.language.advice import NO_FILES, advice
from anyrt.guest.runtime import cells, web
from anyrt.guest.stdlib import catalog, clock, imports, legacy

_WITH_SUBMODULES = frozenset(
    """
    abc array ast base64 binascii bisect calendar cmath collections colorsys configparser
    contextlib copy csv dataclasses decimal difflib email enum fnmatch fractions functools graphlib
    gzip hashlib heapq hmac html inspect ipaddress itertools json math operator plistlib pprint
    quopri random re secrets shlex statistics string struct tarfile textwrap tomllib traceback
    typing unicodedata urllib.parse uuid xml.etree zipfile zlib bs4 soupsieve markdownify
    """.split()  # noqa: SIM905
)
_MODULES = _WITH_SUBMODULES | {"datetime", "io", "mimetypes", "os", "sqlite3", "tempfile", "time"}
_ALTERNATIVES = {
    NO_FILES: "pathlib shutil glob os.path",
    "reach the network with the `http` global": (
        "socket select urllib.request http ftplib smtplib requests httpx"
    ),
    "a program is one synchronous thread; `http.get_many` sends several requests": (
        "subprocess threading multiprocessing asyncio signal concurrent"
    ),
    "use datetime.timezone with a fixed offset; tz_offset() gives the host's": "zoneinfo pytz",
    "use print(), which is kept with the trace": "logging warnings",
    "use json": "pickle",
    "it is not built in": "bz2 lzma ssl ctypes",
    "not_supported: PDF files cannot be read yet": "pypdf",
    "write `import urllib.parse` or `from urllib.parse import …`": "urllib",
}
_HINTS = {name: hint for hint, names in _ALTERNATIVES.items() for name in names.split()}
_ABSENT = {
    "open": NO_FILES,
    "input": "a program's input is the `args` of main(args)",
    "eval": "use ast.literal_eval or subcell(code, cell_id)",
    **dict.fromkeys(("exec", "compile"), "use subcell(code, cell_id)"),
    "vars": "use obj.__dict__",
    **dict.fromkeys(("globals", "locals"), "keep the values in a dict"),
    "id": "compare objects with `is`",
    "delattr": "write `del obj.name`",
    "ascii": "write f'{value!a}'",
    **dict.fromkeys(("exit", "quit"), "return from main(args)"),
}
_OF_OS = ("environ", "getenv", "fspath", "PathLike")
_RESERVED = set(api.__all__) - {"Response", "check_keys"}

_undo = ExitStack()


def _refusal(name: str) -> ImportError:
    hint = next((f": {_HINTS[known]}" for known in catalog.lineage(name) if known in _HINTS), "")
    available = ", ".join(sorted(_MODULES))
    return ImportError(f"module '{name}' cannot be imported{hint}. Available: {available}")


def _import(
    name: str,
    globals: object = None,  # noqa: A002
    locals: object = None,  # noqa: A002
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> object:
    if not level and not (fromlist == [] and globals is not None):
        is_submodule = "._" not in name and not _WITH_SUBMODULES.isdisjoint(catalog.lineage(name))
        if name not in _MODULES and not is_submodule:
            raise _refusal(name)
        if name == "os" and "path" in (fromlist or ()):
            raise _refusal("os.path")
    return imports.guest_import(name, globals, locals, fromlist, level)


def _advice(error: BaseException) -> str | None:
    match error:
        case NameError(name=str(name)) if name in _ABSENT:
            return f"A program has no {name}(): {_ABSENT[name]}."
        case AttributeError(obj=ModuleType(__name__="os")):
            return f"A program's os has only environ, getenv, fspath and PathLike: {NO_FILES}."
        case AttributeError(obj=ModuleType(__name__="sqlite3"), name="Connection"):
            return "Call sqlite3.connect(':memory:'); in an annotation, put quotes around the name."
        case PermissionError(errno=errno.EPERM):
            return f"A program cannot open files: {NO_FILES}."
    return None


class _Policy(policy.Policy):
    def visit(self, node: ast.AST) -> Any:
        synchronous = "async code is not allowed: programs are synchronous"
        match node:
            case ast.AsyncFor() | ast.AsyncFunctionDef() | ast.AsyncWith() | ast.Await():
                self.error(node, synchronous)
                return node
            case ast.comprehension(is_async=1):
                self.error(node.iter, synchronous)
            case ast.ImportFrom("__future__"):
                self.error(node, "__future__ cannot be imported; put quotes around an annotation")
            case ast.Attribute(attr="__subclasses__"):
                self._check_attribute(node, node.attr)
        return super().visit(node)


class ReservedNameError(Exception):
    pass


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


def _compile_cell(source: str, filename: str) -> list[CodeType]:
    trees = cells.parse(source, filename)
    codes = [compiler.translate(tree, filename, _Policy) for tree in trees]
    if clashes := [found for found in _rebindings(trees[0], *codes) if found[1] in _RESERVED]:
        line, name = min(clashes)
        raise ReservedNameError(f"line {line}: '{name}' is a runtime name; choose another")
    return codes


def _report(error: BaseException) -> dict[str, Any]:
    if isinstance(error, ReservedNameError):
        return {"type": "ReservedNameError", "message": str(error), "traceback": ""}
    return tracebacks.report(error)


def begin() -> None:
    os, sqlite3 = imports.view("os"), imports.view("sqlite3")
    _undo.callback(BUILTINS.update, dict(BUILTINS))
    _undo.callback(cells.BUILTINS.update, dict(cells.BUILTINS))
    for target in (os, sqlite3, web.Response, web.Http):
        _undo.callback(_restore, target, dict(vars(target)))
    _undo.callback(_restore, tracebacks, {"advice": advice})
    _undo.callback(_restore, cells, {"_compile": cells._compile, "_report": cells._report})

    for name in (*_ABSENT, "aiter", "anext"):
        BUILTINS.pop(name, None)
    BUILTINS["__import__"] = _import
    cells.BUILTINS.clear()
    for name in [name for name in vars(os) if name[0] != "_" and name not in _OF_OS]:
        delattr(os, name)
    del sqlite3.Connection
    web.restore_legacy()
    vars(tracebacks).update(advice=_advice)
    vars(cells).update(_compile=_compile_cell, _report=_report)
    before_loading.append(_end_if_caught_up)


def _end_if_caught_up() -> None:
    """Past its old records, a resumed run loads today's programs, which need today's rules."""
    if legacy.active and pin("upgraded", None, b"true"):
        _undo.close()
        legacy.active = False
        clock.now()  # for the zone


def _restore(target: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        if name not in vars(target) or vars(target)[name] is not value:
            setattr(target, name, value)
