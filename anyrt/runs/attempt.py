"""One process's attempt at one run: from its header, or from where its trace ends, to its end."""

import asyncio
import contextlib
import math
import time

import msgspec
import structlog
from msgspec import Raw

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, canonical, decode, encode
from anyrt.runs.admission import out_of_memory
from anyrt.runs.chain import compose
from anyrt.runs.chain.context import Context, Services
from anyrt.runs.chain.playback import Playback
from anyrt.runs.chain.recorder import Recorder, unpersisted
from anyrt.runs.chain.recovery import save
from anyrt.runs.live import LiveRun
from anyrt.runs.mocks import load_mocks
from anyrt.runs.request import RunResult, Stop, Suspended, Suspension, Unresumable
from anyrt.runs.summaries import row_of
from anyrt.sandbox import Job, NeedsData, Outcome, Worker
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import (
    RESUMABLE,
    SCHEMA,
    CellRecord,
    Failure,
    Header,
    Metrics,
    Parked,
    Record,
    Resume,
    Run,
)
from anyrt.traces.totals import Summary, Totals
from anyrt.traces.writer import Writer
from anyrt.wire.outages import waiting_out_outages

log = structlog.get_logger()

MAX_IDLE_RESUMES = 3
_KEPT_BYTES = 4 * 2**20  # a longer trace is read again for its replay, so as not to be in memory


def _obstacle(run: Run, totals: Totals) -> str | None:
    """Why this trace cannot be resumed, if it cannot."""
    if totals.damaged:
        return "its trace is damaged"
    if totals.closing:
        return "it was already being ended"
    if run.mock is not None or any(span.mocking for span in totals.open):
        return "it was using mocks"
    if totals.idle_resumes >= MAX_IDLE_RESUMES:
        return f"{MAX_IDLE_RESUMES} resumes made no progress"
    return None


