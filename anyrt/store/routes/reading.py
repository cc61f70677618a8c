"""Queries and subscriptions on records, objects and devices."""

from typing import Annotated

from msgspec import Meta

from anyrt.store.bodies import invalid, parse, require
from anyrt.store.data import catalog
from anyrt.store.data.records import Slot, slot_of
from anyrt.store.live.windows import Watch
from anyrt.store.queries.query import Query, QueryBody, Selection
from anyrt.store.router import SPACE, Call, Hold, route

MIN_MAILBOX, DEFAULT_MAILBOX, MAX_MAILBOX = 16, 256, 4096


class RowsQuery(QueryBody, frozen=True):
    mailbox_capacity: Annotated[int, Meta(ge=0)] = 0
    drift_budget_percent: float = 0  # accepted; a window here is always refilled


class RecordsQuery(RowsQuery, frozen=True):
    object_id: str = ""
    dataset: str = ""
    include_deleted: bool = False


@route(f"POST {SPACE}/query", reads=True)
@route(f"POST {SPACE}/query/subscribe", reads=True)
def records(call: Call, space: str) -> bytes | Watch | Hold:
    body = parse(call.body, RecordsQuery, bad_date="filter.invalid")
    require(objectId=body.object_id, dataset=body.dataset)
    slot = slot_of(space, body.object_id, body.dataset)
    if slot in call.holds:
        return call.holds[slot]
    catalog.find_object(call.session, space, body.object_id)
    rules = catalog.rules_of(call.session, space, body.dataset)
    query = Query.parse(body, deleted=body.include_deleted, sealed=rules.sealed if rules else ())
    return _answer(call, slot, body, query)


@route(f"POST {SPACE}/objects/query", reads=True)
@route(f"POST {SPACE}/objects/query/subscribe", reads=True)
def objects(call: Call, space: str) -> bytes | Watch:
    body = parse(call.body, RowsQuery, bad_date="filter.invalid")
    return _answer(call, catalog.objects_of(space), body, Query.parse(body))


@route("POST /v1/devices/query", reads=True)
@route("POST /v1/devices/query/subscribe", reads=True)
def devices(call: Call) -> bytes | Watch:
    body = parse(call.body, RowsQuery, bad_date="filter.invalid")
    return _answer(call, catalog.DEVICES, body, Query.parse(body))


def _answer(call: Call, slot: Slot, body: RowsQuery, query: Query) -> bytes | Watch:
    if call.match.route.segments[-1] != "subscribe":
        return Selection(call.session, slot, query).reply()
    if query.deleted:
        raise invalid("a subscription cannot include deleted records")
    if query.limit and not query.sort:
        raise invalid("a subscription with a limit needs a sort")
    capacity = min(max(body.mailbox_capacity or DEFAULT_MAILBOX, MIN_MAILBOX), MAX_MAILBOX)
    return Watch(slot, query, call.body, capacity)
