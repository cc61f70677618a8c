"""Bodies on their way in or out. What does not fit in a stated amount of memory is on disk."""

import asyncio
import io
import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from anyrt.effects.base import EffectError

CHUNK_BYTES = 2**16  # a reply this small always stays in memory


@dataclass(slots=True)
class MemoryBudget:
    """The memory that replies may share while they arrive."""

    free: int


class Body:
    """Bytes, or a file that holds them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)

    @staticmethod
    def of(data: bytes) -> "Body":
        return Body(io.BytesIO(data))

    def read(self, most: int = -1) -> bytes:
        if isinstance(self._file, io.BytesIO) and most < 0:
            return self._file.getvalue()  # without a copy
        self._file.seek(0)
        return self._file.read(most)

    def content(self) -> bytes | AsyncIterator[bytes]:
        """What to send."""
        return self.read() if isinstance(self._file, io.BytesIO) else self._chunks()

    async def _chunks(self) -> AsyncIterator[bytes]:
        for offset in range(0, self.size, CHUNK_BYTES):
            self._file.seek(offset)
            yield self._file.read(CHUNK_BYTES)
            await asyncio.sleep(0)

    def close(self) -> None:
        self._file.close()


class Spool(Body):
    """A body that grows in memory while there is room, and then in a nameless file."""

    def __init__(self, folder: Path, budget: MemoryBudget) -> None:
        super().__init__(io.BytesIO())
        self._folder, self._budget, self._held = folder, budget, 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        try:
            if isinstance(self._file, io.BytesIO):
                if self.size <= CHUNK_BYTES or len(data) <= self._budget.free:
                    self._hold(self.size)
                else:
                    self._move_to_disk()
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise EffectError("IOError", f"cannot put a body on disk: {error.strerror}") from None

    def close(self) -> None:
        self._hold(0)
        with suppress(OSError):  # the rest of a write that has already failed
            super().close()

    def _move_to_disk(self) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        held, self._file = self.read(), tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        self._hold(0)
        self._file.write(held)

    def _hold(self, size: int) -> None:
        self._budget.free -= size - self._held
        self._held = size
