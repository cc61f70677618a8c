"""Keep a durable run's trace in the database, which is what a crash cannot take.

The run writes its trace to files, as any run does. The journal copies what they have gained: before
each change that the run makes, and a moment after any other record. So the database always has a
beginning of the trace that shows every change, and from that any device can go on.
"""

import asyncio
import math
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from anyrt.protocol.errors import AnyrtError
from anyrt.run_queue import blobs, files
from anyrt.run_queue.files import SPILLS, TRACE
from anyrt.run_queue.queue import RunQueue
from anyrt.store.engines.db import Tx
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import RunFiles, append, creating, open_private

SOON_S = 0.25
TRUSTED_S = 1.0  # after a save, no other device takes the run: a lease lasts twice as long
STALLED_S = 2.0  # a save that takes longer has met an outage
_QUICK_BYTES = 2**16
_REFS = "refs"


class Journal:
    """One device's hold on one run. `save` raises `TakenOver` once another device has the run."""

    def __init__(self, queue: RunQueue, traces: Path, run_id: str, token: str) -> None:
        self.queue, self.run_id, self.token = queue, run_id, token
        self._blobs, self._files = Blobs(traces), RunFiles(traces, run_id)
        self._paths = {
            TRACE: self._files.trace,
            SPILLS: self._files.spills,
            _REFS: self._files.refs,
        }
        self._saved = dict.fromkeys(self._paths, 0)  # bytes of each
        self._on_disk = 0  # bytes of the trace that the database has had to sync
        self._checked_at = time.monotonic()  # when the token was last known to be good
        self._saving = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._background: set[asyncio.Task[None]] = set()

    @property
    def is_stale(self) -> bool:
        """Whether so long has passed since the last save that another device may have the run."""
        return time.monotonic() > self._checked_at + TRUSTED_S

    async def save(self, *, durable: bool = False) -> None:
        """It waits out an outage. Unless `durable`, the next durable commit syncs it."""
        async with self._saving:
            await self.queue.persist(partial(self._save, durable))

    async def has_met_outage(self, since: float) -> bool:
        """Whether the database has failed after that monotonic time, or takes no write now."""
        if self.queue.failed_at < since:
            try:
                async with asyncio.timeout(STALLED_S):
                    await self.save()
            except (TimeoutError, AnyrtError):
                return True
        return self.queue.failed_at >= since

    def save_soon(self, *, at_once: bool) -> None:
        if self._timer is None or at_once:
            self._cancel_timer()
            delay_s = 0 if at_once else SOON_S
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._save_in_background)

    def close(self) -> None:
        self._cancel_timer()
        for task in self._background:
            task.cancel()

    async def restore(self, *, ran_here_last: bool) -> None:
        """Make the files what the database has. Raises `OSError`.

        If the run was last on this device, they may have more, which is kept.
        """
        saved, hashes = await self.queue.read(self._read)
        for hash_ in hashes:
            await blobs.download(self.queue, self._blobs, hash_)
        write = partial(self._write, saved, hashes, keep_more=ran_here_last)
        if len(saved[TRACE]) > 16 * _QUICK_BYTES:
            await asyncio.to_thread(write)
        else:
            write()
        self._saved |= {name: len(data) for name, data in saved.items()}

    def discard(self) -> None:
        """Remove the files, which may hold records that the run's true trace does not."""
        for path in (self._files.live, *self._paths.values()):
            Path(path).unlink(missing_ok=True)

    async def _save(self, durable: bool) -> None:
        while True:
            began, starts = time.monotonic(), self._saved
            tails = {name: _tail(path, starts[name]) for name, path in self._paths.items()}
            unsynced = durable and self._on_disk < starts[TRACE]
            if not (tails[TRACE] or unsynced or self.is_stale):
                return
            ends = {name: starts[name] + len(tail) for name, tail in tails.items()}
            hashes = tails.pop(_REFS).decode(errors="replace").split()
            await blobs.upload(self.queue, self._blobs, hashes)
            write = partial(self._append, starts, tails, hashes)
            quick = sum(map(len, tails.values())) < _QUICK_BYTES
            if await self.queue.commit(write, durable=durable, quick=quick):
                self._saved, self._checked_at = ends, began
                self._on_disk = ends[TRACE] if durable else self._on_disk
                return
            # A commit's reply was lost, or the database lost commits that were not durable.
            lengths = await self.queue.read(files.lengths, self.run_id)
            self._saved = {name: lengths.get(name, 0) for name in self._paths}
            self._on_disk, self._checked_at = 0, -math.inf

    def _append(
        self, starts: dict[str, int], tails: dict[str, bytes], hashes: list[str], tx: Tx
    ) -> bool:
        if appended := files.append(tx, self.run_id, self.token, starts, tails):
            blobs.hold(tx, self.run_id, hashes)
        return appended

    def _read(self, tx: Tx) -> tuple[dict[str, bytes], list[str]]:
        saved = {name: files.read(tx, self.run_id, name) for name in (TRACE, SPILLS)}
        return saved, blobs.held_by(tx, self.run_id)

    def _write(self, saved: dict[str, bytes], hashes: list[str], *, keep_more: bool) -> None:
        here = {name: _tail(self._paths[name], 0) for name in saved}
        # A power cut can leave a file short, or with holes.
        if not all(
            here[name] == data
            or (keep_more and here[name].startswith(data) and b"\0" not in here[name])
            for name, data in saved.items()
        ):
            self.discard()
            for name, data in saved.items():
                if data:
                    with open(self._paths[name], "wb", opener=open_private) as file:
                        file.write(data)
        if not _has_header(self._files.trace):
            self.discard()
            return
        for hash_ in set(hashes).difference(_tail(self._files.refs, 0).decode().split()):
            append(self._files.refs, hash_.encode())
        with suppress(FileExistsError):
            creating(self._files.live, lambda: os.link(self._files.trace, self._files.live))

    def _save_in_background(self) -> None:
        async def save() -> None:
            with suppress(AnyrtError, OSError):  # the run's own next save meets the same
                await self.save()

        self._timer = None
        if len(self._background) < 2:  # or one that has not yet read the files will do
            self._background.add(task := asyncio.create_task(save(), name="journal"))
            task.add_done_callback(self._background.discard)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def _tail(path: str, start: int) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - on every step's path
            file.seek(start)
            return file.readall()
    except FileNotFoundError:
        return b""


def _has_header(trace: str) -> bool:
    """A crash while a trace is being made can leave less."""
    with suppress(FileNotFoundError), Path(trace).open("rb") as file:
        return file.readline().endswith(b"\n")
    return False
