"""Runs that must stay on one device."""

from anyrt.run_queue.entries import DUE, lock_tree
from anyrt.store.engines.db import Tx

_TREE = """WITH RECURSIVE tree (id) AS (
    SELECT id FROM runs WHERE id = :run
    UNION ALL SELECT runs.id FROM tree JOIN runs ON parent = tree.id
) SELECT id FROM tree"""


def pin_of(tx: Tx, run_id: str) -> str | None:
    pin: str | None = tx.value("SELECT pin FROM runs WHERE id = ?", (run_id,))
    return pin


def repin(tx: Tx, run_id: str, pin: str | None) -> None:
    """Tie the run and its descendants to another device, or to none. One under way goes on."""
    lock_tree(tx, run_id)
    tx.execute(f"UPDATE runs SET pin = :pin WHERE id IN ({_TREE})", {"run": run_id, "pin": pin})
    tx.notify(DUE)
