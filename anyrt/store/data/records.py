"""Reading and writing records. Spaces, types and objects are stored as records too.

Each change to a record gets a number, its `seq`, from one counter. SQLite has one writer at a
time. On PostgreSQL writers run side by side, and three rules keep order:

1. A writer locks a slot before it reads what it will change there, draws its numbers after that,
   and keeps the lock until it has committed. So within a slot, numbers rise in the order of the
   commits, and whoever has seen a slot up to some number has missed nothing below it. Feeds, live
   queries, indexes and the text index each keep their place in one slot, and need no more.
2. Every writer shares the store's lock. One that comes to change a slot that it has not locked
   starts again with the store to itself. Nobody locks the slots of spaces, types and bundles, and
   nothing is erased but in this way. So all that stays still for a writer that shares.
3. Locks are taken in one order, so no two writers wait for each other: the store, the request's
   `once` key, a file's hash, an object's slots by id, REMOVALS, the space's objects, and the
   run's row in `undo_runs`.

Across slots, a write that begins after another was answered has higher numbers. Of two that
overlap, either may commit first, unless one of them had the store to itself.
"""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from anyrt.protocol.caching import cached
from anyrt.protocol.values import Object, decode, encode
from anyrt.query.values import timestamp
from anyrt.store.bodies import refusal
from anyrt.store.data import keeping
from anyrt.store.data.declarations import EDITOR
from anyrt.store.data.sealing import Key
from anyrt.store.engines.db import Tx
from anyrt.store.engines.dialect import in_slot
from anyrt.store.limits import Limits
from anyrt.store.sql import indexes
from anyrt.store.sql.builder import Sql, delete_among

TOPIC = "records"
MAX_RECORD_BYTES = 4 * 2**20
_TEXT = "SELECT doc FROM records WHERE slot = ? AND id = ?"
_ONE = "SELECT id, doc, sealed FROM records WHERE slot = ? AND id = ?"
_WHOLE_ROWS = "records (ver, slot, id, seq, deleted, sealed, doc)"
_OVERWRITE = (
    "ON CONFLICT (slot, id) DO UPDATE SET seq = excluded.seq, deleted = excluded.deleted,"
    " sealed = excluded.sealed, doc = excluded.doc"
)


class Slot(NamedTuple):
    """One dataset of one `host`: an object, or for the store's own rows a space or the account."""

    id: int
    space: str
    host: str
    dataset: str

    @property
    def part(self) -> str:
        """Its part of `TOPIC`, which few other slots share."""
        return str(self.id % 64)


@cached(1024)
def slot_of(space: str, host: str, dataset: str) -> Slot:
    digest = hashlib.blake2b(encode((space, host, dataset)), digest_size=8).digest()
    return Slot(int.from_bytes(digest) >> 1, space, host, dataset)


# Holds no record. Its `seq` is that of the last `Session.remove`, which leaves no other sign.
REMOVALS = slot_of("", "", "removals")
ERASURES = slot_of("", "", "erasures")  # the same, for `Session.erase`


def version_id(seq: int) -> str:
    return "v" + seq.to_bytes(6).hex()


def ver_of(record: Object) -> int:
    return int(record["_ver"]["id"][1:], 16)


def is_live(record: Object) -> bool:
    return "_deletedAt" not in record


