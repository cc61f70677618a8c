"""What the database keeps for a run beside its row, as named files that only grow."""

from collections.abc import Iterable, Mapping

from anyrt.protocol.values import Object, encode
from anyrt.run_queue.entries import TakenOver
from anyrt.store.engines.db import Row, Tx

REQUEST = "request"  # a `Submission`
TRACE = "trace"
SPILLS = "spills"
ENVELOPE = "envelope"
OUTCOME = "outcome"  # what else its device knew of how it ended


def interrupted(run_id: str, message: str) -> Object:
    """The envelope of a run that no worker ended."""
    error = {"type": "Interrupted", "message": message}
    spent = {"durationMs": 0, "fuelUsed": 0}
    return {"status": "interrupted", "value": None, "error": error, "traceRef": run_id, **spent}


def add(tx: Tx, parts: Iterable[Row]) -> None:
    """Each part is (run, name, start, data)."""
    tx.insert("run_files (run, name, start, data)", parts)


def read(tx: Tx, run_id: str, name: str, start: int = 0) -> bytes:
    """From `start` on, which must be a length that the file once had."""
    sql = "SELECT data FROM run_files WHERE run = ? AND name = ? AND start >= ? ORDER BY start"
    return b"".join(data for (data,) in tx.rows(sql, (run_id, name, start)))


def envelope(tx: Tx, run_id: str) -> bytes:
    """Of a run that has ended."""
    return read(tx, run_id, ENVELOPE) or encode(
        interrupted(run_id, "the run was stopped before it began")
    )


def lengths(tx: Tx, run_id: str) -> dict[str, int]:
    sql = "SELECT name, sum(length(data)) FROM run_files WHERE run = ? GROUP BY name"
    return {name: int(length) for name, length in tx.rows(sql, (run_id,))}


def append(
    tx: Tx, run_id: str, token: str, starts: Mapping[str, int], tails: Mapping[str, bytes]
) -> bool:
    """Add to the trace and its spills. False if the trace here does not end at its `start`."""
    ours = {"run": run_id, "token": token, "start": starts[TRACE]}
    grow = "UPDATE runs SET saved = saved + :more WHERE id = :run AND token = :token"
    if not tx.execute(f"{grow} AND saved = :start", ours | {"more": len(tails[TRACE])}).rowcount:
        if tx.value("SELECT 1 FROM runs WHERE id = ? AND token = ?", (run_id, token)) is None:
            raise TakenOver
        return False
    add(tx, ((run_id, name, starts[name], tail) for name, tail in tails.items() if tail))
    return True
