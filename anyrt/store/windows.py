"""Live queries.

A window remembers the records that its query showed. When its slot moves on, in this process or
in another, it asks the database what changed and sends the difference. Writes that come close
together therefore arrive as one change. Subscribers with the same request share a window.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import structlog
from msgspec import Raw

from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import Frame, WireError
from anyrt.store import catalog
from anyrt.store.db import Database, Tx, Unavailable
from anyrt.store.query import Query, Selection, show
from anyrt.store.records import TOPIC, Session, Slot, version_id
from anyrt.store.sql import Sql, in_slot
from anyrt.store.streams import Mailbox
from anyrt.store.values import same

log = structlog.get_logger()
Reader = Callable[[Callable[[Session], Any]], Awaitable[Any]]


class Watch(NamedTuple):
    slot: Slot
    query: Query
    request: bytes
    capacity: int


class Update(NamedTuple):
    """What a window has to apply. In `docs`, None is a record that left."""

    seq: int
    docs: dict[str, str | None]
    frame: Frame | None
    snapshot: bytes = b""


def _ops(old: Object, new: Object) -> list[Object]:
    names = [name for name in new | old if name != "id" and name[:1] != "_"]
    return [
        {"type": "$set", "path": [name], "payload": new[name]}
        if name in new
        else {"type": "$unset", "path": [name]}
        for name in names
        if name not in old or name not in new or not same(old[name], new[name])
    ]


class Window:
    def __init__(self, watch: Watch, read: Reader) -> None:
        self.slot, self._query, self._read = watch.slot, watch.query, read
        self.seq = 0
        # Until its own slot is written to, only the others show that its host was deleted.
        self.slots = (self.slot.id, catalog.objects_of(self.slot.space).id, catalog.SPACES.id)
        self.users = 0  # subscribers, and those about to be
        self.mailboxes: set[Mailbox] = set()
        self.refreshing = False
        self._docs: dict[str, str] = {}
        self._lock = asyncio.Lock()
        self._prepared: Sql | None = None

    async def join(self, mailbox: Mailbox) -> Frame:
        async with self._lock:
            update = await self._read(partial(self._look, joining=True))
            self._apply(update)
            self.mailboxes.add(mailbox)
            return Frame("snapshot", update.snapshot)

    async def refresh(self) -> None:
        async with self._lock:
            self._apply(await self._read(partial(self._look, joining=False)))

    def latest(self, seqs: dict[int, int]) -> int:
        """The last change that concerns it, given the `seq` of those of `slots` that exist."""
        return seqs.get(self.slot.id) or max(seqs.get(slot, 0) for slot in self.slots)

    def _apply(self, update: Update) -> None:
        self.seq = update.seq
        for record_id, doc in update.docs.items():
            if doc is None:
                del self._docs[record_id]
            else:
                self._docs[record_id] = doc
        if update.frame:
            for mailbox in self.mailboxes:
                mailbox.put(update.frame)

    def _look(self, session: Session, *, joining: bool) -> Update:
        slot, query, held = self.slot, self._query, self._docs
        row = session.tx.execute("SELECT seq, size FROM slots WHERE id = ?", (slot.id,)).fetchone()
        seq, size = row or (session.seq, 0)
        if not size and slot.space:  # perhaps erased, along with its host
            catalog.active_space(session, slot.space)
            if slot.host != slot.space:
                catalog.find_object(session, slot.space, slot.host)
        changed = self._changed(session) if self.mailboxes and seq != self.seq else {}
        snapshot = b""
        docs = {key: doc for key, (_, doc) in changed.items() if doc is not None or key in held}
        if joining or (query.offset and changed) or (query.limit and docs):
            selection = Selection(session, slot, query, self._sql(session))
            shown = {
                record_id: selection.shown(doc, sealed) if sealed or query.projection else doc
                for rows in selection.rows("r.id, r.doc, r.sealed")
                for record_id, doc, sealed in rows
            }
            if joining:
                snapshot = selection.wrap([doc.encode() for doc in shown.values()], len(shown))
            docs = {key: None for key in held if key not in shown}
            docs |= {key: doc for key, doc in shown.items() if held.get(key) != doc}
        frame = self._frame(seq, docs, changed) if self.mailboxes else None
        return Update(seq, docs, frame, snapshot)

    def _sql(self, session: Session) -> Sql:
        """Writing a filter's SQL costs about as much as running it on a window."""
        if self._prepared is None:
            sql = Sql(session.tx.dialect)
            sql.prepare(self._query.conditions)
            self._prepared = sql
        return self._prepared.copy()

    def _changed(self, session: Session) -> dict[str, tuple[bool, str | None]]:
        """For each record written since: whether it is gone, and its doc if it matches."""
        tx, slot = session.tx, self.slot
        sql = self._sql(session)
        tests = [sql.condition(each, tx, slot.id, self.seq) for each in self._query.conditions]
        rows = tx.execute(
            f"SELECT r.id, r.deleted, CASE WHEN {' AND '.join(['r.deleted = 0', *tests])}"
            f" THEN r.doc END, r.sealed FROM records r WHERE {in_slot('seq', sql.bind(slot.id))}"
            f" AND r.seq > {sql.bind(self.seq)} ORDER BY r.seq",
            sql.params,
        ).fetchall()
        return {
            record_id: (bool(deleted), doc and show(session, slot, self._query, doc, sealed))
            for record_id, deleted, doc, sealed in rows
        }

    def _frame(
        self, seq: int, docs: dict[str, str | None], changed: dict[str, tuple[bool, str | None]]
    ) -> Frame | None:
        change: dict[str, list[Object]] = {"added": [], "updated": [], "removed": []}
        # Written records come in the order of their writes.
        for key in [*(k for k in changed if k in docs), *(k for k in docs if k not in changed)]:
            old, doc = self._docs.get(key), docs[key]
            if doc is None:
                deleted, matching = changed.get(key, (False, old))
                reason = "deleted" if deleted else "displaced" if matching else "filtered-out"
                change["removed"].append({"id": key, "reason": reason})
            elif old is None:
                entry: Object = {"id": key, "doc": Raw(doc)}
                if key in changed:
                    fields = catalog.public(decode(doc), "id")
                    entry["ops"] = [{"type": "$set", "path": [], "payload": fields}]
                change["added"].append(entry)
            elif old != doc:
                ops = _ops(decode(old), decode(doc))
                change["updated"].append({"id": key, "doc": Raw(doc), "ops": ops})
        if not (lists := {name: entries for name, entries in change.items() if entries}):
            return None
        return Frame("changes", encode([{"versionId": version_id(seq), **lists}]))


