"""Indexes made on demand for the paths that queries on a large dataset use.

An index orders records by the key at one path, within each value at another. Its entries are
ordinary rows rather than an index of the engine's, so that it can hold an array's elements and
can be built a little at a time: no writer waits long for it.
"""

from typing import NamedTuple

import msgspec

from anyrt.protocol.caching import cached
from anyrt.protocol.values import encode
from anyrt.query.values import Path
from anyrt.store.engines.db import Row, Tx
from anyrt.store.engines.dialect import Dialect, in_slot
from anyrt.store.limits import Limits
from anyrt.store.sql.builder import Sql, delete_among

NOTE_USE_S = 600
IDLE_S = 3600  # unused for this long, an index may give its place to another
DROPPED = 0  # the slot of an index whose entries are being removed
OF_SLOT = "SELECT id, spec, arrays FROM indexes WHERE slot = ?"


class Spec(NamedTuple):
    equal: Path  # either path may be empty
    ordered: Path
    descending: bool

    def text(self) -> str:
        return encode(self).decode()


class Index(NamedTuple):
    id: int
    arrays: bool  # some record has had an array on one of the paths


Wanted = tuple[int, Spec]  # an index that a query could use, and its slot


def lookup(
    tx: Tx, slot: int, spec: Spec, now: float, wanted: set[Wanted], limits: Limits
) -> Index | None:
    """The index, if it is ready. Adds to `wanted` when `ensure` has something to do."""
    row = tx.row(
        "SELECT id, pending, arrays, used FROM indexes WHERE slot = ? AND spec = ?",
        (slot, spec.text()),
    )
    if row is None:
        size = tx.value("SELECT size FROM slots WHERE id = ?", (slot,)) or 0
        if size >= limits.index_from_records:
            wanted.add((slot, spec))
        return None
    index, pending, arrays, used = row
    if pending or now - used > NOTE_USE_S:
        wanted.add((slot, spec))
    return None if pending else Index(index, bool(arrays))


def ensure(tx: Tx, wanted: Wanted, now: float, limits: Limits) -> None:
    """Note that an index was used, or start it if there is room."""
    slot, spec = wanted[0], wanted[1].text()
    sql = "UPDATE indexes SET used = ? WHERE slot = ? AND spec = ?"
    if tx.execute(sql, (now, slot, spec)).rowcount:
        return
    held = tx.rows("SELECT used, id FROM indexes WHERE slot = ?", (slot,))
    full = len(held) >= limits.indexes_per_dataset
    if full and now - min(held)[0] < IDLE_S:
        return
    tx.require_exclusive()
    if full:
        tx.execute("UPDATE indexes SET slot = ? WHERE id = ?", (DROPPED, min(held)[1]))
    tx.execute(
        "INSERT INTO indexes SELECT (SELECT coalesce(max(id), 0) + 1 FROM indexes),"
        " id, ?, seq, 0, ? FROM slots WHERE id = ?",
        (spec, now, slot),
    )


def drop_all(tx: Tx, slot: int) -> None:
    tx.execute("UPDATE indexes SET slot = ? WHERE slot = ?", (DROPPED, slot))


def forget(tx: Tx, vers: list[int]) -> None:
    """Take the records with these numbers out of every index."""
    delete_among(tx, "entries", "(-ver)", [-ver for ver in vers])


def maintain(tx: Tx, slot: int, held: list[Row], edited: list[int], after: int, upto: int) -> None:
    """Follow a write that changed the records numbered `edited` and used the given `seq`s.

    `held` is the answer to `OF_SLOT`.
    """
    if held:
        forget(tx, edited)
    for index, spec, arrays in held:
        _add_entries(tx, slot, Index(index, arrays), spec, after, upto)


def unfinished(tx: Tx) -> Row | None:
    sql = "SELECT id, slot, spec, pending, arrays FROM indexes WHERE pending > 0 OR slot = ?"
    row: Row | None = tx.row(f"{sql} ORDER BY pending LIMIT 1", (DROPPED,))
    return row


def step(tx: Tx, limits: Limits) -> None:
    """Do a little of the building or removing that is outstanding."""
    tx.require_exclusive()
    if not (row := unfinished(tx)):
        return
    index, slot, spec, pending, arrays = row
    if slot == DROPPED:
        sql = "SELECT equal, ordered, ver FROM entries WHERE idx = ? ORDER BY 1, 2, 3 LIMIT ?"
        if some := tx.rows(sql, (index, limits.index_step_records)):
            sql = "DELETE FROM entries WHERE idx = ? AND (equal, ordered, ver) <= (?, ?, ?)"
            tx.execute(sql, (index, *some[-1]))
        else:
            tx.execute("DELETE FROM indexes WHERE id = ?", (index,))
        return
    sql = f"SELECT seq FROM records r WHERE {in_slot('seq')} AND seq <= ? ORDER BY seq DESC"
    after = tx.value(f"{sql} LIMIT 1 OFFSET ?", (slot, pending, limits.index_step_records)) or 0
    _add_entries(tx, slot, Index(index, bool(arrays)), spec, after, pending)
    tx.execute("UPDATE indexes SET pending = ? WHERE id = ?", (after, index))


def _add_entries(tx: Tx, slot: int, index: Index, spec: str, after: int, upto: int) -> None:
    insert, note_arrays, params = _statements(tx.dialect, spec)
    params = {**params, "idx": index.id, "slot": slot, "after": after, "upto": upto}
    tx.send(insert, params)
    if not index.arrays and tx.value(note_arrays, params):
        tx.execute("UPDATE indexes SET arrays = 1 WHERE id = ?", (index.id,))


@cached(256)
def _statements(dialect: Dialect, text: str) -> tuple[str, str, dict[str, object]]:
    spec = msgspec.json.decode(text, type=Spec)
    sql = Sql(dialect)
    source = "records r"
    equal = ordered = sql.literal(None)
    if spec.equal:
        table, element = dialect.each(spec.equal, sql.bind, spread=True)
        source, equal = f"records r CROSS JOIN {table}", dialect.key(element, clipped=True)
    if spec.ordered:
        ordered = sql.sort_key(spec.ordered, descending=spec.descending, clipped=True)
    rows = f"{in_slot('seq', ':slot')} AND r.seq > :after AND r.seq <= :upto AND r.deleted = 0"
    direct = " AND ".join(dialect.direct(path, sql.bind) for path in (spec.equal, spec.ordered))
    return (
        f"INSERT INTO entries SELECT :idx, {equal}, {ordered}, r.ver FROM {source} WHERE {rows}"
        " ON CONFLICT DO NOTHING",
        f"SELECT 1 FROM records r WHERE {rows} AND NOT ({direct}) LIMIT 1",
        sql.params,
    )
