"""Live queries.

A window remembers the records that its query showed. When its slot moves on, in this process or
in another, it asks the database what changed and sends the difference, a step at a time. Writes
that come close together therefore arrive as one change. Subscribers with the same request share
a window. While all of them are behind with their reading it pauses, so that their unread changes
wait in the database and not in memory.
"""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import structlog

from anyrt.protocol.wire import Frame, WireError
from anyrt.store.data import catalog
from anyrt.store.data.records import ERASURES, REMOVALS, TOPIC, Session, Slot
from anyrt.store.engines.db import Database, Tx, Unavailable
from anyrt.store.engines.dialect import in_slot
from anyrt.store.live.changes import difference, id_of, outline
from anyrt.store.live.streams import Mailbox
from anyrt.store.queries.query import Query, Selection, show, stored_columns
from anyrt.store.sql.builder import Sql

_ENTRY_BYTES = 150  # what Python adds to a record's id and outline
_REQUEST_COPIES = 16  # a request is also held parsed, and as SQL

log = structlog.get_logger()
Reader = Callable[[Callable[[Session], Any]], Awaitable[Any]]


class Watch(NamedTuple):
    slot: Slot
    query: Query
    request: bytes
    capacity: int


class Update(NamedTuple):
    """What a window has to apply."""

    seq: int
    outlines: Mapping[str, bytes] = {}
    left: Iterable[str] = ()
    frame: Frame | None = None
    unfinished: bool = False


class _State(NamedTuple):
    """A record as it is now. It starts with `stored_columns`."""

    doc: str | None
    sealed: bytes | None
    ver: int
    seq: int
    deleted: bool
    matches: bool


