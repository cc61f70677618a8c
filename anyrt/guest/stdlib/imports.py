"""The import gate. A program gets a view of each module: its public names, and no others."""

import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType

from anyrt.guest.hostcalls.modules import import_relative
from anyrt.guest.language.advice import NO_FILES
from anyrt.guest.stdlib import legacy
from anyrt.guest.stdlib.library import ALLOWED
from anyrt.guest.stdlib.patching import named
from anyrt.guest.stdlib.proxies import EMPTIED, HIDDEN, PROXIED, REPLACED

_ALTERNATIVES = {
    NO_FILES: "pathlib shutil glob os.path",
    "reach the network with the `http` global": (
        "socket select urllib.request http ftplib smtplib requests httpx"
    ),
    "a program is one synchronous thread; `http.get_many` sends several requests": (
        "subprocess threading multiprocessing asyncio signal concurrent"
    ),
    "use zoneinfo": "pytz",
    "use print(), which is kept with the trace": "logging warnings",
    "use json": "pickle",
    "it is not built in": "bz2 lzma ssl ctypes",
    "not_supported: PDF files cannot be read yet": "pypdf",
    "write `import urllib.parse` or `from urllib.parse import …`": "urllib",
}
_HINTS = {name: hint for hint, names in _ALTERNATIVES.items() for name in names.split()}
_LEGACY_HINTS = _HINTS | dict.fromkeys(
    ("zoneinfo", "pytz"), "use datetime.timezone with a fixed offset; tz_offset() gives the host's"
)

_views: dict[str, ModuleType] = {}


def _lineage(name: str) -> list[str]:
    """`a.b` gives `a.b` and `a`."""
    return [name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1)]


def _admits(name: str) -> bool:
    if name == "zoneinfo":
        return not legacy.active
    return name in PROXIED or ("._" not in name and not ALLOWED.isdisjoint(_lineage(name)))


def _refusal(name: str) -> ImportError:
    hints = _LEGACY_HINTS if legacy.active else _HINTS
    hint = next((f": {hints[known]}" for known in _lineage(name) if known in hints), "")
    available = ", ".join(sorted(filter(_admits, ALLOWED | PROXIED)))
    return ImportError(f"module '{name}' cannot be imported{hint}. Available: {available}")


def _public_names(module: ModuleType) -> dict[str, object]:
    """Leaves out the modules that it imported, and what it took from them for its own use."""
    declared = getattr(module, "__all__", None)
    package = module.__name__.partition(".")[0]

    def is_own(value: object) -> bool:
        if declared is None or not callable(value):
            return True
        return str(getattr(value, "__module__", "")).lstrip("_").startswith(package)

    # With `getattr`, since the module's dict holds only a placeholder for a lazy import.
    found = {name: getattr(module, name) for name in list(vars(module)) if name[0] != "_"}
    names = {name: value for name, value in found.items() if is_own(value)}
    for name in (*(declared or ()), "__version__"):
        if hasattr(module, name):
            names[name] = getattr(module, name)
    return {name: value for name, value in names.items() if not isinstance(value, ModuleType)}


def view(name: str) -> ModuleType:
    """The guest's view of a module. A package that is not itself allowed shows nothing."""
    if name not in _views:
        shown = ModuleType(name)
        if name in EMPTIED:
            vars(shown).update(named(REPLACED[name]))
        elif _admits(name):
            module = importlib.import_module(name)
            names = _public_names(module)
            for hidden in HIDDEN.get(name, ()):
                names.pop(hidden, None)
            names |= named(REPLACED.get(name, {}))
            exported = [each for each in getattr(module, "__all__", names) if each in names]
            vars(shown).update(names, __doc__=module.__doc__, __all__=exported)
        parent, _, child = name.rpartition(".")
        if parent:
            vars(view(parent)).setdefault(child, shown)
        _views[name] = shown
    return _views[name]


def guest_import(
    name: str,
    globals: object = None,  # noqa: A002
    locals: object = None,  # noqa: A002
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> object:
    """A program's `__import__`."""
    if level:
        return import_relative(globals, name, fromlist or (), level)
    if fromlist == [] and globals is not None:
        # Only C code passes these (`strptime` does), and it looks in sys.modules after.
        importlib.import_module(name)
        return None
    if not _admits(name):
        raise _refusal(name)
    module = _load(name)
    if not fromlist:
        return view(name.partition(".")[0])
    for wanted in fromlist:
        # Settled here, because the interpreter's own fallback would fetch the real submodule.
        if wanted != "*" and not hasattr(module, wanted):
            _import_submodule(name, wanted)
    return module


def _import_submodule(package: str, child: str) -> None:
    name = f"{package}.{child}"
    if name in _HINTS:
        raise _refusal(name)
    if not (_admits(name) and hasattr(sys.modules.get(package), "__path__") and _exists(name)):
        raise ImportError(f"cannot import name '{child}' from '{package}'")
    _load(name)


def _load(name: str) -> ModuleType:
    """As on CPython, the siblings that a module imports appear in its package too."""
    if name not in _views:
        view(name)
        install()
    return _views[name]


def _exists(name: str) -> bool:
    return name in sys.modules or importlib.util.find_spec(name) is not None


def install() -> None:
    """Make the views ahead of need, for every allowed module that is loaded."""
    loaded = {name for name, module in sys.modules.items() if isinstance(module, ModuleType)}
    for name in sorted(PROXIED | loaded):
        if _admits(name):
            view(name)
