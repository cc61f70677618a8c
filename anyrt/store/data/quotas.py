"""Refusing a write that would take a dataset past its quota."""

from collections.abc import Collection

from anyrt.protocol.values import Object, encode
from anyrt.store.bodies import refusal
from anyrt.store.data.records import Session, Slot, is_live
from anyrt.store.limits import MIB, Quota

# Adding up takes a scan, so it is done for a large write, or once in so many small ones.
_LARGE_CHARS = 8 * 2**10  # a record may always grow by less, so that its status can be written
_COUNT_EVERY = 100


def check_room(session: Session, slot: Slot, records: Collection[Object], quota: Quota) -> None:
    added = growth = 0
    for record in filter(is_live, records):
        chars = len(encode(record))
        if "_ver" not in record:
            added, growth = added + 1, growth + chars
        elif chars > _LARGE_CHARS:
            more = chars - len((session.text(slot, record["id"]) or "").encode())
            growth += more if more > _LARGE_CHARS else 0
    if not growth:
        return
    size = session.tx.value("SELECT size FROM slots WHERE id = ?", (slot.id,)) or 0
    is_due = size // _COUNT_EVERY != (size + added) // _COUNT_EVERY
    if not (is_due or growth > _LARGE_CHARS or size + added > quota.records):
        return
    count, chars = session.totals(slot)
    if added and count + added > quota.records:
        message = f"there can be at most {quota.records:,} {quota.noun}; remove some first"
        raise refusal("dataset.full", message)
    if chars + growth > quota.chars:
        message = f"all {quota.noun} together can take {quota.chars // MIB} MiB; {quota.advice}"
        raise refusal("dataset.full", message)
