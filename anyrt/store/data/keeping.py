"""Keeping what a run overwrites or deletes, in the transaction that does it.

A row of `undo_records` stands for an unbroken series of one run's changes to one record. It holds
the record as it was before them (none, if the run created it), and a digest of each field as the
run left it (none, if the run deleted it). A series ends when somebody else writes the record, so
what they wrote is kept too.

On PostgreSQL those rows are written under their slot's lock, and the run's row last of all.
"""

from collections.abc import Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import WireError
from anyrt.store.engines.db import Row, Tx
from anyrt.store.limits import MIB, Limits
from anyrt.store.sql.builder import Sql

KEPT_DAYS = 30
ROW_CHARS = 100  # what a row counts for, beside its record
_PLAN_CHARS = 1000  # the memory that an undo needs for each record, beside its text
OBJECT_STAMPS = frozenset({"modifiedAt", "modifiedBy"})
SEALED = "_sealed"  # stands for all of a record's sealed fields
COLUMNS = "slot, id, seq, run, doc, sealed, sealed_by, digests"
SIZE = f"coalesce(sum(length(doc) + coalesce(length(sealed), 0) + {ROW_CHARS}), 0)"

_LAST_RUN = (
    "(SELECT run FROM undo_records k WHERE k.slot = r.slot AND k.id = r.id AND k.seq = r.seq)"
)
_GO_ON = "UPDATE undo_records SET seq = ?, digests = ? WHERE slot = ? AND id = ? AND seq = ?"


class Writer(NamedTuple):
    """A run whose writes can be undone."""

    run: str
    program: str = ""
    parent: str | None = None
    tree: str = ""  # its first ancestor whose writes can be undone, or else itself
    trigger_id: str | None = None


WRITER: ContextVar[Writer | None] = ContextVar("writer", default=None)


@dataclass(slots=True)
class Usage:
    """A process's estimate of all that is kept. It saves adding that up for each write."""

    chars: int | None = None


def fields_of(record: Object, sealed: bytes | None, *, is_object: bool) -> Object:
    """The parts of a record that are compared and restored one by one."""
    fields: Object = {SEALED: sealed} if sealed else {}
    for name, value in record.items():
        if is_object and type(value) is dict and "$date" not in value and name != "_ver":
            fields |= {f"{name}.{key}": each for key, each in value.items()}
        elif name not in ("id", "_ver", "_addSeq"):
            fields[name] = value
    return fields


def digests_of(fields: Object) -> dict[str, str]:
    return {key: blake2b(encode(each), digest_size=8).hexdigest() for key, each in fields.items()}


