"""Finding what text names, for a library that would otherwise import it by itself."""

import sys
from collections.abc import Collection

from anyrt.guest.hostcalls.modules import is_guest
from anyrt.guest.language.policy import guest_getattr
from anyrt.guest.runtime.cells import require_cell
from anyrt.guest.stdlib.imports import guest_import


def resolve(name: str) -> object:
    """What a dotted name means to a program."""
    first, *rest = parts = name.split(".")
    found = sys.modules[first] if is_guest(sys.modules.get(first)) else guest_import(first)
    for count, part in enumerate(rest, 2):
        if not hasattr(found, part):
            guest_import(".".join(parts[:count]))
        found = guest_getattr(found, part)
    return found


def check_callable(found: object, name: str, packages: Collection[str]) -> None:
    """Text that chooses what is called is as good as code.

    Outside a cell it may choose only a class, of the program's own or of one of these packages.
    """
    if not callable(found):
        return
    module = found.__module__ if isinstance(found, type) else ""
    if module.partition(".")[0] not in packages and not is_guest(sys.modules.get(module)):
        require_cell(f"let data name {name}")
