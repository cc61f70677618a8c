"""Remove what the database keeps of runs that have ended.

Every search goes by an index of the ended runs, so runs that are queued or parked cost nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

from anyrt.run_queue.files import SPILLS, TRACE
from anyrt.store.engines.db import Tx
from anyrt.store.sql.builder import Sql

PAGE = 200  # runs or blobs to a transaction
ROW_LIFE_S = 86400  # at least, for a run that an idempotency key, a trigger or a chat stands for

# Of the run `r`: it has not ended, or one that has not ended may still ask for its result.
_IS_NEEDED = """(r.state <> 'ended'
    OR EXISTS (SELECT 1 FROM runs WHERE id IN (r.parent, r.root) AND state <> 'ended')
    OR EXISTS (SELECT 1 FROM runs WHERE awaits IS NOT NULL AND awaits = r.id))"""
_AFTER = """FROM runs r WHERE ended_at IS NOT NULL AND space = :space
    AND (ended_at, id) > (:ended_at, :id)"""
_IS_UNUSED = "used_at < :before AND NOT EXISTS (SELECT 1 FROM run_blobs WHERE hash = blobs.hash)"


class Place(NamedTuple):
    """In the order in which runs ended."""

    ended_at: float = 0
    id: str = ""


class Expired(NamedTuple):
    place: Place
    keeps_row: bool
    is_child: bool


def needed(tx: Tx, run_ids: Sequence[str]) -> list[str]:
    """Those whose traces and blobs must stay."""
    sql = Sql(tx.dialect)
    query = f"SELECT id FROM runs r WHERE {sql.among('id', run_ids)} AND {_IS_NEEDED}"
    return [run_id for (run_id,) in tx.rows(query, sql.params)]


def expired(
    tx: Tx, space: str, after: Place, *, chats_before: float, jobs_before: float, now: float
) -> list[Expired]:
    """The next runs that ended before these times. One keeps its row until its children's go."""
    keeps_row = (
        "(ended_at > :day_ago AND (key IS NOT NULL OR origin IN ('trigger', 'chat')))"
        " OR EXISTS (SELECT 1 FROM runs WHERE parent IS NOT NULL AND parent = r.id)"
    )
    times = {"chats": chats_before, "jobs": jobs_before, "day_ago": now - ROW_LIFE_S}
    rows = tx.rows(
        f"SELECT ended_at, id, {keeps_row}, parent IS NOT NULL {_AFTER} AND ended_at < :either"
        " AND (origin = 'chat' AND ended_at < :chats OR origin <> 'chat' AND ended_at < :jobs)"
        f" AND NOT {_IS_NEEDED} ORDER BY ended_at, id LIMIT {PAGE}",
        after._asdict() | times | {"space": space, "either": max(chats_before, jobs_before)},
    )
    return [Expired(Place(*row[:2]), bool(row[2]), bool(row[3])) for row in rows]


def sizes_before(tx: Tx, space: str, before: Place) -> list[tuple[Place, int]]:
    """The runs that ended before that one, last first, with the bytes that they hold here."""
    rows = tx.rows(
        "SELECT ended_at, id, (SELECT sum(length(data)) FROM run_files WHERE run = r.id),"
        " (SELECT sum(length(payload)) FROM signals WHERE run = r.id),"
        " (SELECT sum(size) FROM run_blobs JOIN blobs USING (hash) WHERE run = r.id)"
        f" {_AFTER.replace('>', '<')} ORDER BY ended_at DESC, id DESC LIMIT {10 * PAGE}",
        before._asdict() | {"space": space},
    )
    return [(Place(*row[:2]), int(sum(filter(None, row[2:])))) for row in rows]


def journaled(tx: Tx, space: str, after: Place) -> list[tuple[Place, int]]:
    """The next ended runs whose traces are here, with the length of each."""
    rows = tx.rows(
        f"SELECT ended_at, id, saved {_AFTER}"
        f" AND EXISTS (SELECT 1 FROM run_files WHERE run = r.id AND name = '{TRACE}')"
        f" ORDER BY ended_at, id LIMIT {PAGE}",
        after._asdict() | {"space": space},
    )
    return [(Place(ended_at, run_id), saved) for ended_at, run_id, saved in rows]


def drop_journals(tx: Tx, run_ids: Sequence[str]) -> None:
    """Remove the runs' traces, and let go of the blobs of those that are not needed."""
    _delete(tx, "run_files", "run", run_ids, f"name IN ('{TRACE}', '{SPILLS}')")
    _delete(tx, "run_blobs", "run", sorted({*run_ids}.difference(needed(tx, run_ids))))


def drop_runs(tx: Tx, run_ids: Sequence[str]) -> None:
    for table in ("run_files", "run_blobs", "signals", "questions"):
        _delete(tx, table, "run", run_ids)
    _delete(tx, "runs", "id", run_ids)


def unused_blobs(tx: Tx, before: float) -> list[str]:
    """Those that no run holds, and that none has used since `before`."""
    sql = f"SELECT hash FROM blobs WHERE {_IS_UNUSED}"
    return [hash_ for (hash_,) in tx.rows(sql, {"before": before})]


def unfinished_blobs(tx: Tx) -> set[str]:
    """Those that are being uploaded, or whose upload was cut short."""
    sql = "SELECT hash FROM blob_parts p WHERE start = 0 AND NOT EXISTS"
    return {hash_ for (hash_,) in tx.rows(f"{sql} (SELECT 1 FROM blobs WHERE hash = p.hash)")}


def drop_blob(tx: Tx, hash_: str, before: float) -> None:
    """Unless it has been used meanwhile."""
    blob = {"hash": hash_, "before": before}
    tx.execute(f"DELETE FROM blobs WHERE hash = :hash AND {_IS_UNUSED}", blob)
    if tx.value("SELECT 1 FROM blobs WHERE hash = ?", (hash_,)) is None:
        tx.execute("DELETE FROM blob_parts WHERE hash = ?", (hash_,))


def _delete(tx: Tx, table: str, column: str, values: Sequence[str], only: str = "TRUE") -> None:
    if values:
        sql = Sql(tx.dialect)
        tx.execute(f"DELETE FROM {table} WHERE {sql.among(column, values)} AND {only}", sql.params)
