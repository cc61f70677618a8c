"""Reading and writing records. Spaces, types and objects are stored as records too."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from anyrt.protocol.values import Object, decode, encode
from anyrt.store.bodies import refusal
from anyrt.store.caching import cached
from anyrt.store.data.sealing import Key
from anyrt.store.engines.db import Tx
from anyrt.store.engines.dialect import in_slot
from anyrt.store.limits import Limits
from anyrt.store.sql import indexes
from anyrt.store.sql.builder import Sql, delete_among
from anyrt.store.values import timestamp

TOPIC = "records"
MAX_RECORD_BYTES = 4 * 2**20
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


@cached(1024)
def slot_of(space: str, host: str, dataset: str) -> Slot:
    digest = hashlib.blake2b(encode((space, host, dataset)), digest_size=8).digest()
    return Slot(int.from_bytes(digest) >> 1, space, host, dataset)


# Holds no record. Its `seq` is that of the last `Session.remove`, which leaves no other sign.
REMOVALS = slot_of("", "", "removals")


def version_id(seq: int) -> str:
    return "v" + seq.to_bytes(6).hex()


def is_live(record: Object) -> bool:
    return "_deletedAt" not in record


@dataclass(slots=True)
class Session:
    """One transaction, on behalf of one device."""

    tx: Tx
    account: str
    key: Key
    device: str
    now: float
    limits: Limits
    reply_bytes: int  # the most that this attempt may answer with
    wanted_indexes: set[indexes.Wanted] = field(default_factory=set)
    _seq: int | None = None

    @property
    def seq(self) -> int:
        """The number of the store's latest change."""
        if self._seq is None:
            self._seq = int(self.tx.value("SELECT seq FROM anyrt"))
        return self._seq

    @property
    def timestamp(self) -> Object:
        return timestamp(int(self.now))

    def text(self, slot: Slot, record_id: str) -> str | None:
        """A record or tombstone as it is stored, without its sealed fields."""
        sql = "SELECT doc FROM records WHERE slot = ? AND id = ?"
        doc: str | None = self.tx.value(sql, (slot.id, record_id))
        return doc

    def get(self, slot: Slot, record_id: str) -> Object | None:
        """Like `text`, decoded."""
        doc = self.text(slot, record_id)
        return None if doc is None else decode(doc)

    def find(self, slot: Slot, ids: Sequence[str]) -> dict[str, Object]:
        """Whole records and tombstones, by id."""
        sql = Sql(self.tx.dialect)
        rows = self.tx.rows(
            f"SELECT id, doc, sealed FROM records WHERE slot = {sql.bind(slot.id)}"
            f" AND {sql.among('id', ids)}",
            sql.params,
        )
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
        return version_id(self.seq + 1)

    def put(self, slot: Slot, records: Collection[Object], sealed: Collection[str] = ()) -> str:
        """Store records or tombstones, changing them in place; those without `_ver` are new.

        Returns the version of the change.
        """
        tx = self.tx
        after = seq = self.seq
        if not records:
            return version_id(seq)
        plain, rest, edited = [], [], []
        for record in records:
            record["_addSeq"] = seq = seq + 1
            if "_ver" in record:
                ver = int(record["_ver"]["id"][1:], 16)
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
        tx.insert("records (ver, slot, id, seq, doc)", plain)
        tx.insert("records (ver, slot, id, seq, deleted, sealed, doc)", rest, _OVERWRITE)
        self._advance(slot, seq, len(records) - len(edited))
        indexes.maintain(tx, slot.id, edited, after, seq)
        return version_id(seq)

    def touch(self, host: str) -> None:
        """Move the revision of every dataset on `host` up to the latest change."""
        self.tx.execute("UPDATE slots SET seq = ? WHERE host = ?", (self.seq, host))

    def erase(self, space: str, host: str | None = None) -> None:
        """Remove all that one host of a space holds, or all that the space does."""
        tx = self.tx
        sql, params = "SELECT id, space, host, dataset FROM slots WHERE space = ?", [space]
        if host is not None:
            sql, params = sql + " AND host = ?", [space, host]
        for slot in map(Slot._make, tx.rows(sql, params)):
            self.forget_texts(slot)
            removed = tx.execute("DELETE FROM records WHERE slot = ?", (slot.id,)).rowcount
            indexes.drop_all(tx, slot.id)
            self._advance(slot, self.seq + 1, -removed)

    def remove(self, slot: Slot, vers: Sequence[int], *, unless_after: int) -> int:
        """Remove records by `ver`, except those written after a `seq`. Their ids are freed."""
        tx, sql = self.tx, Sql(self.tx.dialect)
        which = f"{sql.among('ver', vers)} AND seq <= {sql.bind(unless_after)}"
        found = tx.rows(f"SELECT ver FROM records WHERE {which}", sql.params)
        if not (gone := [ver for (ver,) in found]):
            return 0
        tx.execute(f"DELETE FROM records WHERE {which}", sql.params)
        indexes.forget(tx, gone)
        bases = tx.rows("SELECT base FROM areas WHERE space = ?", (slot.space,))
        delete_among(tx, "texts", "rowid", [base + ver for (base,) in bases for ver in gone])
        self._advance(slot, self.seq + 1, -len(gone))
        self._advance(REMOVALS, self.seq, 0)
        return len(gone)

    def forget_texts(self, slot: Slot) -> None:
        """Take all of a slot's records out of the text index."""
        self.tx.execute(
            "DELETE FROM texts WHERE rowid IN (SELECT a.base + r.ver FROM areas a, records r"
            " WHERE a.space = ? AND r.slot = ?)",
            (slot.space, slot.id),
        )

    def _take_sealed(self, slot: Slot, record: Object, sealed: Collection[str]) -> bytes | None:
        fields = {name: record.pop(name) for name in sealed if name in record}
        return self.key.seal(encode(fields), slot.id, record["id"]) if fields else None

    def _advance(self, slot: Slot, seq: int, added: int) -> None:
        self._seq = seq
        self.tx.execute("UPDATE anyrt SET seq = ?", (seq,))
        self.tx.execute(
            "INSERT INTO slots (id, space, host, dataset, seq, size) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE SET seq = excluded.seq, size = slots.size + excluded.size",
            (*slot, seq, added),
        )
        self.tx.notify(TOPIC)
