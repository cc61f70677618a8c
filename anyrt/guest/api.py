"""A program's globals.

They are there without an import. For a type checker or an editor, write:

    from typing import TYPE_CHECKING

    if TYPE_CHECKING:
        from anyrt.guest.api import effect, span, use
"""

from anyrt.guest.hostcalls.blobs import Blob, blob
from anyrt.guest.hostcalls.ipc import EffectError, effect
from anyrt.guest.hostcalls.modules import use
from anyrt.guest.runtime.arguments import check_keys
from anyrt.guest.runtime.cells import subcell
from anyrt.guest.runtime.describe import describe, help, inferSchema  # noqa: A004
from anyrt.guest.runtime.history import effects
from anyrt.guest.runtime.instants import fmt_ts, instant, ts_s
from anyrt.guest.runtime.output import print, values  # noqa: A004
from anyrt.guest.runtime.spans import span
from anyrt.guest.runtime.web import BinaryBody, Response, http
from anyrt.guest.stdlib.clock import now, tz_offset
from anyrt.guest.stdlib.entropy import rand, uuid4
from anyrt.guest.stdlib.proxies import env

__all__ = [
    "BinaryBody",
    "Blob",
    "EffectError",
    "Response",
    "blob",
    "check_keys",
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
