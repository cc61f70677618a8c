"""The reader of `event` triggers: their input is a new record, or a failed one queued again."""

from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from anyrt.durable import Device
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import Json, Object
from anyrt.triggers.failures import failures_cursor
from anyrt.triggers.model import BadTrigger, Event, source_key
from anyrt.triggers.progress import Progress, came_while_off, past
from anyrt.triggers.reader import Input
from anyrt.triggers.sources import Sources, read_events
from anyrt.triggers.switches import placed


class EventReader:
    def __init__(
        self, when: Event, device: Device, sources: Sources, wake: Callable[[], None]
    ) -> None:
        self.when = when
        self.problem: BadTrigger | None = None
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
        head = self._source.head
        through = version(head) if head else ""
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
