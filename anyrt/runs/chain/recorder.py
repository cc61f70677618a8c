"""A run's own trace while it is being written: the order of its records, its caps and its end."""

import functools
import hashlib
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from msgspec import Raw
from msgspec.structs import asdict

from anyrt import guest
from anyrt.effects.base import Call, EffectError, Perform, is_due_to_outage
from anyrt.effects.modules import INLINE
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs.request import Caps, Stop
from anyrt.traces.reader import Trace
from anyrt.traces.records import (
    NULL,
    SCHEMA,
    Early,
    EffectMeta,
    EffectRecord,
    Failure,
    Numbered,
    Record,
    SpanMeta,
    SpanRecord,
    key_of,
    new_meta,
)
from anyrt.traces.totals import Totals
from anyrt.traces.writer import Writer

if TYPE_CHECKING:
    from anyrt.runs.activity import Activity

log = structlog.get_logger()

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
YIELD_EVERY = 64  # records between two chances for the event loop's other tasks
_CACHED_SOURCE_CHARS = 2**16
_SHOWN_CALLS, _SHOWN_LINES, _SHOWN_CHARS = 8, 1000, 20_000

# A module's source is recorded once per run, and a blob's bytes never: they are on the disk.
RESHAPED = frozenset({"module.resolve", "blob.put", "blob.read"})


def unpersisted(error: OSError) -> Stop:
    message = f"trace.unpersisted: cannot write the run's trace: {error}"
    return Stop("TraceError", message, machine_fault=True)


class Recorder:
    """Methods raise `Stop` when the run must end because its trace cannot go on.

    A `durable` run's outcomes are written at once. Those of other runs wait for `flush`.
    """

    def __init__(self, writer: Writer, caps: Caps, *, durable: bool) -> None:
        self.writer, self.caps, self.durable = writer, caps, durable
        self.totals = Totals()
        self.activity: Activity | None = None
        self.span_kinds: list[str | None] = []  # of the open spans; only their ends record them
        self._printed: list[str] = []
        self._running: dict[int, tuple[EffectRecord, float]] = {}  # by seq, with when it began
        self._finished: dict[int, EffectRecord] = {}  # and not yet written

    def print(self, text: str) -> None:
        self._printed.append(text)

    def unwritten(self) -> Object:
        """What the trace does not have yet: the latest prints, and the calls under way."""
        now, running = time.monotonic(), list(self._running.values())[:_SHOWN_CALLS]
        calls = [
            {
                "effect": record.effect,
                "input": record.input if len(record.input) <= _SHOWN_CHARS else None,
                "durMs": int((now - began) * 1000),
            }
            for record, began in running
        ]
        return {"printed": "\n".join(self._printed[-_SHOWN_LINES:])[-_SHOWN_CHARS:], "calls": calls}

    def rewind(self) -> None:
        """Forget what a replay of the trace so far will bring again."""
        self.flush()
        self._printed.clear()
        self.span_kinds.clear()

    def open(self) -> None:
        """Record what the host does for every run, unless a resumed trace already has it."""
        missing = _opening()[self.totals.seq :]
        try:
            self.writer.append_lines(b"".join([line for _, line in missing]))
        except OSError as error:
            raise unpersisted(error) from error
        for record, _ in missing:
            self.totals.add(record)

    async def record(self, perform: Perform, call: Call) -> Json:
        """The program is given the recorded text of an output, so it sees the same on a replay."""
        record, payload = self._begin(call), call.payload
        try:
            output = await perform(call)
            if call.name in RESHAPED:
                _reshape(record, payload, output)
            else:
                output = record.output = Raw(canonical(output))
        except EffectError as error:
            self._finish(record, error)
            raise
        except Stop:
            raise
        except Exception as bug:
            log.exception("effect.crashed", run=call.scope.run_id, effect=call.name)
            message = f"{call.name} failed with {type(bug).__name__}; see the daemon's log"
            self._finish(record, EffectError("internal", message))
            raise EffectError("internal", message) from None
        self._finish(record)
        return output

    def refuse(self, call: Call, error: EffectError) -> None:
        self._finish(self._begin(call), error)

    def flush(self) -> None:
        """Write the finished effects, up to the first that is still running."""
        while self._finished and (record := self._finished.pop(self.totals.seq + 1, None)):
            self.add(record)

    def add(self, record: Numbered) -> None:
        self.write(record)
        if record.seq >= self.caps.records or self.writer.size > self.caps.trace_bytes:
            raise self.overflow()

    def overflow(self) -> Stop:
        return Stop(
            "TraceLimit",
            f"a run may record {self.caps.records:,} effects and spans, and "
            f"{self.caps.trace_bytes >> 20} MiB with its blobs; split the work across runs",
        )

    def write(self, record: Record) -> None:
        """Like `add`, whatever the caps."""
        if self._printed and isinstance(record, Numbered):
            record.printed = "\n".join([*self._printed, ""])
            self._printed.clear()
        try:
            self.writer.append(record)
        except OSError as error:
            raise unpersisted(error) from error
        self.totals.add(record)
        if self.activity:
            self.activity.recorded(record)

    def span_end(self, meta: SpanMeta, ok: bool, output: Raw, error: Failure | None) -> SpanRecord:
        """The record that ends the innermost open span."""
        span = self.totals.open[-1]
        return SpanRecord(
            seq=self.totals.seq + 1,
            cell="main",
            phase="end",
            span=span.id,
            name=span.name,
            ok=ok,
            output=output,
            error=error,
            meta=meta,
        )

    def close(self) -> None:
        """Record the effects and spans that the end of the run cut short."""
        for record, began in self._running.values():
            record.error = Failure(type="cancelled", message="the run ended during this effect")
            record.meta.dur_ms = int((time.monotonic() - began) * 1000)
            self._finished[record.seq] = record
        for _, record in sorted(self._finished.items()):
            record.seq, record.meta.hosted = self.totals.seq + 1, True
            self.write(record)
        while self.totals.open:
            error = Failure(type="unclosed_span", message="the run ended inside this span")
            meta = self.totals.span_meta()
            meta.hosted = True
            self.write(self.span_end(meta, False, NULL, error))

    def _begin(self, call: Call) -> EffectRecord:
        record = _draft(call.seq, call.name, call.payload, call.meta)
        call.key, record.span = record.key, self.totals.innermost()
        self._running[call.seq] = record, time.monotonic()
        if self.activity:
            self.activity.began(record)
        return record

    def _finish(self, record: EffectRecord, error: EffectError | None = None) -> None:
        record.meta.dur_ms = int((time.monotonic() - self._running.pop(record.seq)[1]) * 1000)
        self._finished[record.seq] = record
        if error:
            record.error = Failure(type=error.type, message=error.message)
            record.meta.outage |= is_due_to_outage(error)
        if self.durable:
            if record.seq > self.totals.seq + 1 and record.effect not in RESHAPED:
                self.write(Early(**asdict(record)))
            self.flush()


