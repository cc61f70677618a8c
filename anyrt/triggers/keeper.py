"""One trigger on this device.

Anything that may concern the trigger (an alarm, an edit, a new record, a change of role) pokes its
keeper, which then takes steps until nothing is left to do. Each step starts from the durable
progress, so a restart, a takeover and a lost reply all recover by the same path.
"""

import asyncio
import time
from collections import deque
from typing import Protocol

import structlog
from msgspec.structs import replace

from anyrt.election import Election, feed
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.spaces.client import backoff_s, is_outage
from anyrt.spaces.home import Home
from anyrt.traces.files import new_run_id
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.builtin import is_responder
from anyrt.triggers.firing import Firings
from anyrt.triggers.model import (
    NO_TIME_LEFT,
    BadTrigger,
    Event,
    Once,
    Repeat,
    Trigger,
    parse_trigger,
    pin_of,
    runs_here,
)
from anyrt.triggers.outcomes import lost_ending, recorded_ending, stamp_ending
from anyrt.triggers.progress import (
    CURSORS,
    Claim,
    Progress,
    armed,
    from_cursor,
    may_try_again,
    next_slot,
    schedule_of,
    take_slot,
    to_cursor,
)
from anyrt.triggers.sources import CHAT, Source, Sources, event_of, is_own_message, read_events
from anyrt.triggers.stamps import Ending

log = structlog.get_logger()

ELSEWHERE_S = 0.25  # between looks at a run that another device is making


class Outrun(Exception):
    """The progress was not what we thought, or another device has the role."""


class Host(Protocol):
    """What keepers share."""

    home: Home
    election: Election
    firings: Firings
    alarms: Alarms
    sources: Sources
    tasks: asyncio.TaskGroup
    started_at: float
    closed: bool

    def rested(self, keeper: "Keeper") -> None:
        """The keeper has nothing more to do for now."""

    async def created_version(self, record: Object) -> str | None:
        """Where the record's definition falls among other datasets' versions, if that is known."""

    def watches_runs(self, trigger_id: Json) -> bool: ...


