"""Types, with their properties, parts and datasets."""

from typing import Any

from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import (
    Body,
    check_size,
    convert,
    given,
    invalid,
    not_supported,
    parse,
    refusal,
    require,
)
from anyrt.store.data import catalog, declarations
from anyrt.store.data.catalog import all_types, definitions, find_type, public
from anyrt.store.data.declarations import FIELD_KINDS, SCOPE, Draft, FieldDraft, bad_declaration
from anyrt.store.data.records import Session
from anyrt.store.ids import new_id
from anyrt.store.queries import texts
from anyrt.store.router import SPACE, Call, route

TYPE = f"{SPACE}/types/:type"
_PATCHABLE = ("displayName", "description", "search.title", "search.text", "search.scope")


class TypeChange(Body, frozen=True):
    name: str | None = None
    description: str | None = None
    icon_cid: str | None = None
    hidden: bool | None = None
    layout: Any = None
    meta: Object | None = None


class NewType(TypeChange, frozen=True):
    x_key: str = ""


class NewProperty(Body, frozen=True):
    kind: str = ""
    x_key: str = ""
    name: str = ""
    description: str = ""
    scope: str = ""
    x_format: Any = None
    meta: Object | None = None


class NewPart(Body, frozen=True):
    key: str = ""
    name: str = ""
    icon: Any = None
    pos: Any = None
    hidden: bool = False
    ui: Any = None
    uses: Any = None
    datasets: tuple[Any, ...] = ()


class DatasetPatch(Body, frozen=True):
    set: Object | None = None
    unset: tuple[str, ...] = ()


def add_type(session: Session, space: str, kind: Object) -> None:
    session.put(catalog.types_of(space), [{"properties": [], "parts": [], **kind}])
    values = {"type": catalog.TYPE_OF_TYPES, **_labels(kind)}
    catalog.add_object(session, space, kind["id"], {"any": values})


def _labels(kind: Object) -> Object:
    return {key: kind[key] for key in ("name", "description") if key in kind}


def _editable(call: Call, space: str, type_id: str) -> Object:
    kind = find_type(call.session, space, type_id)
    if kind.get("builtIn"):
        raise refusal("type.registered", f"the built-in type {type_id} cannot be changed")
    return kind


def _save(call: Call, space: str, kind: Object) -> None:
    call.session.put(catalog.types_of(space), [kind])


def _with_id(items: list[Object], wanted: str, noun: str) -> Object:
    for item in items:
        if item["id"] == wanted:
            return item
    raise WireError(404, "sdk.not_found", f"the type has no {noun} {wanted!r}")


@route(f"POST {SPACE}/types", 201)
def create(call: Call, space: str) -> Object:
    body = parse(call.body, NewType)
    if not body.x_key:
        raise refusal("type.xkey_required", "a type needs an xKey")
    check_size("xKey", body.x_key, 256)
    for other in all_types(call.session, space):
        if other["xKey"] == body.x_key:
            details = {"xKey": body.x_key, "existingTypeId": other["id"]}
            raise WireError(409, "type.xkey_conflict", f"xKey {body.x_key} is taken", details)
    type_id = new_id()
    add_type(call.session, space, {"id": type_id, **given(body)})
    return {"typeId": type_id}


@route(f"GET {SPACE}/types")
def listing(call: Call, space: str) -> Object:
    hidden_too = call.match.query.get("includeHidden", [""])[0].lower() in ("true", "1")
    kinds = [
        kind for kind in all_types(call.session, space) if hidden_too or not kind.get("hidden")
    ]
    return {"types": [public(kind, "properties", "parts") for kind in kinds]}


@route(f"GET {TYPE}")
def show(call: Call, space: str, type_id: str) -> Object:
    return public(find_type(call.session, space, type_id), "properties", "parts")


@route(f"PATCH {TYPE}")
def change(call: Call, space: str, type_id: str) -> None:
    kind = _editable(call, space, type_id) | given(parse(call.body, TypeChange))
    row = catalog.find_object(call.session, space, type_id)
    row["any"] |= _labels(kind)
    catalog.save_object(call.session, row)
    _save(call, space, kind)


@route(f"DELETE {TYPE}", reads=True)
def delete(call: Call, space: str, type_id: str) -> None:
    raise not_supported("deletion of types")


@route(f"POST {TYPE}/properties", 201)
def add_property(call: Call, space: str, type_id: str) -> Object:
    body = parse(call.body, NewProperty)
    kind = _editable(call, space, type_id)
    require(kind=body.kind)
    if body.kind not in FIELD_KINDS:
        raise invalid(f"kind must be one of {', '.join(FIELD_KINDS)}")
    index = (body.meta or {}).get("index") or "props"
    if type(index) is not str or not SCOPE.fullmatch(index):
        raise invalid(f'meta.index must be "none" or a scope that matches {SCOPE.pattern}')
    if body.x_key and any(other["xKey"] == body.x_key for other in kind["properties"]):
        raise WireError(409, "property.xkey_conflict", f"xKey {body.x_key[:80]} is taken")
    prop = {"id": new_id(), "xKey": "", "name": "", "scope": "synced"} | given(body)
    kind["properties"].append(prop)
    _save(call, space, kind)
    return {"propId": prop["id"]}


