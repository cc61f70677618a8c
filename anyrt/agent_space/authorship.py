"""The host's note that a confined run wrote a program's source or a trigger. No I/O.

The note is a field of the record itself. The host adds it to the run's own write, so no device ever
sees the code without it, and it leaves it out of whatever a program sends. It goes only when a
person replaces the whole record.
"""

import math

import msgspec

from anyrt.protocol.values import Object

CONFINED_BY = "confinedBy"


class ConfinedBy(msgspec.Struct, frozen=True, omit_defaults=True):
    run: str
    at: float  # a program's grants hold only if they were asked for at this time or later
    replaced: bool = False  # it took the place of the operator's, so a further change asks again
    asker: str = ""  # of a trigger: its runs share the questions and the denials of its writer


def confined_by(record: Object) -> ConfinedBy | None:
    """None for the operator's record. A note that cannot be read still counts."""
    if (note := record.get(CONFINED_BY)) is None:
        return None
    try:
        return msgspec.convert(note, ConfinedBy)
    except msgspec.ValidationError:
        return ConfinedBy("", math.nextafter(math.inf, 0), replaced=True)


def is_operators(record: Object) -> bool:
    """Whether a confined run must ask before it changes this record."""
    note = confined_by(record)
    return note is None or note.replaced
