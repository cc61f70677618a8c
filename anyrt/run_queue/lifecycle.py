"""The changes of a run's state. `entries` has the states and the rule for locks."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyrt.protocol.values import Object, encode
from anyrt.run_queue import blobs, files, questions
from anyrt.run_queue.entries import (
    COLUMNS,
    DUE,
    ENDED,
    MOST_AT_ONCE,
    Entry,
    Refused,
    State,
    Submission,
    entry_of,
    find,
    lock_tree,
    new_token,
)
from anyrt.run_queue.waits import wake
from anyrt.store.engines.db import Row, Tx
from anyrt.store.sql.builder import Sql
from anyrt.traces.records import RESUMABLE, Origin
from anyrt.traces.writer import blob_hashes

LABEL_CHARS = 200
MAX_QUEUED = 10_000  # background runs; the other kinds have limits of their own
CLAIMABLE: tuple[State, ...] = ("stopping", "waiting", "queued")  # in the order they are served

_FOR_DEVICE = "space = :space AND (pin IS NULL OR pin = :device OR state = 'stopping')"
_EARLIEST = "SELECT " + ", ".join(
    f"(SELECT wake_at FROM runs WHERE state = '{state}' AND origin = '{origin}'"
    f" AND wake_at IS NOT NULL AND {_FOR_DEVICE} ORDER BY wake_at LIMIT 1)"
    for state in CLAIMABLE
    for origin in RESUMABLE
)
_DESCENDANTS = """WITH RECURSIVE tree (id, state) AS (
    SELECT id, state FROM runs WHERE parent = ?
    UNION ALL SELECT runs.id, runs.state FROM tree JOIN runs ON runs.parent = tree.id
) SELECT id FROM tree WHERE state <> 'ended'"""
_MAPPED = "SELECT id FROM runs WHERE parent = ? AND batch IS NOT NULL AND state <> 'ended'"
_WATCHED = "SELECT watched FROM runs WHERE id = ?"
# The run's token, and whether its end concerns any other row or device.
_TIES = """SELECT token, watched IS NOT NULL OR batch IS NOT NULL
    OR EXISTS (SELECT 1 FROM runs WHERE parent IS NOT NULL AND parent = r.id)
    OR EXISTS (SELECT 1 FROM runs WHERE awaits IS NOT NULL AND awaits = r.id)
    OR EXISTS (SELECT 1 FROM questions WHERE run = r.id)
    FROM runs r WHERE id = ?"""


class Key(NamedTuple):
    """An idempotency key, and a hash of the request that came with it."""

    key: str
    digest: str


class Holder(NamedTuple):
    device: str
    token: str


class Running(NamedTuple):
    id: str
    origin: Origin
    device: str
    token: str
    stop: str | None
    wake_at: float | None  # set if what it waits for in place has happened


class Survey(NamedTuple):
    running: list[Running]  # on all devices
    earliest: dict[tuple[State, Origin], float]  # when the first that a device may claim is due


def new_row(run: Submission) -> Object:
    """The columns of a run that is queued and has no parent."""
    now = time.time()
    return {
        "id": run.run_id,
        "space": run.space,
        "state": "queued",
        "origin": run.origin,
        "program": _label(run.program),
        "title": run.title and _label(run.title),
        "trigger_id": run.trigger_id,
        "created_at": now,
        "wake_at": now,
        "root": run.run_id,
        "depth": 0,
    }


def add_requests(tx: Tx, runs: Sequence[Submission]) -> None:
    files.add(tx, ((run.run_id, files.REQUEST, 0, encode(run)) for run in runs))
    for run in runs:
        blobs.hold(tx, run.run_id, blob_hashes(bytes(run.args)))


def add(
    tx: Tx,
    run: Submission,
    holder: Holder | None = None,
    key: Key | None = None,
    pin: str | None = None,
) -> tuple[str, str | None]:
    """Queue a run, or give it to `holder`, unless there is one with its id or its key.

    Returns the id and the token of whichever is in the queue.
    """
    row = new_row(run) | {"pin": pin}
    if key:
        row |= {"key": f"{run.space}/{key.key}", "digest": key.digest}
    if holder:
        row |= {"state": "running", "wake_at": None} | holder._asdict()
    marks = ", ".join(f":{name}" for name in row)
    sql = f"INSERT INTO runs ({', '.join(row)}) VALUES ({marks}) ON CONFLICT DO NOTHING"
    if tx.execute(sql, row).rowcount:
        if run.origin == "background" and not holder:
            _check_queued(tx)
        if run.origin in RESUMABLE:
            add_requests(tx, [run])
        if not holder:
            tx.notify(DUE)
        return run.run_id, holder.token if holder else None
    which, value = ("key", row["key"]) if key else ("id", run.run_id)
    run_id, token, digest = tx.row(
        f"SELECT id, token, digest FROM runs WHERE {which} = ?", (value,)
    )
    if key and digest != key.digest:
        raise Refused("key_reused", f"this idempotency key began {run_id}, with another request")
    return run_id, token


def _check_queued(tx: Tx) -> None:
    queued = "SELECT 1 FROM runs WHERE state = 'queued' AND origin = 'background'"
    if tx.value(f"{queued} ORDER BY wake_at LIMIT 1 OFFSET {MAX_QUEUED}"):
        raise Refused("too_many", f"{MAX_QUEUED:,} background runs are queued; try again shortly")


def survey(tx: Tx, space: str, device: str) -> Survey:
    sql = f"SELECT {', '.join(Running._fields)} FROM runs WHERE state = 'running' AND space = ?"
    # PostgreSQL then walks the index, and marks old entries so that it need not read them again.
    sql += " ORDER BY created_at"
    tx.expect(sql, (space,))
    lanes = [(state, origin) for state in CLAIMABLE for origin in RESUMABLE]
    earliest = zip(lanes, tx.row(_EARLIEST, {"space": space, "device": device}), strict=True)
    due = {lane: at for lane, at in earliest if at is not None}
    return Survey(list(map(Running._make, tx.rows(sql, (space,)))), due)


def claim(
    tx: Tx, space: str, device: str, wanted: Mapping[tuple[State, Origin], int], due_by: float
) -> list[tuple[Entry, str]]:
    """Take up to so many of each kind that are due. Gives each as it was, with its new token."""
    claimed: list[tuple[Entry, str]] = []
    for (state, origin), most in wanted.items():
        due = "" if state == "queued" else "AND wake_at <= :due_by"  # clocks differ
        rows = tx.rows(
            f"SELECT {COLUMNS} FROM runs WHERE state = :state AND origin = :origin {due}"
            f" AND {_FOR_DEVICE} ORDER BY wake_at LIMIT {most} {tx.dialect.skip_locked}",
            {"state": state, "origin": origin, "space": space, "device": device, "due_by": due_by},
        )
        claimed += [(entry_of(row), new_token()) for row in rows]
    for entry, token in claimed:
        tx.send(
            "UPDATE runs SET state = 'running', device = ?, token = ?, wake_at = NULL,"
            " awaits = NULL, waits_for = NULL WHERE id = ?",
            (device, token, entry.id),
        )
    return claimed


def release(tx: Tx, run_id: str, token: str, waits_for: Object | None = None) -> bool:
    """Park the run until what it `waits_for`; with None, let any device go on with it at once."""
    until = waits_for["until"] if waits_for else 0
    released = tx.execute(
        "UPDATE runs SET token = NULL, waits_for = ?,"
        " state = CASE WHEN stop IS NULL THEN 'waiting' ELSE 'stopping' END,"
        " wake_at = CASE WHEN stop IS NULL THEN coalesce(wake_at, ?) ELSE 0 END"
        " WHERE id = ? AND token = ?",
        (waits_for and encode(waits_for).decode(), until, run_id, token),
    ).rowcount
    if released:
        wake_at, watched = tx.row("SELECT wake_at, watched FROM runs WHERE id = ?", (run_id,))
        if wake_at is not None:
            tx.notify(DUE)
        if watched:
            tx.notify(ENDED)
    return released > 0


def end(tx: Tx, run_id: str, token: str, envelope: Object, outcome: Object | None = None) -> bool:
    """Keep how the run ended, and do all that follows for other runs.

    Stopping a run stops all its descendants. However it ends, so do the children of its `map`.
    """
    tx.expect(_TIES, (run_id,))
    tx.expect_now()
    try:
        entry, status = lock_tree(tx, run_id), envelope["status"]
    except Refused:
        return False
    held_with, has_ties = tx.row(_TIES, (run_id,))
    if held_with != token:
        return False
    tx.send(
        "UPDATE runs SET state = 'ended', ended_at = ?, status = ?, token = NULL, wake_at = NULL,"
        " awaits = NULL, waits_for = NULL WHERE id = ?",
        (tx.now(), status, run_id),
    )
    parts: list[Row] = [(run_id, files.ENVELOPE, 0, encode(envelope))]
    files.add(tx, [*parts, (run_id, files.OUTCOME, 0, encode(outcome))] if outcome else parts)
    if not has_ties:
        return True
    orphans = _DESCENDANTS if entry.stop or status == "interrupted" else _MAPPED
    for query in (orphans, _WATCHED):
        tx.expect(query, (run_id,))
    questions.close_all(tx, run_id)
    _stop_all(tx, [child for (child,) in tx.rows(orphans, (run_id,))], "hard")
    _after_end(tx, entry)
    return True


def stop(tx: Tx, run_id: str, *, hard: bool) -> bool:
    """Whether there was a run to stop. Only one that is under way can be stopped softly."""
    if find(tx, run_id) is None or (entry := lock_tree(tx, run_id)).state == "ended":
        return False
    _stop_all(tx, [run_id], "hard" if hard or entry.stop == "hard" else "soft")
    if entry.state in ("held", "queued"):
        _after_end(tx, entry)
    return True


def stop_every(tx: Tx) -> None:
    """For a store that no device has open."""
    unended = tx.rows("SELECT id FROM runs WHERE state <> 'ended'")
    _stop_all(tx, [run_id for (run_id,) in unended], "hard")


def watch(tx: Tx, run_id: str) -> Entry | None:
    """Have every device told when the run ends or is parked, and give it as it is now."""
    tx.send("UPDATE runs SET watched = 1 WHERE id = ? AND watched IS NULL", (run_id,))
    return find(tx, run_id)


def ended_since(tx: Tx, since: float) -> tuple[float, list[str]]:
    """The database's time, and the watched runs that have ended after `since` by its clock."""
    sql = "SELECT id FROM runs WHERE watched IS NOT NULL AND ended_at > ?"
    return tx.now(), [run_id for (run_id,) in tx.rows(sql, (since,))]