class Window:
    def __init__(self, watch: Watch, read: Reader, resized: Callable[[int], None]) -> None:
        self.slot, self._query, self._read = watch.slot, watch.query, read
        self.seq = self.noticed = 0  # the last change that was sent, and that was held back
        self.users = 0  # subscribers, and those about to be
        self.mailboxes: set[Mailbox] = set()
        self.refreshing = False
        self.bytes = 0
        self._request_bytes, self._resized = len(watch.request) * _REQUEST_COPIES, resized
        self._held: dict[str, bytes] = {}  # outlines, by id
        self._unfinished = False
        self._lock = asyncio.Lock()
        self._prepared: Sql | None = None

    @property
    def backed_up(self) -> bool:
        return all(mailbox.backed_up for mailbox in self.mailboxes)

    @property
    def unread_since(self) -> float:
        return max(box.untouched_since if box.backed_up else math.inf for box in self.mailboxes)

    async def join(self, mailbox: Mailbox) -> Frame:
        async with self._lock:
            while self.mailboxes:  # the others first catch up to the snapshot
                update, snapshot = await self._read(self._advance_to_snapshot)
                self._apply(update)
                if snapshot and self.mailboxes:
                    self._add(mailbox)
                    return Frame("snapshot", snapshot)
            update, snapshot = await self._read(self._start)
            self._add(mailbox)
            self._apply(update, self._request_bytes)
            return Frame("snapshot", snapshot)

    def leave(self, mailbox: Mailbox) -> None:
        self.mailboxes.discard(mailbox)
        if not self.mailboxes:
            self._held = {}  # not cleared, for a thread may be reading it
            self._grow(-self.bytes)

    def close(self, reason: str) -> None:
        for mailbox in tuple(self.mailboxes):
            mailbox.close(reason)

    async def refresh(self) -> None:
        async with self._lock:
            self._apply(await self._read(self._advance))

    def latest(self, seqs: dict[int, int]) -> int:
        """The last change that concerns it, given the `seq` of slots by their id.

        Until its slot is written to, that is the last erasure, which may have taken its host. An
        erasure overlaps no other write, so the slot's first change will have a higher number.
        """
        return seqs.get(self.slot.id) or seqs.get(ERASURES.id, 0)

    def _add(self, mailbox: Mailbox) -> None:
        if not mailbox.reason:
            self.mailboxes.add(mailbox)
            mailbox.on_close = partial(self.leave, mailbox)

    def _grow(self, by: int) -> None:
        self.bytes += by
        self._resized(by)

    def _apply(self, update: Update, growth: int = 0) -> None:
        if not self.mailboxes:
            return
        self.seq, self._unfinished, held = update.seq, update.unfinished, self._held
        for key in (*update.left, *(update.outlines.keys() & held.keys())):
            growth -= _ENTRY_BYTES + len(key) + len(held.pop(key))
        for key, text in update.outlines.items():
            held[key] = text
            growth += _ENTRY_BYTES + len(key) + len(text)
        self._grow(growth)
        if update.frame:
            for mailbox in tuple(self.mailboxes):
                mailbox.put(update.frame)

    # The rest runs in a transaction, perhaps in a thread.

    def _start(self, session: Session) -> tuple[Update, bytes]:
        seq, _ = self._position(session)
        selection = Selection(session, self.slot, self._query, self._sql(session))
        docs = selection.documents()
        return Update(seq, {id_of(doc): outline(doc) for doc in docs}), selection.wrap(docs)

    def _advance_to_snapshot(self, session: Session) -> tuple[Update, bytes | None]:
        if (update := self._advance(session)).unfinished:
            return update, None
        return update, Selection(session, self.slot, self._query, self._sql(session)).reply()

    def _advance(self, session: Session) -> Update:
        query, held = self._query, self._held
        latest, removed_at = self._position(session)
        if latest == self.seq:
            return Update(latest)
        states = self._states(session)
        more = len(states) == session.limits.change_records
        due = {key: state.seq for key, state in states.items() if state.matches}
        left = [key for key in states if key in held and key not in due]
        reached, removals = latest, removed_at > self.seq
        if not (query.limit or query.offset):
            if more:
                reached = max(state.seq for state in states.values())
            if removals:
                left += held.keys() - self._states(session, list(held)).keys()
        elif due or left or more or removals or query.offset or self._unfinished:
            selection = Selection(session, self.slot, query, self._sql(session))
            seen, shown = self.seq, {row[0]: row[1] for row in selection.rows("r.id, r.seq")}
            news = [(seq, key) for key, seq in shown.items() if seq > seen or key not in held]
            due = {key: seq for seq, key in sorted(news)}
            left = [key for key in held if key not in shown]
            if more or removals:
                states |= self._states(session, left)
        docs = self._some_of(session, list(due), states)
        if unfinished := len(docs) < len(due):
            reached = max(self.seq, *(due[key] for key in docs))
        unwritten = "deleted" if removals else "displaced"
        reasons = {key: _reason(states[key]) if key in states else unwritten for key in left}
        written = {key for key in docs if due[key] > self.seq}
        outlines, frame = difference(reached, held, docs, written, reasons)
        return Update(reached, outlines, left, frame, unfinished or reached < latest)

    def _position(self, session: Session) -> tuple[int, int]:
        """The `seq` of the slot's last change, and of the store's last removal."""
        slot = self.slot
        sql = "SELECT seq, size, (SELECT seq FROM slots WHERE id = ?) FROM slots WHERE id = ?"
        row = session.tx.row(sql, (REMOVALS.id, slot.id))
        seq, size, removed_at = row or (session.position(ERASURES), 0, 0)
        if not size and slot.space:  # perhaps erased, along with its host
            catalog.active_space(session, slot.space)
            if slot.host != slot.space:
                catalog.find_object(session, slot.space, slot.host)
        return seq, removed_at or 0

    def _sql(self, session: Session) -> Sql:
        """Writing a filter's SQL costs about as much as running it on a window."""
        if self._prepared is None:
            sql = Sql(session.tx.dialect)
            sql.prepare(self._query.conditions)
            self._prepared = sql
        return self._prepared.copy()

    def _states(
        self, session: Session, ids: list[str] | None = None, *, fields: bool = False
    ) -> dict[str, _State]:
        """Of the records with these ids, or else of the next ones written, in that order.

        Those asked for by id may be many, so they come without their `fields` unless told.
        """
        tx, slot, sql = session.tx, self.slot.id, self._sql(session)
        tests = [sql.condition(each, tx, slot, self.seq) for each in self._query.conditions]
        seen = sql.bind(self.seq)
        stored = stored_columns(sql) if ids is None or fields else "NULL, NULL, r.ver"
        if ids is None:
            which = f"{in_slot('seq', sql.bind(slot))} AND r.seq > {seen}"
            which += f" ORDER BY r.seq LIMIT {session.limits.change_records}"
        else:
            which = f"r.slot = {sql.bind(slot)} AND {sql.among('r.id', ids)}"
        rows = tx.rows(
            f"SELECT {stored}, r.seq, r.deleted, CASE WHEN r.seq <= {seen} THEN TRUE"
            f" WHEN {' AND '.join(['r.deleted = 0', *tests])} THEN TRUE ELSE FALSE END, r.id"
            f" FROM records r WHERE {which}",
            sql.params,
        )
        return {row[-1]: _State._make(row[:-1]) for row in rows}

    def _some_of(
        self, session: Session, ids: list[str], known: dict[str, _State]
    ) -> dict[str, bytes]:
        """The first of these records, as the subscribers see them: as many as fit in a frame."""
        ids, docs, room = ids[: session.limits.change_records], {}, session.limits.change_bytes
        if unknown := [key for key in ids if key not in known]:
            known = known | self._states(session, unknown, fields=True)
        for key in ids:
            doc = docs[key] = show(session, self.slot, self._query, known[key])
            if (room := room - len(doc)) <= 0:
                break
        return docs


