"""Which runs led to a run, so that a trigger that feeds itself is told from one with a backlog.

A triggered run carries its lineage in its context, and hands it to the runs that it starts. Their
store writes are noted in memory. A run for a record, or for a trigger, that such a run wrote is
that run's child. A run is in a loop when its own trigger (for an event) or its own program
(otherwise) is among its ancestors `LOOP_ROUNDS` times. Only those are counted.

A wide loop would take too long to get that deep. So a run that has its own trigger or program
among its ancestors at all has its offspring counted as it makes them, from the second on.
"""

import time
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import Struct

from anyrt.feeds import feed
from anyrt.protocol.values import Object
from anyrt.triggers.model import Event, Trigger
from anyrt.triggers.progress import TriggerClaim
from anyrt.triggers.sources import CHAT
from anyrt.wire.dataset import Dataset

LOOP_ROUNDS = 3
HOUR_S = 3600
EVENTS_PER_HOUR = 100  # runs in a loop, for one event trigger
FORKS_PER_HOUR = 50  # runs in a loop beside a sibling that is in one too, for one program
OFFSPRING_PER_HOUR = 2000  # for one event trigger or program
FREE_OFFSPRING = 50  # for all that one outside cause leads to, so that a backlog adds up to nothing
FREE_HOPS = 500  # a chain of runs may be this many ahead of one a second
MAX_ANCESTORS = 64
MAX_NOTES = 50_000
SAMPLE = 16  # records noted at each end of a write, once notes are scarce

T = TypeVar("T")
Address = tuple[str, str]  # an object's id and a collection


class Lineage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A triggered run's place among the runs that caused each other."""

    run: str
    keys: tuple[str, ...]  # of its nearest ancestors, and its own last
    depth: int = 0
    first: str | None = None  # the ancestor that had an outside cause
    # The datasets whose events started it and its ancestors, with their versions at its start.
    sources: tuple[tuple[Address, str], ...] = ()

    @property
    def family(self) -> str:
        return self.first or self.run


class Write(Struct, frozen=True):
    writer: Lineage
    address: Address
    record_ids: list[str]
    created: int  # how many of the records may be new


@dataclass(slots=True)
class _Family:
    """The runs that go back to one outside cause."""

    began: float  # on the monotonic clock
    free: int = FREE_OFFSPRING


@dataclass(slots=True)
class _Children:
    """What one run has led to."""

    first: str | None = None  # the first that was in a loop
    has_offspring: bool = False


@dataclass(slots=True)
class _Count:
    since: float  # it lasts an hour
    runs: set[str] = field(default_factory=set)
    offspring: int = 0


def loop_key(trigger: Trigger) -> str:
    """A program that schedules itself makes a new trigger each time."""
    return f"event {trigger.id}" if isinstance(trigger.when, Event) else trigger.program


def lineage_of(
    run_id: str,
    key: str,
    parent: Lineage | None,
    source: Address | None = None,
    head_of: Callable[[Address], str] = lambda _: "",
) -> Lineage:
    addresses = dict.fromkeys([*dict(parent.sources if parent else ()), *filter(None, [source])])
    return Lineage(
        run=run_id,
        keys=(*(parent.keys[-MAX_ANCESTORS:] if parent else ()), key),
        depth=parent.depth + 1 if parent else 0,
        first=parent.family if parent else None,
        sources=tuple((each, head_of(each)) for each in list(addresses)[-MAX_ANCESTORS:]),
    )


def address_of(route: Mapping[str, str], body: Object) -> Address:
    """Where a request to the store writes."""
    if "object" in route:
        return route["object"], CHAT if "text" in body else "editor_blocks"
    return str(body.get("objectId")), str(body.get("dataset"))


def write_of(writer: Lineage, address: Address, body: Object, reply: Object) -> Write:
    parts = reply.get("pages") or [reply]
    ids = [name for part in parts for name in part.get("recordIds") or part.get("inserted") or ()]
    if "created" in reply:
        created = reply["created"]
    elif "dataset" in body:  # a modify or a deletion
        created = sum(bool(record.get("upsert")) for record in body.get("records") or ())
    else:
        created = len(ids)
    return Write(writer, address, ids, created)


