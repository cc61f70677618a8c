"""Objects, their properties by xKey, and their markdown."""

from typing import TYPE_CHECKING, Any

from . import types
from .client import (
    AnyError,
    Record,
    accepted,
    object_types,
    request,
    space_id,
    type_of,
    unsupported,
    without_none,
)

if TYPE_CHECKING:
    from anyrt.guest.api import EffectError, check_keys, instant

_COMMON = ("name", "description")
_OBJECT_KEYS = ("type", *_COMMON, "markdown", "initialProperties", "collections")
_SHORT = {key: f"any.{key}" for key in ("type", *_COMMON)}  # as create_object spells them
_ROW_FIELDS = ("id", "spaceId", "author", "modifiedBy", "createdAt", "modifiedAt")
USUAL = {"any.type": {"$ne": "__type__"}, "any.collections": {"$ne": "bin"}}


def values_by_id(space: str, groups: Record) -> dict[str, Record]:
    """Turn {type xKey: {property xKey: value}} into the same by id."""
    found: dict[str, Record] = {}
    for owner, values in groups.items():
        if not isinstance(values, dict):
            raise ValueError(f"{owner!r} must be a type's xKey, holding {{property: value}}")
        if owner == "any":
            found[owner] = dict(values)
            continue
        type_id = types.id_of(space, owner)
        found[type_id] = {}
        for key, value in values.items():
            declared = types.require(space, "properties", key, type_id)
            is_time = declared["kind"] == "datetime" and value is not None
            found[type_id][declared["id"]] = instant(value) if is_time else value
    return found


def _with_common(groups: Record, body: Record) -> Record:
    common = {**groups.get("any", {}), **{key: body[key] for key in _COMMON if key in body}}
    return {**groups, "any": common} if common else groups


def _check_markdown(space: str, type_id: str, content: Any) -> None:
    """Refuse ahead of the first write what would otherwise fail after it."""
    if not isinstance(content, str):
        raise TypeError(f"markdown is text, not {type(content).__name__}")
    if type_id != "page" and not types.find(space, "datasets", "editor_blocks", type_id):
        raise ValueError("objects of this type have no markdown body")


def create_object(
    sc: Any,
    body: Record,
    create_options: bool = True,
    parent: str | None = None,
    folder: bool | None = None,
) -> Record:
    """Create {type? ("page"), name?, markdown?, initialProperties?: {type: {prop: value}}}.

    Also takes `description`. Returns {objectId}. There is no page tree, so `parent` and
    `folder` are refused, and no option lists, so `create_options` changes nothing.
    """
    if parent or folder:
        unsupported("the page tree (parent, folder)")
    check_keys(body, _OBJECT_KEYS, "an object", hint="Properties go in initialProperties")
    space = space_id(sc)
    type_id = types.id_of(space, body.get("type") or "page")
    draft: Record = {"type": type_id}
    if values := values_by_id(space, _with_common(body.get("initialProperties") or {}, body)):
        draft["initialProperties"] = values
    if body.get("collections"):
        draft["collections"] = body["collections"]
    if body.get("markdown"):
        _check_markdown(space, type_id, body["markdown"])
    object_id = request("post", "spaces", space, "objects", body=draft)["objectId"]
    object_types[space, object_id] = type_id
    if body.get("markdown"):
        try:
            put_markdown(space, object_id, body["markdown"])
        except AnyError as error:
            if error.status < 500:  # as for a block over an `any` server's 64 KiB
                delete_object(space, object_id)
            raise
        except EffectError as error:
            if error.type == "permission_denied":
                delete_object(space, object_id)
            raise
    return {"objectId": object_id}


def update_object(sc: Any, object_id: str, body: Record, create_options: bool = True) -> Record:
    """Change {name?, description?, markdown?, <type>: {prop: value}}; None clears a value."""
    space = space_id(sc)
    groups = {key: value for key, value in body.items() if key not in (*_COMMON, "markdown")}
    patches = values_by_id(space, _with_common(groups, body))
    if "markdown" in body:
        _check_markdown(space, type_of(space, object_id), body["markdown"] or "")
    for owner, patch in patches.items():
        route = ("spaces", space, "properties", object_id, "set", owner)
        if patch:
            accepted(request("post", *route, body={"patch": patch}))
    if "markdown" in body:
        put_markdown(space, object_id, body["markdown"] or "")
    return {"objectId": object_id}


def delete_object(sc: Any, object_id: str) -> Record:
    """Delete an object and its records for good."""
    request("delete", "spaces", space_id(sc), "objects", object_id)
    return {}


def get_object(sc: Any, object_id: str) -> Record:
    """One object's row, shaped as in query_objects."""
    space = space_id(sc)
    return _by_key(space, request("get", "spaces", space, "objects", object_id)["record"])


def query_objects(
    sc: Any,
    *,
    normalize: bool = True,
    filter: Record | None = None,
    sort: list[str] | str | None = None,
    limit: int | None = None,
    offset: int | None = None,
    **unknown: Any,
) -> list[Record]:
    """Rows {id, any: {type, name}, <type>: {prop: value}}; filter on "any.type", "task.status".

    Rows also have createdAt and modifiedAt. Type definitions and binned objects are left out
    unless the filter names "any.type" or "any.collections". `normalize=False` keeps raw ids.
    """
    check_keys(unknown, ("filter", "sort", "limit", "offset"), "a query's options")
    sort = [sort] if isinstance(sort, str) else sort
    space = space_id(sc)
    body = {
        "filter": {**USUAL, **filter_by_id(space, filter or {})},
        "sort": [_sort_key(space, key) for key in sort] if sort else None,
        "limit": limit,
        "offset": offset,
    }
    reply = request("post", "spaces", space, "objects", "query", body=without_none(body))
    return [_by_key(space, row) if normalize else row for row in reply.get("records") or []]


