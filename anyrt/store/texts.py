"""The text index. It follows writes in the background, and catches up before a search."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice

from anyrt.protocol.values import Json, Object, decode
from anyrt.store import catalog
from anyrt.store.db import Row, Tx
from anyrt.store.declarations import CHAT, EDITOR
from anyrt.store.records import TEXTS_PER_RECORD, Session, Slot
from anyrt.store.sql import in_slot

MAX_INDEXED_CHARS = 200_000  # of one record
STEP_RECORDS = 200
STEP_CHARS = 200_000
# Values of `slots.searched` beside a `seq`. REINDEX also clears what was indexed before.
NEVER, REINDEX = 2**62, -1

_CHANGED = f"SELECT ver, seq FROM records r WHERE {in_slot('seq')} AND seq > ? ORDER BY seq LIMIT ?"
_WORD = re.compile(r"[^\W_]{1,100}")
_ACCENTS = re.compile("[\u0300-\u036f]")


def words(text: str) -> list[str]:
    """Both engines get their words from here, so that they agree on what a word is."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return _WORD.findall(text)


def _joined(values: Iterable[Json]) -> str:
    items = (item for value in values for item in (value if type(value) is list else [value]))
    return "\n".join(item for item in items if type(item) is str and item)


def reader(session: Session, slot: Slot) -> Callable[[Object], dict[str, str]] | None:
    """What gives a record's text in each scope; None if the slot's records are not searched."""
    if slot.host == slot.space:
        return _object_reader(session, slot.space) if slot.dataset == catalog.OBJECTS else None
    fields: tuple[str, ...]
    if slot.dataset in (CHAT, EDITOR):
        scope, fields = "chat" if slot.dataset == CHAT else "basic", ("text",)
    elif (rules := catalog.rules_of(session, slot.space, slot.dataset)) and rules.searched:
        scope, fields = rules.scope, rules.searched
    else:
        return None
    return lambda record: {scope: _joined(map(record.get, fields))}


def _object_reader(session: Session, space: str) -> Callable[[Object], dict[str, str]]:
    @cache
    def scopes(type_id: str) -> dict[str, str]:
        properties = catalog.find_type(session, space, type_id)["properties"]
        return {prop["id"]: prop.get("meta", {}).get("index", "props") for prop in properties}

    def read(row: Object) -> dict[str, str]:
        own = row.get("any", {})
        if own.get("type", catalog.TYPE_OF_TYPES) == catalog.TYPE_OF_TYPES:
            return {}
        found = defaultdict(list, basic=[own.get("name"), own.get("description")])
        for prop, value in row.get(own["type"], {}).items():
            found[scopes(own["type"])[prop]].append(value)
        return {scope: _joined(values) for scope, values in found.items() if scope != "none"}

    return read


def unfinished(tx: Tx, space: str | None = None) -> Row | None:
    """The slot that is least behind, of one space or of any."""
    row: Row | None = tx.execute(
        "SELECT id, space, host, dataset, searched, seq FROM slots"
        " WHERE searched < seq AND space = coalesce(?, space) ORDER BY seq - searched LIMIT 1",
        (space,),
    ).fetchone()
    return row


def step(session: Session, space: str | None = None) -> None:
    """Index a few of the records that changed."""
    tx, records, chars = session.tx, 0, 0
    while records < STEP_RECORDS and chars < STEP_CHARS and (row := unfinished(tx, space)):
        slot, (searched, reached) = Slot(*row[:4]), row[4:]
        records += 1
        if (read := reader(session, slot)) is None:
            reached = NEVER
            if searched == REINDEX:
                session.forget_texts(slot)
        else:
            for ver, seq in tx.execute(_CHANGED, (slot.id, searched, STEP_RECORDS)).fetchall():
                records += 1
                chars += _index(tx, ver, read)
                if records > STEP_RECORDS or chars > STEP_CHARS:
                    reached = seq
                    break
        tx.execute("UPDATE slots SET searched = ? WHERE id = ?", (reached, slot.id))


def _index(tx: Tx, ver: int, read: Callable[[Object], dict[str, str]]) -> int:
    doc = tx.value("SELECT doc FROM records WHERE ver = ?", (ver,))
    first = ver * TEXTS_PER_RECORD
    tx.execute(
        "DELETE FROM texts WHERE rowid >= ? AND rowid < ?", (first, first + TEXTS_PER_RECORD)
    )
    for rowid, (scope, text) in enumerate(
        islice(read(decode(doc)).items(), TEXTS_PER_RECORD), first
    ):
        if found := " ".join(words(text[:MAX_INDEXED_CHARS]))[:MAX_INDEXED_CHARS]:
            tx.execute(tx.dialect.add_text, (rowid, scope, found))
    return len(doc)
