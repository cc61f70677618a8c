"""Child runs, and waiting for other runs to end."""

import hashlib
from collections.abc import Sequence

from anyrt.protocol.values import Object
from anyrt.run_queue import files, lifecycle, waits
from anyrt.run_queue.entries import DUE, Refused, Submission, lock_tree
from anyrt.run_queue.waits import Caller
from anyrt.store.engines.db import Tx

MAX_DEPTH = 8  # generations below the run that began a tree
MAX_DESCENDANTS = 100_000  # of that run
PAGE_BYTES = 4 * 2**20  # of envelopes; a page has at least one


def id_for(caller: Caller, place: int = 0) -> str:
    """The same after a resume, so that no child is started twice."""
    named = f"{caller.run_id}:{caller.seq}:{place}"
    return "run_" + hashlib.sha256(named.encode()).hexdigest()[:16]


def batch_for(caller: Caller) -> str:
    return f"{caller.run_id}:{caller.seq}"


def add(tx: Tx, caller: Caller, runs: Sequence[Submission], concurrency: int | None = None) -> None:
    """Queue the children, unless this call has. With a `concurrency` they are a batch."""
    root = lock_tree(tx, caller.run_id).root
    waits.finish(tx, caller)
    if tx.value("SELECT 1 FROM runs WHERE id = ?", (runs[0].run_id,)):
        return
    depth, pin = tx.row("SELECT depth + 1, pin FROM runs WHERE id = ?", (caller.run_id,))
    if depth > MAX_DEPTH:
        raise Refused("too_deep", f"child runs may be nested {MAX_DEPTH} deep")
    if not tx.execute(
        "UPDATE runs SET descendants = descendants + :more"
        " WHERE id = :root AND descendants + :more <= :most",
        {"root": root, "more": len(runs), "most": MAX_DESCENDANTS},
    ).rowcount:
        most = f"{MAX_DESCENDANTS:,} child runs"
        raise Refused("too_many", f"a run may have {most}, with those that they start")
    family = {"root": root, "parent": caller.run_id, "depth": depth, "pin": pin}
    rows = [lifecycle.new_row(run) | family for run in runs]
    for place, row in enumerate(rows if concurrency else ()):
        row |= {"batch": batch_for(caller), "place": place}
        if concurrency and place >= concurrency:
            row["state"] = "held"
    tx.insert(f"runs ({', '.join(rows[0])})", (tuple(row.values()) for row in rows))
    lifecycle.add_requests(tx, runs)
    tx.notify(DUE)


def result(tx: Tx, caller: Caller, run_id: str, waits_for: Object | None) -> bytes | None:
    """The run's envelope. Before its end, the caller is woken then, unless `waits_for` is None."""
    if run_id == caller.run_id:
        raise Refused("invalid", "a run cannot wait for its own result")
    if (ended := lock_tree(tx, run_id).state == "ended") or waits_for is None:
        waits.finish(tx, caller)
    else:
        waits.begin(tx, caller, run_id, waits_for)
    return files.envelope(tx, run_id) if ended else None


def join(tx: Tx, caller: Caller, waits_for: Object) -> bool:
    """Whether all of this call's batch have ended. If not, the caller is woken when they have."""
    lock_tree(tx, caller.run_id)
    if ended := lifecycle.batch_has_ended(tx, batch_for(caller)):
        waits.finish(tx, caller)
    else:
        waits.begin(tx, caller, batch_for(caller), waits_for)
    return ended


def envelopes(tx: Tx, batch: str, start: int) -> list[bytes]:
    """A page of those of a batch that has ended, in order, from place `start` on."""
    sql = (
        "SELECT id, (SELECT data FROM run_files WHERE run = runs.id AND name = ?) FROM runs"
        " WHERE batch = ? AND state = 'ended' AND place >= ? ORDER BY place"
    )
    page: list[bytes] = []
    size = 0
    for rows in tx.batches(sql, (files.ENVELOPE, batch, start), 16):
        for run_id, data in rows:
            page.append(data or files.envelope(tx, run_id))
            if (size := size + len(page[-1])) > PAGE_BYTES:
                return page
    return page
