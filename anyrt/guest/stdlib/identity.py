"""Instances of a program's classes hash by a counter, so that sets of them replay in order."""

import itertools
import weakref
from collections.abc import Callable

from anyrt.guest.stdlib.patching import override

_counter = itertools.count(1)
# By address: a way to tell that it is still the same object there, and that object's number.
_numbered: dict[int, tuple[Callable[[], object], int]] = {}


def _counted_hash(self: object) -> int:
    address = id(self)
    known = _numbered.get(address)
    if known is None or known[0]() is not self:
        try:
            known = weakref.ref(self), next(_counter)
        except TypeError:  # its class has __slots__, so it has to be kept alive
            known = itertools.repeat(self).__next__, next(_counter)
        _numbered[address] = known
    return known[1]


def install() -> None:
    """Only classes made from now on inherit it, so call this once the library is loaded."""
    override(object, __hash__=_counted_hash)
