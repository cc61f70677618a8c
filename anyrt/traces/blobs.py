"""Raw bytes, stored once under their hash in `<traces>/blobs/`."""

import hashlib
import os
import re
import secrets
from pathlib import Path

from anyrt.protocol.values import Object
from anyrt.traces.files import open_private

HASH = re.compile(r"sha256:([0-9a-f]{64})")


class Blobs:
    """A hash that is malformed or not stored raises `KeyError`."""

    def __init__(self, traces: Path) -> None:
        self.folder = traces / "blobs"

    def put(self, data: bytes, mime: str) -> Object:
        """Store `data` and return its ref. Raises `OSError` when the disk refuses."""
        digest = hashlib.sha256(data).hexdigest()
        path = self.folder / digest
        # A power cut can leave a blob shorter than its name promises.
        if path.is_file() and path.stat().st_size == len(data):
            os.utime(path)  # retention spares what was used lately
        else:
            draft = self.folder / f"{digest}.{secrets.token_hex(4)}"
            try:
                with open(draft, "wb", opener=open_private) as file:
                    file.write(data)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        return {"__blob": f"sha256:{digest}", "bytes": len(data), "mime": mime}

    def path(self, hash_: str) -> Path:
        match = HASH.fullmatch(hash_)
        if not match or not (path := self.folder / match[1]).is_file():
            raise KeyError(hash_)
        return path

    def read(self, hash_: str, offset: int = 0, length: int | None = None) -> bytes:
        with self.path(hash_).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            file.seek(min(offset, size))
            return file.read(size if length is None else min(length, size))
