"""pandas reads an attachment as a file, and a URL through an `http.get` effect."""

import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import pandas as pd

from anyrt.guest.installed.files import as_file, is_attachment
from anyrt.guest.runtime.web import http

_SOURCE_NAMES = {"filepath_or_buffer", "io", "path_or_buf", "path_or_buffer"}


def _source(given: Any) -> Any:
    if isinstance(given, str) and given.startswith(("http://", "https://")):
        reply = http.get(given)
        reply.raise_for_status()
        return io.BytesIO(reply.content)
    return as_file(given) if is_attachment(given) else given


def _from_memory(read: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(read)
    def reading(*args: Any, **options: Any) -> Any:
        named = {key: _source(options[key]) for key in options.keys() & _SOURCE_NAMES}
        return read(*map(_source, args[:1]), *args[1:], **options | named)

    return reading


def adapt() -> None:
    for name in dir(pd):
        if name.startswith("read_"):
            setattr(pd, name, _from_memory(getattr(pd, name)))