def _reason(state: _State) -> str:
    return "deleted" if state.deleted else "displaced" if state.matches else "filtered-out"


class Windows:
    def __init__(self, db: Database, read: Reader) -> None:
        self._db, self._read = db, read
        self._windows: dict[tuple[Slot, bytes], Window] = {}
        self._parts: Counter[str] = Counter()  # of the topic, with their subscribers
        self._bytes = 0

    @asynccontextmanager
    async def deliver(self, watch: Watch, mailbox: Mailbox) -> AsyncIterator[list[Frame]]:
        key = (watch.slot, watch.request)
        window = self._windows.setdefault(key, Window(watch, self._read, self._resized))
        window.users += 1
        self._parts[watch.slot.part] += 1
        mailbox.on_caught_up = partial(self._db.wake, [TOPIC])
        try:
            opening = [await window.join(mailbox)]
            self._db.wake([TOPIC])  # for what was written while it joined
            yield opening
        finally:
            window.leave(mailbox)
            window.users -= 1
            self._parts -= Counter([watch.slot.part])
            if not window.users:
                del self._windows[key]

    async def serve(self) -> NoReturn:
        async def refresh_those_behind() -> None:
            for window in await self._behind():
                window.refreshing = True
                tasks.create_task(self._refresh(window))  # so that a slow one holds up no other
                await asyncio.sleep(0)  # however many there are, others get a turn

        async with asyncio.TaskGroup() as tasks:
            await self._db.follow(TOPIC, refresh_those_behind, self._parts)

    def _resized(self, by: int) -> None:
        """Past the bound, the windows that were left unread longest close, and then the largest."""
        self._bytes += by
        while by > 0 and self._bytes > self._db.limits.window_bytes:
            holding = (window for window in self._windows.values() if window.mailboxes)
            min(holding, key=lambda window: (window.unread_since, -window.bytes)).close("overflow")

    async def _behind(self) -> list[Window]:
        idle = [w for w in self._windows.values() if w.mailboxes and not w.refreshing]

        def latest(tx: Tx) -> dict[int, int]:
            sql = Sql(tx.dialect)
            watched = sql.among("id", [ERASURES.id, *{window.slot.id for window in idle}])
            return dict(tx.rows(f"SELECT id, seq FROM slots WHERE {watched}", sql.params))

        seqs = await self._db.read(latest, quick=True) if idle else {}
        behind = []
        for window in idle:
            if (seq := window.latest(seqs)) <= window.seq:
                continue
            if not window.backed_up:
                behind.append(window)
            elif seq > window.noticed:
                window.noticed = seq
                for mailbox in tuple(window.mailboxes):
                    mailbox.hold_back()
        return behind

    async def _refresh(self, window: Window) -> None:
        try:
            await window.refresh()
            self._db.wake([TOPIC])  # it was passed over while it refreshed
        except Unavailable:
            pass  # the next wake-up tries again
        except Exception as error:
            if not isinstance(error, WireError):
                log.exception("store.subscription_failed", dataset=window.slot.dataset)
            window.close("sdk_closed")
        finally:
            window.refreshing = False
