"""List runs without opening their traces: a log of summaries, read from its end."""

import contextlib
import fcntl
import functools
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from anyrt.protocol.values import encode
from anyrt.traces.files import FINISHED, LIVE, RUN_ID, RunFiles, append, names_in, open_private
from anyrt.traces.reader import Trace
from anyrt.traces.records import UNREADABLE, TraceError
from anyrt.traces.totals import Summary

_MARK_BYTES = 4096  # enough to hold a run's id

_decode = msgspec.json.Decoder(Summary).decode


@contextlib.contextmanager
def locked(path: Path, how: int) -> Iterator[None]:
    fd = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(fd, how)
        yield
    finally:
        os.close(fd)


class Block:
    """The lines of the log that begin from `start` to before `end`, read only if asked for."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end

    @functools.cached_property
    def version(self) -> tuple[int, int] | None:
        """The same for as long as its lines are; None while it may still grow."""
        # Pruning any line of this block, or an earlier one, moves what follows it.
        after = os.pread(self._file.fileno(), _MARK_BYTES, self._end)
        return (self._start, hash(after)) if len(after) == _MARK_BYTES else None

    @functools.cached_property
    def text(self) -> bytes:
        file = self._file
        if file.seek(max(self._start - 1, 0)):
            file.readline()
        room = self._end - 1 - file.tell()
        return file.read(room) + file.readline() if room >= 0 else b""

    def lines(self) -> Iterable[bytes]:
        """Last first."""
        return reversed(self.text.split(b"\n"))


class Index:
    """Any number of processes may share one."""

    def __init__(self, traces: Path, block_bytes: int = 2**18) -> None:
        self.traces, self._block_bytes = traces, block_bytes
        self._finished = traces / FINISHED

    def add(self, summary: Summary) -> None:
        append(self._finished, encode(summary))

    def size(self) -> int:
        return self._finished.stat().st_size if self._finished.exists() else 0

    def prune(
        self, *, chats_before: float = 0, jobs_before: float = 0, most_bytes: int | None = None
    ) -> None:
        """Drop the rows that ended before these times, or all but the last `most_bytes`.

        One process at a time may call it. It copies the log, so it waits until a row is a day
        overdue, unless the log is short.
        """
        draft = self._finished.with_suffix(".new")
        draft.unlink(missing_ok=True)
        if not (size := self.size()):
            return

        def stays(line: bytes, slack_s: float = 0) -> bool:
            try:
                row = _decode(line)
            except UNREADABLE:
                return bool(slack_s)
            before = chats_before if row.origin == "chat" else jobs_before
            at = row.ended_at or row.started_at
            return not at or at >= before - slack_s

        slack_s = 86400 if size > 2**22 else 0
        with self._finished.open("rb") as old:
            if most_bytes is not None:
                if size <= most_bytes:
                    return
                old.seek(size - most_bytes)
                old.readline()
            elif all(stays(line, slack_s) for line in old):
                return
            else:
                old.seek(0)
            try:
                with open(draft, "wb", opener=open_private) as new:
                    for line in old:
                        if not line.endswith(b"\n"):  # it is being written
                            old.seek(-len(line), os.SEEK_CUR)
                            break
                        if stays(line):
                            new.write(line)
                    new.flush()
                    os.fsync(new)
                    with locked(self._finished, fcntl.LOCK_EX):
                        shutil.copyfileobj(old, new)
                        new.flush()
                        draft.replace(self._finished)
            finally:
                draft.unlink(missing_ok=True)

    def retire(self, run_id: str) -> None:
        """Take a run out of `unfinished`, once it has ended and its summary is stored."""
        with contextlib.suppress(OSError):
            os.unlink(RunFiles(self.traces, run_id).live)  # noqa: PTH108 - on every run's path

    def unretired(self) -> Iterator[Trace]:
        """The runs that some process has started and not retired. Nothing is read until asked."""
        yield from self.kept(names_in(self.traces / LIVE))

    def unfinished(self) -> list[Trace]:
        """The same, oldest first."""
        return sorted(self.unretired(), key=lambda trace: trace.run.started_at)

    def rows(
        self, wanted: Callable[[Summary], bool], ended: Iterable[Summary] | None = None
    ) -> Iterator[Summary]:
        """The runs that are `wanted`: the unfinished ones, then the others, last ended first.

        `ended` is a part of `finished()` to take the others from.
        """
        ended = self.finished() if ended is None else ended
        # A run is logged twice if a crash came between its summary and its retirement.
        seen = set()
        for row in itertools.chain(summaries_of(reversed(self.unfinished())), ended):
            if row.run_id not in seen and wanted(row):
                seen.add(row.run_id)
                yield row

    def newest(
        self,
        limit: int | None,
        wanted: Callable[[Summary], bool],
        ended: Iterable[Summary] | None = None,
    ) -> list[Summary]:
        """The last `limit` runs that are `wanted`, newest first; None for all of them."""
        # Unfinished runs come first however old they are, so they must not use up the limit.
        most = limit and limit + len(names_in(self.traces / LIVE))
        found = itertools.islice(self.rows(wanted, ended), most)
        return sorted(found, key=lambda row: row.started_at, reverse=True)[:limit]

    def create(self) -> None:
        """Make sure of an index, even an empty one, so that nothing has to `rebuild` it again."""
        self.rebuild()
        with contextlib.suppress(OSError):
            os.close(open_private(self._finished, os.O_WRONLY))

    def rebuild(self) -> list[Summary]:
        """Give its index to a folder of traces that came without one, if it can be written.

        Returns the rows that were missing, oldest first.
        """
        if os.path.exists(self._finished):  # noqa: PTH110 - never raises
            return []
        rows: list[Summary] = []
        with contextlib.suppress(OSError):
            names = {name.removesuffix(".jsonl") for name in names_in(self.traces)}
            traces = self.kept(names.difference(names_in(self.traces / LIVE)))
            ended = (row for row in summaries_of(traces) if row.status != "waiting")
            rows = sorted(ended, key=lambda row: row.started_at)
            if rows:
                append(self._finished, b"\n".join(map(encode, rows)))
        return rows

    def finished(self, pick: Callable[[Block], Iterable[bytes]] = Block.lines) -> Iterator[Summary]:
        """Last ended first. `pick` may leave out lines of each block, to save decoding them."""
        if not self._finished.exists():
            yield from reversed(self.rebuild())
            return
        with self._finished.open("rb") as file:
            for start in reversed(range(0, file.seek(0, os.SEEK_END), self._block_bytes)):
                for line in pick(Block(file, start, start + self._block_bytes)):
                    with contextlib.suppress(*UNREADABLE):
                        yield _decode(line)

    def kept(self, run_ids: Iterable[str]) -> Iterator[Trace]:
        """The traces of those of these runs that still have a readable one."""
        for name in filter(RUN_ID.fullmatch, run_ids):
            with contextlib.suppress(TraceError):
                yield Trace.of(self.traces, name)


def summaries_of(traces: Iterable[Trace]) -> Iterator[Summary]:
    for trace in traces:
        with contextlib.suppress(TraceError):
            yield trace.summary()