def _stop_all(tx: Tx, run_ids: Sequence[str], how: str) -> None:
    """One that has never begun ends here, with no trace. The rest are ended by a device."""
    unbegun = "state IN ('held', 'queued')"
    for start in range(0, len(run_ids), MOST_AT_ONCE):
        some, sql = run_ids[start : start + MOST_AT_ONCE], Sql(tx.dialect)
        tx.execute(
            f"UPDATE runs SET stop = {sql.bind(how)},"
            f" ended_at = CASE WHEN {unbegun} THEN {sql.bind(tx.now())} ELSE ended_at END,"
            f" status = CASE WHEN {unbegun} THEN 'interrupted' END,"
            " wake_at = CASE WHEN state = 'waiting' THEN 0 ELSE wake_at END,"
            f" state = CASE WHEN {unbegun} THEN 'ended' WHEN state = 'waiting' THEN 'stopping'"
            f" ELSE state END WHERE {sql.among('id', some)} AND state <> 'ended'",
            sql.params,
        )
        wake(tx, some)
        tx.notify(DUE)
        tx.notify(ENDED)


def _after_end(tx: Tx, entry: Entry) -> None:
    """`entry` is the run as it was before it ended."""
    awaited = [entry.id]
    if entry.batch:
        siblings = "SELECT id FROM runs WHERE batch = ? AND state"
        following = tx.value(f"{siblings} = 'held' ORDER BY place LIMIT 1", (entry.batch,))
        if following and entry.state != "held":
            sql = "UPDATE runs SET state = 'queued', wake_at = ? WHERE id = ?"
            tx.send(sql, (time.time(), following))
            tx.notify(DUE)
        elif not following and batch_has_ended(tx, entry.batch):
            awaited.append(entry.batch)
    wake(tx, awaited)
    if tx.value(_WATCHED, (entry.id,)):
        tx.notify(ENDED)


def batch_has_ended(tx: Tx, batch: str) -> bool:
    unended = "state IN ('held', 'queued', 'running', 'waiting', 'stopping')"
    return tx.value(f"SELECT 1 FROM runs WHERE batch = ? AND {unended} LIMIT 1", (batch,)) is None


def _label(text: str) -> str:
    return text[:LABEL_CHARS].replace("\0", "\ufffd")
