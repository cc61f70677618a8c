"""openpyxl judges a path by its suffix, which an attachment's address lacks."""

from functools import wraps
from typing import Any

import openpyxl

from anyrt.guest.installed.files import as_file

_load_workbook = openpyxl.load_workbook


@wraps(_load_workbook)
def load_workbook(filename: Any, *args: Any, **options: Any) -> Any:
    return _load_workbook(as_file(filename), *args, **options)


def adapt() -> None:
    openpyxl.load_workbook = openpyxl.open = openpyxl.reader.excel.load_workbook = load_workbook
