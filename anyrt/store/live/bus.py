"""The event bus. Events pass through a short-lived table, so every process sees one order."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple, NoReturn

from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import Frame
from anyrt.store.data.records import Session
from anyrt.store.engines.db import Database
from anyrt.store.live.streams import Mailbox

TOPIC = "events"
CAPACITY = 256
KEPT_S = 60
_LAST = "SELECT coalesce(max(seq), 0) FROM events"
# At least the time in microseconds. A crash of the server can lose events that were already heard,
# and whoever heard them would pass over others with the same numbers.
_NEXT = "SELECT coalesce(max(seq) + 1, :least) FROM events WHERE seq >= :least"


class EventFilter(NamedTuple):
    scopes: tuple[str, ...]
    spaces: tuple[str, ...]
    types: tuple[str, ...]
    targets: tuple[str, ...]

    def covers(self, event: Object) -> bool:
        name = event["type"]
        return (
            event["scope"] in self.scopes
            and (event["scope"] != "space" or event["spaceId"] in self.spaces)
            and (not self.targets or event.get("target") in self.targets)
            and (
                not self.types
                or name in self.types
                or any(t.endswith(".*") and f"{name}.".startswith(t[:-1]) for t in self.types)
            )
        )


class Bus:
    def __init__(self, db: Database, device: str) -> None:
        self._db, self._device = db, device
        self._filters: dict[Mailbox, EventFilter] = {}
        self._seen: dict[Mailbox, int] = {}

    def publish(self, session: Session, event: Object) -> int:
        """Send an event on commit. Returns how many of this process's streams want it."""
        event = event | {"sender": {"identity": session.account, "self": True}}
        session.tx.lock(TOPIC)  # so that numbers rise in the order of the commits
        row = {"at": session.now, "peer": session.device, "doc": encode(event).decode()}
        least = int(session.tx.now() * 1e6)
        session.tx.send(
            f"INSERT INTO events VALUES (({_NEXT}), :at, :peer, :doc)", row | {"least": least}
        )
        session.tx.notify(TOPIC)
        return sum(wanted.covers(event) for wanted in list(self._filters.values()))

    def has_listener(self, event: Object) -> bool:
        return any(wanted.covers(event) for wanted in self._filters.values())

    @asynccontextmanager
    async def deliver(self, wanted: EventFilter, mailbox: Mailbox) -> AsyncIterator[list[Frame]]:
        self._seen[mailbox] = await self._db.read(lambda tx: tx.value(_LAST), quick=True)
        self._filters[mailbox] = wanted
        self._db.wake([TOPIC])  # for what was published during that read
        try:
            yield []
        finally:
            del self._seen[mailbox], self._filters[mailbox]

    async def serve(self) -> NoReturn:
        await self._db.follow(TOPIC, self._pass_on)

    async def _pass_on(self) -> None:
        if not self._seen:
            return
        after = min(self._seen.values())
        sql = "SELECT seq, peer, doc FROM events WHERE seq > ? ORDER BY seq LIMIT 16"
        rows = await self._db.read(lambda tx: tx.rows(sql, (after,)), quick=True)
        for seq, device, doc in rows:
            event, frame = decode(doc), Frame("event", doc.encode())
            reaches_us = event["scope"] != "device" or device == self._device
            for mailbox, wanted in self._filters.items():
                if after <= self._seen[mailbox] < seq:
                    self._seen[mailbox] = seq
                    if reaches_us and wanted.covers(event):
                        mailbox.put(frame)
        if rows:
            await asyncio.sleep(0)  # readers get a turn before the next few
            self._db.wake([TOPIC])
