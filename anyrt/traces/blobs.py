"""Raw bytes, stored once under their hash in `<traces>/blobs/`."""

import asyncio
import hashlib
import os
import re
import secrets
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path

from anyrt.protocol.values import Object
from anyrt.traces.files import open_private

HASH = re.compile(r"sha256:([0-9a-f]{64})")
SET_ASIDE = ".unused"  # ends the name of a blob that retention is about to delete

Download = Callable[["Blobs", str], Awaitable[object]]


class Blobs:
    """A hash that is malformed or not stored raises `KeyError`."""

    def __init__(self, traces: Path, download: Download | None = None) -> None:
        self.folder, self._download = traces / "blobs", download

    async def fetch(self, hashes: Iterable[str]) -> None:
        """Bring those that another device has made to this one, so that they can be read."""
        for hash_ in hashes:
            match = HASH.fullmatch(hash_)
            if self._download and match and not (self.folder / match[1]).exists():
                await self._download(self, hash_)

    def put(self, data: bytes, mime: str) -> Object:
        """Store `data` and return its ref. Raises `OSError` when the disk refuses."""
        digest = hashlib.sha256(data).hexdigest()
        path = self.folder / digest
        try:
            os.utime(path)  # retention spares what was used lately
            whole = path.stat().st_size == len(data)  # a power cut can leave it short
        except FileNotFoundError:
            whole = False
        if not whole:
            draft = self.folder / f"{digest}.{secrets.token_hex(4)}"
            try:
                with open(draft, "wb", opener=open_private) as file:
                    file.write(data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        return _ref(digest, len(data), mime)

    async def receive(self, chunks: AsyncIterable[bytes], mime: str) -> Object:
        """Like `put`, in constant memory."""
        digest, size = hashlib.sha256(), 0
        draft = self.folder / f"{secrets.token_hex(32)}.draft"  # as retention knows a leftover

        def write(data: bytes) -> int:
            digest.update(data)
            return file.write(data)

        try:
            with await asyncio.to_thread(open, draft, "wb", opener=open_private) as file:
                async for chunk in chunks:
                    size += await asyncio.to_thread(write, chunk)
            await asyncio.to_thread(draft.replace, self.folder / digest.hexdigest())
        finally:
            draft.unlink(missing_ok=True)
        return _ref(digest.hexdigest(), size, mime)

    def path(self, hash_: str) -> Path:
        match = HASH.fullmatch(hash_)
        if not match:
            raise KeyError(hash_)
        if not (path := self.folder / match[1]).is_file():
            self.restore(match[1])
            if not path.is_file():
                raise KeyError(hash_)
        return path

    def set_aside(self, digest: str) -> None:
        """The first half of a delete, which any use of the blob undoes."""
        with suppress(FileNotFoundError):
            (self.folder / digest).rename(self.folder / f"{digest}{SET_ASIDE}")

    def restore(self, digest: str) -> None:
        with suppress(OSError):
            (self.folder / f"{digest}{SET_ASIDE}").rename(self.folder / digest)

    def discard(self, digest: str, *, unless_used_after: float) -> None:
        """Delete a blob if it is still set aside."""
        path = self.folder / f"{digest}{SET_ASIDE}"
        with suppress(FileNotFoundError):
            if path.stat().st_mtime <= unless_used_after:
                path.unlink()

    def read(self, hash_: str, offset: int = 0, length: int | None = None) -> bytes:
        with self.path(hash_).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(min(offset, size))
            return file.read(size if length is None else min(length, size))


def _ref(digest: str, size: int, mime: str) -> Object:
    return {"__blob": f"sha256:{digest}", "bytes": size, "mime": mime}