class Keeper:
    def __init__(self, host: Host, trigger_id: str) -> None:
        self.id = trigger_id
        self.record: Object | None = None  # None once deleted
        self.trigger: Trigger | None = None
        self.progress = Progress()
        self.stale = False  # `progress` must be read again
        self.task: asyncio.Task[None] | None = None
        self._host = host
        self._flaw: BadTrigger | None = None  # in the record itself
        self._fault: BadTrigger | None = None  # found on trying to use it
        self._poked = False
        self._in_doubt = False  # a claim of ours may be in the cursor, whoever owns the trigger
        self._ready_at = host.started_at
        self._watched: tuple[Event, Source] | None = None
        self._events: deque[Object] | None = None  # read ahead of the cursor
        self._ended: tuple[str, Ending] | None = None  # kept until it is on the record

    @property
    def problem(self) -> BadTrigger | None:
        return self._flaw or self._fault

    @property
    def mine(self) -> bool:
        election = self._host.election
        if self.record is None or election.pruned or self._host.closed:
            return False
        return runs_here(self.record, election.peer_id, active=election.active)

    def update(self, record: Object | None) -> None:
        # Off and on again may reach us as no change, though the cursor was disarmed in between.
        if self.record and record and _switched_at(self.record) != _switched_at(record):
            self.doubt()
        before, self.record, self.trigger, self._flaw = self.trigger, record, None, None
        if record is not None:
            try:
                self.trigger = parse_trigger(record)
            except BadTrigger as flaw:
                self._flaw = flaw
        if before != self.trigger:
            self._fault = None
        self.poke()

    def poke(self) -> None:
        self._poked = True
        if self.task is None:
            self.task = self._host.tasks.create_task(self._work(), name=f"trigger {self.id}")

    def doubt(self) -> None:
        """Start again from what the store holds."""
        self.stale = self._in_doubt = True
        self.poke()

    async def _work(self) -> None:
        delays = backoff_s()
        while self._poked:
            self._poked = False
            try:
                await self._step()
                delays = backoff_s()
            except Exception as error:  # one trigger's trouble must not end the others
                if isinstance(error, WireError) and is_outage(error):
                    self._host.election.outage_at = time.monotonic()
                elif not isinstance(error, Outrun):
                    log.exception("trigger.step_failed", trigger=self.id)
                self.doubt()
                await asyncio.sleep(next(delays))
        self.task = None
        self._host.rested(self)

    async def _step(self) -> None:
        host = self._host
        if self._in_doubt or (self.stale and (self.mine or self.record is None)):
            self.stale = self._in_doubt = False
            self.progress = from_cursor(await host.election.coordinator.cursor(CURSORS + self.id))
            self._events = None
            if self._in_doubt:  # again, while we read
                return
        claim = None if self.stale else self.progress.claim
        await host.firings.abandon_all_but(self.id, claim if self.record else None)
        if claim and claim.device == host.election.peer_id:
            if not host.closed:
                await self._take_up(claim)
        elif self.record is None:
            self._rest()
            leftover = host.election.active and self.progress != Progress()
            if leftover and await host.home.triggers.get(self.id) is None:
                await self._save(Progress(), fenced=False)
        elif not self.mine:
            self._rest()
            self.stale = True  # its owner moves it on
        elif claim:
            await self._await_other(claim)
        elif self.trigger is None or not self.trigger.enabled or is_responder(self.id):
            self._rest()
            await self._save(replace(self.progress, key=None))
        elif self.progress.key != self.trigger.key:
            await self._arm(self.trigger, self.record)
        elif isinstance(self.trigger.when, Event):
            await self._next_event(self.trigger, self.trigger.when)
        else:
            await self._next_slot(self.trigger, self.trigger.when)

    def _rest(self) -> None:
        self._host.alarms.clear(self.id)
        self._unwatch()

    def _unwatch(self) -> None:
        if self._watched:
            self._host.sources.leave(self._watched[0], self.poke)
            self._watched = self._events = None

    async def _save(self, progress: Progress, *, fenced: bool = True) -> None:
        """A pin needs no role; anything else is refused once another device is active."""
        if progress != self.progress:
            fenced = fenced and pin_of(self.record or {}) is None
            old, new = to_cursor(self.progress), to_cursor(progress)
            coordinator = self._host.election.coordinator
            if not await coordinator.advance(CURSORS + self.id, old, new, fenced=fenced):
                raise Outrun
            self.progress = progress

    async def _arm(self, trigger: Trigger, record: Object) -> None:
        triggers = self._host.home.triggers
        if self.progress.key is None and (self.progress.origin or record.get("lastStatus")):
            # Switched on again, unless our copy predates the breaker's own stamp.
            current = await triggers.get(self.id)
            if current is None or current.get("enabled") is False:
                return
            if current.get("consecutiveFailures"):
                await triggers.upsert({self.id: {"consecutiveFailures": 0}})
            record = current
        progress = armed(self.progress, trigger, record, time.time())
        if isinstance(trigger.when, Event):
            if (dataset := self._source(trigger.when).dataset) is None:
                return
            if (version := await self._host.created_version(record)) is not None:
                # A record that was broken and is mended goes on from where it had got to.
                progress = replace(progress, version=max(version, self.progress.version))
            elif newest := await feed.newest(dataset):
                progress = replace(progress, version=feed.version(newest), record=newest["id"])
        await self._save(progress)
        self._poked = True

    async def _next_slot(self, trigger: Trigger, when: Repeat | Once) -> None:
        self._unwatch()
        self._fault = None
        now, missed = time.time(), self.progress.missed
        progress, slot = take_slot(when, self.progress, now=now, ready_at=self._ready_at)
        if progress.missed != missed:
            log.info("trigger.missed", trigger=self.id, slots=progress.missed - missed)
        if slot is not None:
            await self._fire(trigger, progress, self._claim(slot=slot))
            return
        await self._save(progress)
        if (first := next_slot(when, progress, now)) is not None:
            repeats = schedule_of(when, progress.origin) if isinstance(when, Repeat) else None
            self._host.alarms.set(self.id, first, repeats)
        else:
            self._rest()
            if isinstance(when, Repeat):
                self._fault = BadTrigger(NO_TIME_LEFT)

    def _source(self, event: Event) -> Source:
        self._host.alarms.clear(self.id)
        if self._watched is None or self._watched[0] != event:
            self._unwatch()
            self._watched = event, self._host.sources.listen(event, self.poke)
        source = self._watched[1]
        self._fault = source.problem
        return source

    async def _next_event(self, trigger: Trigger, when: Event) -> None:
        source = self._source(when)
        if (dataset := source.dataset) is None:
            return
        if self._events is None:
            version = await feed.local_version(dataset, self.progress.version, self.progress.record)
            await self._save(replace(self.progress, version=version))
            self._events = deque()
        head, after = source.head, self.progress.version
        if not self._events:
            try:
                # Also with nothing new, so that a filter the store refuses is reported.
                found = await read_events(dataset, when, after, feed.version(head) if head else "")
            except BadTrigger as fault:
                self._fault = fault
                return
            if not found:
                if head and feed.version(head) > after:  # nothing up to there passes the filter
                    await self._save(self._past(head))
                return
            self._events = deque(found)
            self._poked = True  # the trigger may have been edited while we read
            return
        record = self._events.popleft()
        self._poked = True
        if not self._is_echo(record, dataset.collection):
            claim = self._claim(record=record["id"])
            await self._fire(trigger, self._past(record), claim, event_of(record, dataset))
        elif not self._events:
            await self._save(self._past(record))

    async def _fire(
        self, trigger: Trigger, progress: Progress, claim: Claim, event: Object | None = None
    ) -> None:
        before = self.progress
        await self._save(replace(progress, claim=claim))
        if self._host.closed:  # give it back, or a standby would take it for a run that was lost
            await self._save(before, fenced=False)
        else:
            await self._settle(claim, await self._host.firings.start(trigger, claim, event))

    def _is_echo(self, record: Object, collection: str) -> bool:
        """Whether firing on the record could make the trigger feed itself."""
        home = self._host.home
        if collection == CHAT:
            return is_own_message(record, home.agent_name, self.id)
        from_watcher = self._host.watches_runs(record.get("triggerId"))
        return collection == home.runs.collection and from_watcher

    def _past(self, record: Object) -> Progress:
        return replace(self.progress, version=feed.version(record), record=record["id"])

    def _claim(self, *, slot: float | None = None, record: str | None = None) -> Claim:
        me = self._host.election.peer_id
        return Claim(run=new_run_id(), device=me, at=time.time(), slot=slot, record=record)

    async def _take_up(self, claim: Claim) -> None:
        """Our own claim, with no run under way: after a restart, an outage, or by hand."""
        if self._ended and self._ended[0] == claim.run:
            await self._settle(claim, self._ended[1])
            return
        # Fails if another device has just given the run up for lost; if not, stops it doing so.
        claim = replace(claim, attempt=claim.attempt + 1)
        await self._save(replace(self.progress, claim=claim), fenced=False)
        await self._settle(claim, await self._host.firings.take_up(self.id, self.trigger, claim))

    async def _settle(self, claim: Claim, ending: Ending | None) -> None:
        """Stamp the record, then release the claim. With no ending there was no run."""
        self._ready_at, self._poked = time.time(), True
        if ending is None and self._host.closed:
            return  # suspended: the claim stays for the next boot
        released = replace(self.progress, claim=None)
        if ending is not None:
            self._ended = claim.run, ending
            if ending.void and may_try_again(claim, self.progress):
                released = replace(released, claim=replace(claim, run=new_run_id()))
            elif await stamp_ending(self._host.home, self.id, claim, ending):
                released = replace(released, key=None)
        await self._save(released, fenced=False)
        self._ended = None

    async def _await_other(self, claim: Claim) -> None:
        """Another device holds the claim: wait for its run, or close it if that device is dead."""
        home, trigger = self._host.home, self.trigger
        if self._host.election.alive(claim.device):
            await asyncio.sleep(ELSEWHERE_S)
            self._ready_at = time.time()
            self.doubt()
            return
        ending = await recorded_ending(home, claim)
        # Only that device knows how far a once got, so it keeps the claim to finish it later.
        kept = ending is None and trigger is not None and trigger.when == Once(claim.slot or -1)
        program = trigger.program if trigger else ""
        ending = ending or await lost_ending(home, claim, self.id, program)
        await stamp_ending(home, self.id, claim, ending)
        if kept:
            self._rest()
            self.stale = True
        else:
            await self._save(replace(self.progress, claim=None))
            self._poked = True


def _switched_at(record: Object) -> Json:
    return record.get("_ver", {}).get("enabled")
