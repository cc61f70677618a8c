"""Declaring a dataset: a draft is checked, stored as a definition, and read back as rules."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.query.values import kind_of, regex
from anyrt.store.bodies import B, Body, convert, given, not_supported, refusal
from anyrt.store.ids import new_id

EDITOR = "editor_blocks"
CHAT = "chat_messages"
FILES = "files"
FIELD_KINDS = ("string", "number", "boolean", "array", "object", "datetime")
SCOPE = re.compile(r"[a-z0-9_-]{1,64}")
KEY = re.compile(r"[a-z][a-z0-9_]{0,63}")
MAX_ID_BYTES = 1024

_ID_PATTERN = "[A-Za-z0-9._:-]+"
_STAMP_KINDS = {"creator": "string", "createTime": "datetime", "modifyTime": "datetime"}


class FieldDraft(Body, frozen=True):
    key: str = ""
    kind: str = ""
    required: bool = False
    mutable_by: Literal["", "never", "author", "any"] = ""
    stamp: Literal["", "creator", "createTime", "modifyTime"] = ""
    scope: str = ""
    sealed: bool = False
    shape: Any = None
    name: str = ""
    description: str = ""
    x_format: Any = None


class Search(Body, frozen=True):
    title: str = ""
    text: str | Annotated[tuple[str, ...], Meta(min_length=1)] = ""
    scope: str = ""


class Draft(Body, frozen=True):
    key: str = ""
    module: str = ""
    shared: bool = False
    id_rule: Literal["", "auto", "user"] = ""
    id_pattern: str = ""
    id_max_len: Annotated[int, Meta(ge=0, le=MAX_ID_BYTES)] = 0
    dynamic: bool = False
    delete_by: Literal["", "anyone", "author"] = ""
    search: Search | None = None
    display_name: str = ""
    description: str = ""
    skip_history: bool = False
    fields: tuple[Any, ...] = ()


def bad_declaration(message: str) -> WireError:
    return refusal("dataset.decl_invalid", message)


def _draft(source: Json, shape: type[B], *assigned: str) -> B:
    """Keys that the store `assigned` are ignored, so a stored definition is a valid draft."""
    if type(source) is dict:
        source = {key: value for key, value in source.items() if key not in assigned}
    return convert(source, shape, "dataset.decl_invalid", stray="dataset.decl_invalid")


def define(source: Json, type_id: str, part_id: str) -> Object:
    """Check a draft, and make the definition that is stored for it."""
    draft = _draft(source, Draft, "id", "partId", "collection")
    ids = {"id": new_id(), "partId": part_id}
    match draft.module:
        case "chat":
            raise refusal("dataset.module_reserved", "a space's one chat comes from the catalog")
        case "editor" if draft.fields:
            raise WireError(
                409, "dataset.module_owned", "the editor module declares its own fields"
            )
        case "editor" if not draft.shared and draft.key not in ("", EDITOR):
            raise not_supported("editor beside an object's body")
        case "editor":
            return given(draft) | ids | {"key": EDITOR, "collection": EDITOR, "shared": True}
        case "" | "records" if draft.shared:
            raise refusal("dataset.shared_conflict", "a records dataset cannot be shared")
        case "" | "records":
            pass
        case module:
            raise refusal("dataset.module_unknown", f"unknown module {module[:80]!r}")
    if not KEY.fullmatch(draft.key):
        raise bad_declaration(f"dataset key {draft.key[:80]!r} must match {KEY.pattern}")
    definition = given(draft) | ids
    definition |= {
        "module": "records",
        "collection": f"{type_id}_{draft.key}",
        "idRule": draft.id_rule or "auto",
        "deleteBy": draft.delete_by or "anyone",
        "fields": [define_field(field) for field in draft.fields],
    }
    if draft.id_rule == "user":
        definition |= {
            "idPattern": draft.id_pattern or _ID_PATTERN,
            "idMaxLen": draft.id_max_len or 128,
        }
    check(definition)
    return definition


def define_field(source: Json) -> Object:
    field = _draft(source, FieldDraft, "id")
    kind = field.kind or _STAMP_KINDS.get(field.stamp)
    fault = None
    if not is_field_name(field.key):
        fault = "must not be empty or `id`, start with `_`, or hold a dot"
    elif kind not in FIELD_KINDS:
        fault = f"needs a kind: one of {', '.join(FIELD_KINDS)}"
    elif field.stamp and (field.required or field.sealed or kind != _STAMP_KINDS[field.stamp]):
        fault = f"is a stamp: a {_STAMP_KINDS[field.stamp]}, neither required nor sealed"
    elif field.sealed and kind != "string":
        fault = "must be a string to be sealed"
    if fault:
        raise bad_declaration(f"field {field.key[:80]!r} {fault}")
    defaults = {"scope": field.scope or "synced", "mutableBy": field.mutable_by or "never"}
    return given(field) | {"id": new_id(), "kind": kind} | defaults


def check(definition: Object) -> None:
    """Check the rules that span a definition's fields, and give its search a scope."""
    fields = definition["fields"]
    keys = {field["key"] for field in fields}
    stamps = [field["stamp"] for field in fields if "stamp" in field]
    if len(keys) < len(fields) or len(set(stamps)) < len(stamps):
        raise bad_declaration("a field key or a stamp is declared twice")
    rights = {definition["deleteBy"], *(field["mutableBy"] for field in fields)}
    if "author" in rights and "creator" not in stamps:
        raise bad_declaration("mutableBy and deleteBy `author` need a field with the creator stamp")
    try:
        rules = Rules(definition)
    except ValueError as error:
        raise bad_declaration(f"idPattern: {error}") from None
    if "search" in definition:
        if not SCOPE.fullmatch(definition["search"].setdefault("scope", "basic")):
            raise bad_declaration(f"search.scope must match {SCOPE.pattern}")
        for name in rules.searched:
            if name in rules.sealed or not (rules.dynamic or name in keys):
                raise bad_declaration(f"search names {name[:80]!r}, which is sealed or undeclared")


