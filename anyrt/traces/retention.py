"""Remove traces by age and by total size, with the blobs that only they needed.

Summaries stay, and so does every trace that is being written or waits for a resume.
"""

import asyncio
import os
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from anyrt.settings.model import Traces
from anyrt.traces.blobs import HASH, Blobs
from anyrt.traces.files import LIVE, RUN_ID, RunFiles, names_in
from anyrt.traces.index import Index
from anyrt.traces.records import RESUMABLE

log = structlog.get_logger()

LOOK_EVERY_S = 60
SWEEP_EVERY_S = 3600
BLOB_GRACE_S = 600  # a blob is stored a moment before a record names it


class Kept(NamedTuple):
    """A run's files."""

    written_at: float
    run_id: str
    size: int
    blobs: tuple[str, ...]


async def serve(traces: Path, policy: Traces) -> None:
    """Sweep hourly, and sooner if the disk has grown by more than there was room for."""
    due = full_at = 0.0
    while True:
        await asyncio.sleep(LOOK_EVERY_S)
        try:
            if time.monotonic() >= due or shutil.disk_usage(traces).used > full_at:
                size = await asyncio.to_thread(sweep, traces, policy, now=time.time())
                due = time.monotonic() + SWEEP_EVERY_S
                full_at = shutil.disk_usage(traces).used + (policy.max_total_mb << 20) - size
        except FileNotFoundError:
            pass  # nothing has run yet
        except OSError as error:
            log.warning("traces.not_swept", error=str(error))


def sweep(traces: Path, policy: Traces, *, now: float) -> int:
    """Return the bytes that are left."""
    index, folder = Index(traces), Blobs(traces).folder
    blobs = {name: _size(stat) for name, stat in _stats(folder)}
    runs = sorted(_runs(traces))
    needed = {
        trace.run.id
        for trace in index.unfinished()
        if trace.run.origin in RESUMABLE or trace.state() == "in-flight"
    }
    holders = Counter(name for run in runs for name in run.blobs)
    size = sum(run.size for run in runs) + sum(blobs[n] for n in holders.keys() & blobs)
    expired = _expired(index, runs, policy, now)
    # Once over the cap, go a tenth below it, so that the next sweep is not due at once.
    cap = policy.max_total_mb << 20
    target = cap * 0.9 if size > cap else cap
    for run in sorted(runs, key=lambda run: run.run_id not in expired):
        if run.run_id in needed or not (run.run_id in expired or size > target):
            continue
        _remove(RunFiles(traces, run.run_id))
        holders.subtract(run.blobs)
        size -= run.size + sum(blobs[n] for n in run.blobs if n in blobs and not holders[n])
    _remove_unused((folder / name for name in blobs if not holders[name]), now)
    return size


def _expired(index: Index, runs: Collection[Kept], policy: Traces, now: float) -> set[str]:
    shorter, longer = sorted((policy.retain_conversations, policy.retain_jobs))
    between = {run.run_id for run in runs if shorter < now - run.written_at <= longer}
    chats = {trace.run.id for trace in index.kept(between) if trace.run.origin == "chat"}
    sooner = chats if policy.retain_conversations < policy.retain_jobs else between - chats
    return sooner | {run.run_id for run in runs if now - run.written_at > longer}


def _stats(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """One at a time, since there may be millions."""
    if folder.is_dir():
        with os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    yield entry.name, entry.stat()


def _size(stat: os.stat_result) -> int:
    """Most traces are smaller than the block that they take."""
    return max(stat.st_size, stat.st_blocks * 512)


def _runs(traces: Path) -> Iterator[Kept]:
    """What is left of a trace that was deleted by hand is removed on the way."""
    beside: Counter[str] = Counter(dict.fromkeys(names_in(traces / LIVE), 0))
    plain = []
    for name, stat in _stats(traces):
        run_id, _, suffix = name.partition(".")
        if suffix == "jsonl":
            plain.append(Kept(stat.st_mtime, run_id, _size(stat), ()))
        elif suffix in ("jsonl.blobs", "jsonl.refs"):
            beside[run_id] += _size(stat)
    for run_id in filter(RUN_ID.fullmatch, beside):
        if not Path((files := RunFiles(traces, run_id)).trace).exists():
            _remove(files)
    for run in plain:
        if RUN_ID.fullmatch(run.run_id):
            size = beside[run.run_id]
            yield run._replace(size=run.size + size, blobs=_held(traces, run)) if size else run


def _held(traces: Path, run: Kept) -> tuple[str, ...]:
    refs = Path(RunFiles(traces, run.run_id).refs)
    try:
        return tuple(set(HASH.findall(refs.read_text(errors="replace"))))
    except FileNotFoundError:
        return ()


def _remove(files: RunFiles) -> None:
    for path in (files.trace, files.spills, files.refs, files.live):
        Path(path).unlink(missing_ok=True)


def _remove_unused(paths: Iterable[Path], now: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            # Asked again, because a run may have taken the blob up since the sweep began.
            if now - path.stat().st_mtime > BLOB_GRACE_S:
                path.unlink()