class Windows:
    def __init__(self, db: Database, read: Reader) -> None:
        self._db, self._read = db, read
        self._windows: dict[tuple[Slot, bytes], Window] = {}

    @asynccontextmanager
    async def deliver(self, watch: Watch, mailbox: Mailbox) -> AsyncIterator[list[Frame]]:
        key = (watch.slot, watch.request)
        window = self._windows.setdefault(key, Window(watch, self._read))
        window.users += 1
        try:
            opening = [await window.join(mailbox)]
            self._db.wake([TOPIC])  # for what was written while it joined
            yield opening
        finally:
            window.mailboxes.discard(mailbox)
            window.users -= 1
            if not window.users:
                del self._windows[key]

    async def serve(self) -> NoReturn:
        # Each window refreshes in a task of its own, so that a slow one holds up no other.
        async with asyncio.TaskGroup() as tasks:
            with self._db.listening(TOPIC) as written:
                while True:
                    await written.wait()
                    written.clear()
                    with suppress(Unavailable):
                        for window in await self._behind():
                            window.refreshing = True
                            tasks.create_task(self._refresh(window))
                            await asyncio.sleep(0)  # however many there are, others get a turn

    async def _behind(self) -> list[Window]:
        idle = [w for w in self._windows.values() if w.mailboxes and not w.refreshing]

        def latest(tx: Tx) -> dict[int, int]:
            sql = Sql(tx.dialect)
            watched = sql.dialect.among(
                "id", list({slot for w in idle for slot in w.slots}), sql.bind
            )
            return dict(
                tx.execute(f"SELECT id, seq FROM slots WHERE {watched}", sql.params).fetchall()
            )

        seqs = await self._db.read(latest, quick=True) if idle else {}
        return [window for window in idle if window.latest(seqs) > window.seq]

    async def _refresh(self, window: Window) -> None:
        try:
            await window.refresh()
            self._db.wake([TOPIC])  # it was passed over while it refreshed
        except Unavailable:
            pass  # the next wake-up tries again
        except Exception as error:
            if not isinstance(error, WireError):
                log.exception("store.subscription_failed", dataset=window.slot.dataset)
            for mailbox in window.mailboxes:
                mailbox.close("sdk_closed")
            window.mailboxes.clear()
        finally:
            window.refreshing = False
