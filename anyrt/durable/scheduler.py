"""Makes the runs of the queue on this device: it claims them, and parks, ends or releases them.

One loop surveys the queue whenever something may be due. It claims what there is room for, passes
news to the runs under way, and releases those of a dead device. Each claimed run has a task.
"""

import asyncio
import dataclasses
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from pathlib import Path

import msgspec
import structlog

from anyrt.durable.watching import Watchers, outcome_of
from anyrt.effects.runs import register
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.run_queue import (
    Entry,
    Journal,
    RunQueue,
    Submission,
    TakenOver,
    blobs,
    entries,
    files,
    lifecycle,
    signals,
)
from anyrt.run_queue.entries import State
from anyrt.run_queue.lifecycle import Holder, Key, Running, Survey
from anyrt.runs import Draining, LiveRun, Runner, RunRequest, RunResult, Suspended, Unfinished
from anyrt.runs.request import Suspension, interruption
from anyrt.store.engines.db import Unavailable
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import RunFiles
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace
from anyrt.traces.records import RESUMABLE, Origin
from anyrt.traces.writer import blob_hashes

log = structlog.get_logger()

CLAIM_AT_ONCE = 8  # of one kind, so that other devices get a share
LIVENESS_S = 0.25  # between surveys while another device has runs
RETRY_S = 0.02  # before another try at a run that was due but locked
FINISH_S = 3  # how long a shutdown waits for the queue to take the last changes
DIED = "the daemon ended before the run did"
STOPPED = "the run was stopped"
_REQUESTED = [field.name for field in msgspec.structs.fields(Submission) if field.name != "space"]

OnStart = Callable[[LiveRun], Awaitable[None]]
Lane = tuple[State, Origin]