def path_by_id(space: str, path: str) -> tuple[str, str | None]:
    """A dotted path of xKeys as one of ids, with the property's kind if it has one."""
    owner, _, rest = (path := _SHORT.get(path, path)).partition(".")
    if owner in ("any", *_ROW_FIELDS) or owner.startswith(("_", "$")):
        return path, None
    if not rest:
        raise ValueError(f"{path!r} needs its owner, as in 'any.name' or 'task.status'")
    key, dot, inner = rest.partition(".")
    type_id = types.id_of(space, owner)
    declared = types.require(space, "properties", key, type_id)
    return f"{type_id}.{declared['id']}{dot}{inner}", declared["kind"]


def _sort_key(space: str, key: str) -> str:
    return ("-" if key.startswith("-") else "") + path_by_id(space, key.removeprefix("-"))[0]


def filter_by_id(space: str, filter: Record) -> Record:
    """Turn a filter by xKey into one by id."""
    found: Record = {}
    for path, condition in filter.items():
        if path in ("$and", "$or", "$nor"):
            found[path] = [filter_by_id(space, branch) for branch in condition]
        elif path in ("any.type", "type"):
            found["any.type"] = _type_ids(space, condition)
        else:
            by_id, kind = path_by_id(space, path)
            found[by_id] = condition
            if kind == "datetime" or path in types.RECORD_TIMES:
                types.check_time(path, condition)
    return found


def _type_ids(space: str, condition: Any) -> Any:
    if isinstance(condition, str) and condition != "__type__":
        return types.id_of(space, condition)
    if isinstance(condition, list | tuple):
        return [_type_ids(space, each) for each in condition]
    if isinstance(condition, dict):
        naming = ("$eq", "$ne", "$in", "$nin", "$not")
        return {op: _type_ids(space, it) if op in naming else it for op, it in condition.items()}
    return condition


def _by_key(space: str, row: Record) -> Record:
    """An object's row with xKeys for ids, and without the store's bookkeeping."""
    shaped = {key: value for key, value in row.items() if not key.startswith("_")}
    type_id = row["any"].get("type")
    declared = types.find(space, "types", type_id) if type_id not in (None, "__type__") else None
    if not declared:
        return shaped
    type_key = declared.get("xKey") or type_id
    shaped["any"] = {**row["any"], "type": type_key}
    if type_id in shaped and type_key not in ("any", *_ROW_FIELDS):
        shaped[type_key] = {
            (types.find(space, "properties", key, type_id) or {}).get("xKey") or key: value
            for key, value in shaped.pop(type_id).items()
        }
    return shaped


def _markdown(verb: str, sc: Any, object_id: str, *rest: str, body: Record | None = None) -> Record:
    route = ("spaces", space_id(sc), "objects", object_id, "editor", "editor_blocks")
    return request(verb, *route, "markdown", *rest, body=body)


def _blocks(result: Record) -> Record:
    changed = {key: result.get(key) or [] for key in ("inserted", "updated", "deleted")}
    return {**changed, "unchanged": result.get("unchanged", 0)}


def get_markdown(sc: Any, object_id: str) -> str:
    """An object's body as markdown."""
    return str(_markdown("get", sc, object_id).get("content", ""))


def put_markdown(sc: Any, object_id: str, content: str) -> Record:
    """Replace an object's whole body. Returns the blocks {inserted, updated, deleted}."""
    return _blocks(_markdown("put", sc, object_id, body={"content": content}))


def append_markdown(sc: Any, object_id: str, content: str) -> Record:
    """Add to the end of an object's body. What others write meanwhile is kept."""
    return _blocks(_markdown("post", sc, object_id, "append", body={"content": content}))


def edit_markdown(sc: Any, object_id: str, edits: list[Record]) -> Record:
    """Apply [{oldText, newText, replaceAll?}] to a body, all or none; oldText must match once."""
    checked = [_checked_edit(edit) for edit in edits]
    return _blocks(_markdown("patch", sc, object_id, body={"edits": checked}) if checked else {})


def _checked_edit(edit: Record) -> Record:
    given = edit if isinstance(edit, dict) else {}
    check_keys(given, ("oldText", "newText", "replaceAll"), "an edit")
    old, new = given.get("oldText"), given.get("newText")
    if not (old and isinstance(old, str) and isinstance(new, str)):
        raise ValueError("an edit is {oldText, newText}: both text, and oldText not empty")
    return {"oldText": old, "newText": new, "replaceAll": bool(edit.get("replaceAll"))}


def apply_edits(text: str, edits: list[Record]) -> str:
    """Apply edit_markdown's `edits` to any text, each against the original, or raise ValueError."""
    spans = []
    for edit in map(_checked_edit, edits):
        old, new = edit["oldText"], edit["newText"]
        at = text.find(old)
        if at < 0:
            raise ValueError(f"{old[:80]!r} does not occur")
        if not edit["replaceAll"] and text.find(old, at + 1) >= 0:
            raise ValueError(f"{old[:80]!r} occurs more than once; quote more or set replaceAll")
        while at >= 0:
            spans.append((at, at + len(old), new))
            at = text.find(old, at + len(old))
    pieces, done = [], 0
    for start, end, new in sorted(spans):
        if start < done:
            raise ValueError(f"two edits cover {text[start:done][:80]!r}")
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])
