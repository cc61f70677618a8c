"""Keeps the records of `once` triggers that are over from piling up."""

import time
from collections.abc import Iterable
from itertools import accumulate

from anyrt.protocol.values import Object, encode
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import is_number
from anyrt.triggers.stamps import TRIPPED
from anyrt.wire.dataset import Dataset

KEPT = 1000  # of those that ended `ok`, and as many of the others
PRUNE_EVERY = 100  # records that were spent or deleted
UNIT_BYTES = 2048  # a larger record counts as several, towards both
TOMBSTONES_KEPT_S = 3600
_BATCH = 200


def is_over(record: Object) -> bool:
    """A once that has fired, or that was stopped as part of a loop."""
    ended = record.get("spentAt") is not None or record.get("lastStatus") == TRIPPED
    return ended and record.get("enabled") is False and _has_time(record)


def weight(record: Object) -> int:
    return 1 + len(encode(record)) // UNIT_BYTES


def surplus(records: Iterable[Object]) -> list[Object]:
    """Those that are over, but for the ones that ran last."""
    over = sorted(filter(is_over, records), key=_ran_at, reverse=True)
    done = [record for record in over if record.get("lastStatus") == "ok"]
    failed = [record for record in over if record.get("lastStatus") != "ok"]
    return [
        record
        for records in (done, failed)
        for record, newer in zip(records, accumulate(map(weight, records), initial=0), strict=False)
        if newer >= KEPT
    ]


async def prune(triggers: Dataset, records: list[Object]) -> None:
    """Each record's keeper then removes its cursor."""
    old = surplus(records)
    for start in range(0, len(old), _BATCH):
        batch = old[start : start + _BATCH]
        # One that has just been given a new time stays.
        times = [row["spec"].get("at") for row in batch]
        unchanged = {"enabled": False, "spec.at": {"$in": times}}
        await triggers.purge({"id": {"$in": [row["id"] for row in batch]}, **unchanged})
    if triggers.client.store is not None:
        # The tombstone of an id that is in use again keeps a second record from taking it.
        reused = [name for row in records if (name := trigger_id_of(row["id"])) != row["id"]]
        before = {"$date": int(time.time() - TOMBSTONES_KEPT_S) * 1000}
        await triggers.purge({"_deletedAt": {"$lt": before}, "id": {"$nin": reused}})


def _has_time(record: Object) -> bool:
    spec = record.get("spec")
    return isinstance(spec, dict) and "at" in spec


def _ran_at(record: Object) -> float:
    ran_at = record.get("lastRunAt")
    return ran_at if is_number(ran_at) else 0
