"""PyYAML's unsafe loaders let a document choose what is called, which is as good as code."""

from typing import Any

from yaml.constructor import FullConstructor

from anyrt.guest.runtime.cells import require_cell
from anyrt.guest.standins import lookup
from anyrt.guest.stdlib.imports import guest_import


def _find_name(self: FullConstructor, name: str, *_: Any, **__: Any) -> object:
    require_cell(f"let data name {name}")
    return lookup.resolve(name if "." in name else f"builtins.{name}")


def _find_module(self: FullConstructor, name: str, *_: Any, **__: Any) -> object:
    require_cell(f"let data name {name}")
    return guest_import(name, fromlist=("*",))


def adapt() -> None:
    FullConstructor.find_python_name = _find_name
    FullConstructor.find_python_module = _find_module
