"""The replies to writes that came with a `once` key, which a repeated write gets again."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

from anyrt.protocol.wire import OTHER_WRITE, Once, Reply, WireError
from anyrt.store.data.records import Session

KEPT_S = 7 * 86400

# A run that was cut off repeats the writes that its saved trace lacks, however late it goes on.
# The trace of a parked run lacks none.
_MAY_COME_AGAIN = """EXISTS (SELECT 1 FROM runs WHERE id = replies.run
    AND (state = 'running' OR state = 'waiting' AND waits_for IS NULL))"""


class Row(NamedTuple):
    once: str
    at: float
    status: int
    body: str
    run: str | None = None
    digest: str | None = None


def first(
    session: Session, once: Once, expect: Callable[[], None], write: Callable[[], Reply]
) -> Reply:
    """The reply that the key got before, or else that of `write`.

    `expect` is called once the key is locked, so that its hints travel with the look at the key.
    """
    if isinstance(once, str):
        name, run, digest = once, None, None
    else:
        name, run, digest = f"{once.run}:{once.seq}", once.run, once.digest
    tx, key = session.tx, hashlib.blake2b(name.encode(errors="replace"), digest_size=16).hexdigest()
    tx.lock(f"once {key}")
    expect()
    if row := tx.row("SELECT status, body, digest FROM replies WHERE once = ?", (key,)):
        if row[2] not in (None, digest):
            message = "before it was cut off, the run made another write at this point"
            raise WireError(OTHER_WRITE, "request.other_write", message)
        return Reply(row[0], row[1].encode())
    reply = write()
    kept = (key, session.now, reply.status, reply.body.decode(), run, digest)
    tx.send("INSERT INTO replies VALUES (?, ?, ?, ?, ?, ?)", kept)
    return reply


def expire_some(session: Session, most: int) -> int:
    """Returns how many went."""
    old = f"SELECT once FROM replies WHERE at < ? AND NOT {_MAY_COME_AGAIN} LIMIT {most}"
    sql = f"DELETE FROM replies WHERE once IN ({old})"
    return session.tx.execute(sql, (session.now - KEPT_S,)).rowcount
