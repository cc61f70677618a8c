"""pandas reads an attachment as a file, and a URL through an `http.get` effect."""

import io
import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import pandas as pd

from anyrt.guest.installed.files import is_attachment, to_blob
from anyrt.guest.runtime.web import http

_SOURCE_NAMES = {"filepath_or_buffer", "io", "path_or_buf", "path_or_buffer"}


def _source(given: Any) -> Any:
    if isinstance(given, str) and given.startswith(("http://", "https://")):
        reply = http.get(given)
        reply.raise_for_status()
        return io.BytesIO(reply.content)
    return os.fspath(to_blob(given)) if is_attachment(given) else given  # type: ignore[call-overload]


def _from_memory(read: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(read)
    def reading(*args: Any, **options: Any) -> Any:
        named = {key: _source(options[key]) for key in options.keys() & _SOURCE_NAMES}
        return read(*map(_source, args[:1]), *args[1:], **options | named)

    return reading


_open_workbook = pd.ExcelFile.__init__


def _from_any_source(self: object, path_or_buffer: Any, *args: Any, **options: Any) -> None:
    _open_workbook(self, _source(path_or_buffer), *args, **options)


def adapt() -> None:
    pd.ExcelFile.__init__ = _from_any_source
    for name in dir(pd):
        if name.startswith("read_"):
            setattr(pd, name, _from_memory(getattr(pd, name)))
