"""Write `agent_runs` rows behind the runs, many at a time when runs end faster than writes."""

import asyncio
import itertools

import structlog

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.spaces.client import InProcess, is_outage
from anyrt.spaces.dataset import Dataset
from anyrt.traces.index import Index

log = structlog.get_logger()

MAX_BACKLOG = 10_000  # rows kept through a store outage
_ROWS_PER_WRITE = 200
_PATIENCE_S = 5
_GATHER_S = 0.003  # lets the reply to the run's caller go first, and rows share a write


class Summaries:
    """A run is retired from the index once its row is written, so a crash loses no row."""

    def __init__(self, dataset: Dataset, index: Index) -> None:
        self._dataset, self._index = dataset, index
        self._backlog: dict[str, Object] = {}
        self._untried: set[str] = set()
        self._tried = asyncio.Condition()
        self._task: asyncio.Task[None] | None = None
        self._failing = False
        transport = dataset.client.transport
        self.readers_wait = isinstance(transport, InProcess)  # so a run's caller need not
        if isinstance(transport, InProcess):
            transport.pending[dataset.collection.encode()] = self.settled

    def add(self, run_id: str, row: Object) -> None:
        if len(self._backlog) >= MAX_BACKLOG:
            self._index.retire(run_id)
            return
        self._backlog[run_id] = row
        if not self._failing:  # nobody is kept waiting for a store that is down
            self._untried.add(run_id)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._write_backlog(), name="summaries")

    async def settled(self) -> None:
        """Return once the rows added so far are in the store, or it has failed to take them."""
        if awaited := self._untried.copy():
            async with self._tried:
                await self._tried.wait_for(lambda: awaited.isdisjoint(self._untried))

    async def close(self) -> None:
        await self.settled()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _write_backlog(self) -> None:
        while self._backlog:
            await asyncio.sleep(_GATHER_S)
            rows = dict(itertools.islice(self._backlog.items(), _ROWS_PER_WRITE))
            self._failing = not await self._write(rows)
            for run_id in () if self._failing else rows:
                del self._backlog[run_id]
                self._index.retire(run_id)
            self._untried = set() if self._failing else self._untried - rows.keys()
            async with self._tried:
                self._tried.notify_all()
            if self._failing:
                await asyncio.sleep(1)

    async def _write(self, rows: dict[str, Object]) -> bool:
        """False if it is worth trying again."""
        try:
            async with asyncio.timeout(_PATIENCE_S):
                await self._dataset.upsert(rows)
        except (WireError, TimeoutError) as error:
            if not self._failing:
                log.warning("run.summaries_not_written", runs=len(rows), error=repr(error))
            return not (isinstance(error, TimeoutError) or is_outage(error))
        return True
