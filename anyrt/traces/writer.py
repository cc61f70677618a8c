"""Append records to a trace. Each goes to the kernel at once, so a killed daemon loses none."""

import contextlib
import fcntl
import hashlib
import os
import re
from pathlib import Path

from msgspec import Raw
from msgspec.structs import replace

from anyrt.protocol.values import Object, canonical
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import RunFiles, append, creating, open_private, write_all
from anyrt.traces.records import CellRecord, Header, Record, Step

SPILL_BYTES = 65_536
RAW_SPILL_BYTES = 700 * 1024

_REF = re.compile(rb'"__blob":"(sha256:[0-9a-f]{64})"')


class Writer:
    """Methods raise `OSError` when the disk refuses, and then leave no half of a line behind."""

    def __init__(self, traces: Path, run_id: str, blobs: Blobs) -> None:
        self.files = RunFiles(traces, run_id)
        self._blobs = blobs
        self._fd = -1
        self._end = 0
        self._beside = 0  # bytes of spills and raw blobs
        self._spilled: set[str] = set()
        self._raw: set[str] = set()

    @property
    def size(self) -> int:
        """The bytes that the run has put on disk, blobs included."""
        return self._end + self._beside

    @property
    def is_open(self) -> bool:
        return self._fd >= 0

    def create(self, header: Header) -> None:
        """Start the trace and list it as live."""
        files = self.files
        self._lock(open_private(files.trace, os.O_WRONLY | os.O_APPEND | os.O_EXCL))
        self._end = 0
        try:
            self.append(header)
            # A second name for the same file is much cheaper than a file of its own.
            creating(files.live, lambda: os.link(files.trace, files.live))
        except OSError:
            Path(files.trace).unlink()
            raise

    def reopen(self, end: int | None = None) -> None:
        """Go on with a trace, dropping what follows its last whole line, which ends at `end`."""
        self._lock(os.open(self.files.trace, os.O_WRONLY | os.O_APPEND))
        if end is not None:
            os.ftruncate(self._fd, end)
            with contextlib.suppress(FileNotFoundError):
                self._beside = Path(self.files.spills).stat().st_size
        self._end = os.lseek(self._fd, 0, os.SEEK_END)

    def append(self, record: Record) -> None:
        line = canonical(record)
        unusual = len(line) > SPILL_BYTES or b'"__blob"' in line
        if isinstance(record, Step) and (unusual or record.blobs):
            line = canonical(self._store_beside(record))
        elif unusual:
            self._hold(blob_hashes(line))
        self.append_lines(line + b"\n")

    def append_lines(self, lines: bytes) -> None:
        """Records that are already encoded, and have no blob or large value."""
        try:
            write_all(self._fd, lines)
        except OSError:
            os.ftruncate(self._fd, self._end)
            raise
        self._end += len(lines)

    def close(self) -> None:
        if self.is_open:
            os.close(self._fd)
            self._fd = -1

    def _lock(self, fd: int) -> None:
        self._fd = fd
        fcntl.flock(fd, fcntl.LOCK_EX)  # readers only try theirs, for an instant

    def _store_beside(self, record: Step) -> Step:
        changes: Object = {}
        hashes = set(record.blobs)
        for field in ("value",) if isinstance(record, CellRecord) else ("input", "output"):
            text = bytes(getattr(record, field))
            hashes |= blob_hashes(text)
            if len(text) > SPILL_BYTES:
                ref = self._spill(text)
                changes[field] = Raw(canonical(ref))
                if "mime" in ref:
                    hashes.add(ref["__blob"])
        self._hold(hashes)
        return replace(record, **changes, spilled=tuple(changes), blobs=tuple(sorted(hashes)))

    def _spill(self, text: bytes) -> Object:
        if len(text) > RAW_SPILL_BYTES:
            return self._blobs.put(text, "application/json")
        hash_ = "sha256:" + hashlib.sha256(text).hexdigest()
        if hash_ not in self._spilled:
            line = canonical({"hash": hash_, "data": text.decode()})
            append(self.files.spills, line)
            self._spilled.add(hash_)
            self._beside += len(line)
        return {"__blob": hash_, "bytes": len(text)}

    def _hold(self, hashes: set[str]) -> None:
        """Keep retention away from these raw blobs for as long as the trace is kept."""
        for hash_ in hashes - self._raw:
            # A program may name a blob that is not there.
            with contextlib.suppress(KeyError, FileNotFoundError):
                path = self._blobs.path(hash_)
                os.utime(path)  # for a sweep that is under way, and has not read this claim
                append(self.files.refs, hash_.encode())
                self._beside += path.stat().st_size
                self._raw.add(hash_)


def blob_hashes(text: bytes) -> set[str]:
    """Those that the refs in some JSON name."""
    return {found.decode() for found in _REF.findall(text)}
