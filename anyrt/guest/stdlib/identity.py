"""Numbers in place of memory addresses, which differ in a replay: in hashes, `id` and reprs."""

import gzip
import hashlib
import itertools
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import (
    BuiltinMethodType,
    CoroutineType,
    FunctionType,
    GeneratorType,
    MethodWrapperType,
    ModuleType,
)
from xml.etree.ElementTree import Element

from anyrt.guest.stdlib import legacy
from anyrt.guest.stdlib.patching import override
from anyrt.guest.stdlib.slots import set_slot

# Built-in classes that hash by address. Sets that exist before the run hold none of them.
_HASHED: tuple[type, ...] = (BaseException, CoroutineType, Element, GeneratorType)
# Each class's repr shows an address. So does that of any class which inherits one of these.
_SHOWING_ADDRESS = (object, FunctionType, GeneratorType, CoroutineType, Element, memoryview)
_SHOWING_OWNERS_ADDRESS = (BuiltinMethodType, MethodWrapperType)
_REFERENCES_OF_OURS = 2  # the one that keeps an object alive, and the argument of `getrefcount`

_all_counters: list[dict[str, Iterator[int]]] = []


def _numbering(series: Callable[[object], str]) -> Callable[[object], int]:
    """A function that numbers the objects of each series in the order in which it sees them."""
    counters: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    _all_counters.append(counters)
    # By address: a way to tell that it is still the same object there, and that object's number.
    numbered: dict[int, tuple[Callable[[], object], int]] = {}
    held: list[int] = []  # the addresses of those that take no weak reference, such as lists

    def release_unused() -> None:
        while held and sys.getrefcount(numbered[held[-1]][0]()) == _REFERENCES_OF_OURS:
            del numbered[held.pop()]

    def number(obj: object, /) -> int:
        address = id(obj)
        known = numbered.get(address)
        if known is None or known[0]() is not obj:
            counter = counters[series(obj)]
            try:
                known = weakref.ref(obj), next(counter)
            except TypeError:
                release_unused()
                held.append(address)
                known = itertools.repeat(obj).__next__, next(counter)
            numbered[address] = known
        return known[1]

    return number


def _by_class(obj: object) -> str:
    return type(obj).__qualname__


# The counts are kept apart, so that what only another version's libraries hash or show moves none.
guest_id = _numbering(lambda _: "")
_hash = _numbering(lambda obj: "" if legacy.active else _by_class(obj))
_shown = _numbering(_by_class)


def restart() -> None:
    """Count from 1 again, so that what a template has loaded moves no number of a program's."""
    for counters in _all_counters:
        counters.clear()


def _renumber_repr(cls: type, owner: Callable[..., object]) -> None:
    real = vars(cls)["__repr__"]

    def renumbered(self: object) -> str:
        text: str = real(self)
        address = f" at {id(owner(self)):#x}>"
        if not text.endswith(address):
            return text
        return f"{text.removesuffix(address)} at {_shown(owner(self)):#x}>"

    set_slot(cls, "__repr__", renumbered)


def hide_addresses(*owners: ModuleType | type) -> None:
    """For modules and built-in classes whose reprs put addresses in the middle of their text."""
    for owner in owners:
        if isinstance(owner, ModuleType):
            vars(owner)["id"] = _shown
        else:
            set_slot(owner, "__repr__", _without_addresses(vars(owner)["__repr__"]))


def _without_addresses(real: Callable[[object], str]) -> Callable[[object], str]:
    return lambda self: re.sub(r" (at|@) 0x[0-9a-f]+", "", real(self))


def install() -> None:
    """Only classes made from now on inherit the hash, so call this once the library is loaded."""
    override(object, __hash__=_hash)
    for cls in _HASHED:
        set_slot(cls, "__hash__", _hash)
    for cls in _SHOWING_ADDRESS:
        _renumber_repr(cls, lambda self: self)
    for cls in _SHOWING_OWNERS_ADDRESS:
        _renumber_repr(cls, lambda self: self.__self__)
    hide_addresses(gzip, type(hashlib.sha256()))  # in forms that `print` does not know
