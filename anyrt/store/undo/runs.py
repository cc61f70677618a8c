"""The runs that can be undone, and undoing or forgetting some of them."""

from collections.abc import Sequence
from typing import NamedTuple

from anyrt.store.data.keeping import SIZE
from anyrt.store.data.records import Session
from anyrt.store.engines.db import Tx
from anyrt.store.sql.builder import Sql
from anyrt.store.undo.applying import apply
from anyrt.store.undo.plan import Plan


class Kept(NamedTuple):
    """Of a run and those that it started."""

    run: str
    at: float  # of the last write
    writes: int
    chars: int
    program: str


def listing(tx: Tx, limit: int, run: str = "") -> list[Kept]:
    """Those that wrote last come first. With a `run`, only its family's writes count."""
    sql = Sql(tx.dialect)
    return _trees(tx, sql, sql.among("run", family(tx, [run])) if run else "TRUE", limit)


def triggered_by(tx: Tx, triggers: Sequence[str], since: float, limit: int) -> list[Kept]:
    """The runs of these triggers that have not ended, and those that have written."""
    sql = Sql(tx.dialect)
    theirs = sql.among("trigger_id", triggers)
    unended = tx.rows(
        f"SELECT id, created_at, 0, 0, program FROM runs WHERE {theirs} AND state <> 'ended'",
        sql.params,
    )
    which = f"tree IN (SELECT tree FROM undo_runs WHERE {theirs} AND at >= {sql.bind(since)})"
    found = [*map(Kept._make, unended), *_trees(tx, sql, which, limit)]
    return list({each.run: each for each in found}.values())[:limit]


def family(tx: Tx, runs: Sequence[str]) -> list[str]:
    """The runs and their descendants. The queue knows those that have written nothing."""
    found, parents = dict.fromkeys(runs), list(runs)
    while parents:
        sql = Sql(tx.dialect)
        rows = tx.rows(
            f"SELECT id FROM runs WHERE {sql.among('parent', parents)}"
            f" UNION SELECT run FROM undo_runs WHERE {sql.among('parent', parents)}"
            f" UNION SELECT run FROM undo_runs WHERE {sql.among('tree', parents)}",
            sql.params,
        )
        parents = [run for (run,) in rows if run not in found]
        found |= dict.fromkeys(parents)
    return list(found)


def states(tx: Tx, runs: Sequence[str]) -> dict[str, bool]:
    """For each of the runs that has written or was undone, whether it was undone."""
    sql = Sql(tx.dialect)
    rows = tx.rows(f"SELECT run, undone FROM undo_runs WHERE {sql.among('run', runs)}", sql.params)
    return {run: bool(undone) for run, undone in rows}


def undo(plan: Plan, runs: Sequence[str]) -> None:
    """Apply the runs' plan, and refuse their writes from now on. What it leaves stays kept."""
    session, tx = plan.session, plan.session.tx
    apply(plan)
    # Rows are marked, so that the many that go can do so in one statement.
    for slot, changes in plan.changes.items():
        for change in changes.values():
            for step in change.steps[len(change.versions) - 1 :]:
                sql = "UPDATE undo_records SET seq = -seq WHERE slot = ? AND id = ? AND seq = ?"
                tx.send(sql, (slot.id, change.id, step.seq))
    ours = Sql(tx.dialect)
    which = ours.among("run", runs)
    tx.send(f"DELETE FROM undo_records WHERE {which} AND seq > 0", ours.params)
    tx.send(f"UPDATE undo_records SET seq = -seq WHERE {which}", ours.params)
    tx.insert(
        "undo_runs (run, program, tree, at, writes, size)",
        [(run, "", runs[0], session.now, 0, 0) for run in runs],
        "ON CONFLICT (run) DO NOTHING",
    )
    size = f"SELECT {SIZE} FROM undo_records k WHERE k.run = undo_runs.run"
    sql = f"UPDATE undo_runs SET undone = 1, writes = 0, size = ({size}) WHERE {which}"
    tx.send(sql, ours.params)


def forget(session: Session, runs: Sequence[str]) -> None:
    session.tx.lift_timeouts()
    sql = Sql(session.tx.dialect)
    which = sql.among("run", runs)
    session.tx.send(f"DELETE FROM undo_records WHERE {which}", sql.params)
    session.tx.send(
        f"UPDATE undo_runs SET writes = 0, size = 0, written = 0 WHERE {which}", sql.params
    )


def _trees(tx: Tx, sql: Sql, which: str, limit: int) -> list[Kept]:
    rows = tx.rows(
        "SELECT tree, max(at), sum(writes), sum(size),"
        " coalesce(min(CASE WHEN run = tree THEN program END), min(program))"
        f" FROM undo_runs WHERE writes > 0 AND {which} GROUP BY tree"
        f" ORDER BY max(at) DESC LIMIT {sql.bind(limit)}",
        sql.params,
    )
    return [Kept(run, at, int(writes), int(size), name) for run, at, writes, size, name in rows]
