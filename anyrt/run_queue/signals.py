"""Signals: named messages to one run. Each is received once, in the order they were sent."""

import re

from anyrt.protocol.values import Object
from anyrt.run_queue import blobs, waits
from anyrt.run_queue.entries import Refused, get
from anyrt.run_queue.waits import Caller
from anyrt.store.engines.db import Tx
from anyrt.traces.writer import blob_hashes

MAX_PAYLOAD_BYTES = 2**20
MAX_UNREAD = 10_000  # for one run
_NAME = re.compile(r"[^\x00-\x1f]{1,200}")


def check(name: str, payload: bytes = b"") -> None:
    if not _NAME.fullmatch(name):
        raise Refused("invalid", "a signal's name has 1 to 200 characters, on one line")
    if len(payload) > MAX_PAYLOAD_BYTES:
        most = MAX_PAYLOAD_BYTES >> 20
        raise Refused("too_large", f"a signal's payload is at most {most} MiB; send a blob")


def send(tx: Tx, run_id: str, name: str, payload: bytes, once: str | None = None) -> None:
    """`payload` is JSON. Of the signals to one run with the same `once`, only the first is sent."""
    check(name, payload)
    entry = get(tx, run_id, lock=True)
    sql = "SELECT name, payload FROM signals WHERE run = ? AND once = ?"
    if once and (sent := tx.row(sql, (run_id, once))):
        if sent != (name, payload.decode()):
            raise Refused("key_reused", "this idempotency key was used for another signal")
        return
    if entry.state == "ended":
        raise Refused("run_ended", f"{run_id} has ended, and takes no more signals")
    place = (tx.value("SELECT max(place) FROM signals WHERE run = ?", (run_id,)) or 0) + 1
    unread = "SELECT count(*) FROM signals WHERE run = ? AND taken = 0"
    if place > MAX_UNREAD and tx.value(unread, (run_id,)) >= MAX_UNREAD:
        raise Refused("too_many", f"{run_id} has {MAX_UNREAD:,} signals that it has not received")
    row = run_id, place, name, once, payload.decode()
    tx.insert("signals (run, place, name, once, payload)", [row])
    blobs.hold(tx, run_id, blob_hashes(payload))
    waits.wake(tx, [f"{run_id}/{name}"])


def receive(tx: Tx, caller: Caller, name: str, waits_for: Object | None) -> bytes | None:
    """The payload for this call, the same however often it is made.

    If there is none yet, the run is woken when one comes, unless `waits_for` is None.
    """
    run_id = caller.run_id
    waits.begin(tx, caller, f"{run_id}/{name}" if waits_for else None, waits_for)
    first = (
        "SELECT place, payload FROM signals WHERE run = ? AND taken = ? AND name = ?"
        " ORDER BY place LIMIT 1"
    )
    found = tx.row(first, (run_id, caller.seq, name)) or tx.row(first, (run_id, 0, name))
    if found is None:
        return None
    sql = "UPDATE signals SET taken = ? WHERE run = ? AND place = ?"
    tx.execute(sql, (caller.seq, run_id, found[0]))
    waits.finish(tx, caller)
    return str(found[1]).encode()
