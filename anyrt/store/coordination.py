"""Leases and compare-and-swap cursors, in the database that devices share.

Each running device has a lease row. The one with the highest epoch leads. A swap that is `fenced`
is applied only for that leader. It shares a lock that a change of leader takes for itself, so no
fenced swap commits after another device has begun to lead.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anyrt.store.engines.db import Database, T, Tx

_LEADER = "leader"


class Lease(NamedTuple):
    device: str
    epoch: int  # 0 if it has not led
    seen_at: float  # by the database's clock


class Coordination:
    def __init__(self, db: Database, device_id: str) -> None:
        self.device_id = device_id
        self._db = db
        self._epoch: int | None = None  # under which this process last led
        self._last_change: asyncio.Future[Any] | None = None  # of its lease

    async def leases(self) -> tuple[float, list[Lease]]:
        """The database's time, and every lease."""

        def read(tx: Tx) -> tuple[float, list[Lease]]:
            rows = tx.rows("SELECT peer, epoch, seen_at FROM leases")
            return tx.now(), [Lease(*row) for row in rows]

        return await self._db.read(read, quick=True)

    async def renew(self) -> None:
        await self._change_lease(self._renew)

    async def release(self) -> None:
        def delete(tx: Tx) -> None:
            tx.lock(_LEADER)
            tx.execute("DELETE FROM leases WHERE peer = ?", (self.device_id,))

        self._epoch = None
        if self._last_change:  # if its caller was cancelled, it could bring the lease back
            await asyncio.wait([self._last_change])
        await self._change_lease(delete)

    async def lead(self, seen: Sequence[Lease]) -> bool:
        """Take the next epoch, unless another device has taken one since `seen` was read."""
        top = max(seen, key=lambda lease: lease.epoch, default=Lease("", 0, 0))
        if (top.device, top.epoch) == (self.device_id, self._epoch):
            return True

        def take(tx: Tx) -> bool:
            tx.lock(_LEADER)
            if (tx.value("SELECT max(epoch) FROM leases") or 0) > top.epoch:
                return False
            self._renew(tx)
            tx.execute(
                "UPDATE leases SET epoch = ? WHERE peer = ?", (top.epoch + 1, self.device_id)
            )
            return True

        taken = await self._change_lease(take)
        self._epoch = top.epoch + 1 if taken else None
        return taken

    async def read(self, name: str) -> str | None:
        return await self._db.read(lambda tx: _value(tx, name), quick=True)

    async def read_all(self, prefix: str) -> dict[str, str]:
        rows = await self._db.read(lambda tx: tx.rows("SELECT name, value FROM cursors"))
        return {name: value for name, value in rows if name.startswith(prefix)}

    async def swap(
        self, swaps: Sequence[tuple[str, str | None, str | None, bool]], *, durable: bool = True
    ) -> list[bool]:
        """Apply each (name, old, new, fenced) that holds, and if `durable` wait for the disk."""
        ours = (self.device_id, self._epoch)

        # Rows are locked in the order of their names, so two batches never wait for each other.
        by_name = sorted(enumerate(swaps), key=lambda each: each[1][0])

        def write(tx: Tx) -> list[bool]:
            leading = any(swap[3] for swap in swaps) and _leader(tx) == ours
            done = {n: (leading or not swap[3]) and _swap(tx, *swap[:3]) for n, swap in by_name}
            return [done[n] for n in range(len(swaps))]

        return await self._db.write(write, quick=len(swaps) <= 16, durable=durable, exclusive=False)

    async def _change_lease(self, fn: Callable[[Tx], T]) -> T:
        write = self._db.write(fn, quick=True, durable=False, exclusive=False)
        self._last_change = change = asyncio.create_task(write, name="store.lease")
        return await asyncio.shield(change)

    def _renew(self, tx: Tx) -> None:
        tx.send(
            "INSERT INTO leases (peer, epoch, seen_at) VALUES (?, 0, ?)"
            " ON CONFLICT (peer) DO UPDATE SET seen_at = excluded.seen_at",
            (self.device_id, tx.now()),
        )


def _leader(tx: Tx) -> object:
    tx.lock(_LEADER, shared=True)
    return tx.row("SELECT peer, epoch FROM leases ORDER BY epoch DESC LIMIT 1")


def _value(tx: Tx, name: str) -> str | None:
    value: str | None = tx.value("SELECT value FROM cursors WHERE name = ?", (name,))
    return value


def _swap(tx: Tx, name: str, old: str | None, new: str | None) -> bool:
    if old == new:
        return _value(tx, name) == old
    if old is None:
        sql = "INSERT INTO cursors (name, value) VALUES (:name, :new) ON CONFLICT DO NOTHING"
    elif new is None:
        sql = "DELETE FROM cursors WHERE name = :name AND value = :old"
    else:
        sql = "UPDATE cursors SET value = :new WHERE name = :name AND value = :old"
    return tx.execute(sql, {"name": name, "old": old, "new": new}).rowcount == 1
