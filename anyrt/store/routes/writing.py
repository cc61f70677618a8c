"""Modify, upsert and delete.

The store has one account, so every record's author is the caller: `author` rights always hold.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from msgspec import Meta

from anyrt.protocol.values import Object
from anyrt.query.values import same
from anyrt.store.bodies import Body, check_size, not_supported, parse, refusal, require
from anyrt.store.data import catalog, edits
from anyrt.store.data.catalog import Target
from anyrt.store.data.declarations import MAX_ID_BYTES, Rules
from anyrt.store.data.records import Session, is_live
from anyrt.store.ids import new_record_id
from anyrt.store.router import SPACE, Call, route

DELETED_ID = "crdt: record is deleted; the id cannot be reused"
INVALID = "dataset.validation"


class Write(Body, frozen=True):
    object_id: str = ""
    dataset: str = ""
    trace_ids: Any = None


class Change(Body, frozen=True):
    id: str = ""
    upsert: bool = False
    ops: tuple[edits.Op, ...] = ()


class Modify(Write, frozen=True):
    records: tuple[Change, ...] = ()
    scope: Literal["", "synced", "local"] = ""


class Fields(Body, frozen=True, gc=False, forbid_unknown_fields=True):
    """Refuses unknown keys, or a value that is put beside `fields` would be silently dropped."""

    id: str = ""
    fields: Object | None = None


class Upsert(Write, frozen=True, forbid_unknown_fields=True):
    records: tuple[Fields, ...] = ()
    page_size: Annotated[int, Meta(ge=0)] = 0


class Delete(Write, frozen=True):
    record_ids: tuple[str, ...] = ()


def _open(session: Session, space: str, body: Write) -> tuple[Target, Rules]:
    require(objectId=body.object_id, dataset=body.dataset)
    host = catalog.find_object(session, space, body.object_id)
    if (rules := catalog.rules_of(session, space, body.dataset)) is None:
        message = f"{body.dataset[:200]!r} is no storage collection of records (<typeId>_<key>)"
        raise refusal("dataset.unknown", message)
    if catalog.type_id_of(host) != body.dataset.partition("_")[0]:
        raise refusal("dataset.not_declared", f"the object's type does not declare {body.dataset}")
    return catalog.target(session, host, body.dataset), rules


def _creation_stamps(session: Session, rules: Rules) -> Object:
    return {
        name: session.account if stamp == "creator" else session.timestamp
        for name, stamp in rules.stamps.items()
    }


def _edited(session: Session, rules: Rules, record: Object, names: Collection[str]) -> Object:
    """Stamp a record whose fields `names` were just written."""
    if not rules.kinds.keys().isdisjoint(names):
        record |= {
            key: session.timestamp for key, kind in rules.stamps.items() if kind == "modifyTime"
        }
    if "_ver" in record:  # not so if this same request created it
        for name in names:
            if name in record:
                record["_ver"][name] = session.next_version()
            else:
                record["_ver"].pop(name, None)
    return record


def _rejection(index: int, record_id: str, reason: str) -> Object:
    return {"recordIndex": index, "recordId": record_id, "opIndex": -1, "reason": reason}


def _with_rejections(result: Object, rejections: list[Object]) -> Object:
    return result | {"rejections": rejections} if rejections else result


@route(f"POST {SPACE}/modify")
def modify(call: Call, space: str) -> Object:
    session, body = call.session, parse(call.body, Modify, closed=False, bad_date=INVALID)
    used = [op.type for change in body.records for op in change.ops]
    if not (body.object_id and body.dataset and set(used).issubset(edits.OPERATIONS)):
        message = f"modify needs objectId, dataset, and op types from {', '.join(edits.OPERATIONS)}"
        raise refusal("request.schema", message)
    if sum(map(used.count, edits.ARRAY_OPERATIONS)) > edits.MAX_ARRAY_OPERATIONS:
        message = f"one modify takes at most {edits.MAX_ARRAY_OPERATIONS} $addToSet and $pull ops"
        raise refusal("request.bad", message)
    if body.scope == "local":
        raise not_supported("fields that stay on one device")
    require(records=body.records)
    target, rules = _open(session, space, body)
    held = session.find(target.slot, [change.id for change in body.records])
    changed: dict[str, Object] = {}
    ids, rejections = [], []
    for index, change in enumerate(body.records):
        record = held.get(change.id)
        if record is None and not change.upsert:
            rejections.append(_rejection(index, change.id, "no such record; upsert creates one"))
        elif record is not None and not is_live(record):
            rejections.append(_rejection(index, change.id, DELETED_ID))
        else:
            try:
                record = _modified(session, rules, record, change)
            except ValueError as error:
                raise refusal(INVALID, f"record {index}: {error}") from None
            held[record["id"]] = changed[record["id"]] = record
        ids.append(record["id"] if record else change.id)
    return _with_rejections(target.write(list(changed.values()), ids, rules.sealed), rejections)


def _modified(session: Session, rules: Rules, existing: Object | None, change: Change) -> Object:
    if existing is None and (change.id or rules.user_ids):
        rules.check_id(change.id)
    record = existing or {"id": change.id or new_record_id()}
    edited = set()
    for op in change.ops:
        for edit in edits.edits_of(op):
            name = edit.path[0]
            rules.check_name(name)
            if existing and name in rules.write_once:
                raise ValueError(f"{name} is write-once")
            edits.apply(record, edit)
            edited.add(name)
    rules.check_kinds({name: record[name] for name in edited & record.keys()})
    if existing:
        return _edited(session, rules, record, edited)
    rules.check_complete(record)
    return record | _creation_stamps(session, rules)


@route(f"POST {SPACE}/upsert")
def upsert(call: Call, space: str) -> Object:
    session, body = call.session, parse(call.body, Upsert, bad_date=INVALID)
    target, rules = _open(session, space, body)
    if not rules.user_ids:
        raise refusal("upsert.requires_user_ids", "upsert needs a dataset with idRule: user")
    upserter = _Upserter(session, rules)
    size, pages = body.page_size or 500, []
    for start in range(0, len(body.records), size):
        page = body.records[start : start + size]
        held = session.find(target.slot, [item.id for item in page])
        if records := upserter.page(page, start, held):
            pages.append(target.put(records, [record["id"] for record in records], rules.sealed))
    if pages:
        target.mark_modified()
    return _with_rejections({"pages": pages, **upserter.counts}, upserter.rejections)


class _Upserter:
    """Decides what an upsert writes, and counts the outcomes."""

    def __init__(self, session: Session, rules: Rules) -> None:
        self._session, self._rules = session, rules
        self._writable: set[str] = set()  # names that have passed already
        self.counts = {"created": 0, "updated": 0, "skipped": 0}
        self.rejections: list[Object] = []

    def page(self, items: tuple[Fields, ...], start: int, held: dict[str, Object]) -> list[Object]:
        rules, stamps = self._rules, _creation_stamps(self._session, self._rules)
        records, seen = [], set()
        for index, item in enumerate(items, start):
            fields, code = item.fields or {}, "upsert.rejected"
            try:
                if item.id in seen:
                    raise ValueError("the id is repeated in its page")
                seen.add(item.id)
                if rules.kinds or not self._writable.issuperset(fields):
                    self._check(fields)
                if (record := held.get(item.id)) is None:
                    rules.check_id(item.id)
                    rules.check_complete(fields)
                    records.append({"id": item.id, **fields, **stamps})
                    self.counts["created"] += 1
                    continue
                if not is_live(record):
                    code = "upsert.record_deleted"
                    raise ValueError(DELETED_ID)
                new = {k: v for k, v in fields.items() if k not in record or not same(v, record[k])}
                if frozen := new.keys() & rules.write_once:
                    code = "upsert.immutable_field"
                    raise ValueError(f"{min(frozen)} is write-once")
                if new:
                    records.append(_edited(self._session, rules, record | new, new))
                self.counts["updated" if new else "skipped"] += 1
            except ValueError as why:
                rejection = {"index": index, "id": item.id, "code": code, "reason": str(why)}
                self.rejections.append(rejection)
        return records

    def _check(self, fields: Object) -> None:
        for name in fields:
            if name not in self._writable:
                self._rules.check_name(name)
                self._writable.add(name)
        self._rules.check_kinds(fields)


@route(f"POST {SPACE}/delete-records")
def delete(call: Call, space: str) -> Object:
    session, body = call.session, parse(call.body, Delete)
    require(recordIds=body.record_ids)
    target, rules = _open(session, space, body)
    held = session.find(target.slot, body.record_ids)
    tombstones, rejections = {}, []
    for index, record_id in enumerate(body.record_ids):
        require(recordId=record_id)
        check_size("a record id", record_id, MAX_ID_BYTES)
        record = held.get(record_id)
        if record is None and rules.author_deletes:
            reason = "only its author deletes a record, and this one has none"
            rejections.append(_rejection(index, record_id, reason))
        elif record is None or is_live(record):
            tombstones[record_id] = session.tombstone(record or {"id": record_id})
    result = target.write(list(tombstones.values()), list(body.record_ids))
    return _with_rejections(result, rejections)
