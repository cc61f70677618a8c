"""A program's globals.

They are there without an import. For a type checker or an editor, write:

    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        from anyrt.guest.api import effect, span, use
"""

from anyrt.guest.blobs import Blob, blob
from anyrt.guest.cells import subcell
from anyrt.guest.clock import now, tz_offset
from anyrt.guest.describe import describe, help, inferSchema  # noqa: A004
from anyrt.guest.entropy import rand, uuid4
from anyrt.guest.history import effects
from anyrt.guest.instants import fmt_ts, instant, ts_s
from anyrt.guest.link import EffectError, effect
from anyrt.guest.modules import use
from anyrt.guest.output import print, values  # noqa: A004
from anyrt.guest.proxies import env
from anyrt.guest.spans import span
from anyrt.guest.web import BinaryBody, Response, http

__all__ = [
    "BinaryBody",
    "Blob",
    "EffectError",
    "Response",
    "blob",
    "describe",
    "effect",
    "effects",
    "env",
    "fmt_ts",
    "help",
    "http",
    "inferSchema",
    "instant",
    "now",
    "print",
    "rand",
    "span",
    "subcell",
    "ts_s",
    "tz_offset",
    "use",
    "uuid4",
    "values",
]
