"""Types, their properties and their datasets.

Most runs only look these up, so `declarations` is imported where it is needed.
"""

from collections.abc import Collection
from typing import Any

from .client import MODULE_DATASETS, AnyError, Record, request, space_id, type_of

RECORD_TIMES = ("createdAt", "modifiedAt")
_TYPE_KEYS = ("xKey", "name", "description", "hidden")
_COMPARISONS = ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte")

_listings: dict[tuple[str, str, str], list[Record]] = {}


def _listing(space: str, what: str, type_id: str = "", *, fresh: bool = False) -> list[Record]:
    """A space's "types", or one type's "properties" or "datasets", as last seen in this run."""
    key = (space, what, type_id)
    if fresh or key not in _listings:
        if type_id:
            reply = request("get", "spaces", space, "types", type_id, what)
        else:
            reply = request("get", "spaces", space, what, query="?includeHidden=true")
        _listings[key] = reply.get(what) or []
    return _listings[key]


def find(space: str, what: str, name: str, type_id: str = "") -> Record | None:
    """The row of a listing with this key or id. A miss in an old listing reads it again."""
    for fresh in (False, True) if (space, what, type_id) in _listings else (True,):
        for row in _listing(space, what, type_id, fresh=fresh):
            if name in (_key(row), row.get("id")):
                return row
    return None


def require(space: str, what: str, name: str, type_id: str = "") -> Record:
    if row := find(space, what, name, type_id):
        return row
    known = sorted(_key(row) for row in _listing(space, what, type_id))
    owner = f"type {_key(require(space, 'types', type_id))!r}" if type_id else "this space"
    raise ValueError(f"{name!r} is not among the {what} of {owner}: {known}")


def _key(row: Record) -> str:
    return str(row.get("xKey") or row.get("key") or row["id"])


def _ensure(space: str, what: str, draft: Record, type_id: str = "") -> Record:
    """Find a type, property or dataset, or create it, even while another run does the same."""
    key = draft["key" if what == "datasets" else "xKey"]
    if row := find(space, what, key, type_id):
        return row
    try:
        _create(space, what, draft, type_id)
    except AnyError as error:
        if not error.code.endswith("key_conflict") or not find(space, what, key, type_id):
            raise
    return require(space, what, key, type_id)


def _create(space: str, what: str, draft: Record, type_id: str) -> None:
    def post(*route: str, **body: Any) -> None:
        request("post", "spaces", space, "types", *route, body=body)

    if what == "types":
        post(**draft)
    elif what == "properties":
        post(type_id, what, **draft)
    elif draft["key"] != "editor_blocks":
        post(type_id, "parts", key=draft["key"], datasets=[draft])
    else:
        try:
            post(type_id, "parts", key="body", datasets=[{"module": "editor", "shared": True}])
        except AnyError as error:
            if error.status != 400:
                raise
            # Newer servers declare a body without `shared`.
            post(type_id, "parts", key="body", datasets=[{"module": "editor"}])


def id_of(space: str, type_key: str) -> str:
    return str(require(space, "types", type_key)["id"])


def check_query(space: str, object_id: str, collection: str, filter: Record | None) -> None:
    """Raise ValueError for a dataset that the object lacks or a time compared with no instant."""
    if collection in MODULE_DATASETS:
        check_times(filter, RECORD_TIMES)
        return
    type_id = type_of(space, object_id)
    dataset = require(space, "datasets", collection.removeprefix(f"{type_id}_"), type_id)
    times = [
        field["key"]
        for field in dataset.get("fields") or []
        if field.get("kind") == "datetime" or field.get("stamp") in ("createTime", "modifyTime")
    ]
    check_times(filter, times)


def check_times(filter: Record | None, times: Collection[str]) -> None:
    for path, condition in (filter or {}).items():
        if path in ("$and", "$or", "$nor"):
            for branch in condition:
                check_times(branch, times)
        elif path in times:
            for operand in _operands(condition):
                if operand is not None and not (isinstance(operand, dict) and "$date" in operand):
                    raise ValueError(f"{path} is a time: compare it with instant({operand!r})")


def _operands(condition: Any) -> list[Any]:
    if not isinstance(condition, dict) or "$date" in condition:
        return [condition]
    found = [condition[op] for op in _COMPARISONS if op in condition]
    found += [*condition.get("$in", ()), *condition.get("$nin", ())]
    return found + (_operands(condition["$not"]) if "$not" in condition else [])


def list_types(sc: Any, include_hidden: bool = False) -> list[Record]:
    """The space's types: [{id, xKey, name}]. `page` always exists, and is hidden."""
    rows = _listing(space_id(sc), "types", fresh=True)
    return [dict(row) for row in rows if include_hidden or not row.get("hidden")]


def list_properties(sc: Any, type_key: str) -> list[Record]:
    """A type's properties: [{id, xKey, name, kind}]."""
    space = space_id(sc)
    return list(map(dict, _listing(space, "properties", id_of(space, type_key), fresh=True)))


def list_datasets(sc: Any, type_key: str | None = None) -> list[Record]:
    """A type's datasets, [{key, collection, fields}], or the space's, [{key, name, schema}]."""
    space = space_id(sc)
    if type_key is not None:
        return list(map(dict, _listing(space, "datasets", id_of(space, type_key), fresh=True)))
    rows = request("get", "spaces", space, "datasets").get("datasets") or []
    return [{"key": dataset_key(row["name"]), **row} for row in rows]


