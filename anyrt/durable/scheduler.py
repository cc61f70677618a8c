"""Decides which runs of the queue this device makes, and is where others submit and steer them.

One loop surveys the queue whenever something may be due. It claims what there is room for, passes
news to the runs under way, and releases those of a dead device. `holds` makes each claimed run.
"""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog

from anyrt.durable.holds import Hold, Holds, OnStart, submission_of
from anyrt.effects.runs import register
from anyrt.run_queue import (
    Journal,
    RunQueue,
    blobs,
    entries,
    files,
    lifecycle,
    signals,
)
from anyrt.run_queue.entries import State
from anyrt.run_queue.lifecycle import Holder, Key, Running, Survey
from anyrt.runs import Runner, RunRequest, RunResult, Unfinished
from anyrt.traces.blobs import Blobs
from anyrt.traces.index import Index
from anyrt.traces.records import RESUMABLE, Origin
from anyrt.traces.writer import blob_hashes

log = structlog.get_logger()

CLAIM_AT_ONCE = 8  # of one kind, so that other devices get a share
LIVENESS_S = 0.25  # between surveys while another device has runs
# A device that claims a run is alive, but the others may take this long to hear that it is back.
REVIVAL_S = 1.5
RETRY_S = 0.02  # before another try at a run that was due but locked
DIED = "the daemon ended before the run did"

Lane = tuple[State, Origin]


def to_claim(survey: Survey, room: dict[Origin, int], now: float) -> dict[Lane, int]:
    """How many runs of each kind to take. Stopping one needs no worker, and so no room."""
    wanted, room = {}, dict(room)
    for (state, origin), due_at in survey.earliest.items():
        free = room[origin] + CLAIM_AT_ONCE * (state == "stopping")
        if free > 0 and (due_at <= now or state == "queued"):
            wanted[state, origin] = min(free, CLAIM_AT_ONCE)
            room[origin] -= wanted[state, origin]
    return wanted


