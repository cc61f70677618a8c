"""Takes the actions of `claims.NEXT_ACTION`, for one trigger or chat.

Anything that may concern it (an alarm, a new record, a change of role, the end of its run) calls
`wake`, and it then takes steps until nothing is left to do.
"""

import asyncio
import dataclasses
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, TypeVar, assert_never

import structlog
from msgspec.structs import replace

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.durable.claims import Action, Claim, Role, next_action, state_of
from anyrt.durable.cursors import Coordinator, Cursor, Moved, Stored
from anyrt.durable.ending import Ending, ending_of, lost_ending, recorded_ending
from anyrt.durable.scheduler import Scheduler
from anyrt.election import Election
from anyrt.election.ownership import pin_of, runs_here
from anyrt.feeds.feeds import Feeds
from anyrt.oauth.service import OAuth
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.retry import retry
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.run_queue import Entry, Refused, entries, pins
from anyrt.runs import Draining, Runner, RunRequest, RunResult, Suspended
from anyrt.wire.client import is_outage

log = structlog.get_logger()

# Between looks at a claim whose run only another device knows of; longer as the claim gets older.
FIRST_POLL_S = 0.25
LAST_POLL_S = 10
FINISH_S = 3  # how long anyone waits for a run that has ended to be finished

P = TypeVar("P", bound=Any)  # what the cursor holds: a frozen struct with a field `claim`
C = TypeVar("C", bound=Claim)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Device:
    """What the services of one daemon share."""

    agent: AgentSpace
    config: AgentConfig
    secrets: Secrets
    oauth: OAuth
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
        on_idle: Callable[[], None] = lambda: None,
    ) -> None:
        self.device = device
        self.cursor = cursor
        self.record: Object | None = None  # in `agent_triggers`; it says which device is the owner
        self.task: asyncio.Task[None] | None = None  # while it takes steps
        self.stale = False  # another device may have moved the cursor since it was read
        self.busy_until = 0.0  # when a run was last under way, here or elsewhere
        self.blocked_since = math.inf  # since when the store has refused every step
        self.tasks = tasks
        self.watched: set[tuple[str, bool]] = set()  # the arguments of `watch`
        self._on_idle = on_idle
        self._woken = False
        self._must_read = False  # a claim of ours may be in the cursor, whoever the owner is
        self._result: RunResult | None = None  # the latest that `watch` heard of
        self._timer: asyncio.TimerHandle | None = None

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

    async def attend(self, claim: C, entry: Entry) -> None:
        """The claim's run has not ended, and something has woken the dispatcher."""

    async def idle(self) -> None:
        """This device is not the owner, or is stopping: let go of what would wake it."""

    async def submit(self, claim: C, request: RunRequest) -> None:
        request = dataclasses.replace(request, run_id=claim.run)
        await self.device.scheduler.submit(request, pinned=self.is_pinned)
        self.watch(claim.run)

    async def inherit(self, claim: C) -> None:
        """The claim's device is dead, and no other can know what its run has done."""
        await self._adopt(replace(claim, lost_on=claim.lost_on or claim.device))

    @property
    def me(self) -> str:
        return self.device.election.device_id

    @property
    def is_pinned(self) -> bool:
        return pin_of(self.record or {}) is not None

    @property
    def role(self) -> Role:
        """The active device owns what a deleted record has left."""
        election = self.device.election
        if self.device.runner.draining:
            return Role.STOPPING
        is_owner = runs_here(self.record or {}, self.me, active=election.active)
        return Role.OWNER if is_owner and not election.pruned else Role.STANDBY

    def wake(self) -> None:
        self._woken = True
        if self.task is None and (self._must_read or not self.device.runner.draining):
            self.task = self.tasks.create_task(self._work(), name=self.cursor.name)

    def reload(self) -> None:
        """Start again from what the store holds."""
        self.stale = self._must_read = True
        self.wake()

    def reload_in(self, delay_s: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay_s, self._reload_unless_stopping)

    def preload(self, stored: Stored) -> None:
        """Offer the cursor as it was just read, to spare an idle dispatcher a read of its own."""
        if self.task is None and (self.stale or self.record is None):
            self.cursor.assume(stored)
            self.stale = False

    def watch(self, run_id: str, *, parks: bool = False) -> None:
        """Reload when the run has ended, or with `parks`, also when it is parked."""
        scheduler, key = self.device.scheduler, (run_id, parks)

        async def wait() -> None:
            with suppress(Suspended):
                with suppress(Refused):  # the queue has lost it, which the next step finds
                    until = scheduler.parked_or_ended if parks else scheduler.ended
                    self._result = await until(run_id) or self._result
                self.watched.discard(key)
                self.reload()

        if key not in self.watched:
            self.watched.add(key)
            self.tasks.create_task(wait(), name=run_id)

    async def save(self, value: P) -> None:
        """Save the cursor as its owner: unless pinned, not once another device is active."""
        await self.cursor.save(value, fenced=not self.is_pinned)

    async def move_pin(self, claim: C) -> None:
        """A pinned run follows its record's pin, or it would wait for the old owner."""
        queue, pin = self.device.scheduler.queue, self.me if self.is_pinned else None
        if self.record and await queue.read(pins.pin_of, claim.run) not in (None, pin):
            await queue.write(pins.repin, claim.run, pin)

    async def finished(self) -> None:
        """If a run has just ended, wait a little for it to be finished."""
        await wait_until_idle([self])

    async def look_up(self, claim: C) -> tuple[Entry | None, Ending | None]:
        """The run's row in this device's queue, and how it ended, as far as that is known."""
        device = self.device
        entry = await device.scheduler.queue.read(entries.find, claim.run)
        if entry is None:
            return None, await recorded_ending(device.agent.runs, claim)
        if entry.state != "ended":
            return entry, None
        result, self._result = self._result, None
        if result is None or result.run_id != entry.id:
            result = await device.scheduler.ended(entry.id)
        return entry, ending_of(result, blameless=device.election.outage_at > claim.at)

    async def step(self) -> None:
        claim = None if self.stale else self.cursor.value.claim
        is_made = claim is not None and not claim.waiting
        entry, ending = await self.look_up(claim) if claim and is_made else (None, None)
        alive = claim is not None and self.device.election.alive(claim.device)
        state = state_of(claim, self.me, alive=alive, queued=bool(entry), ended=bool(ending))
        if not self._must_read:  # which `reload` may have set meanwhile
            await self._take(next_action(state, self.role), claim, entry, ending)

    async def _work(self) -> None:
        with suppress(Draining, Suspended):  # the claim stays, for the next owner
            while self._woken:
                await retry(self._read_and_step, Exception, on_error=self._note_fault)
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

    async def _read_and_step(self) -> None:
        self._woken = False
        if self._must_read or (self.stale and self.role is Role.OWNER):
            self.stale = self._must_read = False
            await self.cursor.load()
        if not self._must_read:  # which `reload` may have set during the read
            await self.step()

    async def _take(self, action: Action, claim: Any, entry: Any, ending: Ending | None) -> None:
        match action:
            case Action.CLAIM:
                await self._claim_next()
            case Action.SUBMIT:
                await self._start(await self._set_claim(claim.restarted(self.me)))
            case Action.WAIT:
                self.watch(claim.run)
                await self.attend(claim, entry)
            case Action.FINISH:
                await self._finish(claim, ending or lost_ending(claim))
            case Action.ADOPT:
                await self._adopt(claim)
            case Action.POLL:
                self.busy_until = time.time()
                self.reload_in(min(max(FIRST_POLL_S, (time.time() - claim.at) / 60), LAST_POLL_S))
            case Action.INHERIT:
                await self.inherit(claim)
            case Action.IDLE:
                await self.idle()
                self.stale = True
            case _:
                assert_never(action)

    async def _adopt(self, claim: C) -> None:
        await self.move_pin(claim)
        await self.save(replace(self.cursor.value, claim=replace(claim, device=self.me)))
        self.wake()

    async def _set_claim(self, claim: Any) -> Any:
        await self.cursor.save(replace(self.cursor.value, claim=claim))
        return claim

    async def _claim_next(self) -> None:
        if (claimed := await self.next_input()) is None:
            return
        before, claim = (
            self.cursor.value,
            replace(claimed.claim, shared=self.device.scheduler.queue.shared),
        )
        await self.save(replace(claimed, claim=claim))
        if self.role is Role.STOPPING:  # give it back, or a standby could take its run for lost
            await self.cursor.save(before)
        else:
            await self._start(claim)

    async def _start(self, claim: C) -> None:
        request = await self.request_for(claim)
        if request is None:
            await self._set_claim(None)
            self.wake()
        elif isinstance(request, Ending):
            await self._finish(claim, request)
        else:
            await self.submit(claim, request)

    async def _finish(self, claim: C, ending: Ending) -> None:
        self.busy_until = time.time()
        await self.finish(claim, ending)
        self.wake()

    def _reload_unless_stopping(self) -> None:
        if self.role is not Role.STOPPING:
            self.reload()


async def wait_until_idle(dispatchers: Collection[Dispatcher[Any, Any]]) -> None:
    """Wait a little for the runs that have ended to be finished."""
    watchers = {run_id: each for each in dispatchers for run_id, _ in each.watched}
    with suppress(TimeoutError, WireError):
        async with asyncio.timeout(FINISH_S):
            if watchers:
                queue = next(iter(dispatchers)).device.scheduler.queue
                for entry in await queue.read(entries.find_all, list(watchers)):
                    if entry.state == "ended":
                        watchers[entry.id].reload()
            if busy := [each.task for each in dispatchers if each.task]:
                await asyncio.wait(busy)
