"""Keeps the owner and the status of trigger records current.

It works in the background and in batches, so that no run waits for it.
"""

import asyncio
from collections.abc import Mapping
from functools import partial
from itertools import islice

from anyrt.durable import Device
from anyrt.durable.claims import Role
from anyrt.election.ownership import runs_here
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.triggers.dispatcher import TriggerDispatcher
from anyrt.triggers.model import fields_of
from anyrt.triggers.progress import Progress
from anyrt.triggers.status import health_fields, owner_fields

BATCH = 50
GAP_S = 0.02


class Upkeep:
    def __init__(self, device: Device, dispatchers: Mapping[str, TriggerDispatcher]) -> None:
        self._device = device
        self._dispatchers = dispatchers
        self._outdated: dict[str, None] = {}  # record ids, in order
        self._due = asyncio.Event()

    def review(self, dispatcher: TriggerDispatcher) -> None:
        record, is_owner = dispatcher.record, dispatcher.role is Role.OWNER
        if record and is_owner and (owner_fields(record, dispatcher.me) or _health(dispatcher)):
            self._outdated[dispatcher.id] = None
            self._due.set()

    async def serve(self) -> None:
        warn = warn_once("triggers.waiting_for_store")
        while True:
            await self._due.wait()
            self._due.clear()
            while batch := list(islice(self._outdated, BATCH)):
                for record_id in batch:
                    del self._outdated[record_id]
                await retry(partial(self._write, batch), WireError, on_error=warn)
                await asyncio.sleep(GAP_S)

    async def _write(self, batch: list[str]) -> None:
        dispatchers = filter(None, map(self._dispatchers.get, batch))
        planned = {each.id: (each.record or {}, _health(each)) for each in dispatchers}
        me, active = self._device.election.device_id, self._device.election.active

        def fields_for(record: Object) -> Object:
            seen, health = planned[record["id"]]
            if not runs_here(record, me, active=active):
                return {}
            # A record that has changed is on its way to its dispatcher, and is reviewed again.
            unchanged = fields_of(record) == fields_of(seen)
            return (health if unchanged else {}) | owner_fields(record, me)

        await self._device.agent.triggers.update(planned, fields_for)


def _health(dispatcher: TriggerDispatcher) -> Object:
    """Nothing while the dispatcher is at work: what it has found is not final."""
    if dispatcher.record is None or dispatcher.task:
        return {}
    progress = Progress() if dispatcher.stale else dispatcher.cursor.value
    return health_fields(dispatcher.record, dispatcher.trigger, dispatcher.problem, progress)
