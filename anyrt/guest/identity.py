"""Instances of a program's classes hash by a counter, so that sets of them replay in order."""

import itertools
import weakref

from anyrt.guest.patching import override

_counter = itertools.count(1)
_hashes: dict[int, int] = {}  # by address
_keepers: dict[int, object] = {}


class _Watch(weakref.ref[object]):
    __slots__ = ("address",)
    address: int


def _forget(watch: _Watch) -> None:
    # The next object at this address must not inherit the number.
    del _hashes[watch.address], _keepers[watch.address]


def _counted_hash(self: object) -> int:
    address = id(self)
    number = _hashes.get(address)
    if number is None:
        number = _hashes[address] = next(_counter)
        try:
            watch = _keepers[address] = _Watch(self, _forget)
            watch.address = address
        except TypeError:  # its class has __slots__, so keep the address from being used again
            _keepers[address] = self
    return number


def install() -> None:
    """Only classes made from now on inherit it, so call this once the library is loaded."""
    override(object, __hash__=_counted_hash)
