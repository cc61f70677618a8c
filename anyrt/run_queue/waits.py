"""How a run says what it waits for, and how it is woken when that happens.

A run `awaits` one name: that of a signal, or the id of a question, a run or a batch. It looks for
the thing and notes the name in one transaction, under a lock that whoever makes the thing happen
also takes. So no wake is lost, whether the run is parked by then or still under way.
"""

from collections.abc import Sequence
from typing import NamedTuple

from anyrt.protocol.values import Object, encode
from anyrt.run_queue.entries import DUE, TakenOver
from anyrt.store.engines.db import Tx
from anyrt.store.sql.builder import Sql


class Caller(NamedTuple):
    """One call of an effect, by a run that this device holds."""

    run_id: str
    token: str
    seq: int  # the number of the call's record, which is the same after a resume


def begin(tx: Tx, caller: Caller, awaits: str | None, waits_for: Object | None) -> None:
    """Lock the caller's row, and note what it waits for. Raises `TakenOver`."""
    if not tx.execute(
        "UPDATE runs SET awaits = ?, waits_for = ?, wake_at = NULL WHERE id = ? AND token = ?",
        (awaits, waits_for and encode(waits_for).decode(), caller.run_id, caller.token),
    ).rowcount:
        raise TakenOver


def finish(tx: Tx, caller: Caller) -> None:
    """The same, for a caller that waits for nothing."""
    begin(tx, caller, None, None)


def wake(tx: Tx, awaited: Sequence[str]) -> None:
    sql = Sql(tx.dialect)
    which = f"awaits IS NOT NULL AND {sql.among('awaits', awaited)}"
    if tx.execute(f"UPDATE runs SET wake_at = 0 WHERE {which}", sql.params).rowcount:
        tx.notify(DUE)