def dataset_key(collection: str) -> str:
    """The key in a collection's name, which is `<typeId>_<key>` unless a module owns it."""
    if collection in MODULE_DATASETS:
        return collection
    return collection.partition("_")[2] or collection


def collection(sc: Any, type_key: str, dataset: str) -> str:
    """A dataset's name on the wire, `<typeId>_<key>`, as raw HTTP needs it."""
    space = space_id(sc)
    return str(require(space, "datasets", dataset, id_of(space, type_key))["collection"])


def ensure_type(space: str, body: Record) -> str:
    """The id of a type that has all of `body`'s parts. Those that exist are not compared.

    This suits the agent's own types, which another runtime may have declared in its own words.
    """
    draft = {"name": body["xKey"], **{key: body[key] for key in _TYPE_KEYS if key in body}}
    type_id = str(_ensure(space, "types", draft)["id"])
    for declared in body.get("properties") or []:
        _ensure(space, "properties", {"name": declared["xKey"], **declared}, type_id)
    editor = [{"key": "editor_blocks"}] if body.get("body", True) else []
    for declared in [*editor, *(body.get("datasets") or [])]:
        _ensure(space, "datasets", declared, type_id)
    return type_id


def create_type(sc: Any, body: Record) -> Record:
    """Ensure a type: {xKey, name?, properties?: [{xKey, kind}], datasets?}. Returns {typeId}.

    Safe to repeat: it adds what is missing, and changes or refuses what differs. Also takes
    `description`, `hidden`, and `body: False` for objects with no markdown. See add_property
    and create_dataset for the entries.
    """
    from . import declarations

    declarations.check_type(body)
    space = space_id(sc)
    if row := find(space, "types", body["xKey"]):
        _compare(space, row["id"], body)  # before anything is changed
    type_id = ensure_type(space, body)
    _compare(space, type_id, body)  # another run may have been first
    if changes := declarations.type_changes(require(space, "types", type_id), body):
        request("patch", "spaces", space, "types", type_id, body=changes)
        del _listings[space, "types", ""]
    for declared in body.get("datasets") or []:
        _change_dataset(space, type_id, declared)
    return {"typeId": type_id}


def _compare(space: str, type_id: str, body: Record) -> None:
    """Raise ValueError if the type's parts differ from `body`'s in what cannot change."""
    from . import declarations

    for declared in body.get("properties") or []:
        if row := find(space, "properties", declared["xKey"], type_id):
            declarations.compare_property(row, declared)
    for declared in body.get("datasets") or []:
        if row := find(space, "datasets", declared["key"], type_id):
            declarations.dataset_changes(row, declared)
    if not body.get("body", True) and find(space, "datasets", "editor_blocks", type_id):
        raise ValueError(f"type {body['xKey']!r} exists with a body, which cannot be taken away")


def _change_dataset(space: str, type_id: str, draft: Record) -> None:
    from . import declarations

    def changes() -> tuple[str, Record, list[Record]]:
        row = require(space, "datasets", draft["key"], type_id)
        return row["id"], *declarations.dataset_changes(row, draft)

    dataset_id, patch, fields = changes()
    route = ("spaces", space, "types", type_id, "datasets", dataset_id)
    if patch or fields:
        del _listings[space, "datasets", type_id]
    for field in fields:
        try:
            request("post", *route, "fields", body=field)
        except AnyError:
            _listing(space, "datasets", type_id, fresh=True)
            if field in changes()[2]:  # and not added by another run meanwhile
                raise
            del _listings[space, "datasets", type_id]
    if patch:
        request("patch", *route, body=patch)


def add_property(sc: Any, type_key: str, body: Record) -> Record:
    """Ensure a property {xKey, kind, name?}: string, number, boolean, array, object or datetime.

    Returns {propId}. ValueError if it exists and differs, since a property cannot change.
    """
    from . import declarations

    space = space_id(sc)
    declarations.check_property(body)
    row = _ensure(space, "properties", {"name": body["xKey"], **body}, id_of(space, type_key))
    declarations.compare_property(row, body)
    return {"propId": row["id"]}


def create_dataset(sc: Any, type_key: str, draft: Record) -> Record:
    """Ensure a dataset on a type's objects, such as {key, idRule: "user", dynamic: True}.

    `idRule` "auto" (the default) has the store pick ids. `dynamic` admits undeclared fields.
    `fields` are [{key, kind, required?, mutableBy?}], write-once without `mutableBy: "any"`.
    `search` is {title?, text?, scope?}, naming fields. One that exists takes new fields and a
    new `search`; any other difference is a ValueError. Returns {collection}.
    """
    from . import declarations

    space = space_id(sc)
    declarations.check_dataset(draft)
    type_id = id_of(space, type_key)
    name = _ensure(space, "datasets", draft, type_id)["collection"]
    _change_dataset(space, type_id, draft)
    return {"collection": name}


EXPORTS: Record = {
    "getter": [list_types, list_properties, list_datasets, collection],
    "mutator": [create_type, add_property, create_dataset],
}
