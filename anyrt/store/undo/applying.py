"""Carrying out a plan, in a transaction that has the store to itself."""

from itertools import accumulate, groupby

from anyrt.protocol.values import Object, encode
from anyrt.query.values import same
from anyrt.store.data import catalog
from anyrt.store.data.declarations import CHAT
from anyrt.store.data.records import Session, Slot, ver_of
from anyrt.store.maintenance.rekeying import set_aside
from anyrt.store.queries import texts
from anyrt.store.undo.plan import Plan, is_declared, key_of
from anyrt.store.undo.reverting import Change, Version, live

_CHARS_AT_ONCE = 2**21  # of the records that are decoded to be put back


def apply(plan: Plan) -> None:
    session = plan.session
    for slot, changes in plan.changes.items():
        if moved := [each for each in changes.values() if each.target is not each.current]:
            _write(session, slot, moved, numbered=key_of(slot) in plan.policy.numbered)
            for change in moved if slot.host == slot.space else ():
                _follow(session, change)


def _write(session: Session, slot: Slot, changes: list[Change], *, numbered: bool) -> None:
    gone, restored = [], []
    for change in changes:
        now, target = change.current, change.target
        if now and numbered and not target:
            target = Version(encode(session.tombstone(now.record)))
        if now and not (target and ver_of(target.record) == ver_of(now.record)):
            gone.append(ver_of(now.record))
            now = None
        if target:
            restored.append((now, target))
    if gone:
        session.remove(slot, gone, unless_after=session.position(slot))
    ends = accumulate(len(target.doc) for _, target in restored)
    for _, group in groupby(restored, lambda _: next(ends) // _CHARS_AT_ONCE):
        some = list(group)
        records = [
            (_dated(session, slot, live(now), target.record), _sealed(session, slot, target))
            for now, target in some
        ]
        session.put_back(slot, records, sum(now is None for now, _ in some))


def _dated(session: Session, slot: Slot, now: Object | None, record: Object) -> Object:
    """A field that comes back is edited now. So a trigger does not fire for what it has missed."""
    if "_deletedAt" in record or not (is_declared(slot) or slot.dataset == CHAT):
        return record
    now = now or {"_ver": record["_ver"]}
    names = record.keys() & {"text"} if slot.dataset == CHAT else catalog.public(record, "id")
    version = session.next_version()
    edited = {key: version for key in names if key not in now or not same(now[key], record[key])}
    earlier = {key: each for key, each in now["_ver"].items() if key in record}
    return record | {"_ver": earlier | edited}


def _sealed(session: Session, slot: Slot, version: Version) -> bytes | None:
    """Values under a key that the store has lost are set aside, as `rekeying` does."""
    if version.sealed and version.sealed_by not in (None, session.key.fingerprint):
        aside = [(slot.id, version.record["id"], version.sealed)]
        set_aside(session.tx, str(version.sealed_by), aside)
        return None
    return version.sealed


def _follow(session: Session, change: Change) -> None:
    """Keep what hangs on an object or a type in step with it."""
    slot, now, target = change.slot, live(change.current), live(change.target)
    if slot.dataset == catalog.OBJECTS and change.target is None:
        session.erase(slot.space, change.id)
    elif slot.dataset == catalog.OBJECTS:
        session.touch(slot.space, change.id)
    elif slot == catalog.types_of(slot.space) and now and target:
        searched = {each["id"]: each.get("search") for each in catalog.definitions(now)}
        for each in catalog.definitions(target):
            if each.get("search") != searched.get(each["id"]):
                texts.reindex(session.tx, each["collection"])