class Loops:
    def __init__(self, triggers: Dataset) -> None:
        self.triggers = triggers.object_id, triggers.collection
        self._armers: OrderedDict[str, Lineage] = OrderedDict()  # each trigger's last writer
        self._creators: OrderedDict[tuple[Address, str], Lineage] = OrderedDict()
        self._families: OrderedDict[str, _Family] = OrderedDict()
        self._children: OrderedDict[str, _Children] = OrderedDict()  # by the parent's run
        self._counts: dict[str, _Count] = {}
        self._announced: deque[tuple[str, float]] = deque(maxlen=100)

    def note(self, write: Write) -> None:
        writer, record_ids = write.writer, write.record_ids
        if write.address == self.triggers:
            for record_id in record_ids:
                self._armers[record_id] = writer
                self._armers.move_to_end(record_id)
            _trim(self._armers)
        if not write.created:
            return
        # A few wide writes must not push out the notes of records that have yet to fire.
        if len(self._creators) > MAX_NOTES / 2 and len(record_ids) > 2 * SAMPLE:
            record_ids = record_ids[:SAMPLE] + record_ids[-SAMPLE:]
        for record_id in record_ids:
            self._creators.setdefault((write.address, record_id), writer)
        _trim(self._creators)
        if write.address in dict(writer.sources):
            self._note_offspring(writer, writer.keys[-1], write.created)

    def hop_delay_s(self, parent: Lineage, now: float) -> float:
        """How long the next run of the chain must wait; 0 or less if it need not."""
        return self._family(parent).began + parent.depth + 1 - FREE_HOPS - now

    def note_new(self, trigger: Trigger) -> Lineage | None:
        """For a trigger that is armed for the first time. Gives the run that made it."""
        if armer := self.armer(trigger.id):
            self._note_offspring(armer, loop_key(trigger), 1)
        return armer

    def armer(self, record_id: str) -> Lineage | None:
        return self._armers.get(record_id)

    def creator(self, dataset: Dataset, record: Object) -> Lineage | None:
        address = dataset.object_id, dataset.collection
        writer = self._creators.get((address, record["id"]))
        # A record that was there before the run began was only edited by it.
        is_new = writer and feed.version(record) > dict(writer.sources).get(address, "")
        return writer if is_new else None

    def refusal(self, trigger: Trigger, parent: Lineage, claim: TriggerClaim) -> str | None:
        """Count the claim's run, and say why it must not start if so."""
        child, key = f"{trigger.id} {claim.record or claim.slot}", loop_key(trigger)
        is_event = isinstance(trigger.when, Event)
        if not (rounds := parent.keys.count(key)):
            return None
        count, most_runs = self._count(key), EVENTS_PER_HOUR if is_event else FORKS_PER_HOUR
        if rounds >= LOOP_ROUNDS and len(count.runs) <= most_runs:
            children = _kept(self._children, parent.run, _Children())
            children.first = children.first or child
            if is_event or child != children.first:
                count.runs.add(child)
        who = "it feeds itself" if is_event else f"{trigger.program} multiplies"
        if count.offspring > OFFSPRING_PER_HOUR:
            made = "events" if is_event else "triggers"
            return f"{who}: runs that it caused made over {OFFSPRING_PER_HOUR:,} {made} in an hour"
        if len(count.runs) <= most_runs:
            return None
        if is_event:
            return f"{who}: its own writes led to over {most_runs} runs in an hour"
        return f"{who}: over {most_runs} times in an hour, one run of it led to several more"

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

    def _note_offspring(self, writer: Lineage, key: str, made: int) -> None:
        """The run has made this many more events or triggers that lead back to `key`."""
        if writer.keys.count(key) < 2:
            return
        children, family = _kept(self._children, writer.run, _Children()), self._family(writer)
        extra = made if children.has_offspring else made - 1
        free = min(extra, family.free)
        children.has_offspring = True
        family.free -= free
        self._count(key).offspring += extra - free

    def _family(self, member: Lineage) -> _Family:
        """A chain that began before a restart, or on another device, goes on at its pace."""
        began = time.monotonic() - max(0, member.depth - FREE_HOPS)
        return _kept(self._families, member.family, _Family(began))

    def _count(self, key: str) -> _Count:
        now = time.monotonic()
        while (
            self._counts and now - self._counts[oldest := next(iter(self._counts))].since > HOUR_S
        ):
            del self._counts[oldest]
        return self._counts.setdefault(key, _Count(now))


def _trim(notes: OrderedDict[Any, Any]) -> None:
    while len(notes) > MAX_NOTES:
        notes.popitem(last=False)


def _kept(notes: OrderedDict[str, T], name: str, new: T) -> T:
    """The note of that name, or else `new`; it is then the last to be trimmed."""
    note = notes.setdefault(name, new)
    notes.move_to_end(name)
    _trim(notes)
    return note