def is_field_name(name: str) -> bool:
    return name not in ("", "id", "*", "$date") and name[0] != "_" and "." not in name


def json_schema(definition: Object) -> Object:
    fields = definition.get("fields", [])
    schema = {
        "type": "object",
        "properties": {field["key"]: _field_schema(field) for field in fields},
        "required": [field["key"] for field in fields if field.get("required")],
        "additionalProperties": definition.get("dynamic", False),
    }
    names = {
        "idRule": "x-id", "idPattern": "x-id-pattern", "idMaxLen": "x-id-max-length",
        "deleteBy": "x-delete-by", "search": "x-search",
    }  # fmt: skip
    return schema | {name: definition[key] for key, name in names.items() if key in definition}


def _field_schema(field: Object) -> Object:
    kind = field["kind"]
    schema = {"type": "object", "format": "date-time"} if kind == "datetime" else {"type": kind}
    names = {
        "scope": "x-scope",
        "mutableBy": "x-mutable-by",
        "stamp": "x-stamp",
        "sealed": "x-sealed",
    }
    return schema | {name: field[key] for key, name in names.items() if key in field}


class Rules:
    """What a records dataset allows. Its checks raise ValueError with the reason to refuse."""

    def __init__(self, definition: Object) -> None:
        fields = definition["fields"]
        self.dynamic: bool = definition.get("dynamic", False)
        self.user_ids: bool = definition["idRule"] == "user"
        self.author_deletes: bool = definition["deleteBy"] == "author"
        self.kinds = {field["key"]: field["kind"] for field in fields if "stamp" not in field}
        self.stamps = {field["key"]: field["stamp"] for field in fields if "stamp" in field}
        self.required = frozenset(field["key"] for field in fields if field.get("required"))
        self.sealed = frozenset(field["key"] for field in fields if field.get("sealed"))
        self.write_once = frozenset(f["key"] for f in fields if f["mutableBy"] == "never")
        search = convert(definition.get("search", {}), Search, "dataset.decl_invalid")
        texts = (search.text,) if isinstance(search.text, str) else search.text
        self.searched = tuple(name for name in dict.fromkeys((search.title, *texts)) if name)
        self.scope = search.scope
        self._id_pattern: str = definition.get("idPattern", _ID_PATTERN)
        self._id_max: int = definition.get("idMaxLen", 0)
        compile_ = re.compile if self._id_pattern == _ID_PATTERN else regex
        self._is_id: Callable[[str], object] = compile_(self._id_pattern).fullmatch

    def check_id(self, record_id: str) -> None:
        """That a caller may give a new record this id."""
        if 0 < len(record_id.encode()) <= self._id_max and self._is_id(record_id):
            return
        if not self.user_ids:
            raise ValueError('the dataset picks its own ids: create a record with id ""')
        shape = f"{self._id_pattern} within {self._id_max} bytes"
        raise ValueError(f"id {record_id[:80]!r} must match {shape}")

    def check_name(self, name: str) -> None:
        """That a caller may write this field."""
        if name in self.stamps:
            raise ValueError(f"{name} is stamped by the store")
        if not is_field_name(name):
            raise ValueError(f"{name[:80]!r} is reserved, or not a field name")
        if not (self.dynamic or name in self.kinds):
            raise ValueError(f"{name[:80]} is not declared, and the dataset is not dynamic")

    def check_kinds(self, fields: Object) -> None:
        for name, value in fields.items():
            if (declared := self.kinds.get(name)) and kind_of(value) != declared:
                raise ValueError(f"{name} must be of kind {declared}, not {kind_of(value)}")

    def check_complete(self, fields: Object) -> None:
        if self.required and not fields.keys() >= self.required:
            raise ValueError(f"{min(self.required - fields.keys())} is required")
