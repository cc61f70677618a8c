"""Apply `[traces]` to what the run queue's database keeps: rows, traces and blobs."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from anyrt.run_queue import RunQueue, pruning
from anyrt.run_queue.blobs import FRESH_S
from anyrt.run_queue.pruning import Place
from anyrt.settings.model import Traces
from anyrt.store.engines.sqlite import Sqlite
from anyrt.traces.blobs import HASH, Blobs
from anyrt.traces.files import RunFiles

# Which of these blobs the store's records refer to, by their hex digits.
Named = Callable[[Collection[str]], Awaitable[Collection[str]]]


class QueuePruner:
    """Its methods raise `Unavailable`."""

    def __init__(self, queue: RunQueue, traces: Path, policy: Traces, named: Named) -> None:
        self._queue, self._traces, self._policy, self._named = queue, traces, policy, named
        # SQLite's file is on the same machine as the traces folder, and need not repeat that.
        self._is_local = isinstance(queue.db, Sqlite)
        self._compacted_to = Place()
        self._unfinished_blobs: set[str] = set()  # at the last pruning

    async def needed(self, run_ids: Collection[str]) -> list[str]:
        return await self._queue.db.read(partial(pruning.needed, run_ids=list(run_ids)))

    async def compact(self) -> None:
        """Drop the journal of each ended run whose files are safely on this disk."""
        queue = self._queue
        while self._is_local and (
            page := await queue.db.read(
                partial(pruning.journaled, space=queue.space, after=self._compacted_to)
            )
        ):
            safe = await asyncio.to_thread(self._sync_runs, page)
            await self._write(partial(pruning.drop_journals, run_ids=safe))
            self._compacted_to = page[-1][0]

    async def prune(self, now: float) -> None:
        full_at = await self._full_at()
        chats = max(now - self._policy.retain_conversations, full_at)
        jobs = max(now - self._policy.retain_jobs, full_at)
        while await self._prune_runs(chats, jobs, now):
            pass
        await self._prune_blobs(now - 2 * FRESH_S)

    async def _full_at(self) -> float:
        """The time since which the ended runs take up `max_total_mb`; 0 if they take less."""
        queue, room, place = self._queue, self._policy.max_total_mb << 20, Place(math.inf)
        while page := await queue.db.read(
            partial(pruning.sizes_before, space=queue.space, before=place)
        ):
            for place, size in page:
                if (room := room - size) < 0:
                    return math.nextafter(place.ended_at, math.inf)
        return 0

    async def _prune_runs(self, chats_before: float, jobs_before: float, now: float) -> bool:
        """Whether children went, so that their parents may go in another round."""
        expired = partial(
            pruning.expired,
            space=self._queue.space,
            chats_before=chats_before,
            jobs_before=jobs_before,
            now=now,
        )
        after, children_went = Place(), False
        while page := await self._queue.db.read(partial(expired, after=after)):
            kept = [run.place.id for run in page if run.keeps_row]
            gone = [run.place.id for run in page if not run.keeps_row]
            await self._write(partial(pruning.drop_journals, run_ids=kept))
            await self._write(partial(pruning.drop_runs, run_ids=gone))
            after = page[-1].place
            children_went |= any(run.is_child and not run.keeps_row for run in page)
        return children_went

    async def _prune_blobs(self, before: float) -> None:
        db = self._queue.db
        hashes = await db.read(partial(pruning.unused_blobs, before=before))
        here = await asyncio.to_thread(self._sync_blobs, hashes) if self._is_local else set()
        unnamed = {hash_.removeprefix("sha256:") for hash_ in {*hashes} - here}
        for _ in range(2):  # a ref may move from one record to another during a look
            unnamed.difference_update(await self._named(unnamed))
        unfinished = await db.read(pruning.unfinished_blobs)
        abandoned, self._unfinished_blobs = unfinished & self._unfinished_blobs, unfinished
        for hash_ in {*here, *abandoned, *(f"sha256:{digest}" for digest in unnamed)}:
            await self._write(partial(pruning.drop_blob, hash_=hash_, before=before))

    async def _write(self, change: Callable[..., None]) -> None:
        await self._queue.commit(change, durable=False, quick=False)

    def _sync_runs(self, runs: list[tuple[Place, int]]) -> list[str]:
        """Those whose whole traces are on the disk, with their blobs, when it returns."""
        synced = []
        for (_, run_id), length in runs:
            files = RunFiles(self._traces, run_id)
            with suppress(OSError):
                if Path(files.trace).stat().st_size == length:
                    _sync(filter(os.path.exists, (files.trace, files.spills, files.refs)))
                    with suppress(FileNotFoundError):
                        refs = Path(files.refs).read_text(errors="replace")
                        self._sync_blobs(found[0] for found in HASH.finditer(refs))
                    synced.append(run_id)
        if synced:
            _sync([self._traces])
        return synced

    def _sync_blobs(self, hashes: Iterable[str]) -> set[str]:
        """Those that are on the disk when it returns."""
        blobs, synced = Blobs(self._traces), set()
        for hash_ in hashes:
            with suppress(KeyError, FileNotFoundError):
                _sync([blobs.path(hash_)])
                synced.add(hash_)
        if synced:
            _sync([blobs.folder])
        return synced


def _sync(paths: Iterable[str | Path]) -> None:
    for path in paths:
        fd = os.open(path, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)
