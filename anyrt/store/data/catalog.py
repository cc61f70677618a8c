"""Finding spaces, types, objects and datasets, or the wire's error for their absence."""

from collections.abc import Collection
from typing import NamedTuple

from anyrt.protocol.caching import cached
from anyrt.protocol.values import Object, decode
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import refusal
from anyrt.store.data import quotas
from anyrt.store.data.declarations import EDITOR, Rules
from anyrt.store.data.records import Session, Slot, is_live, slot_of

SPACES = slot_of("", "", "spaces")
DEVICES = slot_of("", "", "devices")
OBJECTS = "objects"
TYPE_OF_TYPES = "__type__"
ANY_PROPERTIES = {"name": "string", "description": "string", "icon": "string", "tags": "array"}

_NOT_IDS = {"", "none", "null", "nil", "undefined", "<nil>", "[object object]"}


def _built_in(key: str, **rest: object) -> Object:
    empty: Object = {"properties": [], "parts": []}
    return {"id": key, "xKey": key, "name": key, "builtIn": True, **empty, **rest}


_BODY = {"id": EDITOR, "partId": "body", "key": EDITOR, "collection": EDITOR, "module": "editor"}
BUILT_IN_TYPES = {
    kind["id"]: kind
    for kind in (
        _built_in(
            "any",
            properties=[
                {"id": key, "xKey": key, "name": key, "kind": kind, "scope": "synced"}
                for key, kind in ANY_PROPERTIES.items()
            ],
        ),
        _built_in("spaceIndex"),
        _built_in("type"),
        _built_in("collection"),
        _built_in(
            "page",
            hidden=True,
            parts=[{"id": "body", "key": "body", "datasets": [_BODY | {"shared": True}]}],
        ),
        _built_in("dataview", hidden=True),
    )
}


def objects_of(space: str) -> Slot:
    return slot_of(space, space, OBJECTS)


def types_of(space: str) -> Slot:
    return slot_of(space, space, "types")


def expect(
    session: Session, space: str = "", object_id: str = "", collection: str = "", record: str = ""
) -> None:
    """Hint at the rows that a write to this address reads. With a `record`, lock its dataset."""
    if space:
        session.expect(SPACES, space)
    if object_id:
        session.expect(objects_of(space), object_id)
    if collection:
        session.expect(types_of(space), collection.partition("_")[0])
    if record:
        session.expect_change(slot_of(space, object_id, collection), record)


def find_space(session: Session, space: str) -> Object:
    if (row := session.get(SPACES, space)) is None:
        raise WireError(404, "space.not_found", f"there is no space {space!r}")
    return row


def active_space(session: Session, space: str) -> Object:
    row = find_space(session, space)
    if row["status"] != "active":
        raise WireError(409, "space.deleted", f"space {space} was deleted")
    return row


def find_type(session: Session, space: str, type_id: str, *, status: int = 404) -> Object:
    if (found := BUILT_IN_TYPES.get(type_id) or session.get(types_of(space), type_id)) is None:
        raise WireError(status, "type.not_found", f"there is no type with the id {type_id[:80]!r}")
    return found


def all_types(session: Session, space: str) -> list[Object]:
    return [*BUILT_IN_TYPES.values(), *session.all(types_of(space))]


def definitions(kind: Object) -> list[Object]:
    return [definition for part in kind["parts"] for definition in part["datasets"]]


def object_row(session: Session, space: str, object_id: str) -> Object | None:
    """An object's row or tombstone."""
    if object_id.lower() in _NOT_IDS:
        raise refusal("object.id_required", f"{object_id!r} is not an object id")
    return session.get(objects_of(space), object_id)


def find_object(session: Session, space: str, object_id: str) -> Object:
    row = object_row(session, space, object_id)
    if row is None or not is_live(row):
        raise WireError(404, "object.not_found", f"there is no object {object_id[:80]!r}")
    return row


def type_id_of(row: Object) -> str:
    """The type whose datasets an object may host: its own, or itself if it is a type."""
    type_id: str = row["id"] if row["any"]["type"] == TYPE_OF_TYPES else row["any"]["type"]
    return type_id


def add_object(session: Session, space: str, object_id: str, values: Object) -> None:
    made = {"spaceId": space, "author": session.account, "createdAt": session.timestamp}
    save_object(session, {"id": object_id, **values, **made})


def save_object(session: Session, row: Object) -> str:
    row |= {"modifiedBy": session.account, "modifiedAt": session.timestamp}
    return session.put(objects_of(row["spaceId"]), [row])


def rules_of(session: Session, space: str, collection: str) -> Rules | None:
    """The rules of a storage collection of records."""
    text = session.text(types_of(space), collection.partition("_")[0])
    return _rules(text).get(collection) if text else None


@cached(128)
def _rules(type_text: str) -> dict[str, Rules]:
    found = definitions(decode(type_text))
    return {each["collection"]: Rules(each) for each in found if each["module"] == "records"}


class Target(NamedTuple):
    """Where a write goes. Make it with `target`."""

    session: Session
    host: Object
    dataset: str

    @property
    def slot(self) -> Slot:
        return slot_of(self.host["spaceId"], self.host["id"], self.dataset)

    def write(
        self, records: list[Object], ids: list[str], sealed: frozenset[str] = frozenset()
    ) -> Object:
        """Store `records`, mark the host as modified, and give the wire's write result."""
        result = self.put(records, ids, sealed)
        if records:
            self.mark_modified()
        return result

    def put(self, records: list[Object], ids: list[str], sealed: frozenset[str]) -> Object:
        session, key = self.session, self.dataset.partition("_")[2]
        if quota := session.limits.quotas.get(key):
            quotas.check_room(session, self.slot, records, quota)
        if fields := session.limits.dated_fields.get(key):
            version = session.next_version() if records else ""
            if any(_changes(record, fields, version) for record in records):
                session.tx.require_exclusive()
        return write_result(session.put(self.slot, records, sealed), ids)

    def mark_modified(self) -> None:
        """Do this last, for it may lock all of the space's objects."""
        session, space = self.session, self.host["spaceId"]
        if self.host["modifiedAt"] != session.timestamp:
            session.lock(objects_of(space))
            host = find_object(session, space, self.host["id"])
            # Another writer may have marked it meanwhile, with a later time.
            if host == self.host or host["modifiedAt"]["$date"] < session.timestamp["$date"]:
                save_object(session, host)


def target(session: Session, host: Object, dataset: str) -> Target:
    found = Target(session, host, dataset)
    session.lock(found.slot)
    return found


def _changes(record: Object, fields: Collection[str], version: str) -> bool:
    """Whether the write numbered `version` makes the record, or sets one of these fields."""
    return "_ver" not in record or version in map(record["_ver"].get, fields)


def write_result(version: str, ids: list[str]) -> Object:
    return {"versionId": version, "changeId": f"c{version[1:]}", "recordIds": ids}


def hosted(session: Session, space: str, object_id: str, collection: str) -> Target | None:
    """A module's dataset on an object, if the object's type declares it."""
    host = find_object(session, space, object_id)
    declared = definitions(find_type(session, space, type_id_of(host)))
    if any(definition["collection"] == collection for definition in declared):
        return target(session, host, collection)
    return None


def public(row: Object, *hidden: str) -> Object:
    """A row of the store's own, without its bookkeeping."""
    return {key: value for key, value in row.items() if key[0] != "_" and key not in hidden}
