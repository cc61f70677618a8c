"""One trigger on this device.

Anything that may concern the trigger (an alarm, an edit, a new record, a change of role) pokes its
keeper, which then takes steps until nothing is left to do. Each step starts from the durable
progress, so a restart, a takeover and a lost reply all recover by the same path.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

import structlog
from msgspec.structs import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.election import Election
from anyrt.feeds import feed
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.traces.files import new_run_id
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.builtin import is_responder
from anyrt.triggers.chains import Chains
from anyrt.triggers.failures import change_failures, read_failures
from anyrt.triggers.firing import Firings, note_change
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.loops import Lineage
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
    source_key,
)
from anyrt.triggers.outcomes import lost_ending, note_ending, recorded_ending
from anyrt.triggers.progress import (
    CURSORS,
    Claim,
    Progress,
    armed,
    backoff_after,
    came_while_off,
    from_cursor,
    is_still_wanted,
    may_try_again,
    next_slot,
    past,
    schedule_of,
    take_slot,
    to_cursor,
)
from anyrt.triggers.sources import CHAT, Source, Sources, event_of, is_own_message, read_events
from anyrt.triggers.stamps import TRIPPED, Ending
from anyrt.triggers.switches import Switches
from anyrt.wire.client import backoff_s, is_outage

log = structlog.get_logger()

ELSEWHERE_S = 0.25  # between looks at a run that another device is making
WAITING_CHARS = 300


class Outrun(Exception):
    """The progress was not what we thought, or another device has the role."""


class Host(Protocol):
    """What keepers share."""

    agent: AgentSpace
    election: Election
    firings: Firings
    alarms: Alarms
    sources: Sources
    switches: Switches
    chains: Chains
    tasks: asyncio.TaskGroup
    started_at: float
    closed: bool

    def rested(self, keeper: "Keeper") -> None:
        """The keeper has nothing more to do for now."""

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
        self._flips: tuple[Object, ...] = ()  # the record at each switch not yet in the progress
        self._failures = 0  # runs in a row that did not end `ok`, whoever's fault that was
        self._pause: asyncio.TimerHandle | None = None  # no run starts until it goes off
        self._blocked_at = math.inf  # since when the store has refused every step
        self._retries_seen: Json = NotImplemented  # the `retriedAt` for which none is queued
        self._armer: Lineage | None = None  # the run that made a repeating trigger

    @property
    def problem(self) -> BadTrigger | None:
        return self._flaw or self._fault

    @property
    def mine(self) -> bool:
        election = self._host.election
        if self.record is None or election.pruned or self._host.closed:
            return False
        return runs_here(self.record, election.device_id, active=election.active)

    def update(self, record: Object | None) -> None:
        # Off and on again may reach us as no change, though the cursor was disarmed in between.
        if self.record and record and _switched_at(self.record) != _switched_at(record):
            self.doubt()
            if self.mine and self.trigger and not isinstance(self.trigger.when, Once):
                self._flips += (record,)
        before, self.record, self.trigger, self._flaw = self.trigger, record, None, None
        if record is not None:
            try:
                self.trigger = parse_trigger(record)
            except BadTrigger as flaw:
                self._flaw = flaw
        if before != self.trigger:
            self._fault = None
            self._end_pause()
        self.poke()

    def poke(self) -> None:
        self._poked = True
        if self.task is None:
            self.task = self._host.tasks.create_task(self._work(), name=f"trigger {self.id}")

    def doubt(self) -> None:
        """Start again from what the store holds."""
        self.stale = self._in_doubt = True
        self.poke()

    def _pause_for(self, delay_s: float) -> None:
        self._end_pause()
        self._pause = asyncio.get_running_loop().call_later(delay_s, self._wake)

    def _end_pause(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None

    def _wake(self, *_: object) -> None:
        if self._pause and not self._host.closed:
            self._end_pause()
            self.poke()

    async def _work(self) -> None:
        delays = backoff_s()
        while self._poked:
            self._poked = False
            try:
                await self._step()
                delays, self._blocked_at = backoff_s(), math.inf
            except Exception as error:  # one trigger's trouble must not end the others
                if isinstance(error, WireError) and is_outage(error):
                    self._host.election.outage_at = time.monotonic()
                    self._blocked_at = min(self._blocked_at, time.time())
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
        while self._flips:
            await host.switches.note(self._flips[0])
            self._flips = self._flips[1:]
            self.doubt()
        if self._in_doubt:
            return
        if claim and not claim.waiting and claim.device == host.election.device_id:
            if not host.closed:
                await self._take_up(claim)
        elif self.record is None:
            await self._forget()
        elif not self.mine:
            self._rest()
            self.stale = True  # its owner moves it on
        elif claim and not claim.waiting:
            await self._await_other(claim)
        elif self.trigger is None or not self.trigger.enabled or is_responder(self.id):
            self._rest()
            if self.progress.key is not None:
                await self._save(await host.switches.switched_off(self.progress, self.record))
        elif self.progress.key != self.trigger.key:
            await self._arm(self.trigger, self.record)
        elif not self._pause:
            await self._next_run(self.trigger, self.record, claim)

    async def _next_run(self, trigger: Trigger, record: Object, waiting: Claim | None) -> None:
        if waiting and is_still_wanted(waiting, trigger.when):
            await self._take_up(waiting)
        elif waiting:
            await self._save(replace(self.progress, claim=None))
            self._poked = True
        elif not isinstance(trigger.when, Event):
            await self._next_slot(trigger, trigger.when, record)
        elif not await self._claim_retry(record):
            await self._next_event(trigger, trigger.when)

    async def _forget(self) -> None:
        """Remove what is kept for a record that was deleted."""
        host = self._host
        self._rest()
        leftover = host.election.active and self.progress != Progress()
        if leftover and await host.agent.triggers.get(self.id) is None:
            await change_failures(host.election.coordinator, self.id, lambda _: [])
            await self._save(Progress(), fenced=False)

    def _rest(self) -> None:
        self._host.alarms.clear(self.id)
        self._end_pause()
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
        triggers, loops = self._host.agent.triggers, self._host.chains.loops
        if self.progress.key is None and (self.progress.origin or record.get("lastStatus")):
            # Switched on again, unless our copy predates the breaker's own stamp.
            current = await triggers.get(self.id)
            if current is None or current.get("enabled") is False:
                return
            if current.get("consecutiveFailures"):
                await triggers.upsert({self.id: {"consecutiveFailures": 0}})
            if current.get("lastStatus") == TRIPPED:
                loops.forgive(trigger)
            record, self._failures = current, 0
        is_new = not self.progress.origin
        progress = armed(self.progress, trigger, record, time.time())
        if isinstance(trigger.when, Event):
            if (records := self._source(trigger.when).feed) is None:
                return
            progress = await self._host.switches.placed(progress, self.progress, records, record)
        await self._save(progress)
        self._armer, self._poked = loops.note_new(trigger) if is_new else None, True

    async def _next_slot(self, trigger: Trigger, when: Repeat | Once, record: Object) -> None:
        self._unwatch()
        self._fault = None
        now, missed, chains = time.time(), self.progress.missed, self._host.chains
        progress, slot = take_slot(
            when, self.progress, now=now, ready_at=self._ready_at, blocked_at=self._blocked_at
        )
        if progress.missed != missed:
            log.info("trigger.missed", trigger=self.id, slots=progress.missed - missed)
        if slot is not None:
            if isinstance(when, Repeat):
                await self._fire(trigger, progress, self._claim(slot=slot), lambda: self._armer)
            elif wait_s := await chains.wait_s(trigger, record, progress.origin, self._wake):
                self._pause_for(wait_s)
            else:
                parent = partial(chains.loops.armer, self.id)
                await self._fire(trigger, progress, self._claim(slot=slot), parent)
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
        if (records := source.feed) is None:
            return
        if self._events is None:
            version = await records.locate(self.progress.version, self.progress.record)
            # Another device's versions say nothing of when it was off by this one's.
            off = self.progress.off if version == self.progress.version else ()
            await self._save(
                replace(self.progress, version=version, off=off, source=source_key(when))
            )
            self._events = deque()
        head, after = source.head, self.progress.version
        if not self._events:
            try:
                # Also with nothing new, so that a filter the store refuses is reported.
                found = await read_events(records, when, after, feed.version(head) if head else "")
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
        record, dataset = self._events.popleft(), records.dataset
        self._poked = True
        unheard = came_while_off(self.progress, feed.version(record))
        if not (unheard or self._is_echo(record, dataset.collection)):
            claim, event = self._claim(record=record["id"]), event_of(record, dataset)
            parent = partial(self._host.chains.loops.creator, dataset, record)
            await self._fire(trigger, self._past(record), claim, parent, event)
        elif not self._events:
            await self._save(self._past(record))

    async def _claim_retry(self, record: Object) -> bool:
        """Claim the next failed event that a person has queued, if there is one."""
        if (asked_at := record.get("retriedAt")) != self._retries_seen:
            failures = await read_failures(self._host.election.coordinator, self.id)
            if first := next((each for each in failures if each.queued), None):
                claim = replace(self._claim(record=first.record_id), retry=True)
                await self._save(replace(self.progress, claim=claim))
                self._poked = True
                return True
            self._retries_seen = asked_at
        return False

    async def _fire(
        self,
        trigger: Trigger,
        progress: Progress,
        claim: Claim,
        find_parent: Callable[[], Lineage | None],
        event: Object | None = None,
    ) -> None:
        before, chains = self.progress, self._host.chains
        await self._save(replace(progress, claim=claim))
        # Only after our own write: a record can be read before its writer has had the reply.
        parent = find_parent()
        if self._host.closed:  # give it back, or a standby would take it for a run that was lost
            await self._save(before, fenced=False)
        elif parent and (reason := chains.loops.refusal(trigger, parent, claim)):
            self._events = None
            await self._save(before, fenced=False)
            await chains.stop(trigger, reason)
            await self._save(replace(before, key=None), fenced=False)
        else:
            note = partial(self._note_change, claim.run)
            await self._settle(await self._host.firings.start(trigger, claim, note, event, parent))

    async def _note_change(self, run_id: str, trace_bytes: int) -> None:
        election = self._host.election
        self.progress = await note_change(election, self.id, self.progress, run_id, trace_bytes)

    def _is_echo(self, record: Object, collection: str) -> bool:
        """Whether firing on the record could make the trigger feed itself."""
        agent = self._host.agent
        if collection == CHAT:
            return is_own_message(record, agent.name, trigger_id_of(self.id))
        from_watcher = self._host.watches_runs(record.get("triggerId"))
        return collection == agent.runs.collection and from_watcher

    def _past(self, record: Object) -> Progress:
        return past(self.progress, feed.version(record), record["id"])

    def _claim(self, *, slot: float | None = None, record: str | None = None) -> Claim:
        me = self._host.election.device_id
        return Claim(run=new_run_id(), device=me, at=time.time(), slot=slot, record=record)

    async def _take_up(self, claim: Claim) -> None:
        """A claim with no run under way: after a restart or a fault, by hand, or for a retry."""
        if self._ended and self._ended[0] == claim.run:
            await self._settle(self._ended[1])
            return
        # Fails if another device has just given the run up for lost; if not, stops it doing so.
        ours = replace(claim, device=self._host.election.device_id, attempt=claim.attempt + 1)
        ours = replace(ours, waiting=None)
        await self._save(replace(self.progress, claim=ours), fenced=claim.waiting is not None)
        note = partial(self._note_change, claim.run)
        await self._settle(await self._host.firings.take_up(self.id, self.trigger, ours, note))

    async def _settle(self, ending: Ending | None) -> None:
        """Stamp the record, then release the claim. With no ending there was no run."""
        host, claim = self._host, self.progress.claim
        self._ready_at, self._poked = time.time(), True
        if claim is None or (ending is None and host.closed):
            return  # suspended: the claim stays for the next boot
        released = replace(self.progress, claim=None)
        if ending is not None:
            self._ended = claim.run, ending
            if self._is_owed_again(claim, ending):
                cause = (ending.error or ending.status)[:WAITING_CHARS]
                again = replace(claim, run=new_run_id(), acted=0, waiting=cause)
                released = replace(released, claim=again)
            elif await note_ending(host.agent, host.election.coordinator, self.id, claim, ending):
                released = replace(released, key=None)
        await self._save(released, fenced=False)
        self._ended = None
        if ending is not None and not claim.manual:
            self._failures = 0 if ending.status == "ok" else self._failures + 1
            if self._failures:
                self._pause_for(backoff_after(self._failures, waiting=released.claim is not None))

    def _is_owed_again(self, claim: Claim, ending: Ending) -> bool:
        if not ending.void or claim.manual:
            return False
        if ending.unstartable or self.trigger is None:
            return True
        return may_try_again(claim, self.trigger.when, self.progress, time.time())

    async def _await_other(self, claim: Claim) -> None:
        """Another device holds the claim: wait for its run, or close it if that device is dead."""
        agent, trigger = self._host.agent, self.trigger
        if self._host.election.alive(claim.device):
            await asyncio.sleep(ELSEWHERE_S)
            self._ready_at = time.time()
            self.doubt()
            return
        ending = await recorded_ending(agent, claim)
        # Only that device knows how far a once got, so it keeps the claim to finish it later.
        kept = ending is None and trigger is not None and trigger.when == Once(claim.slot or -1)
        program = trigger.program if trigger else ""
        cause = f"device {claim.device} stopped during this run"
        ending = ending or await lost_ending(agent, claim, self.id, program, cause)
        await note_ending(agent, self._host.election.coordinator, self.id, claim, ending)
        if kept:
            self._rest()
            self.stale = True
        else:
            await self._save(replace(self.progress, claim=None))
            self._poked = True


def _switched_at(record: Object) -> Json:
    return record.get("_ver", {}).get("enabled")
