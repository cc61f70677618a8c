"""Takes the actions of `claims.NEXT_ACTION`, for one trigger or chat.

Anything that may concern it (an alarm, a new record, a change of role) calls `wake`, and it then
takes steps until nothing is left to do. An idle dispatcher has no task.
"""

import asyncio
import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, assert_never

import structlog
from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.durable.claims import Action, Claim, Role, State, next_action, state_of
from anyrt.durable.cursors import Coordinator, Cursor, Moved, Stored
from anyrt.durable.ending import Ending, live_ending, lost_ending, recorded_ending, traced_ending
from anyrt.durable.scheduler import Scheduler
from anyrt.election import Election
from anyrt.election.ownership import pin_of, runs_here
from anyrt.feeds.feeds import Feeds
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.retry import retry
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import Draining, LiveRun, Runner, RunRequest, Suspended, Unfinished
from anyrt.wire.client import is_outage

log = structlog.get_logger()

POLL_S = 0.25  # between looks at a run that another device is making
CLAIM_CHECK_S = 1.0  # between checks that a run under way here still has its claim
FINISH_S = 3  # how long anyone waits for a run that has ended to be finished

P = TypeVar("P", bound=Any)  # what the cursor holds: a frozen struct with a field `claim`
C = TypeVar("C", bound=Claim)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Device:
    """What the services of one daemon share."""

    agent: AgentSpace
    config: AgentConfig
    secrets: Secrets
    runner: Runner
    scheduler: Scheduler
    election: Election
    coordinator: Coordinator
    feeds: Feeds
    traces: Path
    timezone: str  # the user's, for a time that names no offset or zone


