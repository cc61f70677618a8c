"""`pickle`: a pickle can name only what the program could import."""

import pickle
import sys
from typing import Any

from anyrt.guest.hostcalls.modules import is_guest
from anyrt.guest.language.policy import guest_getattr
from anyrt.guest.stdlib import catalog
from anyrt.guest.stdlib.imports import guest_import

_find_class = pickle.Unpickler.find_class
# Of these, a program sees less than there is. Other modules' private helpers rebuild their objects.
_THROUGH_THE_GATE = {*catalog.REWRITTEN, "__builtin__", "io", "os", "tempfile"}


def find_class(self: pickle.Unpickler, module: str, name: str) -> Any:
    package = module.partition(".")[0]
    if is_guest(sys.modules.get(module)):
        found: object = sys.modules[module]
    elif package not in _THROUGH_THE_GATE and "." not in name and catalog.admits(package):
        return _find_class(self, module, name)
    else:
        public = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module.lstrip("_"))
        if public == "copyreg":
            return _find_class(self, public, name.rpartition(".")[2])
        found = guest_import(public, fromlist=("*",))
    for part in name.split("."):
        found = guest_getattr(found, part)
    return found


pickle.Unpickler.find_class = find_class  # type: ignore[method-assign]
