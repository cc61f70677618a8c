"""Putting our own functions in the place of the library's."""

import ctypes
import gc
from collections.abc import Mapping
from types import FunctionType


def _renamed(name: str, value: object) -> object:
    if isinstance(value, classmethod):
        return classmethod(_renamed(name, value.__func__))  # type: ignore[arg-type]
    if not isinstance(value, FunctionType):
        return value
    copy = FunctionType(
        value.__code__, value.__globals__, name, value.__defaults__, value.__closure__
    )
    copy.__qualname__, copy.__kwdefaults__ = name, value.__kwdefaults__
    return copy


def named(stand_ins: Mapping[str, object]) -> dict[str, object]:
    """Each function takes its key as its name, which `help` and a wrong call's error show."""
    return {name: _renamed(name, value) for name, value in stand_ins.items()}


def override(cls: type, **attributes: object) -> None:
    """Change a built-in class. Unlike a subclass, it keeps `type()` and `repr` as on CPython."""
    (namespace,) = gc.get_referents(vars(cls))
    namespace.update(named(attributes))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
