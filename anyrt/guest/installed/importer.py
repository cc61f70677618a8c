"""Import an installed package from the code that the host sends, and record its version."""

import importlib
import marshal
import sys
import zoneinfo
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import msgspec

from anyrt.guest.hostcalls import ipc, modules
from anyrt.guest.hostcalls.pins import pin
from anyrt.guest.installed import files
from anyrt.guest.stdlib import clock, imports, library, zones
from anyrt.protocol import frames
from anyrt.protocol.frames import PACKAGE_PIN, PACKAGES_FOLDER, Found, Package

ADAPTED = ("feedparser", "openpyxl", "pygal", "pypdf", "yaml")
DATA_ADAPTED = ("numpy", "pandas", "matplotlib")
_STOOD_IN_FOR = ("requests", "urllib3")

preloaded: set[str] = set()  # the data template's top-level modules
# Its modules of numpy and the like. Until a program imports one, no package finds them either: a
# run that has moved here must first do just what it did on the other template.
withheld: dict[str, ModuleType] = {}


class _NeedsC(ImportError):
    """A package may catch it, and go on without that part."""


class _Importer:
    """Finds what a package imports, as well as the package itself."""

    def __init__(self) -> None:
        self.admitted: set[str] = set()  # top-level modules whose versions the trace has

    @staticmethod
    def find_distributions(*context: Any) -> Any:
        """For `importlib.metadata`, which then reads the packages' folder."""
        return PathFinder.find_distributions(*context)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top in sys.stdlib_module_names or top == "anyrt":
            return None
        if top in _STOOD_IN_FOR:
            return ModuleSpec(name, _StandIns(), is_package=True)  # type: ignore[arg-type]
        found = self._admits(top) and ipc.ask(frames.LIBRARY, name.encode(errors="replace"))
        if not found:
            return None
        if found[0] == Found.EXTENSION:
            raise _NeedsC(f"{name} is written in C", name=name)
        stem = f"{PACKAGES_FOLDER}/{name.replace('.', '/')}"
        origin = f"{stem}.py" if found[0] == Found.FILE else f"{stem}/__init__.py"
        spec = ModuleSpec(name, _Loader(origin, found[1:]), origin=origin)  # type: ignore[arg-type]
        spec.has_location = found[0] != Found.FOLDER
        spec.submodule_search_locations = None if found[0] == Found.FILE else [stem]
        return spec

    def _admits(self, top: str) -> bool:
        """A package may use any other that is allowed, but only a program moves the run."""
        if top not in self.admitted:
            text = ipc.ask(frames.OFFERED, top.encode(errors="replace"))
            package = msgspec.json.decode(text, type=Package | None)
            if package is None or (package.is_data and (withheld or not preloaded)):
                return False
            pin(PACKAGE_PIN, [top], text)
            self.admitted.add(top)
        return True


class _Loader:
    def __init__(self, path: str, bytecode: bytes) -> None:
        self.path, self._bytecode = path, bytecode

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, bytecode, self._bytecode = module.__name__, self._bytecode, b""
        if bytecode:
            exec(marshal.loads(bytecode), vars(module))
        if name in ADAPTED:
            adapt(name)

    def get_data(self, path: str) -> bytes:
        """For `pkgutil`."""
        return files.read(path)

    def get_resource_reader(self, name: str) -> object:
        """For `importlib.resources`."""
        from importlib.readers import FileReader

        return FileReader(SimpleNamespace(path=self.path))  # type: ignore[arg-type]


class _StandIns:
    """A client of some service gets the program's own `requests`, which makes effects."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        names = vars(imports.guest_import(module.__name__, fromlist=("*",)))
        vars(module).update({key: value for key, value in names.items() if value is not None})


def adapt(name: str) -> None:
    importlib.import_module(f"anyrt.guest.installed.adapters.{name}").adapt()


def share_zones() -> None:
    vars(zoneinfo).update(ZoneInfo=zones.ZoneInfo, available_timezones=zones.available_timezones)


@cache
def _begin() -> _Importer:
    """Give this run's packages what they expect of a machine."""
    clock.local_rules()  # so that `time.timezone` and the like are the user's
    files.install()
    share_zones()
    for name in library.HIDDEN_FROM_SOUP:
        del sys.modules[name]
    if "dateutil" in preloaded:
        adapt("dateutil")
    SourceFileLoader.get_code = _code_from_host  # type: ignore[method-assign,assignment]
    sys.path[:] = [PACKAGES_FOLDER]
    sys.meta_path.insert(0, importer := _Importer())
    return importer


@cache
def _recorded(top: str) -> Package | None:
    """What the host says of a package, or in a replay what it said then."""
    text = pin(PACKAGE_PIN, top, ipc.ask(frames.PACKAGE, top.encode(errors="replace")))
    return None if text is None else msgspec.json.decode(text, type=Package)


@cache
def _reveal() -> None:
    sys.modules.update(withheld)
    withheld.clear()
    _begin().admitted.update(preloaded)
    for name in DATA_ADAPTED:
        if name in preloaded:
            adapt(name)
    if "openpyxl" in sys.modules:
        importlib.import_module("anyrt.guest.installed.adapters.openpyxl").take_numpy()


def _code_from_host(loader: object, name: str) -> CodeType:
    """For a package that loads a second copy of a module which the template read from the disk."""
    if not (found := ipc.ask(frames.LIBRARY, name.encode(errors="replace"))[1:]):
        raise ImportError(f"there is no code for {name}", name=name)
    code: CodeType = marshal.loads(found)
    return code


def load(name: str, fromlist: Sequence[str]) -> object:
    """A program's `__import__`, for a module that the catalog does not admit."""
    top = name.partition(".")[0]
    if (package := _recorded(top)) is None:  # the trace is from a time when none could be imported
        raise imports.refusal(name)
    if package.refusal:
        raise imports.refusal(name, package.refusal)
    if package.is_data and not preloaded:
        ipc.ask(frames.MOVE, b"")
    _begin().admitted.add(top)
    if package.is_data:
        _reveal()
    if modules.is_guest(sys.modules.get(top)):  # a program that is named like it
        del sys.modules[top]
    try:
        return __import__(name, fromlist=fromlist)
    except ImportError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, _NeedsC):
            cause = cause.__cause__ or cause.__context__
        if not isinstance(cause, _NeedsC):
            raise
        reason = f"it needs {cause.name}, which is written in C, and only pure Python can be loaded"
        raise imports.refusal(name, reason) from None
