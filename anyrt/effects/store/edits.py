"""What a program's write would make of the records or the text that it names. No I/O."""

import copy
from collections.abc import Iterator, Mapping
from itertools import pairwise

import msgspec

from anyrt.agent_space.authorship import CONFINED_BY
from anyrt.effects.store.rules import Route, field_of, items_of, text_of
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.store.data import edits
from anyrt.store.routes import markdown

RECORD_WRITES = ("modify", "upsert", "delete-records")


def record_ids(route: Route, body: Object) -> list[str]:
    """Those that the write names. A record whose id the store picks has ""."""
    if route.noun == "delete-records":
        ids = items_of(body, "recordIds")
    else:
        ids = [field_of(record, "id") or "" for record in items_of(body, "records")]
    if not all(isinstance(each, str) for each in ids):
        raise _invalid("a record's id is text")
    return list(dict.fromkeys(ids))


def records_after(route: Route, body: Object, held: Mapping[str, Object]) -> dict[str, Object]:
    """By id, with no fields for one that is deleted. Raises `WireError` if it cannot tell.

    A store may reject any one edit and make the others. So no edit may cover another, or one
    that is rejected could hide one that is made.
    """
    if route.noun == "delete-records":
        return {record_id: {} for record_id in record_ids(route, body)}
    after = {
        record_id: copy.deepcopy(held.get(record_id, {})) for record_id in record_ids(route, body)
    }
    written: list[tuple[str, edits.Edit]] = []
    try:
        for record in items_of(body, "records"):
            record_id = field_of(record, "id") or ""
            for edit in _edits(route, record):
                edits.apply(after[record_id], edit)
                written.append((record_id, edit))
        _check_apart(written)
    except ValueError as error:
        raise _invalid(str(error)) from None
    return after


def _check_apart(written: list[tuple[str, edits.Edit]]) -> None:
    """Additions to one set cannot hide each other, nor can records whose ids the store picks."""
    places = sorted(((name, *edit.path), edit.operation) for name, edit in written if name)
    for (outer, first), (inner, second) in pairwise(places):
        adds = inner == outer and first == second == "$addToSet"
        if inner[: len(outer)] == outer and not adds:
            raise ValueError(
                f"{'.'.join(outer[1:])} of the record {outer[0]} is written twice; write it once"
            )


def fields_written(route: Route, record: Json) -> set[str]:
    """The first segment of each path in one record of a write; {""} if that is unclear."""
    try:
        return {edit.path[0] for edit in _edits(route, record)}
    except ValueError:
        return {""}


def with_fields(route: Route, record: Json, fields: Object) -> Json:
    """One record of a write, with the host's `fields` in place of any that the program gave."""

    def is_hosts(path: Json) -> bool:
        return isinstance(path, str) and path.partition(".")[0] in (CONFINED_BY, *fields)

    def without(given: Json) -> Json:
        return {k: v for k, v in given.items() if not is_hosts(k)} if type(given) is dict else given

    if not isinstance(record, dict):
        return record  # for the store to refuse
    if route.noun == "upsert":
        given = without(field_of(record, "fields") or {})
        return record | {"fields": given | fields} if isinstance(given, dict) else record
    ops = [
        op if path or not isinstance(op, dict) else op | {"value": without(field_of(op, "value"))}
        for op in items_of(record, "ops")
        if not is_hosts(path := field_of(op, "path"))
    ]
    added = [{"type": "$set", "path": name, "value": value} for name, value in fields.items()]
    return record | {"ops": ops + added}


def text_after(route: Route, body: Object, held: str) -> str:
    """An object's markdown, as the store would render it. Raises `WireError` for a bad edit."""
    if route.method == "PATCH":
        for edit in items_of(body, "edits"):
            for key in ("oldText", "newText", "replaceAll"):
                field_of(edit, key)  # refuses other spellings
        try:
            text = markdown.edited(held, msgspec.convert(body, markdown.Edits).edits)
        except msgspec.ValidationError as error:
            raise WireError(400, "request.bad", str(error)) from None
    else:
        text = str(field_of(body, "content") or "")
    kept = [held] if held and route.noun == "append" else []
    return "\n\n".join(kept + markdown.split_blocks(text))


def _edits(route: Route, record: Json) -> Iterator[edits.Edit]:
    """Raises ValueError."""
    if route.noun == "upsert":
        ops = [edits.Op(type="$set", value=field_of(record, "fields") or {})]
    else:
        ops = [
            edits.Op(
                type=text_of(op, "type"), path=field_of(op, "path"), value=field_of(op, "value")
            )
            for op in items_of(record, "ops")
        ]
    for op in ops:
        if op.type not in edits.OPERATIONS or not isinstance(op.path, str | None):
            raise ValueError(f"an op has a path, and a type of {', '.join(edits.OPERATIONS)}")
        yield from edits.edits_of(op)
    if not isinstance(record, dict):
        raise ValueError("a record is an object")


def _invalid(why: str) -> WireError:
    return WireError(400, "dataset.validation", why)
