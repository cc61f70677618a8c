"""The runs whose rows this device holds. Each has a task, which makes one attempt at the run and
then ends its row, parks it or gives it up."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
import structlog

from anyrt.durable.watching import Watchers, outcome_of
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.run_queue import Entry, Journal, RunQueue, Submission, TakenOver, files, lifecycle
from anyrt.runs import Draining, LiveRun, Runner, RunRequest, RunResult, Suspended, Unfinished
from anyrt.runs.request import Suspension, interruption
from anyrt.store.engines.db import Unavailable
from anyrt.traces.files import RunFiles
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace
from anyrt.traces.records import RESUMABLE, Origin

log = structlog.get_logger()

FINISH_S = 3  # how long a shutdown waits for the queue to take the last changes
DISK_RETRY_S = 1
STOPPED = "the run was stopped"
_REQUESTED = [field.name for field in msgspec.structs.fields(Submission) if field.name != "space"]

OnStart = Callable[[LiveRun], Awaitable[None]]


@dataclasses.dataclass(eq=False, slots=True)
class Hold:
    id: str
    origin: Origin
    token: str
    task: asyncio.Task[None] | None = None  # None while its row is being written
    stop: str | None = None  # the request to stop that it has been given


def submission_of(request: RunRequest, space: str) -> Submission:
    fields: Object = {name: getattr(request, name) for name in _REQUESTED}
    fields["args"] = msgspec.Raw(encode(request.args))
    return Submission(space=space, **fields)


class Holds:
    def __init__(
        self, queue: RunQueue, runner: Runner, traces: Path, on_room: Callable[[Origin], None]
    ) -> None:
        self.by_run: dict[str, Hold] = {}
        self.counts: Counter[Origin] = Counter()
        self.on_start: list[OnStart] = []
        self.watchers = Watchers(queue, self.by_run)
        self._queue, self._runner, self._traces, self._on_room = queue, runner, traces, on_room
        self._tasks: set[asyncio.Task[None]] = set()
        runner.watch(self._note_end)

    def has_trace(self, run_id: str) -> bool:
        return Path(RunFiles(self._traces, run_id).trace).exists()

    def take(self, run_id: str, origin: Origin, token: str) -> Hold:
        """`start` it next, or `let_go`."""
        hold = self.by_run[run_id] = Hold(run_id, origin, token)
        self.counts[origin] += 1
        return hold

    def let_go(self, hold: Hold, result: RunResult | None = None) -> None:
        self.counts[hold.origin] -= 1
        if self.by_run.get(hold.id) is hold:
            del self.by_run[hold.id]
            self.watchers.changed(hold.id, result)
        self._on_room(hold.origin)

    def start(self, hold: Hold, request: RunRequest, *, begun: bool) -> None:
        """A run that has just been submitted. If it has `begun`, its trace is here."""
        self._spawn(hold, self._attempt(hold, request, restore=begun, ran_here_last=True))

    def resume(self, entry: Entry, token: str, *, ran_here_last: bool) -> None:
        """A run that has just been claimed. `entry` is its row from before that."""
        earlier, queue = self.by_run.get(entry.id), self._queue
        hold = self.take(entry.id, entry.origin, token)
        hold.stop = entry.stop

        async def resume() -> RunResult | None:
            if earlier and earlier.task:  # it has yet to notice that it had lost the run
                self.suspend(earlier)
                await asyncio.wait([earlier.task])
            text = await queue.persist(partial(queue.read, files.read, entry.id, files.REQUEST))
            run = msgspec.json.decode(text, type=Submission)
            request = RunRequest(**{name: getattr(run, name) for name in _REQUESTED})
            begun = entry.device is not None
            return await self._attempt(hold, request, restore=begun, ran_here_last=ran_here_last)

        self._spawn(hold, resume())

    def suspend(self, hold: Hold) -> None:
        """This device has lost the run, unless it has just given it up."""
        if (live := self._runner.live.get(hold.id)) and live.request.journal:
            live.stop(Suspension(str(TakenOver())))

    async def settled(self) -> None:
        """Once the runner has drained, wait a little for the queue to hear how each run left."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=FINISH_S)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.watchers.close()

    def _spawn(self, hold: Hold, work: Coroutine[None, None, RunResult | None]) -> None:
        async def held() -> None:
            result = None
            try:
                with suppress(Unavailable):  # at a shutdown; whoever finds the row releases it
                    result = await work
            finally:
                self.let_go(hold, result)

        hold.task = asyncio.create_task(held(), name=f"hold {hold.id}")
        self._tasks.add(hold.task)
        hold.task.add_done_callback(self._tasks.discard)

    async def _attempt(
        self, hold: Hold, request: RunRequest, *, restore: bool, ran_here_last: bool
    ) -> RunResult | None:
        """Gives the run's result, if it ended here."""
        journal = Journal(self._queue, self._traces, hold.id, hold.token)
        try:
            if restore:
                await self._queue.persist(partial(journal.restore, ran_here_last=ran_here_last))
            return await self._finish(
                hold, await self._launch(hold, request, journal, restore).task
            )
        except Suspended as why:
            await self._give_up(hold, journal, why.waits_for)
        except Draining:
            await self._release(hold)
        except OSError as error:
            log.warning("run.not_restored", run=hold.id, error=str(error))
            await asyncio.sleep(DISK_RETRY_S)
            await self._release(hold)
        except Unavailable:
            raise
        except Exception as error:
            bug = None if isinstance(error, AnyrtError) else error
            log.error("run.not_started", run=hold.id, error=str(error), exc_info=bug)
            await self._end(hold, files.interrupted(hold.id, f"cannot be started: {error}"))
        finally:
            journal.close()
        return None

    def _launch(self, hold: Hold, request: RunRequest, journal: Journal, restored: bool) -> LiveRun:
        if request.origin in RESUMABLE:
            request = dataclasses.replace(request, journal=journal, on_start=self._started)
        if restored and self.has_trace(hold.id):
            run = self._runner.resume(Unfinished(request, Trace.of(self._traces, hold.id)))
        else:
            run = self._runner.start(request)
        run.scope.token, run.scope.has_row = hold.token, True
        if hold.stop:
            run.stop(interruption(STOPPED))
        return run

    async def _started(self, run: LiveRun) -> None:
        for callback in self.on_start:
            await callback(run)

    async def _give_up(self, hold: Hold, journal: Journal, waits_for: Object | None) -> None:
        try:
            await journal.save()
        except TakenOver:
            log.warning("run.lost", run=hold.id)
            journal.discard()
            return
        Index(self._traces).retire(hold.id)  # so that a boot need not look at it
        await self._release(hold, waits_for)

    async def _release(self, hold: Hold, waits_for: Object | None = None) -> None:
        release = partial(self._queue.write, lifecycle.release, hold.id, hold.token, waits_for)
        await self._queue.persist(release)

    def _note_end(self, run: LiveRun, result: RunResult | None) -> None:
        """A plain run that got a row on its way has no task here."""
        if result and run.scope.token and run.id not in self.by_run:
            hold = self.take(run.id, run.request.origin, run.scope.token)
            self._spawn(hold, self._finish(hold, result))

    async def _finish(self, hold: Hold, result: RunResult) -> RunResult | None:
        ended = await self._end(hold, result.envelope(), outcome_of(result))
        return result if ended else None

    async def _end(self, hold: Hold, envelope: Object, outcome: Object | None = None) -> bool:
        end = partial(self._queue.write, lifecycle.end, hold.id, hold.token, envelope, outcome)
        return await self._queue.persist(end)
