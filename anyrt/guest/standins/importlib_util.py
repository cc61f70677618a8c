"""`importlib.util`: enough to ask whether a module is there."""

from importlib.machinery import ModuleSpec

from anyrt.guest.stdlib.imports import guest_import

__all__ = ["find_spec"]


def find_spec(name: str, package: None = None) -> ModuleSpec | None:
    try:
        guest_import(name)
    except ImportError:
        return None
    return ModuleSpec(name, None)
