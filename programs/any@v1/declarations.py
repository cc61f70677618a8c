"""Declaring types, properties and datasets: add what is missing, change or refuse what differs."""

from typing import TYPE_CHECKING, Any

from . import types
from .client import AnyError, Record, request, space_id

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys

_TYPE_LABELS = ("name", "description", "hidden")
_PROPERTY_KEYS = ("xKey", "kind", "name", "description", "scope", "xFormat", "meta")
_DATASET_LABELS = ("displayName", "description")
# What cannot change, each with its default.
_DATASET_RULES = {
    "module": "records",
    "shared": False,
    "idRule": "auto",
    "idPattern": "[A-Za-z0-9._:-]+",
    "idMaxLen": 128,
    "dynamic": False,
    "deleteBy": "anyone",
    "skipHistory": False,
}
_FIELD_RULES = {"required": False, "mutableBy": "never", "stamp": "", "sealed": False}
_FIELD_DETAILS = ("kind", "scope", "shape", "name", "description", "xFormat")
_SEARCH = {"title": None, "text": None, "scope": "basic"}
_ASSIGNED = ("id", "partId", "collection")  # by the store, so a listed row will do as a draft


def create_type(sc: Any, body: Record) -> Record:
    """Ensure a type: {xKey, name?, properties?: [{xKey, kind}], datasets?}. Returns {typeId}.

    Safe to repeat: it adds what is missing, and changes or refuses what differs. Also takes
    `description`, `hidden`, and `body: False` for objects with no markdown. See add_property
    and create_dataset for the entries.
    """
    _check(body, "a type", ("xKey", *_TYPE_LABELS, "properties", "datasets", "body"), "xKey")
    for declared in body.get("properties") or []:
        _check(declared, "a property", _PROPERTY_KEYS, "xKey")
    for declared in body.get("datasets") or []:
        _check_dataset(declared)
    space = space_id(sc)
    if row := types.find(space, "types", body["xKey"]):
        _compare(space, row["id"], body)  # before anything is changed
    type_id = types.ensure_type(space, body)
    _compare(space, type_id, body)  # another run may have been first
    row = types.require(space, "types", type_id)
    given = {key: body[key] for key in _TYPE_LABELS if body.get(key) is not None}
    changes = {key: new for key, new in given.items() if (new or None) != (row.get(key) or None)}
    if changes:
        request("patch", "spaces", space, "types", type_id, body=changes)
        types.forget(space, "types")
    for declared in body.get("datasets") or []:
        _change_dataset(space, type_id, declared)
    return {"typeId": type_id}


def _compare(space: str, type_id: str, body: Record) -> None:
    """Raise ValueError if the type's parts differ from `body`'s in what cannot change."""
    for declared in body.get("properties") or []:
        if row := types.find(space, "properties", declared["xKey"], type_id):
            _compare_property(row, declared)
    for declared in body.get("datasets") or []:
        if row := types.find(space, "datasets", declared["key"], type_id):
            _dataset_changes(row, declared)
    if not body.get("body", True) and types.find(space, "datasets", "editor_blocks", type_id):
        raise ValueError(f"type {body['xKey']!r} exists with a body, which cannot be taken away")


def _change_dataset(space: str, type_id: str, draft: Record) -> None:
    def changes() -> tuple[str, Record, list[Record]]:
        row = types.require(space, "datasets", draft["key"], type_id)
        return row["id"], *_dataset_changes(row, draft)

    dataset_id, patch, fields = changes()
    route = ("spaces", space, "types", type_id, "datasets", dataset_id)
    for field in fields:
        try:
            request("post", *route, "fields", body=field)
        except AnyError:
            types.forget(space, "datasets", type_id)
            if field in changes()[2]:  # and not added by another run meanwhile
                raise
        types.forget(space, "datasets", type_id)
    if patch:
        request("patch", *route, body=patch)
        types.forget(space, "datasets", type_id)


def add_property(sc: Any, type_key: str, body: Record) -> Record:
    """Ensure a property {xKey, kind, name?}: string, number, boolean, array, object or datetime.

    Returns {propId}. ValueError if it exists and differs, since a property cannot change.
    """
    space = space_id(sc)
    _check(body, "a property", _PROPERTY_KEYS, "xKey")
    type_id = types.id_of(space, type_key)
    row = types.ensure(space, "properties", {"name": body["xKey"], **body}, type_id)
    _compare_property(row, body)
    return {"propId": row["id"]}


