"""Start, resume and end runs. Each origin has a lane of its own, so none starves another."""

import asyncio
import dataclasses
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog

from anyrt.effects.base import Effect, Scope
from anyrt.effects.modules import module_effect
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import canonical, encode
from anyrt.runs.attempt import SHUTDOWN, Attempt, Suspension, Workplace
from anyrt.runs.ledger import PYTHON
from anyrt.runs.live import LiveRun
from anyrt.runs.request import (
    LOWERABLE,
    BeforeChange,
    Busy,
    Draining,
    RunRequest,
    RunResult,
    Unfinished,
    interruption,
    lowered,
)
from anyrt.runs.summaries import Summaries
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from anyrt.spaces.dataset import Dataset
from anyrt.spaces.resolve import Resolver
from anyrt.traces.blobs import Blobs
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace
from anyrt.traces.records import RESUMABLE, Origin, Run

log = structlog.get_logger()

MIN_TRIGGER_SLOTS = 64  # jobs mostly wait, and a slow one must not delay another

Watcher = Callable[[LiveRun, RunResult | None], None]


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
        timezone: str = "UTC",
    ) -> None:
        effects = {**effects, "module.resolve": module_effect(resolver)}
        self._place = Workplace(sandbox=sandbox, effects=effects, traces=traces)
        self._limits, self._device, self._timezone = limits, device, timezone
        self._blobs, self._index = Blobs(traces), Index(traces)
        self._index.rebuild()  # or the first summary would pass for all that there are
        self._summaries = Summaries(summaries, self._index) if summaries else None
        slots = limits.concurrent_runs
        self._lanes: dict[Origin, asyncio.Semaphore] = {
            "api": asyncio.Semaphore(slots),
            "cli": asyncio.Semaphore(slots),
            "chat": asyncio.Semaphore(slots),
            "trigger": asyncio.Semaphore(max(slots, MIN_TRIGGER_SLOTS)),
        }
        self._counts: Counter[Origin] = Counter()
        self._watchers: list[Watcher] = []
        self.draining = False  # once set, no run starts
        self.live: dict[str, LiveRun] = {}

    def watch(self, callback: Watcher) -> None:
        """Called when a run starts, at each of its cells, and with its result when it ends."""
        self._watchers.append(callback)

    def start(self, request: RunRequest) -> LiveRun:
        """Raises `Busy`, `Draining`, or `AnyrtError` for bad limits."""
        limits = lowered(self._limits, request.limits)
        if self.draining:
            raise Draining(SHUTDOWN)
        room = limits.concurrent_runs + limits.queued_runs
        if request.origin == "api" and self._counts["api"] >= room:
            raise Busy(f"{room} runs are under way or waiting (see [limits]); try again shortly")
        return self._launch(request, self._header(request, limits), limits, None, 0)

    def unfinished(self) -> list[Unfinished]:
        """What an earlier daemon on this device left open, oldest first. Never a command's runs."""
        return [
            Unfinished(RunRequest.recorded_in(trace.run), trace)
            for trace in self._index.unfinished()
            if trace.run.origin in ("api", *RESUMABLE)
            and trace.run.device == self._device
            and trace.run.id not in self.live
            and trace.state() != "in-flight"
        ]

    def resume(
        self, unfinished: Unfinished, *, acted: int = 0, before_change: BeforeChange | None = None
    ) -> LiveRun:
        """Replay the trace, then go live. A run that cannot be resumed ends `interrupted`.

        `acted` is the last number that the run's `before_change` was given.
        """
        request = dataclasses.replace(unfinished.request, before_change=before_change)
        run = self._reopen(request, unfinished.trace, acted)
        if self.draining:
            run.stop(Suspension("Suspended", SHUTDOWN))
        return run

    async def abandon(self, unfinished: Unfinished, reason: str) -> RunResult:
        """Close the run as `interrupted`, unless its trace shows that it had ended."""
        run = self._reopen(unfinished.request, unfinished.trace, 0)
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
                run.stop(Suspension("Suspended", SHUTDOWN) if resumable else interruption(SHUTDOWN))
            await asyncio.gather(*(run.task for run in self.live.values()), return_exceptions=True)
            if self._summaries:
                await self._summaries.close()

    def _header(self, request: RunRequest, limits: Limits) -> Run:
        replayed = request.replay and request.replay.run
        args_text = encode(request.args)
        return Run(
            id=request.run_id,
            program=request.program,
            host="python",
            started_at=replayed.started_at if replayed else time.time(),
            seed=replayed.seed if replayed else secrets.token_hex(32),
            args=request.args,
            args_text=None if args_text == canonical(request.args) else args_text.decode(),
            source=request.source,
            origin=request.origin,
            device=self._device,
            python=PYTHON,
            timezone=replayed.timezone if replayed else self._timezone,
            limits={key: getattr(limits, name) for key, name in LOWERABLE.items()},
            trigger_id=request.trigger_id,
            title=request.title,
            context=request.context,
            mock=request.mock,
            replay_of=replayed.id if replayed else None,
        )

    def _reopen(self, request: RunRequest, trace: Trace, acted: int) -> LiveRun:
        limits = self._limits
        with suppress(AnyrtError):  # a damaged header gets the configured ones
            limits = lowered(limits, request.limits)
        return self._launch(request, trace.run, limits, trace, acted)

    def _launch(
        self, request: RunRequest, header: Run, limits: Limits, earlier: Trace | None, acted: int
    ) -> LiveRun:
        if request.run_id in self.live:
            raise AnyrtError(f"{request.run_id} is already running")
        scope = Scope(
            run_id=request.run_id,
            blobs=self._blobs,
            origin=request.origin,
            program=request.program,
            device=self._device,
            fuel_budget=limits.fuel_per_run,
            cost_limit_usd=limits.max_cost_per_run,
            inline=None if request.source is None else (request.program, request.source),
        )
        run = self.live[request.run_id] = LiveRun(request, scope, header.started_at)
        attempt = Attempt(
            self._place, run, header, limits, earlier, lambda: self._tell(run, None), acted
        )
        if earlier is None and request.origin in RESUMABLE:
            attempt.register()
        self._counts[request.origin] += 1
        run.task = asyncio.create_task(self._see_through(run, attempt), name=run.id)
        self._tell(run, None)
        return run

    async def _see_through(self, run: LiveRun, attempt: Attempt) -> RunResult:
        origin = run.request.origin
        try:
            outcome = await attempt.make(self._lanes[origin])
            summary = attempt.tally.summary(
                attempt.header, ended_at=attempt.ended_at or time.time()
            )
            with suppress(OSError):  # the run's own error already tells of a full disk
                self._index.add(summary)
            row = msgspec.to_builtins(summary)
            del row["origin"], row["fuelUsed"]
            if self._summaries is None:
                self._index.retire(run.id)
            else:
                self._summaries.add(run.id, row)
                if not (origin == "api" and self._summaries.readers_wait):
                    await self._summaries.settled()
        finally:
            self._counts[origin] -= 1
            del self.live[run.id]
        assert attempt.tally.ending
        result = RunResult(
            status=attempt.tally.ending.status,
            value=outcome.value,
            error=outcome.error,
            run_id=run.id,
            duration_ms=summary.duration_ms or 0,
            fuel_used=outcome.fuel_used,
            summary=row,
            has_trace=attempt.has_trace,
            machine_fault=attempt.tally.ending.machine_fault,
            began=attempt.began,
            changed=attempt.changed,
        )
        # A caller of `POST /run` is told how it went, and there may be hundreds a second.
        if origin in RESUMABLE or result.status != "ok":
            fields = {name: row[name] for name in ("program", "errorType", "durationMs")}
            log.info("run.finished", run=run.id, status=result.status, **fields)
        self._tell(run, result)
        return result

    def _tell(self, run: LiveRun, result: RunResult | None) -> None:
        for callback in self._watchers:
            callback(run, result)
