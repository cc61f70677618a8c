"""Changing what the interpreter itself calls on a built-in class, such as its `repr`.

No public interface does this, and without it a replay would differ wherever a program formats an
object or iterates over a set that holds None. One bit is changed, and only once it has been found
where it is expected.

The template calls `fix_hash_of_none` before it imports anything else, so this imports little.
"""

import ctypes
import itertools
import sys

from anyrt.guest.stdlib.patching import override

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_FIELDS_BEFORE_FLAGS = 19  # of a PyTypeObject, after the header that every object has
_HASH_OF_NONE = 0xFCA86420  # from Python 3.12 on


def set_slot(cls: type, name: str, value: object) -> None:
    """Set a special method, for the class and all that inherit it."""
    offset = object.__basicsize__ + _FIELDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(cls) + offset)
    if flags.value != cls.__flags__:
        raise RuntimeError("this Python lays out its classes in a way that anyrt does not know")
    override(cls, **{name: value})
    immutable = flags.value & _IMMUTABLE
    flags.value ^= immutable
    setattr(cls, name, vars(cls)[name])  # only this updates the slots
    flags.value |= immutable


def fix_hash_of_none() -> None:
    """Python 3.11 hashes None by its address, so a set that holds it has no steady order.

    A set or dict that holds None already would lose it.
    """
    if sys.version_info < (3, 12):
        set_slot(type(None), "__hash__", itertools.repeat(_HASH_OF_NONE).__next__)
