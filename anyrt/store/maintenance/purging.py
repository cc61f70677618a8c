"""Removing records and leaving no tombstones, which the wire cannot do."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from anyrt.protocol.values import Object, encode
from anyrt.store.bodies import parse
from anyrt.store.data.records import Session, Slot, version_id
from anyrt.store.engines.db import PAUSE_S, Database, Tx
from anyrt.store.queries.query import Query, QueryBody, Selection
from anyrt.store.sql.filters import parse_filter

STEP_RECORDS = 200


async def purge(db: Database, session: Callable[[Tx], Session], slot: Slot, which: Object) -> int:
    """Remove the records and tombstones that match a filter; return how many went.

    They are found beside the writers, and removed in short steps. One that is written in
    between stays.
    """
    body = parse(encode({"filter": which}), QueryBody, bad_date="filter.invalid")
    query = Query(parse_filter(body.filter), limit=db.limits.purge_page, deleted=True)

    def find(after: int, tx: Tx) -> tuple[int, list[int]]:
        later = parse_filter({"_ver.id": {"$gt": version_id(after)}})
        page, reading = replace(query, conditions=later + query.conditions), session(tx)
        return reading.seq, [row[0] for row in Selection(reading, slot, page).rows("r.ver")]

    def remove(vers: Sequence[int], seen: int, tx: Tx) -> int:
        return session(tx).remove(slot, vers, unless_after=seen)

    removed = after = 0
    while True:
        seen, found = await db.read(partial(find, after))
        for start in range(0, len(found), STEP_RECORDS):
            step = partial(remove, found[start : start + STEP_RECORDS], seen)
            removed += await db.write(step, durable=False)
            await asyncio.sleep(PAUSE_S)
        if len(found) < db.limits.purge_page:
            return removed
        after = found[-1]