@dataclass(slots=True)
class Session:
    """One transaction, on behalf of one device."""

    tx: Tx
    account: str
    key: Key
    device: str
    clock: Callable[[], float]
    limits: Limits
    reply_bytes: int  # the most that this attempt may answer with
    keeper: keeping.Keeper | None = None  # if these writes can be undone
    wanted_indexes: set[indexes.Wanted] = field(default_factory=set)
    _now: float | None = None
    _locked: set[int] = field(default_factory=set)
    _drawn: list[int] = field(default_factory=list)  # ahead of the next `put`

    @property
    def now(self) -> float:
        """Read when first needed, which for a writer is after its wait for a slot."""
        if self._now is None:
            self._now = self.clock()
        return self._now

    @property
    def timestamp(self) -> Object:
        return timestamp(int(self.now))

    def lock(self, slot: Slot) -> None:
        """Become the slot's only writer. Call this before reading what is to be changed."""
        if slot.id not in self._locked:
            self._locked.add(slot.id)
            self.tx.lock(f"slot {slot.id}")
            self.tx.expect(indexes.OF_SLOT, (slot.id,))
            self.tx.expect_draw()

    def expect(self, slot: Slot, record_id: str) -> None:
        """Hint that `text` or `get` will be called for this record."""
        self.tx.expect(_TEXT, (slot.id, record_id))

    def expect_change(self, slot: Slot, record_id: str) -> None:
        """Lock the slot now, and hint that `find` will be called for this record alone."""
        self.lock(slot)
        self.tx.expect(_ONE, (slot.id, record_id))

    def position(self, slot: Slot) -> int:
        """The number of the slot's latest change."""
        return self.tx.value("SELECT seq FROM slots WHERE id = ?", (slot.id,)) or 0

    def text(self, slot: Slot, record_id: str) -> str | None:
        """A record or tombstone as it is stored, without its sealed fields."""
        doc: str | None = self.tx.value(_TEXT, (slot.id, record_id))
        return doc

    def get(self, slot: Slot, record_id: str) -> Object | None:
        """Like `text`, decoded."""
        doc = self.text(slot, record_id)
        return None if doc is None else decode(doc)

    def find(self, slot: Slot, ids: Sequence[str]) -> dict[str, Object]:
        """Whole records and tombstones, by id."""
        if len(ids) == 1:
            rows = self.tx.rows(_ONE, (slot.id, ids[0]))
        else:
            sql = Sql(self.tx.dialect)
            which = f"slot = {sql.bind(slot.id)} AND {sql.among('id', ids)}"
            rows = self.tx.rows(f"SELECT id, doc, sealed FROM records WHERE {which}", sql.params)
        return {row[0]: self.load(slot, row[1], row[2]) for row in rows}

    def all(self, slot: Slot) -> list[Object]:
        """The live records, oldest first."""
        sql = f"SELECT doc FROM records r WHERE {in_slot('ver')} AND deleted = 0 ORDER BY ver"
        return [decode(doc) for (doc,) in self.tx.rows(sql, (slot.id,))]

    def totals(self, slot: Slot) -> tuple[int, int]:
        """How many live records there are, and their stored length in characters. It scans."""
        live = f"FROM records r WHERE {in_slot('ver')} AND deleted = 0"
        sql = f"SELECT count(*), coalesce(sum(length(doc)), 0) {live}"
        count, chars = self.tx.row(sql, (slot.id,))
        return count, chars

    def load(self, slot: Slot, doc: str, sealed: bytes | None) -> Object:
        record: Object = decode(doc)
        if sealed is not None:
            record |= decode(self.key.unseal(sealed, slot.id, record["id"]))
        return record

    def tombstone(self, record: Object) -> Object:
        kept = {"_ver": {"id": record["_ver"]["id"]}} if "_ver" in record else {}
        return {"id": record["id"], "_deletedAt": self.timestamp, **kept}

    def next_version(self) -> str:
        """The version of the first record in the next `put`."""
        self._drawn = self._drawn or self.tx.draw_numbers(1)
        return version_id(self._drawn[0])

    def put(self, slot: Slot, records: Collection[Object], sealed: Collection[str] = ()) -> str:
        """Store records or tombstones, changing them in place; those without `_ver` are new.

        Returns the version of the change.
        """
        tx = self.tx
        if not records:
            return version_id(tx.last_number())
        if slot.id not in self._locked:
            tx.require_exclusive()
        seqs, self._drawn = self._drawn, []
        if missing := len(records) - len(seqs):
            seqs += tx.draw_numbers(missing)
        plain, rest, edited = [], [], []
        for record, seq in zip(records, seqs, strict=True):
            record["_addSeq"] = seq
            if "_ver" in record:
                ver = ver_of(record)
                if ver != seq:
                    edited.append(ver)
            else:
                ver = seq
                record["_ver"] = {"id": version_id(seq)}
                if not sealed and "_deletedAt" not in record:
                    plain.append((seq, slot.id, record["id"], seq, encode(record).decode()))
                    continue
            secret = self._take_sealed(slot, record, sealed)
            if len(doc := encode(record)) > MAX_RECORD_BYTES:
                message = f"record {record['id']!r} would outgrow {MAX_RECORD_BYTES} bytes"
                raise refusal("dataset.validation", message)
            deleted = int(not is_live(record))
            rest.append((ver, slot.id, record["id"], seq, deleted, secret, doc.decode()))
        its_indexes = tx.rows(indexes.OF_SLOT, (slot.id,))
        if self.keeper:
            self.keeper.before_put(slot.id, slot.dataset, records, {r[2]: r[5] for r in rest})
        elif slot.dataset != EDITOR and (gone := [row[2] for row in rest if row[4]]):
            keeping.forget(tx, slot.id, gone)  # a body that loses a block has only been edited
        tx.insert("records (ver, slot, id, seq, doc)", plain)
        tx.insert(_WHOLE_ROWS, rest, _OVERWRITE)
        self._advance(slot, seq, len(records) - len(edited))
        indexes.maintain(tx, slot.id, its_indexes, edited, seqs[0] - 1, seq)
        return version_id(seq)

    def put_back(
        self, slot: Slot, records: Sequence[tuple[Object, bytes | None]], new: int
    ) -> None:
        """Store earlier versions, each with its sealed fields as they were, in its old place.

        `new` says how many of them have no row.
        """
        tx, rows = self.tx, []
        tx.require_exclusive()
        seqs, self._drawn = self._drawn, []
        if missing := len(records) - len(seqs):
            seqs += tx.draw_numbers(missing)
        for (record, secret), seq in zip(records, seqs, strict=True):
            doc, deleted = encode(record | {"_addSeq": seq}).decode(), int(not is_live(record))
            rows.append((ver_of(record), slot.id, record["id"], seq, deleted, secret, doc))
        its_indexes = tx.rows(indexes.OF_SLOT, (slot.id,))
        tx.insert(_WHOLE_ROWS, rows, _OVERWRITE)
        self._advance(slot, seq, new)
        indexes.maintain(tx, slot.id, its_indexes, [row[0] for row in rows], seqs[0] - 1, seq)

    def touch(self, space: str, host: str) -> None:
        """Move the revision of every dataset on an object."""
        slots = self.slots(space, host)
        for slot in slots:
            self.lock(slot)
        self._advance_all(dict.fromkeys(slots, 0))

    def erase(self, space: str, host: str | None = None) -> None:
        """Remove all that one host of a space holds, or all that the space does."""
        tx, added = self.tx, {ERASURES: 0}
        tx.require_exclusive()
        for slot in self.slots(space, host):
            if self.keeper:
                self.keeper.before_erase(slot.id)
            else:
                keeping.forget(tx, slot.id)
            self.forget_texts(slot)
            added[slot] = -tx.execute("DELETE FROM records WHERE slot = ?", (slot.id,)).rowcount
            indexes.drop_all(tx, slot.id)
        self._advance_all(added)

    def remove(self, slot: Slot, vers: Sequence[int], *, unless_after: int) -> int:
        """Remove records by `ver`, except those written after a `seq`. Their ids are freed."""
        tx, sql = self.tx, Sql(self.tx.dialect)
        self.lock(slot)
        which = f"{sql.among('ver', vers)} AND seq <= {sql.bind(unless_after)}"
        found = tx.rows(f"SELECT ver, id FROM records WHERE {which}", sql.params)
        if not (gone := [ver for ver, _ in found]):
            return 0
        self.lock(REMOVALS)
        # First, since the text index leaves a slot alone while its row is locked.
        self._advance_all({slot: -len(gone), REMOVALS: 0})
        tx.execute(f"DELETE FROM records WHERE {which}", sql.params)
        if self.keeper:
            self.keeper.after_remove(slot.id, [record_id for _, record_id in found])
        indexes.forget(tx, gone)
        bases = tx.rows("SELECT base FROM areas WHERE space = ?", (slot.space,))
        rows = [base + ver for (base,) in bases for ver in gone]
        delete_among(tx, "texts", "rowid", rows)
        delete_among(tx, "vectors", "text_row", rows)
        return len(gone)

    def forget_texts(self, slot: Slot) -> None:
        """Take all of a slot's records out of the text index, and drop their vectors."""
        rows = "SELECT a.base + r.ver FROM areas a, records r WHERE a.space = ? AND r.slot = ?"
        for table, column in ("texts", "rowid"), ("vectors", "text_row"):
            sql = f"DELETE FROM {table} WHERE {column} IN ({rows})"
            self.tx.execute(sql, (slot.space, slot.id))

    def _take_sealed(self, slot: Slot, record: Object, sealed: Collection[str]) -> bytes | None:
        fields = {name: record.pop(name) for name in sealed if name in record}
        return self.key.seal(encode(fields), slot.id, record["id"]) if fields else None

    def slots(self, space: str, host: str | None) -> list[Slot]:
        """Of one host, or of all in the space."""
        sql, params = "SELECT id, space, host, dataset FROM slots WHERE space = ?", [space]
        if host is not None:
            sql, params = sql + " AND host = ?", [space, host]
        return sorted(map(Slot._make, self.tx.rows(sql, params)))

    def _advance_all(self, added: dict[Slot, int]) -> None:
        (seq,) = self.tx.draw_numbers(1)
        for slot, count in added.items():
            self._advance(slot, seq, count)

    def _advance(self, slot: Slot, seq: int, added: int) -> None:
        self.tx.send(
            "INSERT INTO slots (id, space, host, dataset, seq, size) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET seq = excluded.seq, size = slots.size + excluded.size",
            (*slot, seq, added),
        )
        self.tx.notify(TOPIC if slot is ERASURES else f"{TOPIC}.{slot.part}")
