"""Getting SQLite's write-ahead log onto the disk, with one sync for all who wait."""

import asyncio
import os
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path


class Wal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "store-sync")
        self._latest: Future[None] | None = None
        self._done: asyncio.Future[None]

    def size(self) -> int:
        return self._path.stat().st_size

    async def synced(self) -> None:
        """Return once all that was committed before the call is on the disk. Raises OSError."""
        # A sync that has begun may have missed the caller's commit. One that is queued will not.
        if self._latest is None or self._latest.running() or self._latest.done():
            self._latest = self._thread.submit(self._sync)
            self._done = asyncio.wrap_future(self._latest)
        await asyncio.shield(self._done)

    def close(self) -> None:
        self._thread.shutdown()

    def _sync(self) -> None:
        # SQLite holds no lock on this file, so closing it here releases none.
        with self._path.open("rb", buffering=0) as file:
            os.fdatasync(file)
