"""Part of any@v1: writing the records of a dataset."""

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

_any = use("any@v1")

_STORE_FIELDS = ("id", "_ver", "_addSeq", "_applySeq", "_traces")
_PAGE = 500
_BODY_BYTES = 1_000_000  # the wire takes 1 MiB; the rest is room for the envelope


def send(sc: Any, route: str, body: Record) -> Record:
    space = _any._space_id(sc)
    collection = _any._collection(space, body["objectId"], body["dataset"])
    try:
        return dict(
            _any._call("post", "spaces", space, route, body={**body, "dataset": collection})
        )
    except _any.AnyError as error:
        if error.code == "dataset.unknown":  # say which keys there are
            _any._part("any_types").check_query(space, body["objectId"], collection, None)
        raise


def accepted(result: Record) -> Record:
    """Turn the refusals that a 200 can carry into an error; its details are the whole result."""
    if rejections := result.get("rejections"):
        reasons = [f"{each.get('recordId')}: {each.get('reason')}" for each in rejections[:5]]
        message = f"{len(rejections)} rejected, any others written; {'; '.join(reasons)}"
        raise _any.AnyError(200, "record.rejected", message, result)
    return result


def _own_fields(value: Any) -> Record:
    """Drop what the store adds to a record, so that one just read can be written back."""
    if not isinstance(value, dict):
        raise TypeError(f"a record's fields are a dict, not {type(value).__name__}")
    return {key: item for key, item in value.items() if key not in _STORE_FIELDS}


def _fitting(page: list[Any]) -> Iterator[list[Any]]:
    if len(page) > 1 and len(json.dumps(page, default=str)) > _BODY_BYTES:
        yield from _fitting(page[: len(page) // 2])
        yield from _fitting(page[len(page) // 2 :])
    else:
        yield page


def upsert_record(sc: Any, object_id: str, dataset: str, record_id: str, value: Record) -> Record:
    """Create a record or set these fields of it; its other fields stay. Returns {recordIds}.

    Where the dataset picks ids, pass "" to create. A rejection raises AnyError.
    """
    change = {"type": "$set", "path": "", "value": _own_fields(value)}
    record = {"id": record_id, "upsert": True, "ops": [change]}
    return modify(sc, {"objectId": object_id, "dataset": dataset, "records": [record]})


def modify(sc: Any, body: Record) -> Record:
    """One change: {objectId, dataset, records: [{id, upsert?, ops: [{type, path, value}]}]}.

    Op types: $set, $unset, $inc, $addToSet, $pull. Returns {versionId, changeId, recordIds}.
    A rejected record raises AnyError "record.rejected"; the others are still written.
    """
    if missing := {"objectId", "dataset", "records"} - body.keys():
        raise ValueError(f"the body lacks {sorted(missing)}")
    return accepted(send(sc, "modify", body))


def upsert_records(
    sc: Any, object_id: str, dataset: str, records: Iterable[Record], page_size: int | None = None
) -> Record:
    """Write any number of [{id, fields}]. Returns {created, updated, skipped, rejections}.

    Unchanged records are skipped. Rejections, [{index, id, code, reason}], do not raise:
    check them. The dataset must have `idRule: "user"`.
    """
    size = _PAGE if page_size is None else page_size
    if size < 1:
        raise ValueError("page_size must be at least 1")
    try:
        rows = [{"id": each["id"], "fields": _own_fields(each["fields"])} for each in records]
    except KeyError as missing:
        raise ValueError(f"each record is {{id, fields}}, and one lacks {missing}") from None
    total: Record = {"created": 0, "updated": 0, "skipped": 0, "rejections": [], "pages": []}
    sent = 0
    for start in range(0, len(rows), size):
        for page in _fitting(rows[start : start + size]):
            body = {"objectId": object_id, "dataset": dataset, "records": page, "pageSize": size}
            result = send(sc, "upsert", body)
            for count in ("created", "updated", "skipped"):
                total[count] += result.get(count, 0)
            total["pages"] += result.get("pages") or []
            total["rejections"] += _rejections(result, page, sent)
            sent += len(page)
    if rejected := total["rejections"]:
        # Printed too, so that a cell which ignores the result still shows the loss.
        print(f"upsert_records: {len(rejected)} of {sent} rejected, first {rejected[0]}")
    return total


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
    ids = [record_ids] if isinstance(record_ids, str) else list(record_ids)
    result: Record = {"recordIds": []}
    for page in _fitting(ids) if ids else ():
        body = {"objectId": object_id, "dataset": dataset, "recordIds": page}
        deleted = accepted(send(sc, "delete-records", body))
        result = {**deleted, "recordIds": result["recordIds"] + deleted["recordIds"]}
    return result
