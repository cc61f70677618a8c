"""Follows the trigger records and keeps a `Keeper` for each."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import structlog
from msgspec.structs import replace

from anyrt.election import Election
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.runs import LiveRun, Runner, RunResult
from anyrt.settings import Settings
from anyrt.spaces.client import backoff_s, route
from anyrt.spaces.home import Home
from anyrt.traces.files import new_run_id
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.amend import amend
from anyrt.triggers.builtin import ensure_builtins, is_responder
from anyrt.triggers.catalog import Conflict
from anyrt.triggers.firing import Asked, Firings
from anyrt.triggers.keeper import Keeper
from anyrt.triggers.model import BadTrigger, Event, fields_of, parse_trigger, pin_of, runs_here
from anyrt.triggers.progress import CURSORS, Claim, Progress, from_cursor, to_cursor, urgency
from anyrt.triggers.sources import Sources
from anyrt.triggers.stamps import owner_stamp, upkeep_stamp

log = structlog.get_logger()

T = TypeVar("T")

CHUNK = 50  # keepers woken per turn of the event loop, and records stamped per write
STAMP_GAP_S = 0.02
MAILBOX = 4096
FLUSH_S = 3


class Triggers:
    """Call `start`, keep `serve` running, then `close`, let runs end, and `flush`."""

    sources: Sources
    tasks: asyncio.TaskGroup

    def __init__(self, home: Home, runner: Runner, election: Election, settings: Settings) -> None:
        self.home = home
        self.election = election
        self.firings = Firings(home, runner, election, settings.paths.traces)
        self.alarms = Alarms(self._ring)
        self.started_at = time.time()
        self.closed = False
        self.responder: str | None = None  # the chat-watch record, while it is ours and enabled
        self._me = election.peer_id
        self._keepers: dict[str, Keeper] = {}
        self._responders: set[str] = set()
        self._responder_watchers: list[Callable[[], None]] = []
        self._loaded = asyncio.Event()
        self._role_changed = asyncio.Event()
        self._reloading = asyncio.Lock()
        self._dirty: dict[str, Object] = {}  # records to stamp, with any fields already known
        self._stamps_due = asyncio.Event()
        self._one_sequence: bool | None = None
        election.watch(self._on_role)
        runner.watch(self._on_run)

    async def start(self) -> None:
        """Make the built-in records, so that they are there when the daemon says it is ready."""
        with suppress(WireError):  # `serve` does it again, and waits for the store
            await self._ensure_builtins()

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as self.tasks:
            self.sources = Sources(self.home, self.tasks)
            self.tasks.create_task(self.alarms.serve(self._role_changed.set), name="alarms")
            self.tasks.create_task(self._stamp_records(), name="stamps")
            self.tasks.create_task(self._follow_role(), name="roles")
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
        if is_responder(trigger.id):
            raise Conflict(f"{trigger.id} runs no program; post a message in the chat")
        if (pin := pin_of(record)) not in (None, self._me):
            raise Conflict(f"{trigger.id} is pinned to device {pin}; run it there")
        if event is not None and not isinstance(trigger.when, Event):
            raise BadTrigger("only an event trigger takes an event")
        await self._loaded.wait()
        coordinator, name = self.election.coordinator, CURSORS + trigger.id
        running = Conflict(f"trigger {trigger.id} is running already")
        if self.closed:
            raise Conflict("the daemon is shutting down")
        if trigger.id in self.firings.asked:
            raise running
        asked = Asked(new_run_id(), trigger, event, asyncio.get_running_loop().create_future())
        claim = Claim(run=asked.run_id, device=self._me, at=time.time(), manual=True)
        self.firings.asked[trigger.id] = asked
        try:
            while True:
                progress = from_cursor(old := await coordinator.cursor(name))
                if progress.claim and self.election.alive(progress.claim.device):
                    raise running
                if await coordinator.advance(name, old, to_cursor(replace(progress, claim=claim))):
                    break
        except BaseException:
            self.firings.asked.pop(trigger.id, None)
            raise
        finally:
            self._keeper(trigger.id).doubt()
        return await asyncio.shield(asked.started)

    def rested(self, keeper: Keeper) -> None:
        if keeper.record is None:
            del self._keepers[keeper.id]
        else:
            self._review(keeper)

    async def created_version(self, record: Object) -> str | None:
        if self._one_sequence is None:
            # anyrt's store numbers all its changes in one sequence; an `any` server does not.
            health = await self.home.client.get(route("health"))
            self._one_sequence = str(health.get("version")).startswith("anyrt")
        versions = (record["_ver"].get(key) for key in ("id", "kind", "spec", "enabled"))
        return max(_leaves(versions)) if self._one_sequence else None

    def watches_runs(self, trigger_id: Json) -> bool:
        keeper = self._keepers.get(trigger_id) if isinstance(trigger_id, str) else None
        when = keeper and keeper.trigger and keeper.trigger.when
        return isinstance(when, Event) and when.dataset.endswith("agent_runs")

    def _ring(self, trigger_id: str) -> None:
        if keeper := self._keepers.get(trigger_id):
            keeper.poke()

    def _keeper(self, trigger_id: str) -> Keeper:
        if trigger_id not in self._keepers:
            self._keepers[trigger_id] = Keeper(self, trigger_id)
        return self._keepers[trigger_id]

    async def _follow_records(self) -> None:
        async with aclosing(self.home.triggers.subscribe(mailboxCapacity=MAILBOX)) as frames:
            async for frame, data in frames:
                if frame == "snapshot":
                    await self._load({row["id"]: row for row in data.pop("records", None) or ()})
                elif frame == "changes":
                    for change in data:
                        for item in (*(change.get("added") or ()), *(change.get("updated") or ())):
                            self._on_record(item["id"], item["doc"])
                        for item in change.get("removed") or ():
                            self._on_record(item["id"], None)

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
        keeper.update(record)
        self._review(keeper)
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
            await ensure_builtins(self.home, election.peer_id, take_over=election.took_over)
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
        if run.request.origin == "chat" and responder and result is None and not run.cells:
            ran = {"lastRunAt": run.started_at, "lastRunId": run.id, "lastStatus": "ok"}
            self._stamp_soon(responder, consecutiveFailures=0, **ran)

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

        await amend(self.home.triggers, planned, stamp_of)


def _upkeep(keeper: Keeper) -> Object:
    """Nothing while the keeper is at work: what it has found is not final."""
    if keeper.record is None or keeper.task:
        return {}
    progress = Progress() if keeper.stale else keeper.progress
    return upkeep_stamp(keeper.record, keeper.trigger, keeper.problem, progress)


def _leaves(versions: Iterable[Json]) -> Iterable[str]:
    for version in versions:
        if isinstance(version, dict):
            yield from _leaves(version.values())
        elif isinstance(version, str):
            yield version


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
