"""Writing fields that depend on what a record says at that moment."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from anyrt.protocol.values import Object
from anyrt.wire.client import read_reply, route, wire_body
from anyrt.wire.dataset import Dataset

if TYPE_CHECKING:
    from anyrt.store.engines.db import Tx


class Amended(NamedTuple):
    record: Object  # as it was
    stamp: Object


async def amend(
    dataset: Dataset, ids: Iterable[str], stamp_of: Callable[[Object], Object]
) -> list[Amended]:
    """Write `stamp_of(record)`, which must be pure, on each of `ids` that exists.

    On the embedded store that is one transaction. The `any` wire has no conditional write, so
    there an edit of a stamped field can be lost in the moment between the read and the write.
    """
    base, wanted = route("spaces", dataset.space), list(ids)
    address = {"objectId": dataset.object_id, "dataset": dataset.collection}
    query = address | {"filter": {"id": {"$in": wanted}}}

    def decide(found: Object) -> tuple[list[Amended], Object | None]:
        amended = [Amended(record, stamp_of(record)) for record in found.get("records") or ()]
        rows = [{"id": record["id"], "fields": stamp} for record, stamp in amended if stamp]
        return amended, address | {"records": rows} if rows else None

    if (store := dataset.client.store) is None:
        amended, upsert = decide(await dataset.client.post(f"{base}/query", query))
        if upsert:
            await dataset.client.post(f"{base}/upsert", upsert)
        return amended

    from anyrt.store.coordination import as_wire

    def transaction(tx: "Tx") -> list[Amended]:
        found = read_reply(store.call(tx, "POST", f"{base}/query", wire_body(query)))
        amended, upsert = decide(found)
        if upsert:
            store.call(tx, "POST", f"{base}/upsert", wire_body(upsert))
        return amended

    return await as_wire(store.db.write(transaction, quick=len(wanted) == 1))
