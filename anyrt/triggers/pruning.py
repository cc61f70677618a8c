"""Keeps the records of `once` triggers that are over from piling up."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from itertools import accumulate

import structlog

from anyrt.agent_space.space import AgentSpace
from anyrt.durable import Device
from anyrt.protocol.values import Object, encode
from anyrt.protocol.wire import WireError
from anyrt.triggers.dispatcher import TriggerDispatcher
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import is_number
from anyrt.triggers.status import TRIPPED

log = structlog.get_logger()

KEPT = 1000  # of those that ended `ok`, and as many of the others
PRUNE_EVERY = 100  # records that were over or deleted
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


class Pruning:
    def __init__(self, device: Device, dispatchers: Mapping[str, TriggerDispatcher]) -> None:
        self._device = device
        self._dispatchers = dispatchers
        self._ended = 0  # the weight of the records that were over or deleted since the last round
        self._due = asyncio.Event()

    def note(self, before: Object | None, record: Object | None) -> None:
        if record is None or (is_over(record) and not (before and is_over(before))):
            self._ended += weight(record) if record else 1
            if self._ended >= PRUNE_EVERY:
                self._due.set()

    async def serve(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            self._ended = 0
            try:
                if self._device.election.active:
                    records = [each.record for each in self._dispatchers.values() if each.record]
                    await _prune(self._device.agent, records)
            except WireError as error:  # the next round does it
                log.warning("triggers.not_pruned", error=str(error))


async def _prune(agent: AgentSpace, records: list[Object]) -> None:
    """Each record's dispatcher then removes its cursor."""
    triggers, old = agent.triggers, surplus(records)
    for start in range(0, len(old), _BATCH):
        batch = old[start : start + _BATCH]
        # One that has just been given a new time stays.
        times = [row["spec"].get("at") for row in batch]
        unchanged = {"enabled": False, "spec.at": {"$in": times}}
        await triggers.purge({"id": {"$in": [row["id"] for row in batch]}, **unchanged})
    if agent.can.purge:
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
