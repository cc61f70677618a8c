"""`pickle`: a pickle can name only what the program could import, and outside a cell only data."""

import pickle
import sys
import zoneinfo
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from typing import Any

from anyrt.guest.hostcalls.modules import is_guest
from anyrt.guest.language.policy import guest_getattr
from anyrt.guest.standins import lookup
from anyrt.guest.stdlib import catalog, zones
from anyrt.guest.stdlib.imports import guest_import

# The classes of these only hold values, and these functions only rebuild one.
_OF_VALUES = """
    array builtins collections datetime decimal fractions ipaddress pathlib types uuid zoneinfo
    """.split()  # noqa: SIM905
_REBUILDERS = """
    _codecs.encode array._array_reconstructor copy_reg._reconstructor copyreg._reconstructor
    copyreg.__newobj__ copyreg.__newobj_ex__ re._compile
    """.split()  # noqa: SIM905

_find_class = pickle.Unpickler.find_class


def find_class(self: pickle.Unpickler, module: str, name: str) -> Any:
    found = _importable(self, module, name)
    if f"{module}.{name}" not in _REBUILDERS:
        lookup.check_callable(found, f"{module}.{name}", _OF_VALUES)
    return found


def _importable(self: pickle.Unpickler, module: str, name: str) -> Any:
    found: object = sys.modules.get(module)
    if not is_guest(sys.modules.get(module)):
        # Old protocols use the names of Python 2.
        module, name = NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name))
        public = module.lstrip("_").partition("._")[0]
        found = guest_import(public, fromlist=("*",))
        if name.startswith("_") and name.isidentifier() and public not in catalog.REWRITTEN:
            # Such as `re._compile`, which rebuilds a pattern.
            helper = _find_class(self, module, name)
            if getattr(helper, "__module__", None) == module:
                return helper
    for part in name.split("."):
        found = guest_getattr(found, part)
    return found


pickle.Unpickler.find_class = find_class  # type: ignore[method-assign]
vars(zoneinfo).update(ZoneInfo=zones.ZoneInfo)  # a class must be found under its own name
