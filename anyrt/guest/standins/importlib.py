"""`importlib`: the import gate under another name."""

from anyrt.guest.stdlib.imports import guest_import

__all__ = ["import_module"]


def import_module(name: str, package: None = None) -> object:
    return guest_import(name, fromlist=("*",))
