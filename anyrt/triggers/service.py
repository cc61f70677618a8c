"""Follows the trigger records and keeps a `Keeper` for each."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import structlog
from msgspec.structs import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.election import Election
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.runs import LiveRun, Runner, RunResult
from anyrt.settings import Settings
from anyrt.traces.files import new_run_id
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.amend import amend
from anyrt.triggers.builtin import ensure_builtins, is_builtin, is_responder
from anyrt.triggers.catalog import Conflict, every_record
from anyrt.triggers.chains import Chains
from anyrt.triggers.firing import Asked, Firings
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.keeper import Keeper
from anyrt.triggers.loops import Lineage, lineage_of
from anyrt.triggers.model import BadTrigger, Event, fields_of, parse_trigger, pin_of, runs_here
from anyrt.triggers.outcomes import live_ending
from anyrt.triggers.progress import CURSORS, Claim, Progress, change_progress, from_cursor, urgency
from anyrt.triggers.pruning import PRUNE_EVERY, is_over, prune, weight
from anyrt.triggers.sources import Sources
from anyrt.triggers.stamps import ERROR_CHARS, owner_stamp, upkeep_stamp
from anyrt.triggers.switches import Switches
from anyrt.wire.client import backoff_s

log = structlog.get_logger()

T = TypeVar("T")

CHUNK = 50  # keepers woken per turn of the event loop, and records stamped per write
STAMP_GAP_S = 0.02
MAILBOX = 4096
FLUSH_S = 3
POLL_S = 2
RELEASE_POLL_S = 0.002


class Triggers:
    """Call `start`, keep `serve` running, then `close`, let runs end, and `flush`."""

    sources: Sources
    tasks: asyncio.TaskGroup

    def __init__(
        self, agent: AgentSpace, runner: Runner, election: Election, settings: Settings
    ) -> None:
        self.agent = agent
        self.election = election
        self.timezone = settings.agent.timezone
        self.firings = Firings(agent, runner, election, settings.paths.traces, self._follow_run)
        self.chains = Chains(agent, runner, election, settings.paths.traces, self.firings)
        self.switches = Switches(agent, election)
        self.alarms = Alarms(self._ring)
        self.started_at = time.time()
        self.closed = False
        self.responder: str | None = None  # the chat-watch record, while it is ours and enabled
        self._me = election.device_id
        self._runner = runner
        self._keepers: dict[str, Keeper] = {}
        self._responders: set[str] = set()
        self._responder_watchers: list[Callable[[], None]] = []
        self._loaded = asyncio.Event()
        self._followed = False  # the subscription has given a snapshot
        self._role_changed = asyncio.Event()
        self._reloading = asyncio.Lock()
        self._dirty: dict[str, Object] = {}  # records to stamp, with any fields already known
        self._stamps_due = asyncio.Event()
        self._run_watchers: set[str] = set()  # the records that watch `agent_runs`
        self._ended = 0  # the weight of the records spent or deleted since the last pruning
        self._pruning_due = asyncio.Event()
        election.watch(self._on_role)
        runner.watch(self._on_run)
        agent.manifests.watch(self._role_changed.set)

    async def start(self) -> None:
        """Make the built-in records, so that they are there when the daemon says it is ready."""
        with suppress(WireError):  # `serve` does it again, and waits for the store
            await self._ensure_builtins()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as self.tasks:
            self.sources = Sources(self.agent, self.election.feed, self.tasks)
            self.tasks.create_task(self.alarms.serve(self._role_changed.set), name="alarms")
            self.tasks.create_task(self._stamp_records(), name="stamps")
            self.tasks.create_task(self._follow_role(), name="roles")
            self.tasks.create_task(self._prune_records(), name="pruning")
            self.tasks.create_task(_persist(self._poll_records), name="polling")
            await _persist(self._follow_records)

    def close(self) -> None:
        """Start no more runs."""
        self.closed = True
        self._elect_responder()

    async def flush(self) -> None:
        """Wait a little for the ends of runs to reach their records."""
        if busy := [keeper.task for keeper in self._keepers.values() if keeper.task]:
            await asyncio.wait(busy, timeout=FLUSH_S)

    def watch_responder(self, callback: Callable[[], None]) -> None:
        """Call back whenever `responder` has changed."""
        self._responder_watchers.append(callback)

    async def run_now(self, record: Object, event: Object | None) -> LiveRun:
        """Start a run on this device, outside the schedule, unless one is under way anywhere."""
        trigger = parse_trigger(record)
        name = trigger_id_of(trigger.id)
        if is_responder(trigger.id):
            raise Conflict(f"{name} runs no program; post a message in the chat")
        if (pin := pin_of(record)) not in (None, self._me):
            raise Conflict(f"{name} is pinned to device {pin}; run it there")
        if event is not None and not isinstance(trigger.when, Event):
            raise BadTrigger("only an event trigger takes an event")
        await self._loaded.wait()
        await self.released(trigger.id)
        running = Conflict(f"trigger {name} is running already")
        if self.closed:
            raise Conflict("the daemon is shutting down")
        if trigger.id in self.firings.asked:
            raise running
        asked = Asked(new_run_id(), trigger, event, asyncio.get_running_loop().create_future())

        def claimed(progress: Progress) -> Progress:
            if (held := progress.claim) and held.waiting:
                raise Conflict(f"trigger {name} has a run that waits to start: {held.waiting}")
            # A dead device's event must first be listed as failed.
            if held and (held.record or self.election.alive(held.device)):
                raise running
            claim = Claim(run=asked.run_id, device=self._me, at=time.time(), manual=True)
            return replace(progress, claim=claim)

        self.firings.asked[trigger.id] = asked
        try:
            await change_progress(self.election.coordinator, trigger.id, claimed)
        except BaseException:
            self.firings.asked.pop(trigger.id, None)
            raise
        finally:
            self._keeper(trigger.id).doubt()
        return await asyncio.shield(asked.started)

    async def released(self, record_id: str) -> None:
        """If the trigger's run on this device has just ended, wait a little for its record."""
        keeper, deadline = self._keepers.get(record_id), time.monotonic() + FLUSH_S
        claim = keeper and keeper.progress.claim
        while keeper and claim and keeper.task and time.monotonic() < deadline:
            held = keeper.progress.claim
            if not held or (held.run, held.device) != (claim.run, self._me):
                return
            if claim.run in self._runner.live:
                return
            await asyncio.sleep(RELEASE_POLL_S)

    def rested(self, keeper: Keeper) -> None:
        if keeper.record is None:
            del self._keepers[keeper.id]
        else:
            self._review(keeper)

    def watches_runs(self, trigger_id: Json) -> bool:
        return any(trigger_id_of(name) == trigger_id for name in self._run_watchers)

    def _follow_run(
        self, run: LiveRun, key: str, parent: Lineage | None, event: Object | None
    ) -> None:
        self.chains.follow(run, lineage_of(key, parent, self.sources.heads(), event))

    def _ring(self, trigger_id: str) -> None:
        if keeper := self._keepers.get(trigger_id):
            keeper.poke()

    def _keeper(self, trigger_id: str) -> Keeper:
        if trigger_id not in self._keepers:
            self._keepers[trigger_id] = Keeper(self, trigger_id)
        return self._keepers[trigger_id]

    async def _follow_records(self) -> None:
        async with aclosing(self.agent.triggers.subscribe(mailboxCapacity=MAILBOX)) as frames:
            async for frame, data in frames:
                if frame == "snapshot":
                    self._followed = True
                    await self._load({row["id"]: row for row in data.pop("records", None) or ()})
                elif frame == "changes":
                    for change in data:
                        for item in (*(change.get("added") or ()), *(change.get("updated") or ())):
                            self._on_record(item["id"], item["doc"])
                        for item in change.get("removed") or ():
                            self._on_record(item["id"], None)

    async def _poll_records(self) -> None:
        """A store that was filled past its limit for triggers can give no snapshot of them."""
        while True:
            await asyncio.sleep(POLL_S)
            if self._followed:
                return
            records = {row["id"]: row async for row in every_record(self.agent.triggers)}
            if not self._followed:
                if not self._loaded.is_set():
                    log.warning("triggers.polled", advice="remove those that have large args")
                await self._load(records)

    async def _load(self, records: dict[str, Object]) -> None:
        async with self._reloading:
            cursors = await self.election.coordinator.cursors(CURSORS)
            # The responder first: the chat should not wait for ten thousand others.
            names = [*filter(is_responder, records), *records]
            names += [*self._keepers, *cursors, *self.firings.unfinished]  # any that were deleted
            for index, name in enumerate(dict.fromkeys(names)):
                self._refresh(self._keeper(name), cursors)
                self._on_record(name, records.get(name))
                if index % CHUNK == 0:
                    await asyncio.sleep(0)
        if not self._loaded.is_set():
            log.info("triggers.loaded", count=len(records))
            self._loaded.set()

    def _refresh(self, keeper: Keeper, cursors: Object) -> None:
        """Spare an idle keeper the reading of its own cursor."""
        if keeper.task is None and (keeper.stale or keeper.record is None):
            keeper.progress, keeper.stale = from_cursor(cursors.get(keeper.id)), False

    def _on_record(self, trigger_id: str, record: Object | None) -> None:
        keeper = self._keeper(trigger_id)
        before = keeper.record
        keeper.update(record)
        self._review(keeper)
        when = keeper.trigger and keeper.trigger.when
        if isinstance(when, Event) and when.dataset.endswith("agent_runs"):
            self._run_watchers.add(trigger_id)
        else:
            self._run_watchers.discard(trigger_id)
        if record is None and before and is_builtin(self.agent, trigger_id):
            self._role_changed.set()  # which restores it
        if record is None or (is_over(record) and not (before and is_over(before))):
            self._ended += weight(record) if record else 1
            if self._ended >= PRUNE_EVERY:
                self._pruning_due.set()
        if is_responder(trigger_id):
            self._responders.add(trigger_id)
            self._elect_responder()

    def _on_role(self) -> None:
        self._elect_responder()
        self._role_changed.set()

    async def _follow_role(self) -> None:
        await _persist(self._ensure_builtins)
        await self._loaded.wait()
        while True:
            await self._role_changed.wait()
            self._role_changed.clear()
            await _persist(self._ensure_builtins)
            await _persist(self._wake_all)

    async def _prune_records(self) -> None:
        await self._loaded.wait()
        while True:
            await self._pruning_due.wait()
            self._pruning_due.clear()
            self._ended = 0
            if self.election.active:
                records = [keeper.record for keeper in self._keepers.values() if keeper.record]
                try:
                    await prune(self.agent.triggers, records)
                except WireError as error:  # the next round does it
                    log.warning("triggers.not_pruned", error=str(error))

    async def _wake_all(self) -> None:
        async with self._reloading:
            cursors = await self.election.coordinator.cursors(CURSORS)
            now = time.time()
            keepers = sorted(self._keepers.values(), key=lambda each: urgency(each.trigger, now))
            for index, keeper in enumerate(keepers):
                if keeper.record is not None and not self.closed:
                    self._refresh(keeper, cursors)
                    keeper.poke()
                    self._review(keeper)
                if index % CHUNK == 0:
                    await asyncio.sleep(0)

    async def _ensure_builtins(self) -> None:
        election = self.election
        if election.active:
            await ensure_builtins(
                self.agent, election.device_id, take_over=election.took_over, timezone=self.timezone
            )
            election.took_over = False

    def _elect_responder(self) -> None:
        keepers = (self._keepers.get(name) for name in sorted(self._responders))
        first = next((keeper for keeper in keepers if keeper and keeper.record), None)
        on = first and first.record and first.mine and first.record.get("enabled") is not False
        responder = first.id if first and on else None
        if responder != self.responder:
            self.responder = responder
            for callback in self._responder_watchers:
                callback()

    def _on_run(self, run: LiveRun, result: RunResult | None) -> None:
        responder = run.request.trigger_id
        if run.request.origin == "chat" and responder and result:
            # Never counted as a failure: the breaker would leave the chat unanswered.
            ending = live_ending(result, blameless=True)
            error = ending.error and ending.error[:ERROR_CHARS]
            ran = {"lastRunAt": ending.at, "lastRunId": run.id, "lastStatus": ending.status}
            self._stamp_soon(responder, lastError=error, consecutiveFailures=0, **ran)

    def _review(self, keeper: Keeper) -> None:
        record = keeper.record
        if record and keeper.mine and (owner_stamp(record, self._me) or _upkeep(keeper)):
            self._stamp_soon(keeper.id)

    def _stamp_soon(self, trigger_id: str, **fields: Json) -> None:
        self._dirty.setdefault(trigger_id, {}).update(fields)
        self._stamps_due.set()

    async def _stamp_records(self) -> None:
        """In the background and in batches: firing never waits for a record's upkeep."""
        while True:
            await self._stamps_due.wait()
            self._stamps_due.clear()
            while self._dirty:
                batch = {name: self._dirty.pop(name) for name in list(islice(self._dirty, CHUNK))}
                await _persist(partial(self._write_stamps, batch))
                await asyncio.sleep(STAMP_GAP_S)

    async def _write_stamps(self, batch: dict[str, Object]) -> None:
        keepers = [self._keepers[name] for name in batch if name in self._keepers]
        planned = {keeper.id: (keeper.record or {}, _upkeep(keeper)) for keeper in keepers}
        active = self.election.active

        def stamp_of(record: Object) -> Object:
            stamp, (seen, upkeep) = batch[record["id"]], planned[record["id"]]
            if not runs_here(record, self._me, active=active):
                return stamp
            # A record that has changed is on its way to its keeper, and will be judged again.
            unchanged = fields_of(record) == fields_of(seen)
            return (upkeep if unchanged else {}) | owner_stamp(record, self._me) | stamp

        await amend(self.agent.triggers, planned, stamp_of)


def _upkeep(keeper: Keeper) -> Object:
    """Nothing while the keeper is at work: what it has found is not final."""
    if keeper.record is None or keeper.task:
        return {}
    progress = Progress() if keeper.stale else keeper.progress
    return upkeep_stamp(keeper.record, keeper.trigger, keeper.problem, progress)


async def _persist(work: Callable[[], Awaitable[T]]) -> T:
    """Try until the store takes it: no refusal of the store's may end the service."""
    delays, said = backoff_s(), ""
    while True:
        try:
            return await work()
        except WireError as error:
            if error.code != said:
                log.warning("triggers.waiting_for_store", error=str(error))
            said = error.code
            await asyncio.sleep(next(delays))
