"""Changing a built-in class, which Python does not offer. For the template only."""

import ctypes
import gc


def override(cls: type, **attributes: object) -> None:
    """Unlike a subclass, this keeps `type()`, `repr` and `isinstance` as they are on CPython."""
    (namespace,) = gc.get_referents(vars(cls))
    namespace.update(attributes)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
