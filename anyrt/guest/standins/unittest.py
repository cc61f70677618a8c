"""`unittest`: `mock.patch` changes the module that the program sees."""

import sys
from types import SimpleNamespace
from unittest import mock

from anyrt.guest.hostcalls.modules import is_guest
from anyrt.guest.language.policy import guest_getattr
from anyrt.guest.standins import asyncio  # noqa: F401
from anyrt.guest.stdlib import identity
from anyrt.guest.stdlib.imports import guest_import


def _resolve(name: str) -> object:
    first, *rest = name.split(".")
    found = sys.modules[first] if is_guest(sys.modules.get(first)) else guest_import(first)
    for index, part in enumerate(rest, 2):
        if not hasattr(found, part):
            guest_import(".".join(name.split(".")[:index]))
        found = guest_getattr(found, part)
    return found


# A mock's `repr` shows its id.
vars(mock).update(pkgutil=SimpleNamespace(resolve_name=_resolve), id=identity.guest_id)
