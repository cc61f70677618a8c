"""pypdf reads a byte at a time, which is quickest from memory."""

from functools import wraps
from typing import Any

import pypdf

from anyrt.guest.installed.files import as_file

_init = pypdf.PdfReader.__init__


@wraps(_init)
def _from_memory(self: pypdf.PdfReader, stream: Any, *args: Any, **options: Any) -> None:
    _init(self, as_file(stream), *args, **options)


def adapt() -> None:
    pypdf.PdfReader.__init__ = _from_memory
