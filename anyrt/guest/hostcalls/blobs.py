"""Bytes that stay on the host, and that a program holds by reference."""

import base64
import importlib
import io
from typing import Any, Self

from anyrt.guest.hostcalls import ipc
from anyrt.guest.hostcalls.encoding import HasRef, utf8
from anyrt.protocol.frames import MAX_BLOB_BYTES, PIECE
from anyrt.protocol.values import Object

DEFAULT_MIME = "application/octet-stream"
_PIECE_BYTES = 3 * 2**20  # a multiple of three, so that pieces of base64 can be joined


def _check_size(size: int) -> None:
    if size > MAX_BLOB_BYTES:
        raise ValueError(f"{size:,} bytes at once is over the limit of {MAX_BLOB_BYTES >> 20} MiB")


class Blob(HasRef):
    """Bytes held by the host. Read it as a file, or pass it to an effect as it is."""

    def __init__(self, sha256: str, size: int, mime: str = DEFAULT_MIME) -> None:
        self.sha256 = sha256
        self.size = size
        self.mime = mime
        self._position = 0

    @staticmethod
    def is_ref(value: object) -> bool:
        """Whether the value is a blob's JSON form."""
        return isinstance(value, dict) and isinstance(value.get("__blob"), str) and "bytes" in value

    @classmethod
    def from_ref(cls, ref: Object) -> Self:
        """The Blob that a ref stands for."""
        if not cls.is_ref(ref):
            raise TypeError("not a blob ref: expected {'__blob', 'bytes', 'mime'}")
        return cls(ref["__blob"], ref["bytes"], ref.get("mime") or DEFAULT_MIME)

    def ref(self, encoding: str | None = None) -> Object:
        """The JSON form. With `encoding="data-uri"`, a request's `json` sends a `data:` URI."""
        ref = {"__blob": self.sha256, "bytes": self.size, "mime": self.mime}
        return ref | {"encoding": encoding} if encoding else ref

    def _slice(self, start: int, stop: int) -> bytes:
        _check_size(stop - start)
        pieces = []
        for offset in range(start, stop, _PIECE_BYTES):
            length = min(_PIECE_BYTES, stop - offset)
            got = ipc.effect("blob.read", {"hash": self.sha256, "offset": offset, "length": length})
            pieces.append(base64.b64decode(got["data"]))
        return b"".join(pieces)

    def read(self, n: int | None = -1) -> bytes:
        """Up to `n` bytes from the current position; by default, the rest."""
        stop = self.size if n is None or n < 0 else min(self.size, self._position + n)
        data = self._slice(self._position, stop)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        """Move the position, as in a file."""
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def tell(self) -> int:
        """The current position."""
        return self._position

    def seekable(self) -> bool:
        """True, so that `zipfile` and `tarfile` can read a Blob in place."""
        return True

    def text(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        """All of it, decoded."""
        return bytes(self).decode(encoding, errors)

    def __bytes__(self) -> bytes:
        return self._slice(0, self.size)

    def __len__(self) -> int:
        return self.size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob) and other.sha256 == self.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    def __repr__(self) -> str:
        return f"<Blob {self.mime}, {self.size} bytes, {self.sha256[:19]}>"


class _Writer:
    """Makes an in-memory file turn into a Blob when it is closed."""

    mime = DEFAULT_MIME
    blob: Blob | None = None

    def close(self: Any) -> None:
        if not self.closed:
            self.blob = blob.from_bytes(self._contents(), self.mime)
            super().close()  # type: ignore[misc]

    def __del__(self) -> None:
        """A file would close itself here, but an effect must not depend on the collector."""


class BytesWriter(_Writer, io.BytesIO):
    _contents = io.BytesIO.getvalue


class TextWriter(_Writer, io.StringIO):
    encoding = "utf-8"
    errors = "strict"

    def __init__(
        self,
        mime: str,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> None:
        super().__init__(newline=newline or "\n")
        self.mime = mime
        self.encoding, self.errors = encoding or self.encoding, errors or self.errors

    def _contents(self) -> bytes:
        return utf8(self.getvalue()).decode().encode(self.encoding, self.errors)


class Blobs:
    """Make and recognise Blobs."""

    def from_bytes(self, data: bytes | bytearray | str, mime: str = DEFAULT_MIME) -> Blob:
        """Hand bytes, or text as UTF-8, to the host."""
        if not isinstance(mime, str):
            raise TypeError(f"mime must be a string, not {type(mime).__name__}")
        view = memoryview(utf8(data) if isinstance(data, str) else data).cast("B")
        _check_size(len(view))
        for offset in range(0, len(view) or 1, _PIECE_BYTES):
            ipc.send(PIECE, base64.b64encode(view[offset : offset + _PIECE_BYTES]))
        return Blob.from_ref(ipc.effect("blob.put", {"mime": mime}))

    def from_path(self, path: str, mime: str | None = None) -> Blob:
        """What a library has saved under this name, as after `workbook.save("a.xlsx")`."""
        made: Blob = importlib.import_module("anyrt.guest.installed.files").to_blob(path, mime)
        return made

    def of(self, value: Blob | Object | bytes) -> Blob:
        """A Blob from a Blob, a ref or bytes."""
        if isinstance(value, Blob):
            return value
        return Blob.from_ref(value) if isinstance(value, dict) else self.from_bytes(value)

    def is_ref(self, value: object) -> bool:
        """Whether the value is a blob's JSON form."""
        return Blob.is_ref(value)

    def open(self, mime: str = DEFAULT_MIME, text: bool = False) -> Any:
        """A file to write to. Once it is closed, its `.blob` holds what was written."""
        writer = TextWriter(mime) if text else BytesWriter()
        writer.mime = mime
        return writer


blob = Blobs()
