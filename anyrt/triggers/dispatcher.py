"""One trigger on this device: what its next run is, and what follows from a run's end."""

import asyncio
import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import to_builtins
from msgspec.structs import replace

from anyrt.agent_space.responder_record import is_responder
from anyrt.durable import Device, Dispatcher, Ending
from anyrt.durable.claims import Role
from anyrt.durable.ending import lost_ending, recorded_ending
from anyrt.protocol.values import Object
from anyrt.run_queue import Entry
from anyrt.runs import RunRequest
from anyrt.traces.records import CONFINED, Confined
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.chains import LINEAGE, Chains
from anyrt.triggers.endings import failures_cursor, note_ending
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.loops import Lineage, lineage_of, loop_key
from anyrt.triggers.model import BadTrigger, Conflict, Event, Once, Trigger, When, parse_trigger
from anyrt.triggers.progress import (
    Progress,
    TriggerClaim,
    armed,
    backoff_after,
    is_owed_again,
    is_retried,
    is_still_wanted,
    progress_cursor,
    retry_at,
)
from anyrt.triggers.readers import EventReader, Input, Reader, SlotReader
from anyrt.triggers.sources import CHAT, Sources, event_of, find_dataset
from anyrt.triggers.status import TRIPPED
from anyrt.triggers.switches import note_switch, switched_at, switched_off
from anyrt.wire.dataset import Dataset

WAITING_CHARS = 300


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shared:
    """What the dispatchers of all triggers use."""

    device: Device
    tasks: asyncio.TaskGroup
    alarms: Alarms
    sources: Sources
    chains: Chains
    started_at: float
    on_idle: Callable[["TriggerDispatcher"], None]


@dataclasses.dataclass(frozen=True)
class _Manual:
    """A run that someone asked for by hand."""

    claim: TriggerClaim
    trigger: Trigger
    event: Object | None
    submitted: asyncio.Future[None]


