"""Writing the records of a dataset."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from .client import AnyError, Record, accepted, send

if TYPE_CHECKING:
    from anyrt.guest.api import check_keys, uuid4

_STORE_FIELDS = ("id", "_ver", "_addSeq", "_applySeq", "_traces")
_PAGE = 500
_BODY_BYTES = 1_000_000  # the wire takes 1 MiB; the rest is room for the envelope


def _own_fields(value: Any, record_id: str) -> Record:
    """Drop what the store adds to a record, so that one just read can be written back."""
    if not isinstance(value, dict):
        raise TypeError(f"a record's fields are a dict, not {type(value).__name__}")
    if "id" in value and "_ver" not in value and str(value["id"]) not in str(record_id):
        raise ValueError(
            f"no field can be named `id`, so {value['id']!r} would be lost from record "
            f"{record_id!r}; make it the record's id, or store it under another name"
        )
    return {key: item for key, item in value.items() if key not in _STORE_FIELDS}


def _fitting(page: list[Any]) -> Iterator[list[Any]]:
    """The page, halved until each piece fits in one request."""
    if len(page) > 1 and len(json.dumps(page, default=str)) > _BODY_BYTES:
        yield from _fitting(page[: len(page) // 2])
        yield from _fitting(page[len(page) // 2 :])
    else:
        yield page


def upsert_record(sc: Any, object_id: str, dataset: str, record_id: str, value: Record) -> Record:
    """Create a record or set these fields of it; its other fields stay. Returns {recordIds}.

    Where the dataset picks ids, pass "" to create. A rejection raises AnyError.
    """
    change = {"type": "$set", "path": "", "value": _own_fields(value, record_id)}
    record = {"id": _id(record_id), "upsert": True, "ops": [change]}
    return modify(sc, {"objectId": object_id, "dataset": dataset, "records": [record]})


def modify(sc: Any, body: Record) -> Record:
    """One change: {objectId, dataset, records: [{id, upsert?, ops: [{type, path, value}]}]}.

    Op types: $set, $unset, $inc, $addToSet, $pull. Returns {versionId, changeId, recordIds}.
    A rejected record raises AnyError "record.rejected"; the others are still written.
    """
    if missing := {"objectId", "dataset", "records"} - body.keys():
        raise ValueError(f"the body lacks {sorted(missing)}")
    # The wire ignores stray keys on this one route.
    check_keys(body, ("objectId", "dataset", "records", "traceIds", "scope"), "a change")
    for record in body["records"]:
        check_keys(record, ("id", "upsert", "ops"), "a record of a change")
        for op in record.get("ops") or []:
            check_keys(op, ("type", "path", "value"), "an op")
    return accepted(send(sc, "modify", body))


def upsert_records(
    sc: Any, object_id: str, dataset: str, records: Iterable[Record], page_size: int | None = None
) -> Record:
    """Write any number of [{id, fields}], skipping the unchanged. Returns {created, updated}.

    A record may also be flat, as `query` gives it, and gets a new id if it has none. An id is
    letters, digits and ._:- and the dataset must have `idRule: "user"`. Rejections raise
    AnyError "record.rejected" once the others are written. Its `details` are the result, with
    `stored`, a list of ids, and `rejections`, [{index, id, code, reason}].
    """
    size = _PAGE if page_size is None else page_size
    if size < 1:
        raise ValueError("page_size must be at least 1")
    rows = [_row(each) for each in records]
    total: Record = {"created": 0, "updated": 0, "skipped": 0, "rejections": [], "pages": []}
    sent = 0

    def failure(status: int, code: str, message: str) -> AnyError:
        rejected = {each["index"] for each in total["rejections"]}
        stored = [row["id"] for index, row in enumerate(rows[:sent]) if index not in rejected]
        message = f"{message} ({len(stored)} of {len(rows)} records are stored)"
        return AnyError(status, code, message, {**total, "stored": stored})

    for start in range(0, len(rows), size):
        for page in _fitting(rows[start : start + size]):
            body = {"objectId": object_id, "dataset": dataset, "records": page, "pageSize": size}
            try:
                result = send(sc, "upsert", body)
            except AnyError as error:
                if not sent:
                    raise
                raise failure(error.status, error.code, error.message) from None
            for count in ("created", "updated", "skipped"):
                total[count] += result.get(count, 0)
            total["pages"] += result.get("pages") or []
            total["rejections"] += _rejections(result, page, sent)
            sent += len(page)
    if rejected := total["rejections"]:
        reasons = "; ".join(f"{each.get('id')}: {each.get('reason')}" for each in rejected[:5])
        raise failure(200, "record.rejected", f"{len(rejected)} rejected; {reasons}")
    return total


def _row(record: Record) -> Record:
    """{id, fields}, from that or from a flat record such as `query` gives."""
    if not isinstance(record, dict):
        raise ValueError(f"each record is {{id, fields}}, and one is {type(record).__name__}")
    rest = {key: value for key, value in record.items() if key != "id"}
    # A lone dict is the fields under a wrong name, rather than the record's one field.
    is_wrapped = "fields" in rest or [type(value) for value in rest.values()] == [dict]
    if is_wrapped and "_ver" not in rest:
        if rest.keys() != {"fields"}:
            raise ValueError(f"each record is {{id, fields}}, and one is {sorted(record)}")
        rest = rest["fields"]
    record_id = _id(record["id"]) if "id" in record else uuid4()
    return {"id": record_id, "fields": _own_fields(rest, record_id)}


def _id(given: Any) -> Any:
    return str(given) if type(given) is int else given


def _rejections(result: Record, page: list[Record], offset: int) -> list[Record]:
    """An upsert's own rejections and those inside its pages, indexed from `offset`."""
    found = {each.get("index", 0): each for each in result.get("rejections") or []}
    inner = [each for part in result.get("pages") or [] for each in part.get("rejections") or []]
    if inner:
        positions = {row["id"]: index for index, row in enumerate(page)}
        for each in inner:
            index = positions.get(each.get("recordId"), each.get("recordIndex", 0))
            refusal = {"id": page[index]["id"], "code": "upsert.rejected", "reason": each["reason"]}
            found.setdefault(index, refusal)
    return [{**found[index], "index": offset + index} for index in sorted(found)]


def delete_records(sc: Any, object_id: str, dataset: str, record_ids: Iterable[str]) -> Record:
    """Delete records for good: their ids can never be used again. Returns {recordIds}."""
    ids = [record_ids] if isinstance(record_ids, str) else list(map(_id, record_ids))
    result: Record = {"recordIds": []}
    rejections: list[Record] = []
    for page in _fitting(ids) if ids else ():
        body = {"objectId": object_id, "dataset": dataset, "recordIds": page}
        deleted, before = send(sc, "delete-records", body), result["recordIds"]
        for each in deleted.get("rejections") or []:
            rejections.append({**each, "recordIndex": len(before) + each.get("recordIndex", 0)})
        result = {**deleted, "recordIds": before + deleted["recordIds"]}
    return accepted({**result, "rejections": rejections} if rejections else result)
