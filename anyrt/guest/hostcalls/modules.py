"""Load guest code: a program for `use()`, and a package's modules for its relative imports.

Each runs once per run and version. A package is a program's folder, and `program.py` is one of its
modules. The host sends the others one at a time, when they are first imported.
"""

import importlib
import marshal
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from types import ModuleType, SimpleNamespace
from typing import Any

from anyrt.guest.hostcalls import ipc
from anyrt.guest.hostcalls.encoding import to_json
from anyrt.guest.language import compiler, tracebacks
from anyrt.guest.language.fuel import STEPS
from anyrt.protocol import frames
from anyrt.protocol.values import decode

# A module's place in its package: ("a", "b") for a/b.py, and () for the package itself.
Parts = tuple[str, ...]

_USE_INSTEAD = "load another program with use('name@v1')"
_SHOW_WHEN_IMPORTED = ("antigravity", "this")

# The builtins of all guest code; the worker fills them in.
BUILTINS: dict[str, object] = {}
before_loading: list[Callable[[], None]] = []  # each is called before a program's code first runs

# By the number that the host gives each version of a source.
_payloads: dict[int, tuple[bool, bytes, str]] = {}
_programs: dict[int, ModuleType] = {}
# By the id of a module's globals: its package, its file, and itself, so that the id stays its own.
_importers: dict[int, tuple["_Package", str, ModuleType]] = {}


def begin() -> None:
    _payloads.clear()
    _programs.clear()
    _importers.clear()


def is_guest(module: ModuleType | None) -> bool:
    """Whether it is a program's module, or the cells'."""
    return STEPS in getattr(module, "__dict__", {}).get("__builtins__", ())


def new_module(name: str) -> ModuleType:
    module = ModuleType(name)
    vars(module)["__builtins__"] = BUILTINS
    # `dataclasses` and `typing` look a class's module up by name. A library keeps its own.
    if name.partition(".")[0] in sys.stdlib_module_names and name not in _SHOW_WHEN_IMPORTED:
        with suppress(ImportError, OSError):  # such as `queue`, which may not be loaded yet
            importlib.import_module(name)
    taken = sys.modules.get(name)
    if taken is None or is_guest(taken):
        sys.modules[name] = module
    return module


def _receive(answer: bytes) -> tuple[int, str, list[str]]:
    """Read a MODULE frame: the source's number, its object id and, of a package, the files."""
    head, _, data = answer.partition(b"\n")
    number, object_id, filename, is_source, *files = decode(head)
    if number not in _payloads:
        _payloads[number] = is_source, data, filename
        tracebacks.register(filename, lambda: decode(ipc.ask(frames.SOURCE, b"%d" % number)))
    return number, object_id, files


def _code(number: int, *, first: bool = False) -> Any:
    is_source, data, filename = _payloads[number]
    if is_source:
        data = compiler.bytecode(data.decode(), filename)
        if first:
            ipc.send(frames.BYTECODE, data)
    return marshal.loads(data)


def load(spec: str, answer: bytes, *, first: bool = False) -> ModuleType:
    """Run the program in the host's answer to a USE, unless it has run already.

    The first module of a run is compiled before any guest code, so the host may cache it.
    """
    number, object_id, files = _receive(answer)
    if number in _programs:
        return _programs[number]
    module = _programs[number] = new_module(spec.rpartition(":")[2].partition("@")[0])
    vars(module)["use"] = _use_from(object_id)
    if files:
        _Package(number, files, module)
    try:
        code = _code(number, first=first)
        for hook in before_loading:
            hook()
        exec(code, vars(module))
    except BaseException:
        del _programs[number]
        raise
    return module


def _use_from(object_id: str | None) -> Callable[[str], Any]:
    def use(spec: str) -> Any:
        """Load a program as a module: `name@v1` from this space, `alias:name@v1` from another."""
        if not isinstance(spec, str):
            raise TypeError(f"use() takes a string such as 'name@v1', not {type(spec).__name__}")
        return load(spec, ipc.ask(frames.USE, to_json((spec, object_id))))

    return use


use = _use_from(None)


def locate(file: str, name: str, level: int) -> Parts:
    """What `from <level dots><name> import …` names, when it is written in `file`."""
    path = file.split("/")
    if level > len(path):
        raise ImportError(f"a relative import cannot leave the program's folder; {_USE_INSTEAD}")
    return (*path[:-level], *filter(None, name.split(".")))


def file_of(parts: Parts, files: Collection[str]) -> str:
    """A module's file, or "" for a folder without `__init__.py`. Raises ModuleNotFoundError."""
    folder = "".join(f"{part}/" for part in parts)
    for file in (f"{folder}__init__.py", f"{folder[:-1]}.py"):
        if file in files:
            return file
    if any(file.startswith(folder) for file in files):
        return ""
    raise ModuleNotFoundError(f"there is no {folder[:-1]}.py in the program's folder")


class _Package:
    """The modules of one version of a program."""

    def __init__(self, number: int, files: list[str], program: ModuleType) -> None:
        self._number, self._files = number, ["program.py", *files]
        self._name, self._use = program.__name__, program.use
        self.modules: dict[Parts, ModuleType] = {("program",): program}
        _importers[id(vars(program))] = self, "program.py", program

    def load(self, parts: Parts) -> ModuleType:
        """As on CPython, the folders on the way run first, and a cycle gets a half-run module."""
        parent = self.load(parts[:-1]) if parts else None
        if parts not in self.modules:
            self._run(parts, file_of(parts, self._files))
            if parent:
                setattr(parent, parts[-1], self.modules[parts])
        return self.modules[parts]

    def _run(self, parts: Parts, file: str) -> None:
        name = f"{self._name}.{'.'.join(parts) or '__init__'}"  # the bare name is program.py's
        module = self.modules[parts] = new_module(name)
        if not file:
            return
        vars(module)["use"] = self._use
        _importers[id(vars(module))] = self, file, module
        try:
            answer = ipc.ask(frames.IMPORT, to_json((self._number, file)))
            exec(_code(_receive(answer)[0]), vars(module))
        except BaseException:
            del self.modules[parts]
            raise

    def take(self, parts: Parts, name: str) -> object:
        """What `from <parts> import <name>` gives: an attribute, or else a submodule."""
        module = self.load(parts)
        with suppress(AttributeError):
            return getattr(module, name)
        try:
            file_of((*parts, name), self._files)
        except ModuleNotFoundError:
            if file := file_of(parts, self._files):
                raise ImportError(f"cannot import name '{name}' from {file}") from None
        return self.load((*parts, name))


def import_relative(importer: object, name: str, wanted: Sequence[str], level: int) -> object:
    """`importer` is the globals of the module that imports."""
    if id(importer) not in _importers:
        raise ImportError(f"a relative import needs modules in a folder name@v1/; {_USE_INSTEAD}")
    package, file, _ = _importers[id(importer)]
    parts = locate(file, name, level)
    if wanted and "*" not in wanted:
        # Not the module itself: for a name that it lacks, the interpreter would try sys.modules.
        return SimpleNamespace(**{each: package.take(parts, each) for each in wanted})
    module = package.load(parts)
    for each in getattr(module, "__all__", ()):  # it may name submodules
        setattr(module, each, package.take(parts, each))
    return module


def names_of_program(module: ModuleType) -> list[str]:
    """The `__name__` of this module and of each other one that its package has loaded."""
    found = _importers.get(id(vars(module)))
    return [each.__name__ for each in (found[0].modules.values() if found else [module])]
