"""List runs without opening their traces: a log of summaries, read from its end."""

import contextlib
import itertools
import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from anyrt.protocol.values import encode
from anyrt.traces.files import FINISHED, LIVE, RUN_ID, RunFiles, append, names_in
from anyrt.traces.reader import Trace
from anyrt.traces.records import UNREADABLE, TraceError
from anyrt.traces.tally import Summary

_decode = msgspec.json.Decoder(Summary).decode


class Index:
    """Any number of processes may share one."""

    def __init__(self, traces: Path) -> None:
        self.traces = traces
        self._finished = traces / FINISHED

    def add(self, summary: Summary) -> None:
        append(self._finished, encode(summary))

    def retire(self, run_id: str) -> None:
        """Nothing more is owed to this run, so it leaves `unfinished`."""
        with contextlib.suppress(OSError):
            os.unlink(RunFiles(self.traces, run_id).live)  # noqa: PTH108 - on every run's path

    def unfinished(self) -> list[Trace]:
        """The runs that some process has started and not seen through, oldest first."""
        found = self.kept(names_in(self.traces / LIVE))
        return sorted(found, key=lambda trace: trace.run.started_at)

    def rows(self, wanted: Callable[[Summary], bool]) -> Iterator[Summary]:
        """The runs that are `wanted`: the unfinished ones, then the others, last ended first."""
        # A run is logged twice if a crash came between its summary and its retirement.
        seen = set()
        for row in itertools.chain(_summarize(reversed(self.unfinished())), self._read_back()):
            if row.run_id not in seen and wanted(row):
                seen.add(row.run_id)
                yield row

    def newest(self, limit: int | None, wanted: Callable[[Summary], bool]) -> list[Summary]:
        """The last `limit` runs that are `wanted`, newest first; None for all of them."""
        # Unfinished runs come first however old they are, so they must not use up the limit.
        most = limit and limit + len(names_in(self.traces / LIVE))
        found = itertools.islice(self.rows(wanted), most)
        return sorted(found, key=lambda row: row.started_at, reverse=True)[:limit]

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
            rows = sorted(_summarize(traces), key=lambda row: row.started_at)
            if rows:
                append(self._finished, b"\n".join(map(encode, rows)))
        return rows

    def _read_back(self) -> Iterator[Summary]:
        if not self._finished.exists():
            yield from reversed(self.rebuild())
            return
        with self._finished.open("rb") as file:
            if not (end := os.fstat(file.fileno()).st_size):
                return
            with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as text:
                while end > 0:
                    start = text.rfind(b"\n", 0, end - 1) + 1
                    with contextlib.suppress(*UNREADABLE):
                        yield _decode(text[start:end])
                    end = start

    def kept(self, run_ids: Iterable[str]) -> Iterator[Trace]:
        """The traces of those of these runs that still have a readable one."""
        for name in filter(RUN_ID.fullmatch, run_ids):
            with contextlib.suppress(TraceError):
                yield Trace.of(self.traces, name)


def _summarize(traces: Iterable[Trace]) -> Iterator[Summary]:
    for trace in traces:
        with contextlib.suppress(TraceError):
            yield trace.summary()
