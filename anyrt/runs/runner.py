"""Start, resume and end runs."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import structlog

from anyrt.effects.base import Effect
from anyrt.effects.loaded import Loaded
from anyrt.permissions.grants import Grants
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import heap
from anyrt.runs.admission import Admission
from anyrt.runs.attempt import Attempt
from anyrt.runs.chain.context import Services
from anyrt.runs.chain.recorder import PYTHON
from anyrt.runs.disk import Disk
from anyrt.runs.live import LiveRun
from anyrt.runs.machine import Machine
from anyrt.runs.request import (
    LOWERABLE,
    Caps,
    Draining,
    RunRequest,
    RunResult,
    Suspended,
    Suspension,
    Unfinished,
    interruption,
    lowered,
)
from anyrt.runs.summaries import Summaries
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from anyrt.spend.meter import Meter
from anyrt.traces.blobs import Blobs, Download
from anyrt.traces.index import Index
from anyrt.traces.reader import FetchTrace, Trace
from anyrt.traces.records import RESUMABLE, Origin, Run
from anyrt.traces.totals import Summary
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

SHUTDOWN = "the daemon is shutting down"
_STORE_PATIENCE_S = 3
_HEAVY_BYTES = 2**20  # a run that moves less leaves little behind

Watcher = Callable[[LiveRun, RunResult | None], None]


class Runner:
    """`effects` and `timezone` may be changed between runs, as `anyrt.testing` does."""

    def __init__(
        self,
        *,
        sandbox: Sandbox,
        effects: Mapping[str, Effect],
        traces: Path,
        limits: Limits,
        device: str = "",
        summaries: Dataset | None = None,
        grants: Grants | None = None,
        timezone: str = "UTC",
        fetch_trace: FetchTrace | None = None,
        download_blob: Download | None = None,
        meter: Meter | None = None,
        machine: Machine | None = None,
        caps: Caps = Caps(),  # noqa: B008 - it is frozen
    ) -> None:
        self.effects, self.timezone = dict(effects), timezone
        self.grants, self.meter = grants or Grants(), meter
        self._disk = Disk(traces)
        self._store = summaries.client if summaries else None
        self._admission = Admission(limits, machine or Machine())
        self._services = Services(
            sandbox=sandbox,
            effects=self.effects,
            traces=traces,
            fetch_trace=fetch_trace,
            disk=self._disk,
            admission=self._admission,
            caps=caps,
            meter=meter,
            on_cell=self._tell,
            grants=self.grants,
        )
        self._limits, self._device = limits, device
        self._blobs, self._index = Blobs(traces, download_blob), Index(traces)
        self._index.create()  # first, or an index of the next run alone would hide older traces
        self._summaries = (
            Summaries(summaries, self._index, device, caps.summaries) if summaries else None
        )
        self._watchers: list[Watcher] = []
        self.draining = False  # once set, no run starts
        self.live: dict[str, LiveRun] = {}

    def watch(self, callback: Watcher) -> None:
        """Called when a run starts, at each cell, when it is suspended, and with its result."""
        self._watchers.append(callback)

    def start(self, request: RunRequest) -> LiveRun:
        """Raises `Busy`, `Draining`, or `AnyrtError` for bad limits."""
        return self._launch(request, self.check(request))

    def check(self, request: RunRequest) -> Limits:
        """Raise what `start` would, or give the limits that the run would have."""
        limits = lowered(self._limits, request.limits)
        if self.draining:
            raise Draining(SHUTDOWN)
        if request.origin == "api":
            self._admission.check_queue(request.size())
        return limits

    def width(self, origin: Origin) -> int:
        """How many runs of that origin may be under way at once."""
        return self._admission.width(origin)

    @property
    def is_fit(self) -> bool:
        """False while this device would fail any run that it took."""
        return self._services.sandbox.ready and not self._disk.was_unwritable()

    async def write_problem(self) -> str | None:
        """Why the traces folder or the embedded store takes no writes, if either does not."""
        if (problem := self._disk.problem()) or self._store is None:
            return problem
        try:
            async with asyncio.timeout(_STORE_PATIENCE_S):
                await self._store.check_writable()
        except TimeoutError:
            return f"the store has taken no write for {_STORE_PATIENCE_S} s"
        except WireError as error:
            return error.message
        return None

    def unfinished(self) -> list[Unfinished]:
        """What an earlier daemon on this device left open, oldest first. Never a command's runs."""
        return [
            Unfinished.of(trace)
            for trace in self._index.unfinished()
            if trace.run.origin in ("api", *RESUMABLE)
            and trace.run.device == self._device
            and trace.run.id not in self.live
            and trace.state() != "in-flight"
        ]

    def resume(self, unfinished: Unfinished) -> LiveRun:
        """Replay the trace, then go live. A run that cannot be resumed ends `interrupted`."""
        run = self._reopen(unfinished.request, unfinished.trace)
        if self.draining:
            run.stop(Suspension(SHUTDOWN))
        return run

    async def abandon(self, unfinished: Unfinished, reason: str) -> RunResult:
        """Close the run as `interrupted`, unless its trace shows that it had ended."""
        run = self._reopen(unfinished.request, unfinished.trace)
        run.stop(interruption(reason))
        return await run.result()

    async def drain(self, grace_s: float) -> None:
        """Start no more runs, wait, then stop the rest; those that can be resumed are suspended."""
        self.draining = True
        try:
            if self.live:
                await asyncio.wait([run.task for run in self.live.values()], timeout=grace_s)
        finally:
            for run in self.live.values():
                resumable = run.request.origin in RESUMABLE
                run.stop(Suspension(SHUTDOWN) if resumable else interruption(SHUTDOWN))
            await asyncio.gather(*(run.task for run in self.live.values()), return_exceptions=True)
            if self._summaries:
                await self._summaries.close()

    def _header(self, request: RunRequest, limits: Limits) -> Run:
        """All but the args, which are added as it is written."""
        replayed = request.replay and request.replay.run
        return Run(
            id=request.run_id,
            program=request.program,
            host="python",
            started_at=replayed.started_at if replayed else time.time(),
            seed=replayed.seed if replayed else secrets.token_hex(32),
            source=request.source,
            origin=request.origin,
            device=self._device,
            python=replayed.python if replayed else PYTHON,
            timezone=replayed.timezone if replayed else self.timezone,
            limits={key: getattr(limits, name) for key, name in LOWERABLE.items()},
            trigger_id=request.trigger_id,
            title=request.title,
            context=request.context,
            mock=request.mock,
            replay_of=replayed.id if replayed else None,
        )

    def _reopen(self, request: RunRequest, trace: Trace) -> LiveRun:
        limits = self._limits
        with suppress(AnyrtError):  # a damaged header gets the configured ones
            limits = lowered(limits, request.limits)
        return self._launch(request, limits, trace)

    def _launch(self, request: RunRequest, limits: Limits, earlier: Trace | None = None) -> LiveRun:
        if request.run_id in self.live:
            raise AnyrtError(f"{request.run_id} is already running")
        header = earlier.run if earlier else self._header(request, limits)
        run = self.live[request.run_id] = LiveRun(
            request, header, limits, self._blobs, self._device
        )
        attempt = Attempt(self._services, run, earlier)
        self._admission.enter(run.slot)
        run.task = asyncio.create_task(self._complete(run, attempt), name=run.id)
        self._tell(run)
        return run

    async def _complete(self, run: LiveRun, attempt: Attempt) -> RunResult:
        try:
            try:
                result, summary = await attempt.make()
            finally:
                self._admission.leave(run.slot)
            if result.has_trace:
                await self._publish(summary, result.summary)
        except Suspended:
            asyncio.get_running_loop().call_soon(self._tell, run)
            raise
        finally:
            del self.live[run.id]
        if attempt.moved_bytes > _HEAVY_BYTES:
            run.scope.modules = Loaded()
            heap.shrink()
        self._disk.note_run(suspect=result.machine_fault)
        # A caller of `POST /run` is told how it went, and there may be hundreds a second.
        unattended = run.request.origin in ("trigger", "chat")
        if result.has_trace and (unattended or result.status != "ok"):
            fields = {name: result.summary[name] for name in ("program", "errorType", "durationMs")}
            log.info("run.finished", run=run.id, status=result.status, **fields)
        self._tell(run, result)
        return result

    async def _publish(self, summary: Summary, row: Object) -> None:
        if self._summaries is None:
            with suppress(OSError):  # the run's own error already tells of a full disk
                self._index.add(summary)
            self._index.retire(summary.run_id)
        else:
            self._summaries.add(summary, row)
            if not (summary.origin == "api" and self._summaries.readers_wait):
                await self._summaries.settled()

    def _tell(self, run: LiveRun, result: RunResult | None = None) -> None:
        for callback in self._watchers:
            callback(run, result)
