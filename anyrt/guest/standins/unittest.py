"""`unittest`: `mock.patch` changes the module that the program sees."""

import unittest
from types import SimpleNamespace
from typing import Any
from unittest import mock

from anyrt.guest.hostcalls import limits
from anyrt.guest.runtime.cells import require_cell
from anyrt.guest.standins import asyncio, lookup  # noqa: F401
from anyrt.guest.stdlib import identity

_add_error = unittest.TestResult.addError
_load_by_name = unittest.TestLoader.loadTestsFromName


def _add_error_or_end(self: unittest.TestResult, test: unittest.TestCase, err: Any) -> None:
    if isinstance(err[1], MemoryError):
        limits.out_of_memory()
    _add_error(self, test, err)


def _load_in_a_cell(self: unittest.TestLoader, name: str, module: Any = None) -> unittest.TestSuite:
    require_cell("load tests by name")  # it calls whatever the name leads to
    return _load_by_name(self, name, module)


unittest.TestResult.addError = _add_error_or_end  # type: ignore[method-assign]
unittest.TestLoader.loadTestsFromName = _load_in_a_cell  # type: ignore[method-assign]
# A mock's `repr` shows its id.
vars(mock).update(pkgutil=SimpleNamespace(resolve_name=lookup.resolve), id=identity.guest_id)