@dataclass(slots=True)
class Keeper:
    """For one request of a `Writer`. Call `finish` at its end."""

    tx: Tx
    writer: Writer
    fingerprint: str  # of the key that seals
    _chars: int = 0
    _written: int = 0
    _wrote: bool = False
    _changed: bool = False  # it did more than post a message
    _stamped: list[Row] = field(default_factory=list)  # objects that were only marked as modified

    def before_put(
        self,
        slot: int,
        dataset: str,
        records: Collection[Object],
        sealed: Mapping[str, bytes | None],
    ) -> None:
        """`records` are as they will be stored, with their numbers."""
        tx, run, sql, is_object = (
            self.tx,
            self.writer.run,
            Sql(self.tx.dialect),
            dataset == "objects",
        )
        found = tx.rows(
            f"SELECT id, seq, doc, sealed, {_LAST_RUN} FROM records r WHERE slot = {sql.bind(slot)}"
            f" AND {sql.among('id', [record['id'] for record in records])}",
            sql.params,
        )
        held, rows = {row[0]: row[1:] for row in found}, []
        for record in records:
            key, seq, digests = record["id"], record["_addSeq"], None
            if "_deletedAt" not in record:
                fields = fields_of(record, sealed.get(key), is_object=is_object)
                digests = encode(digests_of(fields)).decode()
            old_seq, doc, secret, last_run = held.get(key, (0, None, None, None))
            is_stamp = is_object and doc is not None and _differ_in_stamps(decode(doc), record)
            self._changed |= not (is_stamp or (dataset == "chat_messages" and doc is None))
            row = (slot, key, seq, run, doc, secret, secret and self.fingerprint, digests)
            self._written += len(encode(record).decode()) + _PLAN_CHARS
            # An object is kept even from the run that made it, for what others put in it.
            if last_run == run and (digests or not is_object):
                tx.send(_GO_ON, (seq, digests, slot, key, old_seq))
                self._written -= len(doc or "") + _PLAN_CHARS
            elif is_stamp:
                self._stamped.append(row)
            else:
                rows.append(row)
        self._chars += _size(rows)
        self._wrote = True
        tx.insert(f"undo_records ({COLUMNS})", rows)

    def count_written(self, size: int) -> None:
        """Of the bytes that it stores outside any record."""
        self._written += size

    def before_erase(self, slot: int) -> None:
        tx, (seq,) = self.tx, self.tx.draw_numbers(1)
        tx.lift_timeouts()
        params = {"slot": slot, "run": self.writer.run, "seq": seq, "key": self.fingerprint}
        others = f"FROM records r WHERE slot = :slot AND coalesce({_LAST_RUN}, '') <> :run"
        self._chars += tx.value(f"SELECT {SIZE} {others}", params)
        tx.execute(
            f"INSERT INTO undo_records ({COLUMNS}) SELECT slot, id, :seq, :run, doc, sealed,"
            f" CASE WHEN sealed IS NOT NULL THEN :key END, NULL {others}",
            params,
        )
        tx.execute(
            "UPDATE undo_records SET digests = NULL, seq = :seq WHERE slot = :slot AND run = :run"
            " AND seq = (SELECT seq FROM records r WHERE slot = :slot AND r.id = undo_records.id)",
            params,
        )

    def after_remove(self, slot: int, ids: Sequence[str]) -> None:
        """Tombstones were removed. Those of the run's own records need no row."""
        sql = Sql(self.tx.dialect)
        self.tx.send(
            f"DELETE FROM undo_records WHERE slot = {sql.bind(slot)} AND {sql.among('id', ids)}"
            f" AND run = {sql.bind(self.writer.run)} AND doc IS NULL AND digests IS NULL",
            sql.params,
        )

    def finish(self, now: float, limits: Limits, usage: Usage) -> None:
        """Raises `WireError` if the write must be rolled back."""
        if not self._wrote:
            return
        tx, chars = self.tx, self._chars
        writer = self.writer._replace(tree=self.writer.tree or self.writer.run)
        if self._stamped and _has_room(tx, chars + _size(self._stamped), limits, usage):
            tx.insert(f"undo_records ({COLUMNS})", self._stamped)
            chars += _size(self._stamped)
        elif chars and not _has_room(tx, chars, limits, usage):
            raise _full(f"all runs together may keep {limits.kept_chars // MIB} MiB")
        tx.send(
            "INSERT INTO undo_runs"
            " (run, program, parent, tree, trigger_id, at, writes, size, written)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (run) DO UPDATE SET at = excluded.at,"
            " writes = undo_runs.writes + excluded.writes, size = undo_runs.size + excluded.size,"
            " written = undo_runs.written + excluded.written",
            (*writer, now, int(self._changed), chars, self._written),
        )
        # A child may have been started in the moment in which its parent was undone.
        size, written, undone = tx.row(
            "SELECT sum(size), sum(written),"
            " (SELECT max(undone) FROM undo_runs WHERE run IN (:run, :parent, :tree))"
            " FROM undo_runs WHERE tree = :tree OR run = :run",
            {"run": writer.run, "parent": writer.parent, "tree": writer.tree},
        )
        if undone:
            raise WireError(409, "undo.undone", "this run was undone, so it can write no more")
        if self._chars and size > limits.kept_run_chars:
            raise _full(f"a run and its children may keep {limits.kept_run_chars // MIB} MiB")
        if self._changed and self._written > 0 and written > limits.written_run_chars:
            raise _full(f"a run and its children may write {limits.written_run_chars // MIB} MiB")


def forget(tx: Tx, slot: int, ids: Sequence[str] | None = None) -> None:
    """Drop what any run has kept of these records, or of all in the slot."""
    sql = Sql(tx.dialect)
    which = f"slot = {sql.bind(slot)} AND {'TRUE' if ids is None else sql.among('id', ids)}"
    tx.send(f"DELETE FROM undo_records WHERE {which}", sql.params)


def expire_some(tx: Tx, now: float, most: int) -> bool:
    """Drop up to `most` rows of runs that ended too long ago. Returns whether any was due."""
    recent = "SELECT 1 FROM runs WHERE id = u.run AND coalesce(ended_at, :old) >= :old"
    sql = f"SELECT run FROM undo_runs u WHERE at < :old AND NOT EXISTS ({recent}) LIMIT 20"
    if not (runs := tx.rows(sql, {"old": now - KEPT_DAYS * 86400})):
        return False
    tx.require_exclusive()
    for (run,) in runs:
        some = "SELECT slot, id, seq FROM undo_records WHERE run = ? LIMIT ?"
        sql = f"DELETE FROM undo_records WHERE (slot, id, seq) IN ({some})"
        if not (most := most - tx.execute(sql, (run, most)).rowcount):
            break
        tx.execute("DELETE FROM undo_runs WHERE run = ?", (run,))
    return True


def _differ_in_stamps(old: Object, new: Object) -> bool:
    """Whether two versions of an object differ in nothing else."""
    blank = dict.fromkeys((*OBJECT_STAMPS, "_addSeq"))
    return encode(old | blank) == encode(new | blank)


def _size(rows: list[Row]) -> int:
    return sum(len(row[4]) + len(row[5] or b"") + ROW_CHARS for row in rows if row[4])


def _has_room(tx: Tx, chars: int, limits: Limits, usage: Usage) -> bool:
    if (used := usage.chars) is None or used + chars > limits.kept_chars:
        used = int(tx.value("SELECT coalesce(sum(size), 0) FROM undo_runs"))
    fits = used + chars <= limits.kept_chars
    usage.chars = used + chars * fits
    return fits


def _full(limit: str) -> WireError:
    message = (
        f"nothing was changed, since it could not be undone: {limit}. "
        "A person can make the change, or make room with `anyrt undo --forget RUN`"
    )
    return WireError(409, "undo.full", message)