@route(f"GET {TYPE}/properties")
def properties(call: Call, space: str, type_id: str) -> Object:
    return {"properties": find_type(call.session, space, type_id)["properties"]}


def _declare(kind: Object, part: Object, draft: Json) -> Object:
    definition = declarations.define(draft, kind["id"], part["id"])
    if any(other["key"] == definition["key"] for other in definitions(kind)):
        raise WireError(409, "dataset.key_conflict", f"the type has a dataset {definition['key']}")
    part["datasets"].append(definition)
    return definition


@route(f"POST {TYPE}/parts", 201)
def add_part(call: Call, space: str, type_id: str) -> Object:
    body = parse(call.body, NewPart)
    kind = _editable(call, space, type_id)
    if not declarations.KEY.fullmatch(body.key):
        raise bad_declaration(f"part key {body.key[:80]!r} must match {declarations.KEY.pattern}")
    if any(other["key"] == body.key for other in kind["parts"]):
        raise WireError(409, "dataset.key_conflict", f"the type has a part {body.key}")
    part = {"id": new_id(), **given(body), "datasets": []}
    kind["parts"].append(part)
    for draft in body.datasets:
        _declare(kind, part, draft)
    _save(call, space, kind)
    return {"partId": part["id"]}


@route(f"GET {TYPE}/parts")
def parts(call: Call, space: str, type_id: str) -> Object:
    return {"parts": find_type(call.session, space, type_id)["parts"]}


@route(f"POST {TYPE}/parts/:part/datasets", 201)
def add_dataset(call: Call, space: str, type_id: str, part_id: str) -> Object:
    draft = given(parse(call.body, Draft))
    kind = _editable(call, space, type_id)
    definition = _declare(kind, _with_id(kind["parts"], part_id, "part"), draft)
    _save(call, space, kind)
    return {"datasetDefId": definition["id"], "collection": definition["collection"]}


@route(f"GET {TYPE}/datasets")
def datasets(call: Call, space: str, type_id: str) -> Object:
    return {"datasets": definitions(find_type(call.session, space, type_id))}


def _records_definition(kind: Object, definition_id: str) -> Object:
    definition = _with_id(definitions(kind), definition_id, "dataset")
    if definition["module"] != "records":
        raise WireError(409, "dataset.module_owned", "this dataset's module declares it")
    return definition


@route(f"PATCH {TYPE}/datasets/:definition")
def patch_dataset(call: Call, space: str, type_id: str, definition_id: str) -> None:
    body = parse(call.body, DatasetPatch)
    kind = _editable(call, space, type_id)
    definition = _records_definition(kind, definition_id)
    searched = dict(definition.get("search", {}))
    for path, value in ((body.set or {}) | dict.fromkeys(body.unset)).items():
        if path not in _PATCHABLE:
            raise refusal("dataset.immutable", f"only {', '.join(_PATCHABLE)} can change")
        holder = definition.setdefault("search", {}) if "." in path else definition
        holder[key := path.rpartition(".")[2]] = value
        if value is None:
            del holder[key]
    convert(definition, Draft, "dataset.decl_invalid")
    declarations.check(definition)
    _save(call, space, kind)
    if definition.get("search", {}) != searched:
        texts.reindex(call.session.tx, definition["collection"])


@route(f"POST {TYPE}/datasets/:definition/fields", 201)
def add_field(call: Call, space: str, type_id: str, definition_id: str) -> Object:
    field = declarations.define_field(given(parse(call.body, FieldDraft)))
    kind = _editable(call, space, type_id)
    definition = _records_definition(kind, definition_id)
    if field.get("required"):
        raise bad_declaration("a field that is added later cannot be required")
    if field.get("sealed") and definition.get("dynamic"):
        raise bad_declaration("records of a dynamic dataset may hold this field in clear already")
    definition["fields"].append(field)
    declarations.check(definition)
    _save(call, space, kind)
    return {"fieldDefId": field["id"]}


@route(f"GET {SPACE}/datasets")
def collections(call: Call, space: str) -> Object:
    found: dict[str, Object] = {}
    for kind in all_types(call.session, space):
        for definition in definitions(kind):
            entry = {
                "name": definition["collection"],
                "module": definition["module"],
                "owners": [],
                **({"shared": True} if definition.get("shared") else {}),
                "schema": declarations.json_schema(definition),
            }
            found.setdefault(entry["name"], entry)["owners"].append(kind["id"])
    return {"datasets": list(found.values())}
