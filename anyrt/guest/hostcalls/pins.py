"""Values that depend on the interpreter or on this runtime, such as the text of a traceback.

The trace keeps each, so a replay on another version gives the program what it was given before.
"""

from contextlib import suppress
from typing import TypeVar, cast

from anyrt.guest.hostcalls import ipc
from anyrt.guest.hostcalls.encoding import to_json
from anyrt.protocol.frames import EFFECT, MAX_PINNED_BYTES, PIN
from anyrt.protocol.values import Json, decode

_T = TypeVar("_T")


def pinned(name: str, about: Json, value: _T) -> _T:
    """`value`, or the one that was recorded here for the same `name` and `about`. Both are JSON."""
    with suppress(ValueError):  # too large to send
        if len(text := to_json(value)) <= MAX_PINNED_BYTES and (kept := pin(name, about, text)):
            return cast(_T, decode(kept))
    return value


def pin(name: str, about: Json, text: bytes) -> str | None:
    """The text that the trace holds from now on; None in a part that was recorded without it."""
    payload = {"name": name, "about": about, "text": text.decode()}
    kept: str | None = decode(ipc.ask(EFFECT, to_json((PIN, payload))))
    return kept
