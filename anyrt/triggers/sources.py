"""The datasets that event triggers watch: one subscription each, however many triggers share it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing, suppress

import structlog

from anyrt.agent_space.space import AgentSpace
from anyrt.durable import Device
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.triggers import deliveries
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import BadTrigger, Event, Trigger, fields_of
from anyrt.wire.client import is_outage, route
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

CHAT = "chat_messages"
# A dataset may be declared, or a space synced, after the trigger was written; or never.
FIRST_RETRY_S = 0.5
LAST_RETRY_S = 60


async def find_dataset(agent: AgentSpace, event: Event) -> Dataset:
    """Raises BadTrigger if it cannot be watched, and WireError in an outage."""
    if not event.object_id:  # a webhook's
        return agent.deliveries
    space = event.space or agent.space
    if event.dataset.endswith("agent_secrets") or event.object_id == agent.secrets.object_id:
        raise BadTrigger("secrets cannot be a trigger's source", "unsupported_source")
    if event.dataset.endswith(deliveries.DATASET):
        raise BadTrigger("only a webhook trigger takes deliveries", "unsupported_source")
    try:
        host = await agent.client.get(route("spaces", space, "objects", event.object_id))
        listed = (await agent.client.get(route("spaces", space, "datasets"))).get("datasets") or ()
    except WireError as error:
        if is_outage(error):
            raise
        raise BadTrigger(f"spec.objectId or spec.spaceId: {error}") from None
    owners = (host["record"].get("any", {}).get("type"), event.object_id)
    wanted = {event.dataset, *(f"{owner}_{event.dataset}" for owner in owners)}
    names = (row["name"] for row in listed if row["name"] in wanted)
    collection = next(names, None)
    if event.dataset == CHAT:  # an `any` server may not say whose it is
        chats = [
            owner for row in listed if row["name"] == CHAT for owner in row.get("owners") or ()
        ]
        collection = CHAT if not chats or set(owners).intersection(chats) else None
    if collection is None:
        reason = f"object {event.object_id} has no dataset {event.dataset[:100]!r}"
        raise BadTrigger(reason, "unsupported_source")
    return Dataset(agent.client, space, event.object_id, collection)


async def read_events(records: Feed, event: Event, after: str, through: str) -> list[Object]:
    """Raises BadTrigger if the store refuses the query, and WireError in an outage."""
    try:
        return await records.page(after, through, event.filter)
    except WireError as error:
        if is_outage(error) or error.status == 429:
            raise
        culprit = "spec.filter" if error.status in (400, 413) else "spec"
        raise BadTrigger(f"{culprit}: {error}") from None


def event_of(dataset: Dataset, record: Object) -> Object:
    """What the program gets as `args["event"]`."""
    if dataset.collection.endswith(deliveries.DATASET):
        return deliveries.event_in(record)
    where = {"space": dataset.space, "objectId": dataset.object_id}
    if dataset.collection == CHAT:
        groups = {key: record[key] for key in ("agent", "attachments") if record.get(key)}
        return where | {"messageId": record["id"], "text": record.get("text", ""), **groups}
    fields = fields_of(record)
    return where | {"dataset": dataset.collection, "recordId": record["id"], "record": fields}


class Source:
    """`feed` is set while it is being watched, `problem` while it cannot be."""

    def __init__(self, device: Device, tasks: asyncio.TaskGroup, event: Event) -> None:
        self.feed: Feed | None = None
        self.problem: BadTrigger | None = None
        self.head: Object | None = None  # the newest record
        self.listeners: set[Callable[[], None]] = set()
        self.joined = asyncio.Event()  # a new listener may know that the dataset is there now
        self.task = tasks.create_task(self._serve(device, event), name="source")

    @property
    def version(self) -> str:
        return version(self.head) if self.head else ""

    async def _serve(self, device: Device, event: Event) -> None:
        delay_s = FIRST_RETRY_S
        while True:
            self.joined.clear()
            try:
                dataset = await find_dataset(device.agent, event)
                self.feed, self.problem = device.feeds.of(dataset), None
                self._tell()
                async with aclosing(self.feed.heads()) as heads:
                    async for self.head in heads:
                        delay_s = FIRST_RETRY_S
                        self._tell()
            except BadTrigger as problem:
                self._fail(problem)
            except WireError as error:
                log.debug("trigger.source_lost", dataset=event.dataset, error=str(error))
                if is_outage(error):
                    delay_s = FIRST_RETRY_S
            except Exception as error:  # one source's trouble must not end the daemon
                log.exception("trigger.source_failed", dataset=event.dataset)
                self._fail(BadTrigger(f"the source is unreadable: {error!r}", "unsupported_source"))
            with suppress(TimeoutError):
                async with asyncio.timeout(delay_s):
                    await self.joined.wait()
            delay_s = min(2 * delay_s, LAST_RETRY_S)

    def _fail(self, problem: BadTrigger) -> None:
        self.feed, self.problem = None, problem
        self._tell()

    def _tell(self) -> None:
        for listener in self.listeners:
            listener()


class Sources:
    def __init__(self, device: Device, tasks: asyncio.TaskGroup) -> None:
        self._agent = device.agent
        self._device = device
        self._tasks = tasks
        self._run_watchers: set[str] = set()  # the records, of any device, that watch `agent_runs`
        self._objects: dict[str, str] = {}  # the object that each record, of any device, watches
        self._watched: Counter[str] = Counter()  # the same, counted by object
        self._open: dict[Event, Source] = {}

    def listen(self, event: Event, listener: Callable[[], None]) -> Source:
        address = self._address(event)
        if address not in self._open:
            self._open[address] = Source(self._device, self._tasks, address)
        source = self._open[address]
        source.listeners.add(listener)
        source.joined.set()
        return source

    def leave(self, event: Event, listener: Callable[[], None]) -> None:
        address = self._address(event)
        source = self._open[address]
        source.listeners.discard(listener)
        if not source.listeners:
            self._open.pop(address).task.cancel()

    def note_trigger(self, record_id: str, trigger: Trigger | None) -> None:
        when = trigger and trigger.when
        if before := self._objects.pop(record_id, None):
            self._watched[before] -= 1
        if isinstance(when, Event):
            self._objects[record_id] = when.object_id
            self._watched[when.object_id] += 1
        if isinstance(when, Event) and when.dataset.endswith("agent_runs"):
            self._run_watchers.add(record_id)
        else:
            self._run_watchers.discard(record_id)

    def is_echo(self, event: Object, dataset: Dataset, record_id: str) -> bool:
        """Whether firing on the event could make that trigger feed itself."""
        if dataset.collection == CHAT:
            own_names = (None, "", self._agent.name, f"trigger:{trigger_id_of(record_id)}")
            return (agent := event.get("agent")) is not None and agent.get("name") in own_names
        is_run = dataset.collection == self._agent.runs.collection
        return is_run and event.get("triggerId") in [*map(trigger_id_of, self._run_watchers)]

    def is_watched(self, object_id: str) -> bool:
        return self._watched[object_id] > 0

    def head_of(self, address: tuple[str, str]) -> str:
        """The newest version of the dataset with this object and collection, if it is open."""
        for event, source in self._open.items():
            if source.feed and (event.object_id, source.feed.dataset.collection) == address:
                return source.version
        return ""

    def _address(self, event: Event) -> Event:
        return Event(event.space or self._agent.space, event.object_id, event.dataset, None)
