"""Objects and their properties."""

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.query.values import kind_of
from anyrt.store.bodies import Body, not_supported, parse, refusal, require
from anyrt.store.data import catalog
from anyrt.store.data.declarations import CHAT
from anyrt.store.data.records import Session, is_live
from anyrt.store.ids import DERIVED, new_id
from anyrt.store.router import SPACE, Call, route

OBJECT = f"{SPACE}/objects/:object"


class NewObject(Body, frozen=True):
    type: str = ""
    collections: tuple[str, ...] = ()
    initial_properties: dict[str, Object] | None = None


class Patch(Body, frozen=True):
    patch: Object | None = None


def add(session: Session, space: str, object_id: str, body: NewObject) -> None:
    require(type=body.type)
    kind = catalog.find_type(session, space, body.type, status=400)
    if kind.get("builtIn") and not kind.get("hidden"):
        raise refusal("type.not_a_type", f"no object can be made of the type {body.type}")
    if any(definition["collection"] == CHAT for definition in catalog.definitions(kind)):
        raise refusal("type.reserved_carrier", "only the general chat has this type")
    values: Object = {"any": {"type": body.type}}
    if body.collections:
        values["any"]["collections"] = list(body.collections)
    for owner, patch in (body.initial_properties or {}).items():
        _set_properties(session, space, values, owner, patch)
    catalog.add_object(session, space, object_id, values)


def _set_properties(session: Session, space: str, row: Object, owner: str, patch: Object) -> None:
    """A null removes the value."""
    if owner not in ("any", row["any"]["type"]) or owner == catalog.TYPE_OF_TYPES:
        raise refusal(
            "property.not_found", f"{owner[:80]!r} is neither `any` nor the object's type"
        )
    kinds = {p["id"]: p["kind"] for p in catalog.find_type(session, space, owner)["properties"]}
    values = row.setdefault(owner, {})
    for prop, value in patch.items():
        if prop not in kinds:
            raise refusal("property.not_found", f"type {owner} has no property id {prop[:80]!r}")
        if value is None:
            values.pop(prop, None)
        elif kind_of(value) == kinds[prop]:
            values[prop] = value
        else:
            message = f"property {prop} must be of kind {kinds[prop]}, not {kind_of(value)}"
            raise refusal("property.kind_mismatch", message)


@route(f"POST {SPACE}/objects", 201)
def create(call: Call, space: str) -> Object:
    body = parse(call.body, NewObject, bad_date="property.format_violation")
    call.session.lock(catalog.objects_of(space))
    add(call.session, space, object_id := new_id(), body)
    return {"objectId": object_id}


@route(f"GET {OBJECT}")
def show(call: Call, space: str, object_id: str) -> Object:
    row = catalog.object_row(call.session, space, object_id)
    if row and not is_live(row):
        raise WireError(410, "object.deleted", f"object {object_id} was deleted")
    record = row or catalog.find_object(call.session, space, object_id)
    return {"objectId": object_id, "record": record}


@route(f"DELETE {OBJECT}")
def delete(call: Call, space: str, object_id: str) -> None:
    session = call.session
    row = catalog.object_row(session, space, object_id)
    if row is None or not is_live(row):
        raise WireError(404, "sdk.not_found", f"there is no object {object_id!r}")
    if object_id.startswith(DERIVED):
        raise WireError(409, "object.derived_undeletable", "a derived object cannot be deleted")
    if row["any"]["type"] == catalog.TYPE_OF_TYPES:
        raise not_supported("deletion of types")
    session.erase(space, object_id)
    session.put(catalog.objects_of(space), [session.tombstone(row)])


@route(f"GET {SPACE}/properties/:object")
def properties(call: Call, space: str, object_id: str) -> Object:
    row = catalog.object_row(call.session, space, object_id)
    return {"record": row if row and is_live(row) else None}


@route(f"POST {SPACE}/properties/:object/set/:owner")
def set_properties(call: Call, space: str, object_id: str, owner: str) -> Object:
    patch = parse(call.body, Patch, bad_date="property.format_violation").patch or {}
    require(patch=patch)
    session = call.session
    catalog.find_object(session, space, object_id)
    session.touch(space, object_id)
    session.lock(catalog.objects_of(space))
    row = catalog.find_object(session, space, object_id)  # as it is under the lock
    _set_properties(session, space, row, owner, patch)
    return catalog.write_result(catalog.save_object(session, row), [object_id])
