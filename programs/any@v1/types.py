"""Looking up types, their properties and their datasets, and creating those that are missing."""

from collections.abc import Collection
from datetime import date
from typing import Any

from .client import MODULE_DATASETS, AnyError, Record, request, space_id, type_of

RECORD_TIMES = ("createdAt", "modifiedAt")
_TYPE_KEYS = ("xKey", "name", "description", "hidden")
_COMPARISONS = ("$eq", "$ne", "$gt", "$gte", "$lt", "$lte")

_listings: dict[tuple[str, str, str], list[Record]] = {}  # as last read in this run


def _read(space: str, what: str, type_id: str = "") -> list[Record]:
    """Copies of a space's "types", or of one type's "properties" or "datasets"."""
    if type_id:
        reply = request("get", "spaces", space, "types", type_id, what)
    else:
        reply = request("get", "spaces", space, what, query="?includeHidden=true")
    rows = _listings[space, what, type_id] = reply.get(what) or []
    return [dict(row) for row in rows]


def forget(space: str, what: str, type_id: str = "") -> None:
    """Have the next look-up read this listing again."""
    _listings.pop((space, what, type_id), None)


def find(space: str, what: str, name: str, type_id: str = "") -> Record | None:
    """The row of a listing with this key or id. A miss in an old listing reads it again."""

    def among(rows: list[Record]) -> Record | None:
        return next((row for row in rows if name in (_key(row), row.get("id"))), None)

    return among(_listings.get((space, what, type_id), [])) or among(_read(space, what, type_id))


def require(space: str, what: str, name: str, type_id: str = "") -> Record:
    if row := find(space, what, name, type_id):
        return row
    known = sorted(_key(row) for row in _listings[space, what, type_id])
    owner = f"type {_key(require(space, 'types', type_id))!r}" if type_id else "this space"
    raise ValueError(f"{name!r} is not among the {what} of {owner}: {known}")


def _key(row: Record) -> str:
    return str(row.get("xKey") or row.get("key") or row["id"])


def ensure(space: str, what: str, draft: Record, type_id: str = "") -> Record:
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


def check_query(space: str, body: Record) -> None:
    """Raise ValueError for a dataset that the object lacks or a time compared with no instant."""
    if body["dataset"] in MODULE_DATASETS:
        _check_times(body.get("filter"), RECORD_TIMES)
        return
    type_id = type_of(space, body["objectId"])
    dataset = require(space, "datasets", body["dataset"].removeprefix(f"{type_id}_"), type_id)
    times = [
        field["key"]
        for field in dataset.get("fields") or []
        if field.get("kind") == "datetime" or field.get("stamp") in ("createTime", "modifyTime")
    ]
    _check_times(body.get("filter"), times)


def _check_times(filter: Record | None, times: Collection[str]) -> None:
    for path, condition in (filter or {}).items():
        if path in ("$and", "$or", "$nor"):
            for branch in condition:
                _check_times(branch, times)
        elif path in times:
            check_time(path, condition)


def check_time(path: str, condition: Any) -> None:
    """Raise ValueError if a filter's condition on a time has an operand that is no instant."""
    if not isinstance(condition, dict) or "$date" in condition:
        condition = {"$eq": condition}
    operands = [condition.get(op) for op in _COMPARISONS]
    for operand in [*operands, *condition.get("$in", ()), *condition.get("$nin", ())]:
        is_instant = isinstance(operand, dict) and "$date" in operand
        if not (is_instant or isinstance(operand, date | None)):  # a date is sent as an instant
            raise ValueError(f"{path} is a time: compare it with instant({operand!r})")
    if "$not" in condition:
        check_time(path, condition["$not"])


def list_types(sc: Any, include_hidden: bool = False) -> list[Record]:
    """The space's types: [{id, xKey, name}]. `page` always exists, and is hidden."""
    return [row for row in _read(space_id(sc), "types") if include_hidden or not row.get("hidden")]


def list_properties(sc: Any, type_key: str) -> list[Record]:
    """A type's properties: [{id, xKey, name, kind}]."""
    space = space_id(sc)
    return _read(space, "properties", id_of(space, type_key))


def list_datasets(sc: Any, type_key: str | None = None) -> list[Record]:
    """A type's datasets, [{key, collection, fields}], or the space's, [{key, name, schema}]."""
    space = space_id(sc)
    if type_key is not None:
        return _read(space, "datasets", id_of(space, type_key))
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
    type_id = str(ensure(space, "types", draft)["id"])
    for declared in body.get("properties") or []:
        ensure(space, "properties", {"name": declared["xKey"], **declared}, type_id)
    editor = [{"key": "editor_blocks"}] if body.get("body", True) else []
    for declared in [*editor, *(body.get("datasets") or [])]:
        ensure(space, "datasets", declared, type_id)
    return type_id
