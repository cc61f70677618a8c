"""What a package finds when it opens a path. None of it is the machine's file system.

It can read the files of packages, time zones, a Blob, and an attachment by its `any://f/` address.
Whatever it writes stays in the run's memory, where `blob.from_path` finds it.
"""

import builtins
import errno
import io
import mimetypes
import os
import posixpath
import stat
import tempfile
import time
import zoneinfo
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import count
from typing import IO, Any, NoReturn, Self

from anyrt.guest.hostcalls import ipc, modules
from anyrt.guest.hostcalls.blobs import DEFAULT_MIME, Blob, blob
from anyrt.guest.stdlib import proxies, zones
from anyrt.protocol import frames
from anyrt.protocol.frames import PACKAGES_FOLDER, Found
from anyrt.protocol.values import decode

_ZONES = "/usr/share/zoneinfo"
_LOCAL_ZONE = "/etc/localtime"
_TEMPORARY = "/tmp"
_BLOBS = "/blobs"
_ATTACHMENTS = "/any:/f"  # what `abspath` makes of any://f
_BLOCK_BYTES = 3 * 2**20
_MISSING = "there is no file system; a library reads a Blob, an attachment, or what this run saved"
# Python's own table lacks these before 3.14.
_OFFICE = "application/vnd.openxmlformats-officedocument"
_MIMES = {
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".ics": "text/calendar",
    ".md": "text/markdown",
    ".webp": "image/webp",
    ".gz": "application/gzip",
    **dict.fromkeys((".yaml", ".yml"), "application/yaml"),
}

_saved: dict[str, bytes] = {}
_made_folders = {"/", _TEMPORARY, _ZONES}
_numbers = count(1)
_descriptors: dict[int, str] = {}  # that `mkstemp` gave, with their paths
# The real folders of packages, by which the modules that a template loaded know themselves.
installed_in: list[str] = []


def _normal(path: Any) -> str:
    absolute = posixpath.abspath(os.fsdecode(path))
    for folder in installed_in:
        if absolute.startswith(f"{folder}/"):
            return PACKAGES_FOLDER + absolute.removeprefix(folder)
    return absolute


def _under(folder: str, path: str) -> str | None:
    """The rest of a path that lies in this folder."""
    return path[len(folder) + 1 :] if f"{path}/".startswith(f"{folder}/") else None


def _refuse(path: Any, code: int = errno.ENOENT) -> NoReturn:
    raise OSError(code, _MISSING if code == errno.ENOENT else os.strerror(code), os.fspath(path))


@lru_cache(maxsize=8)
def _block(sha256: str, size: int, index: int) -> bytes:
    start = index * _BLOCK_BYTES
    return _unbuffered(Blob(sha256, size), start, min(start + _BLOCK_BYTES, size))


_unbuffered: Callable[[Blob, int, int], bytes] = vars(Blob)["_slice"]


def _buffered(self: Blob, start: int, stop: int) -> bytes:
    """A parser may read a byte at a time, and each would be an effect."""
    index, offset = divmod(start, _BLOCK_BYTES)
    if start < stop <= (index + 1) * _BLOCK_BYTES:
        return _block(self.sha256, self.size, index)[offset : offset + stop - start]
    return _unbuffered(self, start, stop)


class _BlobFile(io.RawIOBase):
    def __init__(self, source: Blob) -> None:
        self._blob = Blob(source.sha256, source.size)

    def readinto(self, buffer: Any) -> int:
        data = self._blob.read(min(len(buffer), _BLOCK_BYTES))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._blob.read(_BLOCK_BYTES), b""))

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._blob.seek(offset, whence)

    def readable(self) -> bool:
        return True

    seekable = readable


def _path_of(self: Blob) -> str:
    """Libraries tell a format by its suffix."""
    suffixes = (suffix for suffix, mime in _MIMES.items() if mime == self.mime)
    suffix = next(suffixes, None) or mimetypes.guess_extension(self.mime) or ""
    return f"{_BLOBS}/{self.sha256}/{self.size}{suffix}"


def _no_write(self: Blob, data: object) -> NoReturn:
    raise TypeError("a Blob cannot be changed; save to blob.open(), or under a name")


def is_attachment(path: object) -> bool:
    return isinstance(path, str) and path.startswith("any://f/")


