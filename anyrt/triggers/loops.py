"""Which runs led to a run, so that a trigger that feeds itself is told from one with a backlog.

The store writes of triggered runs are noted in memory. A run for a record, or for a trigger, that
such a run wrote is that run's child. A run is in a loop when its own trigger (for an event) or
its own program (otherwise) is among its ancestors `LOOP_ROUNDS` times. Only those are counted.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from anyrt.election import feed
from anyrt.protocol.values import Json, Object, decode
from anyrt.spaces.dataset import Dataset
from anyrt.triggers.model import Event, Trigger
from anyrt.triggers.progress import Claim
from anyrt.triggers.sources import CHAT

LOOP_ROUNDS = 3
HOUR_S = 3600
EVENTS_PER_HOUR = 100  # runs in a loop, for one event trigger
FORKS_PER_HOUR = 50  # runs in a loop beside a sibling that is in one too, for one program
FREE_HOPS = 500  # a chain of runs may be this many ahead of one a second
MAX_ANCESTORS = 64
MAX_NOTES = 50_000

Address = tuple[str, str]  # an object's id and a collection


@dataclass(slots=True, kw_only=True)
class Lineage:
    """A run's place among the runs that caused each other."""

    keys: tuple[str, ...]  # of its nearest ancestors, and its own last
    depth: int
    began: float  # when the first of the chain started, on the monotonic clock
    heads: Mapping[Address, str]  # the newest version of each watched dataset, at its start
    first_child: str | None = None  # the first that was in a loop


@dataclass(slots=True)
class _Count:
    runs: OrderedDict[str, float] = field(default_factory=OrderedDict)  # of the last hour
    stopped: bool = False


def loop_key(trigger: Trigger) -> str:
    """A program that schedules itself makes a new trigger each time."""
    return f"event {trigger.id}" if isinstance(trigger.when, Event) else trigger.program


def lineage_of(key: str, parent: Lineage | None, heads: Mapping[Address, str]) -> Lineage:
    if parent is None:
        return Lineage(keys=(key,), depth=0, began=time.monotonic(), heads=heads)
    keys = (*parent.keys[-MAX_ANCESTORS:], key)
    return Lineage(keys=keys, depth=parent.depth + 1, began=parent.began, heads=heads)


def hop_delay_s(parent: Lineage, now: float) -> float:
    """How long the next run of the chain must wait; 0 or less if it need not."""
    return parent.began + parent.depth + 1 - FREE_HOPS - now


class Loops:
    def __init__(self, triggers: Dataset) -> None:
        self._triggers = triggers.object_id, triggers.collection
        self._writers: OrderedDict[tuple[Address, str], Lineage] = OrderedDict()
        self._counts: dict[str, _Count] = {}
        self._announced: deque[tuple[str, float]] = deque(maxlen=100)

    def note_write(
        self, writer: Lineage, route: Mapping[str, str], body: Object | None, reply: bytes
    ) -> None:
        body = body or {}
        if "object" in route:
            address = route["object"], CHAT if "text" in body else "editor_blocks"
        else:
            address = str(body.get("objectId")), str(body.get("dataset"))
        if address == self._triggers or address in writer.heads:
            self.note(writer, address, _written(decode(reply or b"{}")))

    def note(self, writer: Lineage, address: Address, record_ids: Iterable[str]) -> None:
        for record_id in record_ids:
            if address == self._triggers:  # armed by its last writer; an event, by its first
                self._writers.pop((address, record_id), None)
            self._writers.setdefault((address, record_id), writer)
        while len(self._writers) > MAX_NOTES:
            self._writers.popitem(last=False)

    def armer(self, record_id: str) -> Lineage | None:
        return self._writers.get((self._triggers, record_id))

    def creator(self, dataset: Dataset, record: Object) -> Lineage | None:
        address = dataset.object_id, dataset.collection
        writer = self._writers.get((address, record["id"]))
        # A record that was there before the run began was only edited by it.
        return writer if writer and feed.version(record) > writer.heads[address] else None

    def refusal(self, trigger: Trigger, parent: Lineage, claim: Claim) -> str | None:
        """Count the claim's run, and say why it must not start if so."""
        child = f"{trigger.id} {claim.record or claim.slot}"
        key, now = loop_key(trigger), time.monotonic()
        is_event = isinstance(trigger.when, Event)
        rounds, count = parent.keys.count(key), self._recent(key, now)
        if rounds >= LOOP_ROUNDS and not count.stopped:
            parent.first_child = parent.first_child or child
            if is_event or child != parent.first_child:
                count.runs.setdefault(child, now)
                count.stopped = len(count.runs) > (EVENTS_PER_HOUR if is_event else FORKS_PER_HOUR)
                self._counts[key] = count
        if not (count.stopped and rounds):
            return None
        if is_event:
            return f"it feeds itself: its own writes led to over {EVENTS_PER_HOUR} runs in an hour"
        return (
            f"{trigger.program} multiplies: over {FORKS_PER_HOUR} times in an hour, "
            "one run of it led to several more"
        )

    def forgive(self, trigger: Trigger) -> None:
        """A person has switched it on again."""
        key = loop_key(trigger)
        self._counts.pop(key, None)
        others = (each for each in self._announced if each[0] != key)
        self._announced = deque(others, self._announced.maxlen)

    def is_news(self, key: str) -> bool:
        """True once an hour for each key, so that a loop gets one notice."""
        now = time.monotonic()
        if any(told == key and now - at < HOUR_S for told, at in self._announced):
            return False
        self._announced.append((key, now))
        return True

    def _recent(self, key: str, now: float) -> _Count:
        count = self._counts.get(key) or _Count()
        while count.runs and now - next(iter(count.runs.values())) > HOUR_S:
            count.runs.popitem(last=False)
        if not count.runs:
            self._counts.pop(key, None)
            count.stopped = False
        return count


def _written(reply: Json) -> Iterable[str]:
    """The ids that a write's reply names."""
    for part in reply.get("pages") or [reply]:
        yield from part.get("recordIds") or part.get("inserted") or ()
