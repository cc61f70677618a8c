"""One process's go at one run: from its header, or from where its trace ends, to its end."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import structlog
from msgspec import Raw

from anyrt.effects.base import Effect
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, canonical, decode, encode
from anyrt.runs.admission import Admission, out_of_memory
from anyrt.runs.broker import Broker
from anyrt.runs.disk import Disk
from anyrt.runs.ledger import PYTHON, Ledger, unpersisted
from anyrt.runs.live import LiveRun
from anyrt.runs.mocks import Mocks
from anyrt.runs.playback import Playback
from anyrt.runs.request import Stop, Suspended, Unresumable
from anyrt.sandbox import Job, OnEffect, Outcome, Sandbox, Worker
from anyrt.settings import Limits
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import (
    RESUMABLE,
    SCHEMA,
    CellRecord,
    Failure,
    Header,
    Metrics,
    Resume,
    Run,
)
from anyrt.traces.tally import Tally
from anyrt.traces.writer import Writer
from anyrt.wire.outages import waiting_out_outages

log = structlog.get_logger()

MAX_IDLE_RESUMES = 3
SHUTDOWN = "the daemon is shutting down"


class Suspension(Stop):
    """Stops a run and leaves its trace open, for the next boot to resume."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Workplace:
    sandbox: Sandbox
    effects: Mapping[str, Effect]
    traces: Path
    disk: Disk
    admission: Admission


@dataclass(frozen=True, slots=True)
class _Running:
    run: LiveRun
    worker: Worker
    broker: Broker

    def held_bytes(self) -> int:
        return self.worker.own_bytes() + self.broker.held_bytes

    def set_paused(self, paused: bool) -> None:
        self.worker.set_paused(paused)

    def stop(self, why: Stop) -> None:
        self.run.stop(why)


def obstacle(run: Run, tally: Tally) -> str | None:
    """Why this trace cannot be resumed, if it cannot."""
    if run.python != PYTHON:
        return f"it began on Python {run.python}, and this is {PYTHON}"
    if tally.damaged:
        return "its trace is damaged"
    if tally.closing:
        return "it was already being ended"
    if run.mock is not None or any(span.mocking for span in tally.open):
        return "it was using mocks"
    if tally.idle_resumes >= MAX_IDLE_RESUMES:
        return f"{MAX_IDLE_RESUMES} resumes made no progress"
    return None