@cache
def _attachment(address: str) -> Blob:
    found = modules.use("agent:any@v1").file_content(
        address.partition("/")[0], f"any://f/{address}"
    )
    return blob.of(found["blob"])


def _content(path: str) -> bytes | Blob | None:
    if path in _saved:
        return _saved[path]
    if name := _under(PACKAGES_FOLDER, path):
        found = ipc.ask(frames.FILE, name.encode(errors="replace"))
        return found[1:] if found and found[0] == Found.FILE else None
    if name := _under(_BLOBS, path):
        sha256, _, file = name.partition("/")
        size = file.partition(".")[0]
        return Blob(sha256, int(size)) if size.isdecimal() else None
    if address := _under(_ATTACHMENTS, path):
        return _attachment(address)
    local = zones.local_rules() if path == _LOCAL_ZONE else None
    if key := local.key if local else _under(_ZONES, path):
        with suppress(zoneinfo.ZoneInfoNotFoundError):
            return zones.tzif(key)
    return None


def read(path: Any) -> bytes:
    if (content := _content(_normal(path))) is None:
        _refuse(path)
    return content if isinstance(content, bytes) else _BlobFile(content).readall()


def to_blob(path: Any, mime: str | None = None) -> Blob:
    if (content := _content(_normal(path))) is None:
        saved = ", ".join(name.removeprefix("/") for name in _saved) or "nothing"
        raise FileNotFoundError(errno.ENOENT, f"this run has saved {saved}", os.fspath(path))
    if isinstance(content, Blob):
        return Blob(content.sha256, content.size, mime or content.mime)
    suffix = posixpath.splitext(path)[1].lower()
    mime = mime or _MIMES.get(suffix) or mimetypes.types_map.get(suffix, DEFAULT_MIME)
    return blob.from_bytes(content, mime)


def as_file(source: Any) -> Any:
    """A Blob or an attachment as an open file, from its start; anything else as it is."""
    if isinstance(source, Blob) or is_attachment(source):
        return io.BytesIO(read(source))
    return source


class _Writable(io.BytesIO):
    """Keeps what it holds under its path, whenever it is flushed or closed."""

    def __init__(self, path: str, content: bytes) -> None:
        super().__init__(content)
        self._path = path
        self.flush()

    def flush(self) -> None:
        _saved[self._path] = self.getvalue()

    def close(self) -> None:
        if not self.closed and self._path in _saved:
            self.flush()
        super().close()


class _Readable(io.BytesIO):
    """Unlike its base, it can be given a name."""


def _open_binary(file: Any, mode: str) -> Any:
    path = _normal(file)
    if "r" in mode:
        if (content := _content(path)) is None:
            _refuse(file)
        if "+" not in mode:
            is_large = isinstance(content, Blob)
            return io.BufferedReader(_BlobFile(content)) if is_large else _Readable(content)  # type: ignore[arg-type]
    if any(_under(top, path) for top in (PACKAGES_FOLDER, _BLOBS, _ATTACHMENTS, _ZONES)):
        raise PermissionError(errno.EACCES, "it cannot be changed; save under a new name", file)
    if "x" in mode and path in _saved:
        _refuse(file, errno.EEXIST)
    opened = _Writable(path, b"" if "w" in mode else _saved.get(path, b""))
    opened.seek(0, os.SEEK_END if "a" in mode else os.SEEK_SET)
    return opened


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: object = None,
) -> IO[Any]:
    if isinstance(file, int) and not (file := _descriptors.pop(file, None)):
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    opened: Any = _open_binary(file, mode)
    vars(getattr(opened, "raw", opened)).update(name=os.fspath(file), mode=f"{mode.strip('bt')}b")
    if "b" not in mode:
        encoding = "utf-8" if encoding in (None, "locale") else encoding
        opened = io.TextIOWrapper(opened, encoding, errors, newline)
        opened.mode = mode
    result: IO[Any] = opened
    return result


class _FileIO(io.RawIOBase):
    def __new__(cls, file: Any, mode: str = "r", *_: object, **__: object) -> Any:
        return _open(file, f"{mode}b")


def _temporary_name(suffix: str | None = None, prefix: str | None = None, dir: Any = None) -> str:  # noqa: A002
    return f"{dir or _TEMPORARY}/{prefix or 'tmp'}{next(_numbers)}{suffix or ''}"


