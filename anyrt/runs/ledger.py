"""A run's own trace while it is being written: its numbering, its caps and its end."""

import functools
import hashlib
import sys
from pathlib import Path

from msgspec import Raw

from anyrt import guest
from anyrt.protocol.values import canonical
from anyrt.runs.request import Stop
from anyrt.traces.records import (
    NULL,
    SCHEMA,
    EffectMeta,
    EffectRecord,
    Failure,
    Numbered,
    Record,
    SpanMeta,
    SpanRecord,
    key_of,
)
from anyrt.traces.tally import Tally
from anyrt.traces.writer import Writer

MAX_RECORDS = 1_000_000
MAX_TRACE_BYTES = 256 * 2**20

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def unpersisted(error: OSError) -> Stop:
    message = f"trace.unpersisted: cannot write the run's trace: {error}"
    return Stop("TraceError", message, machine_fault=True)


def too_much() -> Stop:
    return Stop(
        "TraceLimit",
        f"a run may record {MAX_RECORDS:,} effects and spans, and {MAX_TRACE_BYTES >> 20} MiB "
        "with its blobs; split the work across runs",
    )


class Ledger:
    """Methods raise `Stop` when the run must end because its trace cannot go on."""

    def __init__(self, writer: Writer, tally: Tally) -> None:
        self.writer = writer
        self.tally = tally
        self._printed: list[str] = []

    @property
    def span(self) -> str | None:
        return self.tally.open[-1].id if self.tally.open else None

    def print(self, text: str) -> None:
        self._printed.append(text)

    def open(self) -> None:
        """Record what the host does for every run, unless a resumed trace already has it."""
        if missing := _opening()[self.tally.seq :]:
            try:
                self.writer.append_lines(_opening_lines(self.tally.seq))
            except OSError as error:
                raise unpersisted(error) from error
            for record in missing:
                self.tally.add(record)

    def add(self, record: Numbered) -> None:
        self.write(record)
        if record.seq >= MAX_RECORDS or self.writer.size > MAX_TRACE_BYTES:
            raise too_much()

    def write(self, record: Record) -> None:
        """Like `add`, whatever the caps."""
        if self._printed and isinstance(record, Numbered):
            record.printed = "\n".join([*self._printed, ""])
            self._printed.clear()
        try:
            self.writer.append(record)
        except OSError as error:
            raise unpersisted(error) from error
        self.tally.add(record)

    async def sync(self) -> int:
        try:
            return await self.writer.sync()
        except OSError as error:
            raise unpersisted(error) from error

    def span_end(self, meta: SpanMeta, ok: bool, output: Raw, error: Failure | None) -> SpanRecord:
        """The record that ends the innermost open span."""
        span = self.tally.open[-1]
        return SpanRecord(
            seq=self.tally.seq + 1,
            cell="main",
            phase="end",
            span=span.id,
            name=span.name,
            ok=ok,
            output=output,
            error=error,
            meta=meta,
        )

    def close_spans(self) -> None:
        error = Failure(type="unclosed_span", message="the run ended inside this span")
        while self.tally.open:
            meta = self.tally.span_meta()
            meta.hosted = True
            self.write(self.span_end(meta, False, NULL, error))


@functools.cache
def _opening_lines(start: int) -> bytes:
    return b"".join(canonical(record) + b"\n" for record in _opening()[start:])


@functools.cache
def _opening() -> tuple[EffectRecord, ...]:
    sources = sorted(Path(guest.__file__).parent.rglob("*.py"))
    kernel = hashlib.sha256(b"".join(file.read_bytes() for file in sources))
    boot = {"kernel_sha256": kernel.hexdigest(), "hashseed": "0", "trace_schema": SCHEMA}
    calls = [
        (None, "kernel.boot", boot, boot),
        ("main", "runtime.get", {"key": "shell"}, {"value": None}),
    ]
    return tuple(
        EffectRecord(
            seq=seq,
            cell=cell,
            effect=name,
            input=Raw(canonical(given)),
            key=key_of(name, canonical(given)),
            output=Raw(canonical(output)),
            error=None,
            meta=EffectMeta(dur_ms=0, mocked=False, class_="read"),
        )
        for seq, (cell, name, given, output) in enumerate(calls, 1)
    )
