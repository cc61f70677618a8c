"""What a later Python computes differently. A run keeps the results of the one that it began on."""

import functools
import operator
import sys
from collections.abc import Callable, Iterable
from typing import Any

from anyrt.guest.hostcalls.modules import BUILTINS
from anyrt.guest.stdlib import imports

_THIS = f"{sys.version_info.major}.{sys.version_info.minor}"
_GZIP_SYSTEM_BYTE = 9


def begin(python: str) -> None:
    """`python` is the version that the run began on, such as "3.11"."""
    if python in (_THIS, ""):
        return
    if python == "3.11":
        BUILTINS["sum"] = _uncompensated_sum
    if python in ("3.11", "3.12", "3.13"):
        gzip = imports.view("gzip")
        vars(gzip)["compress"] = _dated(gzip.compress, names_unix=python != "3.13")


@functools.wraps(sum)
def _uncompensated_sum(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    """From 3.12 on, `sum` makes up for the rounding errors of floats."""
    return functools.reduce(operator.add, iterable, sum((), start))


def _dated(compress: Callable[..., bytes], *, names_unix: bool) -> Callable[..., bytes]:
    """From 3.14 on, the header has no time unless asked. From 3.13 on, it never names a system."""

    @functools.wraps(compress)
    def dated(data: bytes, compresslevel: int = 9, *, mtime: float | None = None) -> bytes:
        packed = bytearray(compress(data, compresslevel, mtime=mtime))
        packed[_GZIP_SYSTEM_BYTE] = 3 if names_unix and mtime == 0 else 255
        return bytes(packed)

    return dated