def _mkstemp(
    suffix: str | None = None,
    prefix: str | None = None,
    dir: Any = None,  # noqa: A002
    text: bool = False,
) -> tuple[int, str]:
    path, descriptor = _normal(_temporary_name(suffix, prefix, dir)), 1000 + next(_numbers)
    _saved[path], _descriptors[descriptor] = b"", path
    return descriptor, path


def _temporary_file(
    mode: str = "w+b",
    buffering: int = -1,
    encoding: str | None = None,
    newline: str | None = None,
    suffix: str | None = None,
    prefix: str | None = None,
    dir: Any = None,  # noqa: A002
    delete: bool = True,
    *,
    errors: str | None = None,
    delete_on_close: bool = True,
) -> IO[Any]:
    return _open(_temporary_name(suffix, prefix, dir), mode, -1, encoding, errors, newline)


def _names_in(path: str) -> list[str] | None:
    """None unless it is a folder."""
    if (name := _under(PACKAGES_FOLDER, path)) is not None:
        found = ipc.ask(frames.FILE_SIZE, name.encode(errors="replace"))
        return decode(found[1:]) if found and found[0] == Found.FOLDER else None
    inside = filter(None, (_under(path.rstrip("/"), each) for each in (*_saved, *_made_folders)))
    names = sorted({each.partition("/")[0] for each in inside})
    return names if names or path in _made_folders else None


def _size(path: str) -> int | None:
    if name := _under(PACKAGES_FOLDER, path):
        found = ipc.ask(frames.FILE_SIZE, name.encode(errors="replace"))
        return int(found[1:]) if found and found[0] == Found.FILE else None
    content = _content(path)
    return None if content is None else len(content)


def _stat(path: Any, **_: object) -> os.stat_result:
    size = _size(_normal(path))
    if size is None and _names_in(_normal(path)) is None:
        _refuse(path)
    mode = stat.S_IFDIR | 0o755 if size is None else stat.S_IFREG | 0o644
    started = time.time()
    times = (*[int(started)] * 3, *[started] * 3, *[int(started * 1e9)] * 3)
    return os.stat_result((mode, hash(_normal(path)) % 2**63, 1, 1, 0, 0, size or 0, *times))


def _listdir(path: Any = ".") -> list[str]:
    if (names := _names_in(_normal(path))) is None:
        _refuse(path)
    return names


class _Entry:
    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, f"{folder.rstrip('/')}/{name}"

    def __fspath__(self) -> str:
        return self.path

    def stat(self, **_: object) -> os.stat_result:
        return _stat(self)

    def is_dir(self, **_: object) -> bool:
        return stat.S_ISDIR(_stat(self).st_mode)

    def is_file(self, **_: object) -> bool:
        return not self.is_dir()

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink


class _Entries(Iterator[_Entry]):
    """What `os.scandir` gives."""

    def __init__(self, path: Any = ".") -> None:
        self._entries = iter([_Entry(os.fsdecode(path), name) for name in _listdir(path)])

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """There is nothing to release."""

    close = __exit__


def _remove(path: Any, **_: object) -> None:
    if _saved.pop(_normal(path), None) is None:
        _refuse(path)


def _rename(source: Any, target: Any, **_: object) -> None:
    content = read(source)
    _remove(source)
    with _open(target, "wb") as file:
        file.write(content)


def install() -> None:
    proxies.has_files = True
    zoneinfo.reset_tzpath([_ZONES])
    for name, method in {"__fspath__": _path_of, "_slice": _buffered, "write": _no_write}.items():
        setattr(Blob, name, method)
    os.PathLike.register(Blob)
    vars(builtins).update(open=_open)
    vars(io).update(open=_open, FileIO=_FileIO)
    vars(os).update(
        stat=_stat,
        lstat=_stat,
        access=lambda path, *_, **__: posixpath.exists(path),
        listdir=_listdir,
        scandir=_Entries,
        mkdir=lambda path, *_, **__: _made_folders.add(_normal(path)),
        close=lambda descriptor: _descriptors.pop(descriptor, None),
        **dict.fromkeys(("utime", "chmod"), lambda *_, **__: None),
        remove=_remove,
        unlink=_remove,
        rename=_rename,
        replace=_rename,
    )
    vars(tempfile).update(
        tempdir=_TEMPORARY,
        mkstemp=_mkstemp,
        NamedTemporaryFile=_temporary_file,
        TemporaryFile=_temporary_file,
    )
