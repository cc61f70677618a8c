"""The import gate. A program gets a view of each module: its public names, and no others."""

import importlib
import sys
from collections.abc import Callable, Sequence
from types import ModuleType

from anyrt.guest.hostcalls.modules import import_relative
from anyrt.guest.stdlib import catalog, legacy
from anyrt.guest.stdlib.patching import named
from anyrt.guest.stdlib.proxies import EMPTIED, HIDDEN, REPLACED

_AVAILABLE = (
    "json, re, datetime, math and the other pure modules of the standard library; requests, bs4 "
    "and markdownify"
)
_PACKAGES = (
    "Always there: dateutil, yaml, feedparser, icalendar, openpyxl, pypdf, pygal, requests, bs4 "
    "and markdownify"
)
# Reported as the ImportError that the docs promise, and caught by the name of either.
_Refused = type("ImportError", (ModuleNotFoundError,), {"__module__": "builtins"})

_views: dict[str, ModuleType] = {}


def refusal(name: str, cause: str = "") -> ImportError:
    """`cause` is why an installed package is not there."""
    instead = catalog.REFUSED.get(catalog.entry(name) or "")
    if cause:
        instead = catalog.IN_PLACE_OF_PACKAGE.get(name.partition(".")[0], instead)
        reason = f": {cause}. " + (f"Without it, {instead}" if instead else _PACKAGES)
    else:
        reason = (f": {instead}" if instead else "") + f". Available: {_AVAILABLE}"
    message = f"module '{name}' cannot be imported{reason}"
    error: ImportError = _Refused(message, name=name)
    return error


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


def _stand_in(name: str) -> ModuleType | None:
    if name in catalog.REWRITTEN or name in catalog.ADAPTED:
        return importlib.import_module(f"anyrt.guest.standins.{name.replace('.', '_')}")
    return None


def _new_view(name: str) -> ModuleType:
    stand_in = _stand_in(name)
    shown: ModuleType = getattr(stand_in, "View", ModuleType)(name)
    names = named(REPLACED.get(name, {}))
    names |= {key: getattr(stand_in, key) for key in getattr(stand_in, "__all__", ())}
    if name not in EMPTIED and name not in catalog.REWRITTEN:
        module = importlib.import_module(name)
        public = _public_names(module)
        names = {key: public[key] for key in public if key not in HIDDEN.get(name, ())} | names
        exported = [each for each in getattr(module, "__all__", names) if each in names]
        names |= {"__doc__": module.__doc__, "__all__": exported}
    vars(shown).update(names)
    return shown


def submodule(name: str, **names: object) -> ModuleType:
    """For a stand-in: a module of its package that has only these names."""
    module = _views[name] = ModuleType(name)
    vars(module).update(names)
    return module


def view(name: str) -> ModuleType:
    """The guest's view of an allowed module."""
    parent, _, child = name.rpartition(".")
    package = view(parent) if parent else None
    if name not in _views:
        if catalog.entry(parent) in catalog.REWRITTEN and name not in catalog.REWRITTEN:
            raise refusal(name)
        _views[name] = _new_view(name)
        if package:
            vars(package).setdefault(child, _views[name])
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
    if name not in _views and catalog.is_for_host(name) and not legacy.active:
        return importlib.import_module("anyrt.guest.installed.importer").load(name, fromlist or ())
    module = _views.get(name) or _load(name)
    if not fromlist:
        return view(name.partition(".")[0])
    for wanted in fromlist:
        # Settled here, because the interpreter's own fallback would fetch the real submodule.
        if wanted != "*" and not hasattr(module, wanted):
            _import_submodule(name, wanted)
    return module


def _import_submodule(package: str, child: str) -> None:
    name = f"{package}.{child}"
    try:
        _load(name)
    except ModuleNotFoundError:
        if name in catalog.REFUSED:
            raise
        raise ImportError(f"cannot import name '{child}' from '{package}'") from None


def _load(name: str) -> ModuleType:
    """As on CPython, the siblings that a module imports appear in its package too."""
    if not catalog.admits(name):
        raise refusal(name)
    module = view(name)
    package = name.partition(".")[0]
    if package not in catalog.REWRITTEN:
        _view_loaded(lambda each: each.startswith(f"{package}."))
    return module


def _view_loaded(is_wanted: Callable[[str], bool]) -> None:
    for name in sorted(filter(is_wanted, sys.modules)):
        is_loaded = isinstance(sys.modules[name], ModuleType)
        if is_loaded and catalog.admits(name) and name not in catalog.REWRITTEN:
            view(name)


def install() -> None:
    """Make the views of the common modules ahead of need."""
    _view_loaded(lambda name: not catalog.COMMON.isdisjoint(catalog.lineage(name)))
