"""Start runs, each origin in a lane of its own."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Raw

from anyrt.effects.base import Effect, Scope
from anyrt.protocol.values import canonical
from anyrt.protocol.wire import WireError
from anyrt.runs.broker import Broker
from anyrt.runs.live import LiveRun
from anyrt.runs.request import Busy, Draining, RunRequest, RunResult, Unfinished, lowered
from anyrt.sandbox import Job, Outcome, Sandbox
from anyrt.settings import Limits
from anyrt.spaces.dataset import Dataset
from anyrt.spaces.resolve import Resolver
from anyrt.traces.blobs import Blobs
from anyrt.traces.index import Index
from anyrt.traces.records import SCHEMA, CellRecord, Failure, Header, Metrics, Run
from anyrt.traces.writer import Writer


class Runner:
    def __init__(
        self,
        *,
        sandbox: Sandbox,
        effects: Mapping[str, Effect],
        resolver: Resolver,
        traces: Path,
        limits: Limits,
        device: str,
        summaries: Dataset | None,
    ) -> None:
        self._sandbox, self._effects, self._resolver = sandbox, effects, resolver
        self._traces, self._limits, self._device = traces, limits, device
        self._summaries, self._blobs, self._index = summaries, Blobs(traces), Index(traces)
        self._lanes = defaultdict(lambda: asyncio.Semaphore(64))
        self._lanes["api"] = asyncio.Semaphore(limits.concurrent_runs)
        self._watchers: list[Callable[[LiveRun, RunResult | None], None]] = []
        self._draining = False
        self.live: dict[str, LiveRun] = {}

    def watch(self, callback: Callable[[LiveRun, RunResult | None], None]) -> None:
        self._watchers.append(callback)

    def unfinished(self) -> list[Unfinished]:
        return []

    def start(self, request: RunRequest) -> LiveRun:
        limits = lowered(self._limits, request.limits)
        if self._draining:
            raise Draining("the daemon is shutting down")
        if request.origin == "api" and len(self.live) >= limits.concurrent_runs + limits.queued_runs:
            raise Busy("too many runs are waiting")
        run = LiveRun(request, Scope(run_id=request.run_id, blobs=self._blobs))
        self.live[run.id] = run
        run.task = asyncio.create_task(self._run(run, limits))
        self._tell(run, None)
        return run

    async def drain(self, grace_s: float) -> None:
        self._draining = True
        try:
            if self.live:
                await asyncio.wait([run.task for run in self.live.values()], timeout=grace_s)
        finally:
            for run in self.live.values():
                run.stop("the daemon is shutting down")
            await asyncio.gather(*(run.task for run in self.live.values()))

    def _tell(self, run: LiveRun, result: RunResult | None) -> None:
        for callback in self._watchers:
            callback(run, result)

    async def _run(self, run: LiveRun, limits: Limits) -> RunResult:
        request, writer = run.request, Writer(self._traces, run.id, self._blobs)
        header = Run(
            id=run.id,
            program=request.program,
            host="python",
            started_at=run.started_at,
            seed=secrets.token_hex(32),
            args=request.args,
            source=request.source,
            origin=request.origin,
            device=self._device,
            trigger_id=request.trigger_id,
            title=request.title,
        )
        writer.create(Header(schema=SCHEMA, run=header))
        broker = Broker(run, limits, self._effects, self._resolver, writer, lambda: self._tell(run, None))
        job = Job(request.program, request.args, header.seed, run.started_at, limits.fuel_per_run, limits.timeout_s, limits.memory_mb)
        try:
            async with asyncio.timeout(0 if run.stopping else None) as run.stoppable, self._lanes[request.origin]:
                outcome = await self._sandbox.execute(job, broker.on_effect, broker.on_print)
        except TimeoutError:
            outcome = Outcome(None, {"type": "Interrupted", "message": run.stopping}, 0)
        run.stoppable = None
        ms = int((time.time() - run.started_at) * 1000)
        end = CellRecord(
            seq=broker.tally.seq + 1,
            cell="main",
            ok=outcome.error is None,
            error=msgspec.convert(outcome.error, Failure | None),
            interrupted=bool(run.stopping and outcome.error),
            metrics=Metrics(fuel_used=outcome.fuel_used, duration_ms=ms),
            value=Raw(canonical(outcome.value)),
        )
        broker.append(end)
        writer.close()
        summary = broker.tally.summary(header, ended_at=time.time())
        self._index.add(summary)
        row = msgspec.to_builtins(summary)
        if self._summaries:
            with suppress(WireError):
                await self._summaries.upsert({run.id: row})
        self._index.retire(run.id)
        del self.live[run.id]
        result = RunResult(status=end.status, value=outcome.value, error=outcome.error, run_id=run.id, duration_ms=ms, fuel_used=outcome.fuel_used, summary=row)
        self._tell(run, result)
        return result
