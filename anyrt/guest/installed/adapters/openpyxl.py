"""openpyxl judges a path by its suffix, which an attachment's address lacks.

It also looks for numpy and Pillow only when it is imported, and a run may get them later.
"""

import importlib
import sys
from functools import wraps
from typing import Any

import openpyxl

from anyrt.guest.installed import importer
from anyrt.guest.installed.files import as_file

_load_workbook = openpyxl.load_workbook


@wraps(_load_workbook)
def load_workbook(filename: Any, *args: Any, **options: Any) -> Any:
    return _load_workbook(as_file(filename), *args, **options)


_image = importlib.import_module("openpyxl.drawing.image")
_init_image = _image.Image.__init__


def _with_pillow(self: object, img: Any) -> None:
    vars(_image).update(PILImage=importer.load("PIL.Image", ("open",)))
    _init_image(self, img)


def take_numpy() -> None:
    numpy = sys.modules["numpy"]
    for name in ("openpyxl.cell.cell", "openpyxl.compat.strings"):
        names = vars(importlib.import_module(name))
        names["NUMERIC_TYPES"] += (numpy.integer, numpy.floating)


def adapt() -> None:
    _image.Image.__init__ = _with_pillow
    openpyxl.load_workbook = openpyxl.open = openpyxl.reader.excel.load_workbook = load_workbook
