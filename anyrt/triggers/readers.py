"""What each kind of trigger provides: a reader, which finds the trigger's next input."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from anyrt.durable import Device
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import Json, Object
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.endings import failures_cursor
from anyrt.triggers.model import NO_TIME_LEFT, BadTrigger, Event, Once, Repeat, When, source_key
from anyrt.triggers.progress import Progress, came_while_off, next_slot, past, take_slot
from anyrt.triggers.sources import Sources, read_events
from anyrt.triggers.switches import placed
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Input:
    progress: Progress  # past this input
    slot: float | None = None  # a due time
    event: tuple[Dataset, Object] | None = None  # a new record, and where it is
    retry: str | None = None  # the id of a record whose run had failed


class Reader(ABC):
    """It lasts while this device owns the trigger, it is enabled, and its `when` stays the same."""

    when: When
    problem: BadTrigger | None = None  # why the trigger cannot fire

    async def place(self, fresh: Progress, old: Progress, record: Object) -> Progress | None:
        """Where a trigger that is being armed starts; None if that cannot be known yet."""
        return fresh

    @abstractmethod
    async def next(
        self, progress: Progress, record: Object, *, busy_until: float, blocked_since: float
    ) -> Input | Progress:
        """The next input, or else how far it has got. It wakes the trigger when there is more."""

    @abstractmethod
    def close(self) -> None: ...


@dataclass
class SlotReader(Reader):
    """For `cron` and `once` triggers: their input is a slot, which is a due time."""

    when: Repeat | Once
    record_id: str
    alarms: Alarms
    wake: Callable[[], None]

    async def next(
        self, progress: Progress, record: Object, *, busy_until: float, blocked_since: float
    ) -> Input | Progress:
        when, now, missed = self.when, time.time(), progress.missed
        progress, slot = take_slot(
            when, progress, now=now, ready_at=busy_until, blocked_at=blocked_since
        )
        if progress.missed != missed:
            log.info("trigger.missed", trigger=self.record_id, slots=progress.missed - missed)
        if slot is not None:
            return Input(progress, slot=slot)
        if (due := next_slot(when, progress, now)) is None:
            self.close()
        else:
            self.alarms.set(self.record_id, due, self.wake)
        is_exhausted = due is None and isinstance(when, Repeat)
        self.problem = BadTrigger(NO_TIME_LEFT) if is_exhausted else None
        return progress

    def close(self) -> None:
        self.alarms.clear(self.record_id)


class EventReader(Reader):
    """For `event` triggers: their input is a new record, or a failed one that was queued again."""

    when: Event

    def __init__(
        self, when: Event, device: Device, sources: Sources, wake: Callable[[], None]
    ) -> None:
        self.when = when
        self._device = device
        self._sources = sources
        self._wake = wake
        self._source = sources.listen(when, wake)
        self._page: deque[Object] = deque()  # read ahead of the cursor
        self._page_after: str | None = None  # the cursor's version, while the page follows on it
        self._retries_seen: Json = NotImplemented  # the `retriedAt` for which none is queued

    async def place(self, fresh: Progress, old: Progress, record: Object) -> Progress | None:
        feed, self.problem = self._source.feed, self._source.problem
        return await placed(self._device, fresh, old, feed, record) if feed else None

    async def next(
        self, progress: Progress, record: Object, *, busy_until: float, blocked_since: float
    ) -> Input | Progress:
        if (asked_at := record.get("retriedAt")) != self._retries_seen:
            failures = await failures_cursor(self._device.coordinator, record["id"]).load()
            if first := next((each for each in failures if each.queued), None):
                return Input(progress, retry=first.record_id)
            self._retries_seen = asked_at
        feed, self.problem = self._source.feed, self._source.problem
        if feed is None:
            return progress
        if progress.version != self._page_after:
            progress = await self._located(feed, progress)
        elif not self._page:
            progress = await self._read_page(feed, progress)
        else:
            self._wake()
            while self._page:
                event = self._page.popleft()
                skipped = came_while_off(progress, version(event))
                progress = past(progress, version(event), event["id"])
                if not (skipped or self._sources.is_echo(event, feed.dataset, record["id"])):
                    self._page_after = progress.version
                    return Input(progress, event=(feed.dataset, event))
        self._page_after = progress.version
        return progress

    def close(self) -> None:
        self._sources.leave(self.when, self._wake)

    async def _located(self, feed: Feed, progress: Progress) -> Progress:
        """In this device's versions, since another may have saved it."""
        here = await feed.locate(progress.version, progress.record)
        # Another device's versions say nothing of when it was off by this one's.
        off = progress.off if here == progress.version else ()
        self._page.clear()
        self._wake()
        return replace(progress, version=here, off=off, source=source_key(self.when))

    async def _read_page(self, feed: Feed, progress: Progress) -> Progress:
        head, through = self._source.head, self._source.version
        try:
            # Also with nothing new, so that a filter the store refuses is reported.
            self._page.extend(await read_events(feed, self.when, progress.version, through))
        except BadTrigger as problem:
            self.problem = problem
            return progress
        if self._page:
            self._wake()  # in a step of its own: the trigger may have been edited during the read
        elif head and through > progress.version:  # nothing up to there passes the filter
            return past(progress, through, head["id"])
        return progress