class Scheduler:
    """Call `start`, keep `serve` running, and `drain` at the end."""

    def __init__(
        self,
        queue: RunQueue,
        runner: Runner,
        traces: Path,
        device: str = "",
        alive: Callable[[str], bool] = lambda device: True,
    ) -> None:
        self.queue = queue
        self.wakes = self.takeovers = 0  # of runs, since it started
        self._runner, self._traces, self._device, self._alive = runner, traces, device, alive
        self._holds = Holds(queue, runner, traces, self._note_room)
        self._behind: set[Origin] = set()  # those with runs that are due and have no room
        self._seen_at: dict[str, float] = {}  # when each token was first seen; monotonic
        self._timer: asyncio.TimerHandle | None = None

    def on_start(self, callback: OnStart) -> None:
        """Awaited before the first effect of each attempt that this device makes at a run."""
        self._holds.on_start.append(callback)

    async def submit(
        self, request: RunRequest, *, key: Key | None = None, pinned: bool = False
    ) -> str:
        """Queue a run, and start it here if there is room. Returns its id once that is durable.

        If there is a run with its id or its key, that one's id is returned instead. A plain run
        always starts here. Raises what `Runner.start` does, `Refused` and `Unavailable`.
        """
        self._runner.check(request)
        run, origin = submission_of(request, self.queue.space), request.origin
        if run.run_id in self._holds.by_run:
            return run.run_id
        await blobs.upload(self.queue, Blobs(self._traces), blob_hashes(bytes(run.args)))
        # An earlier release kept no row for a run, so its open trace can only go on here.
        begun = self._holds.has_trace(run.run_id)
        has_room = origin not in self._behind and self._room(origin) > 0
        here = begun or origin not in RESUMABLE or has_room
        hold = self._holds.take(run.run_id, origin, entries.new_token()) if here else None
        holder = Holder(self._device, hold.token) if hold else None
        try:
            pin = self._device if pinned else None
            run_id, token = await self.queue.write(lifecycle.add, run, holder, key, pin)
            if hold and token == hold.token:
                self._holds.start(hold, request, begun=begun)
        finally:
            if hold and not hold.task:  # a row that was written all the same is found by a survey
                self._holds.let_go(hold)
        return run_id

    async def ended(self, run_id: str) -> RunResult:
        """Raises `Refused` if the queue has no such run, and `Suspended` at a shutdown."""
        result = await self._holds.watchers.until(run_id, parked=False)
        assert result
        return result

    async def parked_or_ended(self, run_id: str) -> RunResult | None:
        """The same, but None as soon as the run is parked."""
        return await self._holds.watchers.until(run_id, parked=True)

    async def stop(self, run_id: str, *, hard: bool = True) -> bool:
        """Stop a run wherever it is, and its children. False if it is unknown or has ended."""
        if live := self._runner.live.get(run_id):
            live.interrupt(hard)
            if not live.scope.has_row:
                return True
        if hold := self._holds.by_run.get(run_id):
            hold.stop = "hard" if hard else hold.stop or "soft"
        return await self.queue.write(lifecycle.stop, run_id, hard=hard) or live is not None

    async def signal(self, run_id: str, name: str, payload: bytes, key: str | None = None) -> None:
        """`payload` is JSON. One with the `key` of an earlier one is dropped. Raises `Refused`."""
        if live := self._runner.live.get(run_id):
            await register(self.queue, live.scope)
        await blobs.upload(self.queue, Blobs(self._traces), blob_hashes(payload))
        await self.queue.write(signals.send, run_id, name, payload, key and f"key {key}")

    async def start(self) -> None:
        """Clear up after the last daemon. That leaves `Runner.unfinished` those with no row."""
        index = Index(self._traces)
        left = {each.run.id: each for each in index.unfinished() if each.state() != "in-flight"}
        rows = await self.queue.persist(partial(self.queue.read, entries.find_all, list(left)))
        for entry in rows:
            if entry.origin not in RESUMABLE:
                continue
            if entry.device != self._device:
                Journal(self.queue, self._traces, entry.id, "").discard()
            elif entry.state == "ended":  # its summary has not been stored
                await self._runner.abandon(Unfinished.of(left[entry.id]), DIED)
            else:
                index.retire(entry.id)
        for run in self._runner.unfinished():
            if run.request.origin not in ("trigger", "chat"):
                await self._runner.abandon(run, DIED)

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._holds.watchers.serve(), name="watchers")
            self._look_in(0)
            await self.queue.db.follow(entries.DUE, self._look)

    async def drain(self, grace_s: float) -> None:
        """Give the runs under way that long, then hand those that are left to the queue."""
        self.queue.closing = True
        try:
            await self._runner.drain(grace_s)
            await self._holds.settled()
        finally:
            await self._holds.aclose()
            self._look_in(math.inf)

    async def _look(self) -> None:
        before = [hold for hold in self._holds.by_run.values() if hold.task]
        survey = await self.queue.read(lifecycle.survey, self.queue.space, self._device)
        await self._tend(survey, before)
        if not self._runner.draining:
            await self._claim(survey)

    async def _tend(self, survey: Survey, held_before: list[Hold]) -> None:
        """See to the runs that are under way, here or elsewhere."""
        clock = time.monotonic()
        self._seen_at = {row.token: self._seen_at.get(row.token, clock) for row in survey.running}
        for hold in held_before:
            if hold.token not in self._seen_at and self._holds.by_run.get(hold.id) is hold:
                self._holds.suspend(hold)
        for row in survey.running:
            if row.device == self._device and self._is_ours(row):
                self._pass_on(row)
            elif row.device == self._device or (
                clock > self._seen_at[row.token] + REVIVAL_S and not self._alive(row.device)
            ):
                await self._release(row)

    async def _claim(self, survey: Survey) -> None:
        now, room = time.time(), {origin: self._room(origin) for origin in RESUMABLE}
        self._behind = {origin for (_, origin), at in survey.earliest.items() if at <= now}
        pauses = [at - now for at in survey.earliest.values() if at > now]
        if any(row.device != self._device for row in survey.running):
            pauses.append(LIVENESS_S)
        if wanted := to_claim(survey, room, now):
            claimed = await self.queue.write(
                lifecycle.claim, self.queue.space, self._device, wanted, now
            )
            for entry, token in claimed:
                self.wakes += entry.is_parked
                self._holds.resume(entry, token, ran_here_last=entry.device == self._device)
            pauses.append(0 if claimed else RETRY_S)
        self._look_in(min(pauses, default=math.inf))

    def _look_in(self, delay_s: float) -> None:
        """The database also wakes the loop now and then, so a change of the clock does no harm."""
        if self._timer:
            self._timer.cancel()
        if delay_s < math.inf:
            wake = partial(self.queue.db.wake, [entries.DUE])
            self._timer = asyncio.get_running_loop().call_later(delay_s, wake)

    def _room(self, origin: Origin) -> int:
        runner = self._runner
        return runner.width(origin) - self._holds.counts[origin] if runner.is_fit else 0

    def _note_room(self, origin: Origin) -> None:
        if origin in self._behind:
            self.queue.db.wake([entries.DUE])

    def _is_ours(self, row: Running) -> bool:
        hold, live = self._holds.by_run.get(row.id), self._runner.live.get(row.id)
        return row.token in (hold and hold.token, live and live.scope.token)

    def _pass_on(self, row: Running) -> None:
        hold, live = self._holds.by_run.get(row.id), self._runner.live.get(row.id)
        if live and row.wake_at is not None and live.scope.news:
            live.scope.news.set()
        if row.stop and not (hold and hold.stop == row.stop):
            if live:
                live.interrupt(hard=row.stop == "hard")
            if hold:  # which stops the run at its start, if it is still being restored
                hold.stop = row.stop

    async def _release(self, row: Running) -> None:
        """No device is making this run. A plain one cannot go on anywhere."""
        if row.origin not in RESUMABLE:
            envelope = files.interrupted(row.id, DIED)
            await self.queue.write(lifecycle.end, row.id, row.token, envelope)
            return
        released = await self.queue.write(lifecycle.release, row.id, row.token)
        if released and row.device != self._device:
            log.info("run.taken_over", run=row.id, device=row.device)
            self.takeovers += 1
