"""Bundles, their derived children, and the general chat."""

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import Body, check_size, parse, require
from anyrt.store.data import catalog
from anyrt.store.data.declarations import CHAT
from anyrt.store.data.records import Session, Slot, is_live, slot_of
from anyrt.store.ids import DERIVED, derived_id, new_id
from anyrt.store.router import SPACE, Call, route
from anyrt.store.routes import objects, types

GENERAL_CHAT = "system:general-chat/v1"


class Ensure(Body, frozen=True):
    id: str = ""
    name: str = ""
    root_type: str = ""
    root_collections: tuple[str, ...] = ()
    root_properties: dict[str, Object] | None = None
    derived: bool = False


class Child(Body, frozen=True):
    seed: str = ""
    type: str = ""
    collections: tuple[str, ...] = ()


class Setup(Body, frozen=True):
    space_id: str = ""


def _bundles(space: str) -> Slot:
    return slot_of(space, space, "bundles")


def _installed(session: Session, space: str, bundle: Object | None) -> Object | None:
    """A bundle lasts as long as its root."""
    root = bundle and catalog.object_row(session, space, bundle["rootId"])
    return catalog.public(bundle) if bundle and root and is_live(root) else None


def _find(session: Session, space: str, bundle_id: str) -> Object:
    if bundle := _installed(session, space, session.get(_bundles(space), bundle_id)):
        return bundle
    raise WireError(404, "bundle.not_found", f"there is no bundle {bundle_id!r}")


def register(session: Session, space: str, body: Ensure, root: str) -> Object:
    bundle: Object = {"id": body.id, "name": body.name, "rootId": root, "roots": [root]}
    if body.derived:
        bundle["derived"] = True
    former = session.get(_bundles(space), body.id)
    session.put(_bundles(space), [bundle | ({"_ver": former["_ver"]} if former else {})])
    return bundle


@route(f"POST {SPACE}/bundles")
def ensure(call: Call, space: str) -> Object:
    session, body = call.session, parse(call.body, Ensure, bad_date="property.format_violation")
    require(id=body.id)
    if body.id.startswith("system:"):
        raise WireError(409, "bundle.reserved", "ids that start with system: belong to the catalog")
    require(rootType=body.root_type)
    check_size("id", body.id, 256)
    check_size("name", body.name, 1024)
    if bundle := _installed(session, space, session.get(_bundles(space), body.id)):
        return {"bundle": bundle, "installed": False}
    root = DERIVED + derived_id(space, body.id) if body.derived else new_id()
    values = dict(body.root_properties or {})
    if body.name:
        values["any"] = values.get("any", {}) | {"name": body.name}
    made = objects.NewObject(
        type=body.root_type, collections=body.root_collections, initial_properties=values
    )
    objects.add(session, space, root, made)
    return {"bundle": register(session, space, body, root), "installed": True}


@route(f"GET {SPACE}/bundles")
def listing(call: Call, space: str) -> Object:
    found = [_installed(call.session, space, row) for row in call.session.all(_bundles(space))]
    return {"bundles": list(filter(None, found)), "synced": True}


@route(f"GET {SPACE}/bundles/:bundle")
def show(call: Call, space: str, bundle_id: str) -> Object:
    return {"bundle": _find(call.session, space, bundle_id), "synced": True}


@route(f"POST {SPACE}/bundles/:bundle/children")
def child(call: Call, space: str, bundle_id: str) -> Object:
    session, body = call.session, parse(call.body, Child)
    require(seed=body.seed, type=body.type)
    check_size("seed", body.seed, 256)
    root = _find(session, space, bundle_id)["rootId"]
    object_id = DERIVED + derived_id(space, root, body.seed)
    if catalog.object_row(session, space, object_id) is None:
        made = objects.NewObject(type=body.type, collections=body.collections)
        objects.add(session, space, object_id, made)
    return {"objectId": object_id}


@route("POST /v1/catalog/:usecase/setup")
def set_up(call: Call, usecase: str) -> Object:
    if usecase != "general-chat":
        raise WireError(404, "catalog.not_found", "the catalog holds only general-chat")
    session, space = call.session, parse(call.body, Setup).space_id
    require(spaceId=space)
    catalog.active_space(session, space)
    root = DERIVED + derived_id(space, GENERAL_CHAT)
    installed = session.get(_bundles(space), GENERAL_CHAT) is None
    if installed:
        messages = {"id": CHAT, "partId": "chat", "key": CHAT, "collection": CHAT, "module": "chat"}
        part = {"id": "chat", "key": "chat", "datasets": [messages | {"shared": True}]}
        kind = {"id": root, "xKey": "general_chat", "name": "General", "hidden": True}
        types.add_type(session, space, kind | {"parts": [part]})
        register(session, space, Ensure(id=GENERAL_CHAT, name="General", derived=True), root)
    bundle = _find(session, space, GENERAL_CHAT)
    entry = {"id": GENERAL_CHAT, "bundle": bundle, "installed": installed, "typeId": root}
    return {"usecase": usecase, "bundles": [{"usecase": usecase, **entry}]}
