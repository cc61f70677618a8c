"""A run's row in the table `runs`, and the ways to read it.

    held ──► queued ──► running ──► ended
                         ▲   │
                         │   ▼
                        waiting ──► stopping ──► running

- `held`: a child of a `map` whose turn has not come. `queued`: it has never begun.
- `running`: the `device` that knows the `token` has it. Every write for the run checks the token,
  so a device that has lost it can change nothing. `saved` is the length of its trace here.
- `waiting`: it has begun and no device has it. It is due at `wake_at`: 0 for at once, and null for
  only when what it `awaits` happens. `device` is the last that had it.
- `stopping`: the same, but whoever takes it only writes the end of its trace.

A run and its descendants form a tree. A write that touches several of its rows first locks the row
of the `root`, so such writes take turns.
"""

import secrets
from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Raw, Struct

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, decode
from anyrt.store.engines.db import Row, Tx
from anyrt.store.sql.builder import Sql
from anyrt.traces.records import Origin

State: TypeAlias = Literal["held", "queued", "running", "waiting", "stopping", "ended"]

# What `Database.follow` hears of.
DUE = "runs"  # a run can be claimed, or one that is running has news
ENDED = "ended"  # a run that someone watches has ended or been parked

MOST_AT_ONCE = 5000  # ids in one statement


class Refused(AnyrtError):
    """The queue cannot do what was asked. Branch on `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class TakenOver(Refused):
    def __init__(self) -> None:
        super().__init__("taken_over", "another device has taken this run over")


def unknown_run(run_id: str) -> Refused:
    return Refused("unknown_run", f"there is no run {run_id[:80]!r} that can wait or be waited for")


class Submission(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """All that it takes to start a run."""

    run_id: str
    space: str
    origin: Origin
    program: str
    args: Raw
    source: str | None = None
    limits: Object = {}
    context: Object = {}
    title: str | None = None
    trigger_id: str | None = None


class Entry(Struct, frozen=True):
    id: str
    state: State
    origin: Origin
    program: str
    title: str | None
    trigger_id: str | None
    created_at: float
    device: str | None
    saved: int
    wake_at: float | None
    stop: Literal["soft", "hard"] | None  # someone has asked for that
    root: str
    parent: str | None
    batch: str | None  # the `map` that made it
    ended_at: float | None
    status: str | None  # once it has ended: ok, error or interrupted
    waits_for: Object | None  # `{kind, until}` and what that kind adds; also when waiting in place

    @property
    def is_parked(self) -> bool:
        return self.state == "waiting" and self.waits_for is not None


COLUMNS = ", ".join(field.name for field in msgspec.structs.fields(Entry))


def new_token() -> str:
    """Random, since a counter could repeat after the database has lost its latest commits."""
    return secrets.token_hex(8)


def entry_of(row: Row) -> Entry:
    *columns, waits_for = row
    return Entry(*columns, waits_for and decode(waits_for))  # type: ignore[call-arg]


def find(tx: Tx, run_id: str, *, lock: bool = False) -> Entry | None:
    if "\0" in run_id:  # which PostgreSQL cannot even be asked for
        return None
    sql = f"SELECT {COLUMNS} FROM runs WHERE id = ? {tx.dialect.for_update if lock else ''}"
    row = tx.row(sql, (run_id,))
    return entry_of(row) if row else None


def get(tx: Tx, run_id: str, *, lock: bool = False) -> Entry:
    if (entry := find(tx, run_id, lock=lock)) is None:
        raise unknown_run(run_id)
    return entry


def find_all(tx: Tx, run_ids: Sequence[str]) -> list[Entry]:
    entries: list[Entry] = []
    for start in range(0, len(run_ids), MOST_AT_ONCE):
        sql = Sql(tx.dialect)
        among = sql.among("id", run_ids[start : start + MOST_AT_ONCE])
        entries += map(entry_of, tx.rows(f"SELECT {COLUMNS} FROM runs WHERE {among}", sql.params))
    return entries


def lock_tree(tx: Tx, run_id: str) -> Entry:
    """Wait for the turn to change the run's tree, and give the run as it is then."""
    if tx.dialect.for_update:
        for which in ("(SELECT root FROM runs WHERE id = ?)", "?"):
            tx.send(
                f"SELECT 1 FROM runs WHERE id = {which} FOR UPDATE", (run_id.replace("\0", ""),)
            )
    return get(tx, run_id)


def any_unended(tx: Tx) -> bool:
    sql = "SELECT 1 FROM runs WHERE state IN ('queued', 'running', 'waiting') LIMIT 1"
    return tx.value(sql) is not None
