"""Where the bytes of contents are: in a folder beside a SQLite file, or in PostgreSQL itself."""

import asyncio
import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from anyrt.store.engines.db import Database, Tx, Unavailable

PART_BYTES = 2**20  # every part but a content's last has this size


class Parts(ABC):
    """A method that takes a transaction blocks. Failures are raised as `Unavailable`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    @abstractmethod
    def size(self, tx: Tx, content: str) -> int:
        """How many of its bytes are there."""

    @abstractmethod
    def get(self, tx: Tx, content: str, start: int) -> bytes:
        """The part that begins at `start`; empty if it is not there."""

    @abstractmethod
    def put(self, tx: Tx, content: str, start: int, data: bytes) -> None: ...

    @abstractmethod
    async def read(self, content: str, start: int) -> bytes:
        """Like `get`."""

    @abstractmethod
    async def write(self, content: str, start: int, data: bytes) -> None: ...

    @abstractmethod
    def sync(self, content: str) -> None:
        """Block until what was written will be as durable as the next durable commit."""

    @abstractmethod
    async def remove(self, content: str) -> bool:
        """Returns False if that has to wait."""

    @abstractmethod
    def kept(self) -> AbstractContextManager[object]:
        """A snapshot that begins in this block finds the bytes of all its contents."""


def parts_of(db: Database) -> Parts:
    return _InFolder(db, db.files_folder) if db.files_folder else _InTable(db)


class _InTable(Parts):
    """Each part has a transaction of its own, so no upload holds a lock or a connection."""

    def size(self, tx: Tx, content: str) -> int:
        sql = "SELECT sum(length(data)) FROM file_parts WHERE content = ?"
        return int(tx.value(sql, (content,)) or 0)

    def get(self, tx: Tx, content: str, start: int) -> bytes:
        sql = "SELECT data FROM file_parts WHERE content = ? AND start = ?"
        return tx.bulk(sql, (content, start)) or b""

    def put(self, tx: Tx, content: str, start: int, data: bytes) -> None:
        tx.bulk("INSERT INTO file_parts VALUES (?, ?, ?)", (content, start, data))

    async def read(self, content: str, start: int) -> bytes:
        return await self._db.read(partial(self.get, content=content, start=start))

    async def write(self, content: str, start: int, data: bytes) -> None:
        put = partial(self.put, content=content, start=start, data=data)
        await self._db.write(put, durable=False, exclusive=False)

    def sync(self, content: str) -> None:
        """A durable commit takes all earlier ones to the disk."""

    async def remove(self, content: str) -> bool:
        sql = "DELETE FROM file_parts WHERE content = ?"
        await self._db.write(lambda tx: tx.send(sql, (content,)), durable=False, exclusive=False)
        return True

    def kept(self) -> AbstractContextManager[object]:
        return nullcontext()


class _InFolder(Parts):
    """SQLite would write each byte twice, under its one lock, and never give the space back."""

    def __init__(self, db: Database, folder: Path) -> None:
        super().__init__(db)
        self._folder = folder

    def size(self, tx: Tx, content: str) -> int:
        with self._errors(), suppress(FileNotFoundError):
            return self._path(content).stat().st_size
        return 0

    def get(self, tx: Tx, content: str, start: int) -> bytes:
        return self._read(content, start)

    def put(self, tx: Tx, content: str, start: int, data: bytes) -> None:
        self._write(content, start, data)

    async def read(self, content: str, start: int) -> bytes:
        return await asyncio.to_thread(self._read, content, start)

    async def write(self, content: str, start: int, data: bytes) -> None:
        await asyncio.to_thread(self._write, content, start, data)

    def sync(self, content: str) -> None:
        with self._errors():
            for path in (self._path(content), self._folder, self._folder.parent):
                with _opened(path) as fd:
                    os.fsync(fd)

    async def remove(self, content: str) -> bool:
        return await asyncio.to_thread(self._remove, content)

    @contextmanager
    def kept(self) -> Iterator[None]:
        with self._errors():
            self._folder.mkdir(0o700, exist_ok=True)
        with _opened(self._folder) as fd:
            fcntl.flock(fd, fcntl.LOCK_SH)
            yield

    def _path(self, content: str) -> Path:
        if not content.isalnum():  # an export may say anything
            raise Unavailable(f"{content[:80]!r} is not the id of a file's content")
        return self._folder / content

    def _read(self, content: str, start: int) -> bytes:
        with self._errors(), suppress(FileNotFoundError), _opened(self._path(content)) as fd:
            return os.pread(fd, PART_BYTES, start)
        return b""

    def _write(self, content: str, start: int, data: bytes) -> None:
        with self._errors():
            if not start:
                self._folder.mkdir(0o700, exist_ok=True)
            flags = os.O_WRONLY | (0 if start else os.O_CREAT | os.O_TRUNC)
            with _opened(self._path(content), flags) as fd, open(fd, "wb", closefd=False) as file:
                file.seek(start)
                file.write(data)

    def _remove(self, content: str) -> bool:
        with self._errors(), suppress(FileNotFoundError), _opened(self._folder) as fd:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._path(content).unlink()
        return True

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"the store's files at {self._folder} are unavailable: {error.strerror}"
            raise Unavailable(message) from None


@contextmanager
def _opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags, 0o600)
    try:
        yield fd
    finally:
        os.close(fd)
