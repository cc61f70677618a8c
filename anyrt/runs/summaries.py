"""Put each run's summary in the local index and in `agent_runs`.

Rows are written behind the runs, many at a time when runs end faster than writes.
"""

import asyncio
import itertools
from contextlib import suppress

import msgspec
import structlog

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.traces.index import Index, summaries_of
from anyrt.traces.totals import Summary
from anyrt.wire.client import is_outage
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

_ROWS_PER_WRITE = 200
_PATIENCE_S = 5
_RETRY_S = 1
_GATHER_S = 0.003  # lets the reply to the run's caller go first, and rows share a write


def row_of(summary: Summary) -> Object:
    row: Object = msgspec.to_builtins(summary)
    del row["origin"], row["fuelUsed"]
    return row


class Summaries:
    """A run is retired from the index once its summary is in both places, so none is lost."""

    def __init__(self, dataset: Dataset, index: Index, device: str, most_held: int) -> None:
        self._dataset, self._index, self._device = dataset, index, device
        self._most_held = most_held
        self._backlog: dict[str, Object] = {}
        self._unindexed: dict[str, Summary] = {}
        self._overflowed = False
        self._tried = asyncio.Condition()
        self._task: asyncio.Task[None] | None = None
        self._failing = False  # nobody is kept waiting for a store that is down
        self.readers_wait = dataset.hold_queries(self.settled)  # so a run's caller need not

    def add(self, summary: Summary, row: Object) -> None:
        if max(len(self._backlog), len(self._unindexed)) >= self._most_held:
            self._overflowed = True
            return
        self._backlog[summary.run_id] = row
        self._unindexed[summary.run_id] = summary  # until then, readers find it by its trace
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._catch_up(), name="summaries")

    async def settled(self) -> None:
        """Return once the rows added so far are in the store, or it has failed to take them."""
        if last := next(reversed(self._backlog), None):  # they are written in order
            async with self._tried:
                await self._tried.wait_for(lambda: self._failing or last not in self._backlog)

    async def close(self) -> None:
        await self.settled()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _catch_up(self) -> None:
        while self._backlog or self._unindexed or self._overflowed:
            await asyncio.sleep(_GATHER_S)
            self._index_the_rest()
            if self._backlog:
                await self._write_some()
            elif self._unindexed:
                await asyncio.sleep(_RETRY_S)
            elif self._overflowed:
                self._overflowed = False
                unretired = summaries_of(self._index.unretired())
                ended = (row for row in unretired if row.device == self._device and row.ended_at)
                left = itertools.islice(ended, self._most_held + 1)
                for summary in await asyncio.to_thread(list, left):
                    self.add(summary, row_of(summary))

    def _index_the_rest(self) -> None:
        with suppress(OSError):
            for run_id, summary in list(self._unindexed.items()):
                self._index.add(summary)
                del self._unindexed[run_id]
                if run_id not in self._backlog:
                    self._index.retire(run_id)

    async def _write_some(self) -> None:
        rows = dict(itertools.islice(self._backlog.items(), _ROWS_PER_WRITE))
        self._failing = not await self._write(rows)
        for run_id in () if self._failing else rows:
            del self._backlog[run_id]
            if run_id not in self._unindexed:
                self._index.retire(run_id)
        async with self._tried:
            self._tried.notify_all()
        if self._failing:
            await asyncio.sleep(_RETRY_S)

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
