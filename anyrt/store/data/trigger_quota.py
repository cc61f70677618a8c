"""A daemon keeps every trigger in memory, so a store takes only so many of them."""

from collections.abc import Collection

from anyrt.protocol.values import Object, encode
from anyrt.store.bodies import refusal
from anyrt.store.data.records import Session, Slot, is_live
from anyrt.store.queries.sql import in_slot

COLLECTION = "_agent_triggers"  # how its name ends
MAX_TRIGGERS = 20_000
MAX_CHARS = 16 * 2**20
# Adding up takes a scan, so it is done for a large write, or once in so many small ones.
_LARGE_CHARS = 8 * 2**10  # more than the runtime's stamps add to a record: those are never refused
_COUNT_EVERY = 100


def check_room(session: Session, slot: Slot, records: Collection[Object]) -> None:
    """Refuse a write that would take the triggers past a limit."""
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
    if not (is_due or growth > _LARGE_CHARS or size + added > MAX_TRIGGERS):
        return
    live = f"FROM records r WHERE {in_slot('ver')} AND deleted = 0"
    count, held = session.tx.execute(
        f"SELECT COUNT(*), SUM(LENGTH(doc)) {live}", (slot.id,)
    ).fetchone()
    if added and count + added > MAX_TRIGGERS:
        limit = f"there can be at most {MAX_TRIGGERS:,} triggers; remove some first"
    elif (held or 0) + growth > MAX_CHARS:
        limit = (
            f"all triggers together can take {MAX_CHARS >> 20} MiB; "
            "remove some, or keep large args in a record and pass its id"
        )
    else:
        return
    raise refusal("dataset.full", limit)
