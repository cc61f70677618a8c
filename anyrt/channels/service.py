"""Keeps the tasks of channels and targets running on the active device, as their secrets say.

With nothing set up it is one subscription, and the rest of this package is never imported.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import aclosing
from functools import partial
from typing import NoReturn

from anyrt.agent_space.keys import HOST_REFS
from anyrt.durable import Device
from anyrt.protocol.retry import retry, warn_once
from anyrt.settings import Settings

Job = Callable[[], Awaitable[None]]

_OURS = {"$or": [{"id": {"$gt": start, "$lt": f"{start}~"}} for start in HOST_REFS]}
_RESTART_S = 5


class Channels:
    def __init__(self, device: Device, settings: Settings) -> None:
        self._device, self._settings = device, settings
        self._changed = asyncio.Event()

    async def serve(self) -> NoReturn:
        persist = partial(retry, errors=Exception, on_error=warn_once("channel.stalled"))
        running: dict[Hashable, asyncio.Task[None]] = {}
        self._device.election.watch(self._changed.set)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(persist(self._follow_secrets), name="channel secrets")
            while True:
                await self._changed.wait()
                self._changed.clear()
                wanted = await persist(self._wanted)
                if ending := [running.pop(key) for key in running.keys() - wanted.keys()]:
                    for task in ending:
                        task.cancel()
                    await asyncio.wait(ending)
                for key in wanted.keys() - running.keys():
                    running[key] = tasks.create_task(_keep(wanted[key]), name="channel")

    async def _follow_secrets(self) -> None:
        async with aclosing(self._device.agent.secrets.subscribe(filter=_OURS)) as frames:
            async for _ in frames:
                self._changed.set()

    async def _wanted(self) -> Mapping[Hashable, Job]:
        device, is_set = self._device, {"$and": [_OURS, {"status": "set"}]}
        if not (device.election.active and await device.agent.secrets.query(filter=is_set)):
            return {}
        from anyrt.channels.jobs import jobs

        return await jobs(device, self._settings)


async def _keep(job: Job) -> None:
    """Whatever a messenger sends, and in an outage of the store, the daemon goes on."""
    warn = warn_once("channel.stalled")
    await retry(job, Exception, delays_s=itertools.repeat(_RESTART_S), on_error=warn)