class Attempt:
    """With `earlier`, it goes on with that trace."""

    def __init__(self, services: Services, run: LiveRun, earlier: Trace | None) -> None:
        self._services, self._run, self._earlier = services, run, earlier
        self._has_trace = earlier is not None
        self._writer = Writer(services.traces, run.id, run.scope.blobs)
        durable = run.request.origin in RESUMABLE
        self._recorder = run.recorder = Recorder(self._writer, services.caps, durable=durable)
        # A resumed run has changed something for all that is known, until its trace is read.
        self._context = Context(services, run, self._recorder, changed=earlier is not None)
        self._records: list[Record] | None = None  # of `earlier`, until they are replayed
        self._has_resumed = False
        self._spent_s = 0.0  # by earlier attempts
        self._clock: float | None = None  # the monotonic time at which it got to run
        self._ended_at: float | None = None  # set if an earlier attempt turns out to have ended it

    @property
    def moved_bytes(self) -> int:
        """What it has recorded, and what it held of a batch that was cut short."""
        return self._writer.size + self._run.slot.batch_bytes

    async def make(self) -> tuple[RunResult, Summary]:
        """Raises `Suspended`."""
        try:
            with contextlib.closing(self._writer):
                outcome = await self._run_to_end()
            # Until this is saved, another device may still take the run and end it otherwise.
            if journal := self._run.request.journal:
                await save(journal)
        except Suspension as why:
            raise Suspended(str(why), why.waits_for) from None
        totals = self._recorder.totals
        summary = totals.summary(self._run.header, ended_at=self._ended_at or time.time())
        assert totals.ending
        result = RunResult(
            status=totals.ending.status,
            value=outcome.value,
            error=outcome.error,
            run_id=self._run.id,
            duration_ms=summary.duration_ms or 0,
            fuel_used=outcome.fuel_used,
            summary=row_of(summary),
            has_trace=self._has_trace,
            machine_fault=totals.ending.machine_fault,
            outage=totals.ending.outage,
            unresumable=totals.ending.unresumable,
            changed=self._context.changed,
            recovered=totals.recovered,
        )
        return result, summary

    async def _run_to_end(self) -> Outcome:
        run, stop = self._run, None
        try:
            if self._earlier and (ended := await self._take_over(self._earlier)):
                return ended
            outcome = await self._stoppable()
        except Suspension:
            raise
        except Exception as error:
            stop = self._as_stop(error)
            # Its frames refer back to it, and would keep all that the run had in hand.
            stop.__traceback__ = stop.__context__ = stop.__cause__ = None
            outcome = Outcome(None, stop.error, run.fuel_used)
        if (stop or outcome).machine_fault and self._may_try_again():
            raise Suspension(f"this device could not go on with it: {outcome.error}")
        return self._end(outcome, stop)

    def _may_try_again(self) -> bool:
        """A resume that its trace shows may be repeated a few times, here or on another device."""
        tries_left = self._recorder.totals.idle_resumes < MAX_IDLE_RESUMES
        return self._has_resumed and self._run.request.journal is not None and tries_left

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
            if not self._has_trace:
                header = _with_args(self._run.header, self._run.request.args)
                self._writer.create(Header(schema=SCHEMA, run=header))
                self._has_trace = True
            elif not self._writer.is_open:
                self._writer.reopen()
        except OSError as error:
            self._writer.close()
            raise unpersisted(error) from error

    async def _take_over(self, trace: Trace) -> Outcome | None:
        """The recorded outcome, if the crash came after the last record."""
        stat = trace.path.stat()
        written_at, self._records = stat.st_mtime, [] if stat.st_size <= _KEPT_BYTES else None
        totals, end = await asyncio.to_thread(trace.survey, self._records)
        left_at = totals.parked.at if totals.parked else written_at
        self._spent_s = max(0, left_at - self._run.header.started_at - totals.parked_s)
        self._recorder.totals, self._run.cells = totals, totals.cells
        self._context.changed = bool(totals.seq)
        self._writer.reopen(end)
        if last := totals.ending:
            self._ended_at = max(written_at, self._run.header.started_at)
            value = value_of(trace.whole(last).value)
            return Outcome(value, msgspec.to_builtins(last.error), last.metrics.fuel_used)
        if reason := _obstacle(self._run.header, totals):
            self._run.stop(Unresumable(reason))
        return None

    async def _stoppable(self) -> Outcome:
        run = self._run
        if run.stopping:
            raise run.stopping
        try:
            async with asyncio.timeout(None) as run.stoppable:
                await run.slot.granted.wait()
                if self._earlier:  # or a full disk would end a run that could go on
                    await self._services.disk.writable()
                if run.request.on_start:
                    await run.request.on_start(run)
                # A run that the store's database keeps outlasts any outage, by being suspended.
                kept = run.request.journal and run.request.journal.queue.shared
                with waiting_out_outages(math.inf if kept else run.limits.timeout_s):
                    return await self._execute()
        except TimeoutError as timeout:
            raise run.stopping or timeout from None
        finally:
            run.stoppable = None

    async def _execute(self) -> Outcome:
        services, run, context, recorder = self._services, self._run, self._context, self._recorder
        self._clock = time.monotonic()
        self._open()
        if self._earlier:
            # Saved first, so that it counts even if the program takes the machine down.
            recorder.write(Resume(at=time.time(), device=run.scope.device))
            self._has_resumed = True
            if run.request.journal:
                await save(run.request.journal)
        recorder.open()
        if run.request.mock is not None:
            context.mocks = await load_mocks(
                run.request.mock, services.traces, services.fetch_trace
            )
        if trace := self._earlier or run.request.replay:
            records, self._records = iter(self._records or trace.records()), None
            context.playback = Playback(trace, records, recorder, run.scope, services.effects)
        try:
            outcome = await self._in_either_template()
        except Suspension as why:
            if why.waits_for:
                recorder.write(Parked(at=time.time(), waits_for=why.waits_for))
            raise
        if context.playback and not _imposed(outcome):
            context.playback.check(outcome)
        return outcome

    async def _in_either_template(self) -> Outcome:
        """A run moves to the data template as it would wake: by a replay of its own trace."""
        services, run, recorder = self._services, self._run, self._recorder
        replay = run.request.replay
        with_data = (
            await asyncio.to_thread(replay.uses_data) if replay else recorder.totals.uses_data
        )
        with contextlib.suppress(NeedsData):
            return await self._in_sandbox(with_data=with_data)
        if not (with_data or replay):
            run.slot.worker = None
            recorder.rewind()
            own = Trace.of(services.traces, run.id)
            playback = Playback(own, own.records(), recorder, run.scope, services.effects)
            self._context.playback = playback
            with contextlib.suppress(NeedsData):
                return await self._in_sandbox(with_data=True)
        raise Stop("SandboxViolation", "the worker asked to move where it cannot")

    async def _in_sandbox(self, *, with_data: bool) -> Outcome:
        services, context, run = self._services, self._context, self._run
        request, limits, slot = run.request, run.limits, run.slot
        job = Job(
            request.program,
            request.args,
            run.header.seed,
            run.header.started_at,
            limits.fuel_per_run,
            limits.timeout_s,
            limits.memory_mb,
            run.header.timezone,
            run.header.python,
        )

        def on_start(worker: Worker) -> None:
            slot.worker = worker

        on_print = (context.playback or context.recorder).print
        outcome = await services.sandbox.execute(
            job, compose(context), on_print, on_start, with_data=with_data
        )
        imposed = _imposed(outcome)
        journal = request.journal
        if imposed == "Timeout" and journal and await journal.has_met_outage(context.began_at):
            raise Suspension("its time ran out while the store was down")
        if imposed == "Timeout" and slot.was_paused:
            raise out_of_memory("this run's time ran out after it had waited for some")
        if imposed == "SandboxViolation" and services.admission.was_killed_for_memory(slot):
            raise out_of_memory("the kernel killed this run")
        return outcome

    def _end(self, outcome: Outcome, stop: Stop | None) -> Outcome:
        try:
            self._open()
            self._recorder.close()
            self._recorder.write(self._last_record(outcome, stop))
        except Stop as refusal:
            outcome = Outcome(None, refusal.error, outcome.fuel_used)
            self._recorder.totals.add(self._last_record(outcome, refusal))
        return outcome

    def _last_record(self, outcome: Outcome, stop: Stop | None) -> CellRecord:
        spent_s = self._spent_s + (time.monotonic() - self._clock if self._clock else 0)
        interrupted = stop is not None and stop.interrupted
        return CellRecord(
            seq=self._recorder.totals.seq + 1,
            cell="main",
            ok=outcome.error is None,
            error=msgspec.convert(outcome.error, Failure) if outcome.error else None,
            interrupted=interrupted,
            metrics=Metrics(fuel_used=outcome.fuel_used, duration_ms=int(spent_s * 1000)),
            value=Raw(canonical(outcome.value)),
            stopped=bool(stop or _imposed(outcome)),
            machine_fault=stop.machine_fault if stop else outcome.machine_fault,
            outage=self._recorder.totals.outage and outcome.error is not None and not interrupted,
            unresumable=isinstance(stop, Unresumable),
        )


def _with_args(header: Run, args: Json) -> Run:
    given = encode(args)
    ordered = canonical(decode(given) if isinstance(args, Raw) else args)
    text = None if given == ordered else given.decode()
    return msgspec.structs.replace(header, args=Raw(ordered), args_text=text)


def _imposed(outcome: Outcome) -> str | None:
    """The error's type if the sandbox ended the run, for a reason that need not come again."""
    error = outcome.error or {}
    imposed = ("Timeout", "MemoryLimit", "SandboxViolation", "SandboxUnavailable")
    return error["type"] if error.get("type") in imposed and not error.get("traceback") else None
