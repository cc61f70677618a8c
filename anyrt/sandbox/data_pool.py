"""Workers of the data template, which starts on first need and stops when it has been idle."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

from anyrt.protocol.values import encode
from anyrt.sandbox.library import Library
from anyrt.sandbox.pool import Pool
from anyrt.sandbox.template import Template

_ENTRY = "anyrt.guest.process.data_template"


@dataclass(eq=False)
class _Started:
    catalog: object  # what was installed when it started
    pool: Pool
    leases: int = 0
    stopping: asyncio.TimerHandle | None = None


class DataPool:
    def __init__(self, library: Library) -> None:
        self.idle_s: float = 600
        self._library = library
        self._started: list[_Started] = []  # the last is current
        self._starting = asyncio.Lock()
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def is_up(self) -> bool:
        return bool(self._started or self._closing)

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[Pool]:
        """Raises `Unavailable`."""
        started = await self._current()
        started.leases += 1
        if started.stopping:
            started.stopping.cancel()
        try:
            yield started.pool
        finally:
            started.leases -= 1
            if not started.leases:
                loop = asyncio.get_running_loop()
                started.stopping = loop.call_later(self.idle_s, self._stop, started)

    async def close(self) -> None:
        for started in self._started[:]:
            self._stop(started)
        await asyncio.gather(*self._closing)

    async def _current(self) -> _Started:
        """After an upgrade of a package a new template starts, and the old one ends its runs."""
        async with self._starting:
            catalog = await asyncio.to_thread(self._library.catalog)
            if not (self._started and self._started[-1].catalog is catalog):
                given = encode(await asyncio.to_thread(catalog.preload)).decode()
                pool = Pool(partial(Template.start, _ENTRY, given=given))
                await pool.open()
                self._started.append(_Started(catalog, pool))
            return self._started[-1]

    def _stop(self, started: _Started) -> None:
        if started in self._started:
            self._started.remove(started)
            task = asyncio.create_task(started.pool.close(), name="data template")
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)
