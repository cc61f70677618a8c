"""Where a traces folder keeps what, readable by its owner alone.

<run id>.jsonl          the trace; its writer holds a lock on it
<run id>.jsonl.blobs    the values that spilled out of it
<run id>.jsonl.refs     the raw blobs that it needs, one hash per line
blobs/<hex>             raw bytes, shared by all runs
.index/finished         one summary per run that ended
.index/live/<run id>    there until the run has ended and its summary is written
.copies/                traces fetched from the database, which other devices wrote
"""

import fcntl
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

RUN_ID = re.compile(r"run_[A-Za-z0-9_-]{1,128}")
FINISHED = ".index/finished"
LIVE = ".index/live"
COPIES = ".copies"


def new_run_id() -> str:
    return f"run_{secrets.token_hex(8)}"


class RunFiles:
    """The paths of one run, as text: building `Path`s would cost as much as writing the files."""

    def __init__(self, traces: Path, run_id: str) -> None:
        self.trace = f"{traces}/{run_id}.jsonl"
        self.spills = f"{self.trace}.blobs"
        self.refs = f"{self.trace}.refs"
        self.live = f"{traces}/{LIVE}/{run_id}"


def creating(path: str | Path, create: Callable[[], T]) -> T:
    """Call `create`, which makes `path`; make the folders above it if they are missing."""
    try:
        return create()
    except FileNotFoundError:
        for folder in reversed([each for each in Path(path).parents if not each.exists()]):
            folder.mkdir(mode=0o700, exist_ok=True)
        return create()


def open_private(path: str | Path, flags: int) -> int:
    return creating(path, lambda: os.open(path, flags | os.O_CREAT, 0o600))


def write_all(fd: int, data: bytes) -> None:
    while (written := os.write(fd, data)) < len(data):
        data = data[written:]


def append(path: str | Path, line: bytes) -> None:
    """Add a line to a file, in which a crash may have left the last one unfinished.

    Another process may replace the file, if it holds an exclusive lock on it meanwhile.
    """
    while True:
        fd = open_private(path, os.O_RDWR | os.O_APPEND)
        try:
            fcntl.flock(fd, fcntl.LOCK_SH)
            if (stat := os.fstat(fd)).st_nlink:
                torn = stat.st_size > 0 and os.pread(fd, 1, stat.st_size - 1) != b"\n"
                write_all(fd, b"%b%b\n" % (b"\n" * torn, line))
                return
        finally:
            os.close(fd)


def names_in(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - many times quicker than building paths
    except FileNotFoundError:
        return []


def size_of(path: str) -> int:
    """0 if it is not there."""
    try:
        return Path(path).stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_being_written(trace: str | Path) -> bool:
    try:
        with Path(trace).open("rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
