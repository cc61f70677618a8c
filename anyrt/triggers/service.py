"""Follows the trigger records, and keeps a dispatcher for each."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial

import msgspec
import structlog

from anyrt.agent_space.responder_record import is_responder
from anyrt.durable import Claim, Cursor, Device
from anyrt.durable.guard import guard, stop_unclaimed, submit_open_traces
from anyrt.election.ownership import pin_of
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import LiveRun, RunRequest
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.builtin import ensure_builtins, is_builtin
from anyrt.triggers.catalog import UnknownTrigger, every_record, find_record
from anyrt.triggers.chains import Chains
from anyrt.triggers.dispatcher import Shared, TriggerDispatcher
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import BadTrigger, Conflict, Event, Trigger, parse_trigger
from anyrt.triggers.progress import CURSORS, Progress, progress_cursor, urgency
from anyrt.triggers.pruning import Pruning
from anyrt.triggers.sources import Sources
from anyrt.triggers.upkeep import Upkeep

log = structlog.get_logger()

CHUNK = 50  # dispatchers woken in one turn of the event loop
MAILBOX = 4096
POLL_S = 2


class Triggers:
    """Call `start`, then keep `serve` running until the runner has drained."""

    def __init__(self, device: Device) -> None:
        self.dispatchers: dict[str, TriggerDispatcher] = {}  # by the id of the trigger's record
        self._record_ids: dict[str, str] = {}  # by a trigger's id, where the two differ
        self._device = device
        tasks = asyncio.TaskGroup()
        sources = Sources(device, tasks)
        self._shared = Shared(
            device=device,
            tasks=tasks,
            alarms=Alarms(),
            sources=sources,
            chains=Chains(device, tasks, sources),
            started_at=time.time(),
            on_idle=self._on_idle,
        )
        self._upkeep = Upkeep(device, self.dispatchers)
        self._pruning = Pruning(device, self.dispatchers)
        self._loaded = asyncio.Event()
        self._followed = False  # the subscription has given a snapshot
        self._reloading = asyncio.Lock()
        self._review_all = asyncio.Event()  # the role, the clock or the built-in triggers changed
        self._takeovers = 0  # of the election's, those that the built-in records have followed
        device.scheduler.on_start(self._on_start)
        device.election.watch(self._review_all.set)
        device.agent.manifests.watch(self._review_all.set)

    async def start(self) -> None:
        """Make the built-in records, so that they are there when the daemon says it is ready."""
        with suppress(WireError):  # `serve` does it again, and waits for the store
            await self._ensure_builtins()

    async def serve(self) -> None:
        async with self._shared.tasks as tasks:
            tasks.create_task(self._shared.alarms.serve(self._review_all.set), name="alarms")
            tasks.create_task(self._upkeep.serve(), name="upkeep")
            tasks.create_task(self._review_on_change(), name="reviews")
            if self._device.scheduler.queue.shared:
                tasks.create_task(_persist(self._shared.chains.listen), name="writes")
            await _persist(partial(submit_open_traces, self._device, "trigger", self._cursor_of))
            await _persist(partial(stop_unclaimed, self._device, "trigger", self._claims))
            tasks.create_task(_persist(self._poll_records), name="polling")
            tasks.create_task(_persist(self._follow_records), name="records")
            await self._loaded.wait()
            await self._pruning.serve()

    async def run_now(self, record: Object, event: Object | None) -> str:
        """Gives the run's id."""
        trigger = parse_trigger(record)
        name = trigger_id_of(trigger.id)
        if is_responder(trigger.id):
            raise Conflict(f"{name} runs no program; post a message in the chat")
        if (pin := pin_of(record)) not in (None, self._device.election.device_id):
            raise Conflict(f"{name} is pinned to device {pin}; run it there")
        if event is not None and not isinstance(trigger.when, Event):
            raise BadTrigger("only an event or webhook trigger takes an event")
        await self._loaded.wait()
        if self._device.runner.draining:
            raise Conflict("the daemon is shutting down")
        return await asyncio.shield(self._dispatcher(trigger.id).run_now(trigger, event))

    async def find(self, trigger_id: str) -> tuple[Trigger | None, Object | None]:
        """With its record. The store is asked only about one that is not known here yet."""
        known = self.dispatchers.get(self._record_ids.get(trigger_id, trigger_id))
        if known and known.record:
            return known.trigger, known.record
        with suppress(UnknownTrigger, BadTrigger):
            record = await find_record(self._device.agent.triggers, trigger_id)
            return parse_trigger(record), record
        return None, None

    async def finished(self, record_id: str) -> None:
        """If the trigger's run has just ended, wait a little for its record."""
        if dispatcher := self.dispatchers.get(record_id):
            await dispatcher.finished()

    async def _on_start(self, run: LiveRun) -> None:
        self._shared.chains.follow(run)
        if run.request.origin == "trigger":
            await guard(self._device, self._shared.tasks, self._cursor_of(run.request), run)

    async def _claims(self) -> list[Claim]:
        cursors = (await self._device.coordinator.read_all(CURSORS)).values()
        return [c for text in cursors for c in msgspec.json.decode(text, type=Progress).claims]

    def _cursor_of(self, request: RunRequest) -> Cursor[Progress]:
        record_id = request.context.get("record") or request.trigger_id or ""
        return progress_cursor(self._device.coordinator, record_id)

    def _dispatcher(self, record_id: str) -> TriggerDispatcher:
        if record_id not in self.dispatchers:
            self.dispatchers[record_id] = TriggerDispatcher(self._shared, record_id)
        return self.dispatchers[record_id]

    def _on_idle(self, dispatcher: TriggerDispatcher) -> None:
        if dispatcher.record is None and not (dispatcher.manual or dispatcher.watched):
            self.dispatchers.pop(dispatcher.id, None)
        self._upkeep.review(dispatcher)

    def _on_record(self, record_id: str, record: Object | None) -> None:
        dispatcher = self._dispatcher(record_id)
        before = dispatcher.record
        dispatcher.update(record)
        if record and (trigger_id := trigger_id_of(record_id)) != record_id:
            self._record_ids[trigger_id] = record_id
        elif not record and self._record_ids.get(trigger_id_of(record_id)) == record_id:
            del self._record_ids[trigger_id_of(record_id)]
        self._upkeep.review(dispatcher)
        self._pruning.note(before, record)
        self._shared.sources.note_trigger(record_id, dispatcher.trigger)
        if record is None and before and is_builtin(self._device.agent, record_id):
            self._review_all.set()  # which restores it

    async def _follow_records(self) -> None:
        subscription = self._device.agent.triggers.subscribe(mailboxCapacity=MAILBOX)
        async with aclosing(subscription) as frames:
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
            records = {row["id"]: row async for row in every_record(self._device.agent.triggers)}
            if not self._followed:
                if not self._loaded.is_set():
                    log.warning("triggers.polled", advice="remove those that have large args")
                await self._load(records)

    async def _load(self, records: dict[str, Object]) -> None:
        async with self._reloading:
            cursors = await self._device.coordinator.read_all(CURSORS)
            names = [*records, *self.dispatchers, *cursors]  # deleted ones too
            for index, name in enumerate(dict.fromkeys(names)):
                self._dispatcher(name).preload(cursors.get(name))
                self._on_record(name, records.get(name))
                if index % CHUNK == 0:
                    await asyncio.sleep(0)
        if not self._loaded.is_set():
            log.info("triggers.loaded", count=len(records))
            self._loaded.set()

    async def _review_on_change(self) -> None:
        await _persist(self._ensure_builtins)
        await self._loaded.wait()
        while True:
            await self._review_all.wait()
            self._review_all.clear()
            await _persist(self._ensure_builtins)
            await _persist(self._wake_all)

    async def _wake_all(self) -> None:
        async with self._reloading:
            cursors, now = await self._device.coordinator.read_all(CURSORS), time.time()
            ordered = sorted(self.dispatchers.values(), key=lambda each: urgency(each.trigger, now))
            for index, dispatcher in enumerate(ordered):
                if dispatcher.record is not None:
                    dispatcher.preload(cursors.get(dispatcher.id))
                    dispatcher.wake()
                    self._upkeep.review(dispatcher)
                if index % CHUNK == 0:
                    await asyncio.sleep(0)

    async def _ensure_builtins(self) -> None:
        agent, election = self._device.agent, self._device.election
        if election.active:
            me, takeovers = election.device_id, election.takeovers
            take_over = takeovers > self._takeovers
            await ensure_builtins(agent, me, take_over=take_over, timezone=self._device.timezone)
            self._takeovers = takeovers


async def _persist(work: Callable[[], Awaitable[None]]) -> None:
    """No refusal of the store's may end the service."""
    await retry(work, WireError, on_error=warn_once("triggers.waiting_for_store"))