class Dispatcher(ABC, Generic[P, C]):
    """A subclass says what the next input is, which run that needs, and what to do at its end."""

    def __init__(
        self,
        device: Device,
        tasks: asyncio.TaskGroup,
        cursor: Cursor[P],
        unfinished: list[Unfinished],
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        """`unfinished` are the open traces that an earlier daemon left; the list is emptied."""
        self.device = device
        self.cursor = cursor
        self.record: Object | None = None  # in `agent_triggers`; it says which device is the owner
        self.task: asyncio.Task[None] | None = None
        self.stale = False  # another device may have moved the cursor since it was read
        self.busy_until = 0.0  # when a run was last under way, here or elsewhere
        self.blocked_since = math.inf  # since when the store has refused every step
        self.tasks = tasks
        self._unfinished = unfinished
        self._on_idle = on_idle
        self._woken = False
        self._must_read = False  # a claim of ours may be in the cursor, whoever the owner is
        self._run: tuple[LiveRun, asyncio.Event] | None = None  # the event: it has been finished
        self._ended: tuple[str, Ending] | None = None  # kept until its run has been finished
        self._met_outage = False  # during the run under way

    @abstractmethod
    async def next_input(self) -> P | None:
        """The cursor's value with a claim on the next input. With none, see that `wake` is called.

        It may save the cursor to pass over inputs. A claim that is waiting is its to restart.
        """

    @abstractmethod
    async def request_for(self, claim: C) -> RunRequest | Ending | None:
        """The run to make. An ending stands in for it; with None the claim is just released."""

    @abstractmethod
    async def finish(self, claim: C, ending: Ending) -> None:
        """Do what follows from the run's end, then save the cursor without the claim.

        After a fault it is called again, so each of its steps must be safe to repeat.
        """

    @abstractmethod
    def on_start(self, claim: C, run: LiveRun) -> None:
        """Called for a new or a resumed run, before its first effect."""

    async def idle(self) -> None:
        """This device is not the owner, or is stopping: let go of what would wake it."""

    async def inherit(self, claim: C) -> None:
        """The claim's device is dead."""
        ours = replace(claim, device=self.me, lost_on=claim.lost_on or claim.device)
        await self.save(replace(self.cursor.value, claim=ours))
        self.wake()

    @property
    def me(self) -> str:
        return self.device.election.device_id

    @property
    def role(self) -> Role:
        election = self.device.election
        if self.device.runner.draining:
            return Role.STOPPING
        if self.record is None or election.pruned:
            return Role.STANDBY
        is_owner = runs_here(self.record, election.device_id, active=election.active)
        return Role.OWNER if is_owner else Role.STANDBY

    def wake(self) -> None:
        self._woken = True
        if self.task is None and not self.device.runner.draining:
            self.task = self.tasks.create_task(self._work(), name=self.cursor.name)

    def reload(self) -> None:
        """Start again from what the store holds."""
        self.stale = self._must_read = True
        self.wake()

    def preload(self, stored: Stored) -> None:
        """Offer the cursor as it was just read, to spare an idle dispatcher a read of its own."""
        if self.task is None and (self.stale or self.record is None):
            self.cursor.assume(stored)
            self.stale = False

    async def save(self, value: P) -> None:
        """Save the cursor as its owner: unless pinned, not once another device is active."""
        await self.cursor.save(value, fenced=pin_of(self.record or {}) is None)

    async def finished(self) -> None:
        """If a run has just ended here, wait a little for it to be finished."""
        if self._run and self._run[0].id not in self.device.runner.live:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._run[1].wait(), FINISH_S)

    async def _work(self) -> None:
        with suppress(Draining, Suspended):  # the claim stays, for the next start of the daemon
            while self._woken:
                await retry(self._step, Exception, on_error=self._note_fault)
                self.blocked_since = math.inf
        self.task = None
        self._on_idle()

    def _note_fault(self, error: Exception) -> None:
        """Only a shutdown ends the retries: no fault may end the daemon or other dispatchers."""
        if isinstance(error, Draining | Suspended):
            raise error
        if isinstance(error, WireError) and is_outage(error):
            self.blocked_since = min(self.blocked_since, time.time())
        elif not isinstance(error, Moved):
            bug = None if isinstance(error, AnyrtError) else error
            log.error("dispatcher.failed", cursor=self.cursor.name, error=str(error), exc_info=bug)
        self.reload()

    async def _step(self) -> None:
        self._woken = False
        if self._must_read or (self.stale and (self.role is Role.OWNER or self.record is None)):
            self.stale = self._must_read = False
            await self.cursor.load()
            if self._must_read:  # `reload` was called during the read
                return
        claim = None if self.stale else self.cursor.value.claim
        state, ending = await self._state(claim)
        if not self._must_read:  # which `reload` may have set meanwhile
            await self._take(next_action(state, self.role), claim, ending)

    async def _state(self, claim: C | None) -> tuple[State, Ending | None]:
        device, ending = self.device, None
        ours = claim if claim and claim.device == self.me and not claim.waiting else None
        resumable = ours.run if ours and self.record and not ours.lost_on else None
        for run in [run for run in self._unfinished if run.request.run_id != resumable]:
            self._unfinished.remove(run)
            await device.runner.abandon(run, "its trigger was deleted, or its claim was taken over")
        if ours is None:
            self._forget_run()
        elif self._ended and self._ended[0] == ours.run:
            ending = self._ended[1]
        elif not self._unfinished and self.role is not Role.STOPPING:
            ending = await asyncio.to_thread(traced_ending, device.traces, ours)
            ending = ending or await recorded_ending(device.agent.runs, ours)
        alive = claim is not None and device.election.alive(claim.device)
        suspended, ended = bool(self._unfinished), ending is not None
        return state_of(claim, self.me, alive=alive, suspended=suspended, ended=ended), ending

    async def _take(self, action: Action, claim: Any, ending: Ending | None) -> None:
        match action:
            case Action.CLAIM:
                await self._claim_next()
            case Action.START:
                await self._start(await self._set_claim(claim.restarted(self.me)))
            case Action.RESUME:
                await self._resume(await self._set_claim(claim.restarted(self.me)))
            case Action.FINISH:
                await self._finish(claim, ending or lost_ending(claim))
            case Action.POLL:
                await asyncio.sleep(POLL_S)
                self.busy_until = time.time()
                self.reload()
            case Action.INHERIT:
                await self.inherit(claim)
            case Action.IDLE:
                await self.idle()
                self.stale = True
            case _:
                assert_never(action)

    async def _set_claim(self, claim: Any) -> Any:
        await self.cursor.save(replace(self.cursor.value, claim=claim))
        return claim

    async def _claim_next(self) -> None:
        if (claimed := await self.next_input()) is None:
            return
        before = self.cursor.value
        await self.save(claimed)
        if self.role is Role.STOPPING:  # give it back, or a standby would take its run for lost
            await self.cursor.save(before)
        else:
            await self._start(claimed.claim)

    async def _start(self, claim: C) -> None:
        request = await self.request_for(claim)
        if request is None:
            await self._set_claim(None)
            self.wake()
        elif isinstance(request, Ending):
            await self._finish(claim, request)
        else:
            request = dataclasses.replace(request, run_id=claim.run)
            await self._watch(claim, self.device.runner.start(request), resumed=False)

    async def _resume(self, claim: C) -> None:
        run = self.device.runner.resume(self._unfinished.pop())
        await self._watch(claim, run, resumed=True)

    async def _watch(self, claim: C, run: LiveRun, *, resumed: bool) -> None:
        self._run, self._met_outage, taken = (run, asyncio.Event()), False, False
        run.before_change = partial(self._note_change, claim, 1)
        self.on_start(claim, run)
        while not (await asyncio.wait([run.task], timeout=CLAIM_CHECK_S))[0]:
            if not taken and (taken := await self._was_taken(claim)):
                log.warning("run.taken_over", run=run.id)
                run.interrupt(hard=True)
        # A stop may have left a request in doubt, which is no fault of the program's.
        blameless = resumed or taken or self._met_outage
        await self._finish(claim, live_ending(run.task.result(), blameless=blameless))

    async def _finish(self, claim: C, ending: Ending) -> None:
        self._ended, self.busy_until = (claim.run, ending), time.time()
        await self.finish(claim, ending)
        self._forget_run()
        self.wake()

    def _forget_run(self) -> None:
        if self._run:
            self._run[1].set()
        self._ended = self._run = None

    async def _was_taken(self, claim: C) -> bool:
        """After a freeze, another device may have given this run up and begun the next."""
        try:
            return self._is_taken(claim, await self.cursor.peek())
        except WireError:
            self._met_outage = True
            return False

    def _is_taken(self, claim: C, value: P) -> bool:
        """A run goes on after its trigger was deleted, which empties the cursor."""
        return value != self.cursor.empty and not claim.is_held(value.claim)

    async def _note_change(self, claim: C, trace_bytes: int) -> None:
        """Put it on the claim that its run is about to change something."""

        def noted(value: P) -> P:
            if self._is_taken(claim, value):
                raise AnyrtError("another device has taken this run over")
            if value.claim is None:
                return value
            return replace(value, claim=replace(value.claim, acted=trace_bytes))

        def on_outage(_: Exception) -> None:
            self._met_outage = True

        # The trace is on disk, so after a power cut this is needed only if that is lost too.
        update = partial(self.cursor.update, noted, durable=False)
        await retry(update, WireError, when=is_outage, on_error=on_outage)


async def wait_until_idle(dispatchers: Iterable[Dispatcher[Any, Any]]) -> None:
    """At shutdown, wait a little for the runs that have ended to be finished."""
    if busy := [each.task for each in dispatchers if each.task]:
        await asyncio.wait(busy, timeout=FINISH_S)