@dataclasses.dataclass(eq=False, slots=True)
class _Hold:
    """A run whose row this device holds, or is about to."""

    id: str
    origin: Origin
    token: str
    task: asyncio.Task[None] | None = None  # None while its row is being written
    stop: str | None = None  # the request to stop that it has been given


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
        self._holds: dict[str, _Hold] = {}
        self._taken: Counter[Origin] = Counter()
        self._behind: set[Origin] = set()  # those with runs that are due and have no room
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_start: list[OnStart] = []
        self._timer: asyncio.TimerHandle | None = None
        self._watchers = Watchers(queue, self._holds)
        runner.watch(self._note_end)

    def on_start(self, callback: OnStart) -> None:
        """Awaited before the first effect of each attempt that this device makes at a run."""
        self._on_start.append(callback)

    async def submit(
        self, request: RunRequest, *, key: Key | None = None, pinned: bool = False
    ) -> str:
        """Queue a run, and start it here if there is room. Returns its id once that is durable.

        If there is a run with its id or its key, that one's id is returned instead. A plain run
        always starts here. Raises what `Runner.start` does, `Refused` and `Unavailable`.
        """
        self._runner.check(request)
        run, origin = _submission(request, self.queue.space), request.origin
        if run.run_id in self._holds:
            return run.run_id
        await blobs.upload(self.queue, Blobs(self._traces), blob_hashes(bytes(run.args)))
        # An earlier release kept no row for a run, so its open trace can only go on here.
        begun = self._has_trace(run.run_id)
        has_room = origin not in self._behind and self._room(origin) > 0
        here = begun or origin not in RESUMABLE or has_room
        hold = self._take(run.run_id, origin, entries.new_token()) if here else None
        holder = Holder(self._device, hold.token) if hold else None
        try:
            pin = self._device if pinned else None
            run_id, token = await self.queue.write(lifecycle.add, run, holder, key, pin)
            if hold and token == hold.token:
                self._spawn(hold, self._make(hold, request, restore=begun, ran_here_last=True))
        finally:
            if hold and not hold.task:  # a row that was written all the same is found by a survey
                self._let_go(hold)
        return run_id

    async def ended(self, run_id: str) -> RunResult:
        """Raises `Refused` if the queue has no such run, and `Suspended` at a shutdown."""
        result = await self._watchers.until(run_id, parked=False)
        assert result
        return result

    async def parked_or_ended(self, run_id: str) -> RunResult | None:
        """The same, but None as soon as the run is parked."""
        return await self._watchers.until(run_id, parked=True)

    async def stop(self, run_id: str, *, hard: bool = True) -> bool:
        """Stop a run wherever it is, and its children. False if it is unknown or has ended."""
        if live := self._runner.live.get(run_id):
            live.interrupt(hard)
            if not live.scope.has_row:
                return True
            if hold := self._holds.get(run_id):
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
            tasks.create_task(self._watchers.serve(), name="watchers")
            self._look_in(0)
            await self.queue.db.follow(entries.DUE, self._look)

    async def drain(self, grace_s: float) -> None:
        """Give the runs under way that long, then hand those that are left to the queue."""
        self.queue.closing = True
        try:
            await self._runner.drain(grace_s)
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=FINISH_S)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)
            self._watchers.close()
            self._look_in(math.inf)

    async def _look(self) -> None:
        before = [hold for hold in self._holds.values() if hold.task]
        survey = await self.queue.read(lifecycle.survey, self.queue.space, self._device)
        tokens = {row.token for row in survey.running}
        for hold in before:
            if hold.token not in tokens and self._holds.get(hold.id) is hold:
                self._suspend(hold)
        for row in survey.running:
            if row.device == self._device and self._is_ours(row):
                self._pass_on(row)
            elif row.device == self._device or not self._alive(row.device):
                await self._release(row)
        if self._runner.draining:
            return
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
                self._resume(entry, token)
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
        return self._runner.width(origin) - self._taken[origin] if self._runner.is_fit else 0

    def _has_trace(self, run_id: str) -> bool:
        return Path(RunFiles(self._traces, run_id).trace).exists()

    def _is_ours(self, row: Running) -> bool:
        hold, live = self._holds.get(row.id), self._runner.live.get(row.id)
        return row.token in (hold and hold.token, live and live.scope.token)

    def _pass_on(self, row: Running) -> None:
        if (live := self._runner.live.get(row.id)) is None:
            return
        if row.wake_at is not None and live.scope.news:
            live.scope.news.set()
        hold = self._holds.get(row.id)
        if row.stop and not (hold and hold.stop == row.stop):
            live.interrupt(hard=row.stop == "hard")
            if hold:
                hold.stop = row.stop

    def _suspend(self, hold: _Hold) -> None:
        """This device has lost the run, unless it has just given it up."""
        if (live := self._runner.live.get(hold.id)) and live.request.journal:
            live.stop(Suspension(str(TakenOver())))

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

    def _take(self, run_id: str, origin: Origin, token: str) -> _Hold:
        hold = self._holds[run_id] = _Hold(run_id, origin, token)
        self._taken[origin] += 1
        return hold

    def _let_go(self, hold: _Hold, result: RunResult | None = None) -> None:
        self._taken[hold.origin] -= 1
        if self._holds.get(hold.id) is hold:
            del self._holds[hold.id]
            self._watchers.changed(hold.id, result)
        if hold.origin in self._behind:
            self.queue.db.wake([entries.DUE])

    def _spawn(self, hold: _Hold, work: Coroutine[None, None, RunResult | None]) -> None:
        async def held() -> None:
            result = None
            try:
                result = await work
            except Unavailable:  # at a shutdown; whoever finds the row releases it
                pass
            finally:
                self._let_go(hold, result)

        hold.task = asyncio.create_task(held(), name=f"hold {hold.id}")
        self._tasks.add(hold.task)
        hold.task.add_done_callback(self._tasks.discard)

    def _resume(self, entry: Entry, token: str) -> None:
        earlier = self._holds.get(entry.id)
        hold = self._take(entry.id, entry.origin, token)
        hold.stop = entry.stop
        self.wakes += entry.is_parked

        async def resume() -> RunResult | None:
            if earlier and earlier.task:  # it has yet to notice that it had lost the run
                self._suspend(earlier)
                await asyncio.wait([earlier.task])
            read = partial(self.queue.read, files.read, entry.id, files.REQUEST)
            run = msgspec.json.decode(await self.queue.persist(read), type=Submission)
            request = RunRequest(**{name: getattr(run, name) for name in _REQUESTED})
            here = entry.device == self._device
            return await self._make(hold, request, restore=bool(entry.device), ran_here_last=here)

        self._spawn(hold, resume())

    async def _make(
        self, hold: _Hold, request: RunRequest, *, restore: bool, ran_here_last: bool
    ) -> RunResult | None:
        """One attempt at the run. Gives its result, if it ended here."""
        journal = Journal(self.queue, self._traces, hold.id, hold.token)
        try:
            if restore:
                await self.queue.persist(partial(journal.restore, ran_here_last=ran_here_last))
            result = await self._begin(hold, request, journal, restored=restore).task
        except (Suspended, Draining, OSError) as why:
            if isinstance(why, OSError):
                log.warning("run.not_restored", run=hold.id, error=str(why))
                await asyncio.sleep(1)
            await self._give_up(hold, journal, getattr(why, "waits_for", None))
            return None
        except Unavailable:
            raise
        except Exception as error:
            bug = None if isinstance(error, AnyrtError) else error
            log.error("run.not_started", run=hold.id, error=str(error), exc_info=bug)
            await self._end(hold, files.interrupted(hold.id, f"cannot be started: {error}"))
            return None
        finally:
            journal.close()
        return await self._finish(hold, result)

    def _begin(
        self, hold: _Hold, request: RunRequest, journal: Journal, *, restored: bool
    ) -> LiveRun:
        if request.origin not in RESUMABLE:
            run = self._runner.start(request)
            run.scope.token, run.scope.has_row = hold.token, True
            return run
        request = dataclasses.replace(request, journal=journal, on_start=self._started)
        if restored and self._has_trace(hold.id):
            run = self._runner.resume(Unfinished(request, Trace.of(self._traces, hold.id)))
        else:
            run = self._runner.start(request)
        if hold.stop:
            run.stop(interruption(STOPPED))
        return run

    async def _started(self, run: LiveRun) -> None:
        for callback in self._on_start:
            await callback(run)

    async def _give_up(self, hold: _Hold, journal: Journal, waits_for: Object | None) -> None:
        try:
            await journal.save()
        except TakenOver:
            log.warning("run.lost", run=hold.id)
            journal.discard()
            return
        Index(self._traces).retire(hold.id)  # so that a boot need not look at it
        release = partial(self.queue.write, lifecycle.release, hold.id, hold.token, waits_for)
        await self.queue.persist(release)

    def _note_end(self, run: LiveRun, result: RunResult | None) -> None:
        """A plain run that got a row on its way has no task here."""
        if result and run.scope.token and run.id not in self._holds:
            hold = self._take(run.id, run.request.origin, run.scope.token)
            self._spawn(hold, self._finish(hold, result))

    async def _finish(self, hold: _Hold, result: RunResult) -> RunResult | None:
        ended = await self._end(hold, result.envelope(), outcome_of(result))
        return result if ended else None

    async def _end(self, hold: _Hold, envelope: Object, outcome: Object | None = None) -> bool:
        end = partial(self.queue.write, lifecycle.end, hold.id, hold.token, envelope, outcome)
        return await self.queue.persist(end)


def _submission(request: RunRequest, space: str) -> Submission:
    fields: Object = {name: getattr(request, name) for name in _REQUESTED}
    fields["args"] = msgspec.Raw(encode(request.args))
    return Submission(space=space, **fields)
