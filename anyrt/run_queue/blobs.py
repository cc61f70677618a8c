"""Copy blobs between a device's traces folder and the database."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from functools import partial

from anyrt.run_queue.queue import RunQueue
from anyrt.store.engines.db import Tx, Unavailable
from anyrt.traces.blobs import Blobs

PART_BYTES = 2**20  # each has a transaction of its own, so other writers get their turns
FRESH_S = 3600  # retention must spare a blob for longer than this after its `used_at`


async def upload(queue: RunQueue, blobs: Blobs, hashes: Iterable[str]) -> None:
    """Put those that this device has in the database. `hold` them next, or they will not stay."""
    for hash_ in hashes:
        if await queue.read(_is_fresh, hash_):
            continue
        if await queue.commit(partial(_refresh, hash_=hash_), durable=False):
            continue
        with suppress(KeyError, FileNotFoundError):  # a program may name a blob that is not there
            size = blobs.path(hash_).stat().st_size
            for start in range(0, size, PART_BYTES):
                data = await asyncio.to_thread(blobs.read, hash_, start, PART_BYTES)
                part = partial(_add, into="blob_parts", row=(hash_, start, data))
                await queue.commit(part, durable=False, quick=False)
            await queue.commit(partial(_complete, hash_=hash_, size=size), durable=False)


async def download(queue: RunQueue, blobs: Blobs, hash_: str) -> bool:
    """Whether this device has the blob, if need be after fetching it. Raises `OSError`."""
    size = await queue.read(_size, hash_)
    with suppress(KeyError):  # a power cut can leave a file short
        if size in (blobs.path(hash_).stat().st_size, None):
            return True
    if size is None:
        return False
    return bool((await blobs.receive(_parts(queue, hash_, size), ""))["__blob"] == hash_)


def hold(tx: Tx, run_id: str, hashes: Iterable[str]) -> None:
    """Keep these blobs in the database for as long as the run's files."""
    tx.insert("run_blobs", ((run_id, hash_) for hash_ in hashes), "ON CONFLICT DO NOTHING")


def held_by(tx: Tx, run_id: str) -> list[str]:
    return [hash_ for (hash_,) in tx.rows("SELECT hash FROM run_blobs WHERE run = ?", (run_id,))]


def _size(tx: Tx, hash_: str) -> int | None:
    size: int | None = tx.value("SELECT size FROM blobs WHERE hash = ?", (hash_,))
    return size


def _is_fresh(tx: Tx, hash_: str) -> bool:
    sql = "SELECT 1 FROM blobs WHERE hash = ? AND used_at > ?"
    return tx.value(sql, (hash_, tx.now() - FRESH_S)) is not None


def _refresh(tx: Tx, hash_: str) -> bool:
    return tx.execute("UPDATE blobs SET used_at = ? WHERE hash = ?", (tx.now(), hash_)).rowcount > 0


def _add(tx: Tx, into: str, row: tuple[object, ...]) -> None:
    tx.insert(into, [row], "ON CONFLICT DO NOTHING")


def _complete(tx: Tx, hash_: str, size: int) -> None:
    if (tx.value("SELECT sum(length(data)) FROM blob_parts WHERE hash = ?", (hash_,)) or 0) < size:
        # The server restarted before they reached its disk, or they were pruned as abandoned.
        raise Unavailable(f"the database has lost parts of the blob {hash_}")
    _add(tx, "blobs", (hash_, size, tx.now()))


async def _parts(queue: RunQueue, hash_: str, size: int) -> AsyncIterator[bytes]:
    start = 0
    while start < size and (data := await queue.db.read(partial(_part, key=(hash_, start)))):
        yield data
        start += len(data)


def _part(tx: Tx, key: tuple[str, int]) -> bytes:
    return tx.value("SELECT data FROM blob_parts WHERE hash = ? AND start = ?", key) or b""
