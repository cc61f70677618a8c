"""SQLite's write-ahead log: one sync for all who wait, and one writer or checkpoint at a time."""

import asyncio
import fcntl
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO


class WalLock:
    """Held over each write and each checkpoint, by every process; one instance for each thread.

    SQLite 3.7.0 to 3.51.2 can corrupt a database when one connection starts a checkpoint as
    another commits (https://sqlite.org/wal.html, "The WAL-Reset Bug"). Its own write lock does
    not prevent that: an automatic checkpoint comes after that lock is released, and any other
    goes on without it if it is busy.
    """

    def __init__(self, folder: Path) -> None:
        self._fd = os.open(folder, os.O_RDONLY)

    def acquire(self, deadline: float = 0) -> bool:
        """Try until the monotonic clock reaches `deadline`."""
        while True:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                if time.monotonic() > deadline:
                    return False
            time.sleep(0.001)

    def release(self) -> None:
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._fd)


class Wal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "store-sync")
        self._file: BinaryIO | None = None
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
        if self._file:  # SQLite holds no lock on it, so this releases none
            self._file.close()

    def _sync(self) -> None:
        # SQLite keeps this file for as long as any connection is open.
        self._file = self._file or self._path.open("rb", buffering=0)
        os.fdatasync(self._file)