class Attempt:
    """With `earlier`, it goes on with that trace, which must still have `acted_bytes`."""

    def __init__(
        self,
        place: Workplace,
        run: LiveRun,
        header: Run,
        limits: Limits,
        earlier: Trace | None,
        on_cell: Callable[[], None],
        acted_bytes: int,
    ) -> None:
        self._place, self._run, self._limits = place, run, limits
        self._earlier, self._on_cell = earlier, on_cell
        self._acted_bytes = acted_bytes
        self._had_begun = earlier is not None  # for all that is known, until its trace is read
        self._begun = False
        self._writer = Writer(place.traces, run.id, run.scope.blobs)
        self._ledger = Ledger(self._writer, Tally())
        self.has_trace = earlier is not None
        self._broker: Broker | None = None
        self._spent_s = 0.0  # by earlier attempts
        self._began: float | None = None
        self.header = header
        self.ended_at: float | None = None  # set if an earlier attempt turns out to have ended it

    @property
    def tally(self) -> Tally:
        return self._ledger.tally

    @property
    def moved_bytes(self) -> int:
        """What it has recorded, and what it held of a batch that was cut short."""
        return self._writer.size + (self._broker.held_bytes if self._broker else 0)

    @property
    def began(self) -> bool:
        return self._had_begun or self._begun

    @property
    def changed(self) -> bool:
        return self._had_begun or (self._broker is not None and self._broker.changed)

    def register(self) -> None:
        """Put the run on disk before it has a slot, holding no descriptor while it waits."""
        try:
            self._open()
        except Stop as stop:
            self._run.stop(stop)
        self._writer.close()

    async def make(self) -> Outcome:
        """Afterwards `tally.ending` is set. Raises `Suspended`."""
        run, stop = self._run, None
        try:
            try:
                if self._earlier and (ended := await self._take_over(self._earlier)):
                    return ended
                outcome = await self._stoppable()
            except Suspension:
                raise Suspended(f"{run.id} resumes at the next boot") from None
            except Exception as error:
                stop = self._as_stop(error)
                # Its frames refer back to it, and would keep all that the run had in hand.
                stop.__traceback__ = stop.__context__ = stop.__cause__ = None
                outcome = Outcome(None, msgspec.to_builtins(stop.failure), run.scope.fuel_used)
            return self._end(outcome, stop)
        finally:
            self._writer.close()

    def _as_stop(self, error: Exception) -> Stop:
        if isinstance(error, Stop):
            return error
        if not isinstance(error, AnyrtError | OSError):
            log.exception("run.crashed", run=self._run.id)
            return Stop("InternalError", f"{type(error).__name__}; see the daemon's log")
        if self._earlier:
            return Unresumable(error, machine_fault=True)
        return Stop(type(error).__name__, str(error), machine_fault=isinstance(error, OSError))

    def _open(self) -> None:
        try:
            if not self.has_trace:
                header = _with_args(self.header, self._run.request.args)
                self._writer.create(Header(schema=SCHEMA, run=header))
                self.has_trace = True
            elif not self._writer.is_open:
                self._writer.reopen()
        except OSError as error:
            self._writer.close()
            raise unpersisted(error) from error

    async def _take_over(self, trace: Trace) -> Outcome | None:
        """The recorded outcome, if the crash came after the last record."""
        written_at = trace.path.stat().st_mtime
        self._spent_s = max(0, written_at - self.header.started_at)
        tally, end = await asyncio.to_thread(trace.survey)
        self._ledger.tally, self._run.cells = tally, tally.cells
        self._run.scope.cost_usd = tally.cost_usd
        self._had_begun = bool(self._acted_bytes or tally.seq)
        self._writer.reopen(end)
        if last := tally.ending:
            self.ended_at = max(written_at, self.header.started_at)
            value = value_of(trace.whole(last).value)
            return Outcome(value, msgspec.to_builtins(last.error), last.metrics.fuel_used)
        if end < self._acted_bytes:
            cause = "it had already made changes, and the part of its trace that shows them is lost"
            self._run.stop(Unresumable(cause, machine_fault=True))
        elif reason := obstacle(self.header, tally):
            self._run.stop(Unresumable(reason))
        return None

    async def _stoppable(self) -> Outcome:
        run = self._run
        with contextlib.suppress(TimeoutError):
            try:
                if run.stopping is None:
                    async with asyncio.timeout(None) as run.stoppable:
                        if run.slot.waiting:
                            await run.slot.granted.wait()
                        if self._earlier:  # or a full disk would end a run that could go on
                            await self._place.disk.writable()
                        with waiting_out_outages(self._limits.timeout_s):
                            return await self._execute()
            finally:
                run.stoppable = None
        raise run.stopping or TimeoutError

    async def _execute(self) -> Outcome:
        place, run, ledger, limits = self._place, self._run, self._ledger, self._limits
        request, self._began = run.request, time.monotonic()
        self._open()
        if self._earlier:
            # On disk first, so that it counts even if the program takes the machine down.
            ledger.write(Resume(at=time.time()))
            await ledger.sync()
        ledger.open()
        mocks = None
        if request.mock is not None:
            mocks = await asyncio.to_thread(Mocks, request.mock, place.traces)
        broker = self._broker = Broker(
            ledger,
            run.scope,
            place.effects,
            traces=place.traces,
            resumable=request.origin in RESUMABLE,
            mocks=mocks,
            on_cell=partial(_note_cell, run, ledger, self._on_cell),
            before_change=request.before_change,
        )
        job = Job(
            request.program,
            request.args,
            self.header.seed,
            self.header.started_at,
            limits.fuel_per_run,
            limits.timeout_s,
            limits.memory_mb,
            self.header.timezone,
        )
        trace = self._earlier or request.replay
        self._begun = True
        if trace is None:
            outcome = await self._in_sandbox(job, broker.answer, ledger.print)
            self._begun = outcome.began
            return outcome
        live = None if request.replay else broker
        playback = Playback(trace, ledger, run.scope, place.effects, live)
        outcome = await self._in_sandbox(job, playback.answer, playback.print)
        if not _imposed(outcome):
            playback.check(outcome)
        return outcome

    async def _in_sandbox(
        self, job: Job, on_effect: OnEffect, on_print: Callable[[str], None]
    ) -> Outcome:
        place, slot, broker = self._place, self._run.slot, self._broker
        assert broker

        def on_start(worker: Worker) -> None:
            slot.run = _Running(self._run, worker, broker)

        outcome = await place.sandbox.execute(job, on_effect, on_print, on_start)
        imposed = outcome.error["type"] if outcome.error and _imposed(outcome) else None
        if imposed == "Timeout" and slot.was_paused:
            raise out_of_memory("this run's time ran out after it had waited for some")
        if imposed == "SandboxViolation" and place.admission.was_killed_for_memory(slot):
            raise out_of_memory("the kernel killed this run")
        return outcome

    def _end(self, outcome: Outcome, stop: Stop | None) -> Outcome:
        try:
            self._open()
            if self._broker:
                self._broker.record_cancelled()
            self._ledger.close_spans()
            self._ledger.write(self._last_record(outcome, stop))
        except Stop as refusal:
            outcome = Outcome(None, msgspec.to_builtins(refusal.failure), outcome.fuel_used)
            self.tally.add(self._last_record(outcome, refusal))
        return outcome

    def _last_record(self, outcome: Outcome, stop: Stop | None) -> CellRecord:
        spent_s = self._spent_s + (time.monotonic() - self._began if self._began else 0)
        interrupted = stop is not None and stop.interrupted
        return CellRecord(
            seq=self.tally.seq + 1,
            cell="main",
            ok=outcome.error is None,
            error=msgspec.convert(outcome.error, Failure) if outcome.error else None,
            interrupted=interrupted,
            metrics=Metrics(fuel_used=outcome.fuel_used, duration_ms=int(spent_s * 1000)),
            value=Raw(canonical(outcome.value)),
            stopped=stop is not None or _imposed(outcome),
            machine_fault=stop.machine_fault if stop else outcome.machine_fault,
            outage=self.tally.outage and outcome.error is not None and not interrupted,
            unresumable=isinstance(stop, Unresumable),
        )


def _note_cell(run: LiveRun, ledger: Ledger, tell: Callable[[], None], given: Json) -> None:
    """Not a method, or the broker would keep its attempt alive until a collection."""
    code = given.get("code") if isinstance(given, dict) else None
    run.cells, run.cell = ledger.tally.cells, code if isinstance(code, str) else None
    tell()


def _with_args(header: Run, args: Json) -> Run:
    given = encode(args)
    ordered = canonical(decode(given) if isinstance(args, Raw) else args)
    text = None if given == ordered else given.decode()
    return msgspec.structs.replace(header, args=Raw(ordered), args_text=text)


def _imposed(outcome: Outcome) -> bool:
    """Whether the sandbox ended the run, for a reason that need not come again."""
    error = outcome.error
    imposed = ("Timeout", "MemoryLimit", "SandboxViolation", "SandboxUnavailable")
    return error is not None and error["type"] in imposed and not error.get("traceback")
