"""The event bus. Events pass through a short-lived table, so every process sees one order."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, NoReturn

from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import Frame
from anyrt.store.data.records import Session
from anyrt.store.engines.db import Database, Row, Tx, Unavailable
from anyrt.store.live.streams import Mailbox

TOPIC = "events"
CAPACITY = 256
KEPT_S = 60
_LAST = "SELECT coalesce(max(seq), 0) FROM events"


class Interest(NamedTuple):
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
    def __init__(self, db: Database, peer: str) -> None:
        self._db, self._peer = db, peer
        self._interests: dict[Mailbox, Interest] = {}
        self._seen: dict[Mailbox, int] = {}

    def publish(self, session: Session, event: Object) -> int:
        """Send an event on commit. Returns how many of this process's streams want it."""
        event = event | {"sender": {"identity": session.account, "self": True}}
        session.tx.execute(
            f"INSERT INTO events VALUES (({_LAST}) + 1, ?, ?, ?)",
            (session.now, session.peer, encode(event).decode()),
        )
        session.tx.notify(TOPIC)
        return sum(interest.covers(event) for interest in list(self._interests.values()))

    @asynccontextmanager
    async def deliver(self, interest: Interest, mailbox: Mailbox) -> AsyncIterator[list[Frame]]:
        self._seen[mailbox] = await self._db.read(lambda tx: tx.value(_LAST), quick=True)
        self._interests[mailbox] = interest
        self._db.wake([TOPIC])  # for what was published during that read
        try:
            yield []
        finally:
            del self._seen[mailbox], self._interests[mailbox]

    async def serve(self) -> NoReturn:
        with self._db.listening(TOPIC) as published:
            while True:
                await published.wait()
                published.clear()
                if self._seen:
                    with suppress(Unavailable):
                        await self._pass_on(min(self._seen.values()))

    async def _pass_on(self, after: int) -> None:
        def fetch(tx: Tx) -> list[Row]:
            sql = "SELECT seq, peer, doc FROM events WHERE seq > ? ORDER BY seq LIMIT 16"
            return tx.execute(sql, (after,)).fetchall()

        rows = await self._db.read(fetch, quick=True)
        for seq, peer, doc in rows:
            event, frame = decode(doc), Frame("event", doc.encode())
            for mailbox, interest in self._interests.items():
                if after <= self._seen[mailbox] < seq:
                    self._seen[mailbox] = seq
                    if (event["scope"] != "device" or peer == self._peer) and interest.covers(
                        event
                    ):
                        mailbox.put(frame)
        if rows:
            await asyncio.sleep(0)  # readers get a turn before the next few
            self._db.wake([TOPIC])
