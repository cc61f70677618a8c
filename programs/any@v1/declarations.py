"""How a declaration differs from the type, property or dataset that exists."""

from typing import TYPE_CHECKING

from .client import Record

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


def check_type(draft: Record) -> None:
    _check(draft, "a type", ("xKey", *_TYPE_LABELS, "properties", "datasets", "body"), "xKey")
    for declared in draft.get("properties") or []:
        check_property(declared)
    for declared in draft.get("datasets") or []:
        check_dataset(declared)


def check_property(draft: Record) -> None:
    _check(draft, "a property", _PROPERTY_KEYS, "xKey")


def check_dataset(draft: Record) -> None:
    keys = ("key", "fields", "search", *_DATASET_RULES, *_DATASET_LABELS)
    _check(draft, "a dataset", keys, "key")
    _check(draft.get("search") or {}, "a dataset's search", tuple(_SEARCH))
    for field in draft.get("fields") or []:
        _check(field, "a field", ("key", *_FIELD_RULES, *_FIELD_DETAILS), "key")


def _check(draft: Record, noun: str, known: tuple[str, ...], name: str = "") -> None:
    check_keys(draft, (*known, *_ASSIGNED), noun)
    if name and not draft.get(name):
        raise ValueError(f"{name} is missing from {draft}")


def type_changes(row: Record, draft: Record) -> Record:
    """The body of the PATCH that makes a type as declared; empty if it is."""
    given = {key: draft[key] for key in _TYPE_LABELS if draft.get(key) is not None}
    return {key: value for key, value in given.items() if (value or None) != (row.get(key) or None)}


def compare_property(row: Record, draft: Record) -> None:
    """Raise ValueError if `draft` says anything else than `row`: no property can change."""
    held = {"scope": "synced", **row}
    wanted = {key: draft[key] for key in _PROPERTY_KEYS[1:] if draft.get(key)}
    if "meta" in wanted:
        wanted["meta"] = {**(row.get("meta") or {}), **wanted["meta"]}
    _refuse_difference(f"property {draft['xKey']!r}", held, wanted)


def dataset_changes(row: Record, draft: Record) -> tuple[Record, list[Record]]:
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