def create_dataset(sc: Any, type_key: str, draft: Record) -> Record:
    """Ensure a dataset on a type's objects, such as {key, idRule: "user", dynamic: True}.

    `idRule` "auto" (the default) has the store pick ids. `dynamic` admits undeclared fields.
    `fields` are [{key, kind, required?, mutableBy?}], write-once without `mutableBy: "any"`.
    `search` is {title?, text?, scope?}, naming fields. One that exists takes new fields and a
    new `search`; any other difference is a ValueError. Returns {collection}.
    """
    space = space_id(sc)
    _check_dataset(draft)
    type_id = types.id_of(space, type_key)
    name = types.ensure(space, "datasets", draft, type_id)["collection"]
    _change_dataset(space, type_id, draft)
    return {"collection": name}


def _check_dataset(draft: Record) -> None:
    keys = ("key", "fields", "search", *_DATASET_RULES, *_DATASET_LABELS)
    _check(draft, "a dataset", keys, "key")
    _check(draft.get("search") or {}, "a dataset's search", tuple(_SEARCH))
    for field in draft.get("fields") or []:
        _check(field, "a field", ("key", *_FIELD_RULES, *_FIELD_DETAILS), "key")


def _check(draft: Record, noun: str, known: tuple[str, ...], name: str = "") -> None:
    check_keys(draft, (*known, *_ASSIGNED), noun)
    if name and not draft.get(name):
        raise ValueError(f"{name} is missing from {draft}")


def _compare_property(row: Record, draft: Record) -> None:
    """Raise ValueError if `draft` says anything else than `row`: no property can change."""
    held = {"scope": "synced", **row}
    wanted = {key: draft[key] for key in _PROPERTY_KEYS[1:] if draft.get(key)}
    if "meta" in wanted:
        wanted["meta"] = {**(row.get("meta") or {}), **wanted["meta"]}
    _refuse_difference(f"property {draft['xKey']!r}", held, wanted)


def _dataset_changes(row: Record, draft: Record) -> tuple[Record, list[Record]]:
    """The body of a PATCH and the fields to add; ValueError for a difference that needs more.

    A rule or a field that `draft` leaves out stays as it is.
    """
    name = f"dataset {draft['key']!r}"
    given = {key: rule for key, rule in _DATASET_RULES.items() if draft.get(key) is not None}
    _refuse_difference(name, _filled(row, given), _filled(draft, given))
    fields, added = {field["key"]: field for field in row.get("fields") or []}, []
    for field in draft.get("fields") or []:
        label = f"field {field['key']!r} of {name}"
        if held := fields.get(field["key"]):
            details = {key: field[key] for key in _FIELD_DETAILS if field.get(key)}
            filled = {"scope": "synced", **held, **_filled(held, _FIELD_RULES)}
            _refuse_difference(label, filled, details | _filled(field, _FIELD_RULES))
        elif field.get("required"):
            raise ValueError(f"{label} cannot be required, since the dataset exists without it")
        else:
            added.append({key: value for key, value in field.items() if key not in _ASSIGNED})
    wanted = {key: draft[key] or None for key in _DATASET_LABELS if draft.get(key) is not None}
    if draft.get("search") is not None:
        wanted |= _search_paths(draft)
    now = {**row, **_search_paths(row)}
    changed = {path: value for path, value in wanted.items() if value != (now.get(path) or None)}
    patch = {
        "set": {path: value for path, value in changed.items() if value},
        "unset": [path for path, value in changed.items() if not value],
    }
    return {key: part for key, part in patch.items() if part}, added


def _filled(source: Record, defaults: Record) -> Record:
    return {key: source.get(key) or default for key, default in defaults.items()}


def _search_paths(dataset: Record) -> Record:
    search = _filled(dataset.get("search") or {}, _SEARCH)
    if isinstance(text := search["text"], list | tuple):
        search["text"] = text[0] if len(text) == 1 else list(text)
    return {f"search.{key}": value for key, value in search.items()}


def _refuse_difference(label: str, held: Record, wanted: Record) -> None:
    for key, value in wanted.items():
        if held.get(key) != value:
            raise ValueError(
                f"{label} exists with {key} {held.get(key)!r}, which cannot change to {value!r}; "
                "declare it as it is, or use another key"
            )