def _draft(seq: int, name: str, payload: Object, meta: EffectMeta) -> EffectRecord:
    """An effect's record, with no outcome yet."""
    given = canonical(payload)
    return EffectRecord(
        seq=seq,
        cell="main",
        effect=name,
        input=Raw(given),
        key=key_of(name, given),
        output=NULL,
        error=None,
        meta=meta,
    )


def _reshape(record: EffectRecord, payload: Object, output: Object) -> None:
    """Fill in the record of one of the `RESHAPED` effects."""
    if record.effect == "blob.put":
        record.input, record.output = Raw(canonical({"ref": output})), Raw(canonical(output))
    elif record.effect == "blob.read":
        record.output = Raw(canonical({"bytes": output["bytes"]}))
        record.blobs = (payload["hash"],)
    elif output["cache"] == "hit":
        record.output = Raw(canonical({k: v for k, v in output.items() if k != "source"}))
    elif (
        "saved" in output
        or output["objectId"] == INLINE
        or len(output["source"]) > _CACHED_SOURCE_CHARS
    ):
        record.output = Raw(canonical(output))
    else:
        record.output = _encoded_module(tuple(output.items()))


@functools.lru_cache(maxsize=64)
def _encoded_module(fields: tuple[tuple[str, Json], ...]) -> Raw:
    return Raw(canonical(dict(fields)))


def is_this_kernel(trace: Trace) -> bool:
    """Whether the run began with the same guest runtime as runs do now."""
    recorded, (boot, _) = next(trace.steps(), None), _opening()[0]
    return isinstance(recorded, EffectRecord) and recorded.key == boot.key


@functools.cache
def _opening() -> list[tuple[EffectRecord, bytes]]:
    """The records that every run begins with, each with its line."""
    sources = sorted(Path(guest.__file__).parent.rglob("*.py"))
    kernel = hashlib.sha256(b"".join(file.read_bytes() for file in sources))
    facts = {"kernel_sha256": kernel.hexdigest(), "hashseed": "0", "trace_schema": SCHEMA}
    boot = _draft(1, "kernel.boot", facts, new_meta())
    boot.cell, boot.output = None, boot.input
    shell = _draft(2, "runtime.get", {"key": "shell"}, new_meta())
    shell.output = Raw(canonical({"value": None}))
    return [(record, canonical(record) + b"\n") for record in (boot, shell)]