class TriggerDispatcher(Dispatcher[Progress, TriggerClaim]):
    def __init__(self, shared: Shared, record_id: str) -> None:
        cursor = progress_cursor(shared.device.coordinator, record_id)
        on_idle = partial(shared.on_idle, self)
        super().__init__(shared.device, shared.tasks, cursor, on_idle)
        self.id = record_id
        self.trigger: Trigger | None = None
        self.manual: _Manual | None = None
        self.busy_until = shared.started_at
        self._shared = shared
        self._invalid: BadTrigger | None = None
        self._reader: Reader | None = None
        self._claimed: tuple[str, Progress, Input] | None = None  # run id, and progress before it
        self._armer: Lineage | None = None  # the run that made the trigger
        self._switches: tuple[Object, ...] = ()  # the record at each switch not yet in the cursor
        self._failures = 0  # runs in a row that did not end `ok`, whoever's fault that was
        self._pause: asyncio.TimerHandle | None = None  # no run starts until it goes off

    @property
    def problem(self) -> BadTrigger | None:
        return self._invalid or (self._reader.problem if self._reader else None)

    def update(self, record: Object | None) -> None:
        """Take the record as it is now; None if it was deleted."""
        # Off and on again may reach us as no change, though the cursor was disarmed in between.
        if self.record and record and switched_at(self.record) != switched_at(record):
            self.reload()
            if self.role is Role.OWNER and self.trigger and not isinstance(self.trigger.when, Once):
                self._switches += (record,)
        before, self.record, self.trigger, self._invalid = self.trigger, record, None, None
        try:
            self.trigger = parse_trigger(record) if record else None
        except BadTrigger as problem:
            self._invalid = problem
        if before != self.trigger:
            self._end_pause()
        self.wake()

    async def run_now(self, trigger: Trigger, event: Object | None) -> str:
        """Submit a run outside the schedule, unless one is under way anywhere. Gives its id."""
        await self.finished()
        name = trigger_id_of(self.id)
        running = Conflict(f"trigger {name} is running already")
        if self.manual:
            raise running
        claim = TriggerClaim(device=self.me, manual=True, shared=self.device.scheduler.queue.shared)

        def claimed(progress: Progress) -> Progress:
            held = progress.claim
            if held and held.failed_at and event is None:  # its retry need wait no longer
                return replace(progress, claim=replace(held.restarted(self.me), run=claim.run))
            if held and held.waiting:
                raise Conflict(f"trigger {name} has a run that waits to start: {held.waiting}")
            # A dead device's event must first be listed as failed.
            if held and (held.shared or held.record or self.device.election.alive(held.device)):
                raise running
            return replace(progress, claim=claim)

        submitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.manual = _Manual(claim, trigger, event, submitted)
        try:
            await progress_cursor(self.device.coordinator, self.id).update(claimed)
            self.reload()
            if self.task:
                either: list[asyncio.Future[Any]] = [submitted, self.task]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.manual = None
            self.reload()
        if not submitted.done():
            raise Conflict(f"trigger {name} did not start: the daemon is stopping, or lost it")
        return claim.run

    async def next_input(self) -> Progress | None:
        trigger, record, progress = self.trigger, self.record, self.cursor.value
        if await self._note_switches():
            return None
        if record is None:
            await self._clear()
        elif trigger is None or not trigger.enabled or is_responder(self.id):
            self._rest()
            if progress.key is not None:
                await self.save(await switched_off(self.device, progress, record))
        elif progress.key != trigger.key:
            await self._arm(trigger, record)
        elif self._pause:
            pass
        elif progress.claim is None:
            return await self._read(trigger, record)
        else:
            return await self._restart(trigger, progress.claim)
        return None

    async def request_for(self, claim: TriggerClaim) -> RunRequest | Ending | None:
        trigger, claimed, self._claimed = self.trigger, self._claimed, None
        if claim.manual:
            manual = self.manual if self.manual and self.manual.claim.run == claim.run else None
            return self._request(manual.trigger, claim, manual.event) if manual else None
        if self.record is None:
            return None
        if trigger is None:
            why = "its trigger's record was not valid"
            return Ending(status="error", error=why, repeatable=True, unstartable=True)
        if claimed and claimed[0] == claim.run:
            return await self._unless_looping(trigger, claim, *claimed[1:])
        if claim.record is None:
            return self._request(trigger, claim, None, self._parent(trigger, None))
        with suppress(BadTrigger):
            if isinstance(trigger.when, Event):
                dataset = await find_dataset(self.device.agent, trigger.when)
                if record := await dataset.get(claim.record):
                    parent = self._parent(trigger, (dataset, record))
                    return self._request(trigger, claim, event_of(dataset, record), parent)
        why = f"the record {claim.record} is not in the trigger's dataset any more"
        return Ending(status="error", error=why, blameless=True)

    async def submit(self, claim: TriggerClaim, request: RunRequest) -> None:
        await super().submit(claim, request)
        if self.manual and self.manual.claim.run == claim.run:
            self.manual.submitted.set_result(None)

    async def attend(self, claim: TriggerClaim, entry: Entry) -> None:
        """A deleted trigger's run may finish its work, but may not wait, nor outlive its device."""
        if await self._is_deleted():
            self._rest()
            if entry.is_parked or not self.device.election.alive(entry.device or claim.device):
                await self.device.scheduler.stop(claim.run, hard=True)
            elif not entry.stop:
                self.watch(claim.run, parks=True)

    async def finish(self, claim: TriggerClaim, ending: Ending) -> None:
        trigger, released = self.trigger, replace(self.cursor.value, claim=None)
        cause = (ending.error or ending.status)[:WAITING_CHARS]
        if is_owed_again(claim, ending, trigger, released, time.time()):
            released = replace(released, claim=claim.postponed(cause))
        else:
            if is_retried(claim, ending, trigger, released):
                released = replace(released, claim=claim.retried(cause, time.time()))
            released = await note_ending(self.device, self.id, trigger, claim, ending, released)
        await self.cursor.save(released)
        if not (claim.manual or claim.lost_on or (released.claim and released.claim.failed_at)):
            self._failures = 0 if ending.status == "ok" else self._failures + 1
            if self._failures:
                self._pause_for(backoff_after(self._failures, waiting=released.claim is not None))

    async def inherit(self, claim: TriggerClaim) -> None:
        """Only its device knows how far a once got, so that keeps the claim, to finish it later."""
        is_once = self.trigger is not None and self.trigger.when == Once(claim.slot or -1)
        if not is_once or await recorded_ending(self.device.agent.runs, claim):
            await super().inherit(claim)
            return
        lost = replace(claim, lost_on=claim.device)
        released = replace(self.cursor.value, claim=None)
        ending = lost_ending(lost)
        noted = await note_ending(self.device, self.id, self.trigger, lost, ending, released)
        await self.save(replace(noted, claim=claim))
        self._rest()
        self.stale = True

    async def idle(self) -> None:
        self._rest()
        await self._note_switches()

    async def _is_deleted(self) -> bool:
        return self.record is None and await self.device.agent.triggers.get(self.id) is None

    async def _clear(self) -> None:
        """Remove what a deleted trigger has left."""
        self._rest()
        if self.cursor.value != self.cursor.empty and await self._is_deleted():
            await failures_cursor(self.device.coordinator, self.id).update(lambda _: [])
            await self.cursor.save(Progress())

    async def _note_switches(self) -> bool:
        """Whether there were any."""
        if not self._switches:
            return False
        await note_switch(self.device, self._switches[0])
        self._switches = self._switches[1:]
        self.reload()
        return True

    def _reader_for(self, when: When) -> Reader:
        if self._reader and self._reader.when != when:
            self._close_reader()
        if self._reader is None:
            shared = self._shared
            if isinstance(when, Event):
                self._reader = EventReader(when, self.device, shared.sources, self.wake)
            else:
                self._reader = SlotReader(when, self.id, shared.alarms, self.wake)
        return self._reader

    async def _arm(self, trigger: Trigger, record: Object) -> None:
        triggers, loops = self.device.agent.triggers, self._shared.chains.loops
        old = self.cursor.value
        if old.key is None and (old.origin or record.get("lastStatus")):
            # Switched on again, unless our copy is from before the breaker switched it off.
            current = await triggers.get(self.id)
            if current is None or current.get("enabled") is False:
                return
            if current.get("consecutiveFailures"):
                await triggers.upsert({self.id: {"consecutiveFailures": 0}})
            if current.get("lastStatus") == TRIPPED:
                loops.forgive(trigger)
            record, self._failures = current, 0
        fresh = armed(old, trigger, record, time.time())
        if placed := await self._reader_for(trigger.when).place(fresh, old, record):
            await self.save(placed)
            self._armer = None if old.origin else loops.note_new(trigger)
            self.wake()

    async def _restart(self, trigger: Trigger, claim: TriggerClaim) -> Progress | None:
        """For a claim that is waiting."""
        progress, now = self.cursor.value, time.time()
        due = retry_at(claim, trigger, now)
        if not is_still_wanted(claim, trigger.when) or (
            due and claim.tries > trigger.retry.attempts
        ):
            self.busy_until = now
            await self.save(replace(progress, claim=None))
            self.wake()
        elif due and due > now:
            self._shared.alarms.set(self.id, due, self.wake)
        else:
            return replace(progress, claim=claim.restarted(self.me))
        return None

    async def _read(self, trigger: Trigger, record: Object) -> Progress | None:
        before = self.cursor.value
        found = await self._reader_for(trigger.when).next(
            before, record, busy_until=self.busy_until, blocked_since=self.blocked_since
        )
        if isinstance(found, Progress):
            await self.save(found)
            return None
        if isinstance(trigger.when, Once):
            wait = await self._shared.chains.wait_for(trigger, record, before.origin, self._go_on)
            if isinstance(wait, Entry):
                self.watch(wait.id)
            elif wait:
                self._pause_for(wait)
            if wait:
                return None
        record_id = found.event[1]["id"] if found.event else found.retry
        claim = TriggerClaim(
            device=self.me, slot=found.slot, record=record_id, retry=bool(found.retry)
        )
        self._claimed = None if found.retry else (claim.run, before, found)
        return replace(found.progress, claim=claim)

    async def _unless_looping(
        self, trigger: Trigger, claim: TriggerClaim, before: Progress, found: Input
    ) -> RunRequest | None:
        """Only after the claim's write: a record can be read before its writer gets the reply."""
        chains, parent = self._shared.chains, self._parent(trigger, found.event)
        if parent and (reason := chains.loops.refusal(trigger, parent, claim)):
            await self.cursor.save(before)
            await chains.stop(trigger, reason)
            await self.cursor.save(replace(before, key=None))
            return None
        return self._request(
            trigger, claim, event_of(*found.event) if found.event else None, parent
        )

    def _parent(self, trigger: Trigger, event: tuple[Dataset, Object] | None) -> Lineage | None:
        loops = self._shared.chains.loops
        if event:
            return loops.creator(*event)
        return loops.armer(self.id) if isinstance(trigger.when, Once) else self._armer

    def _request(
        self,
        trigger: Trigger,
        claim: TriggerClaim,
        event: Object | None,
        parent: Lineage | None = None,
    ) -> RunRequest:
        source = (str(event.get("objectId")), str(event.get("dataset", CHAT))) if event else None
        head_of, known_as = self._shared.sources.head_of, trigger_id_of(self.id)
        lineage = lineage_of(claim.run, loop_key(trigger), parent, source, head_of)
        context: Object = {LINEAGE: to_builtins(lineage)}
        if trigger.confined:
            context[CONFINED] = to_builtins(Confined(why="trigger", asker=trigger.confined.asker))
        if claim.slot is not None:
            context["slot"] = claim.slot
        if claim.tries > 1:
            context["attempt"] = claim.tries
        return RunRequest(
            program=trigger.program,
            args=trigger.args if event is None else {**trigger.args, "event": event},
            limits=trigger.limits,
            origin="trigger",
            trigger_id=known_as,
            title=trigger.name,
            context=context if known_as == self.id else context | {"record": self.id},
        )

    def _rest(self) -> None:
        self._end_pause()
        self._close_reader()

    def _close_reader(self) -> None:
        if self._reader:
            self._reader.close()
            self._reader = None

    def _pause_for(self, delay_s: float) -> None:
        self._end_pause()
        self._pause = asyncio.get_running_loop().call_later(delay_s, self._go_on)

    def _end_pause(self) -> None:
        if self._pause:
            self._pause.cancel()
            self._pause = None

    def _go_on(self, *_: object) -> None:
        if self._pause:
            self._end_pause()
            self.wake()
