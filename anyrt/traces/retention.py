"""Remove traces by age and by total size, with the blobs that only they needed.

Summaries stay, and so does every trace that is being written or waits for a resume.
"""

import asyncio
import os
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import structlog

from anyrt.settings.model import Traces
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import REFS, RUN_ID, RunFiles, names_in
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
    blobs: frozenset[str]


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
    blobs = _stats(folder)
    runs = sorted(_runs(traces))
    needed = {
        trace.run.id
        for trace in index.unfinished()
        if trace.run.origin in RESUMABLE or trace.state() == "in-flight"
    }
    holders = Counter(name for run in runs for name in run.blobs)
    size = sum(run.size for run in runs) + sum(blobs[n].st_size for n in holders.keys() & blobs)
    expired = _expired(index, runs, policy, now)
    # Once over the cap, go a tenth below it, so that the next sweep is not due at once.
    cap = policy.max_total_mb << 20
    target = cap * 0.9 if size > cap else cap
    for run in sorted(runs, key=lambda run: run.run_id not in expired):
        if run.run_id in needed or not (run.run_id in expired or size > target):
            continue
        files = RunFiles(traces, run.run_id)
        for path in (files.trace, files.spills, files.refs, files.live):
            Path(path).unlink(missing_ok=True)
        holders.subtract(run.blobs)
        size -= run.size + sum(blobs[n].st_size for n in run.blobs if n in blobs and not holders[n])
    _remove_unused((folder / name for name in blobs if not holders[name]), now)
    return size


def _expired(index: Index, runs: Collection[Kept], policy: Traces, now: float) -> set[str]:
    shorter, longer = sorted((policy.retain_conversations, policy.retain_jobs))
    between = {run.run_id for run in runs if shorter < now - run.written_at <= longer}
    chats = {trace.run.id for trace in index.kept(between) if trace.run.origin == "chat"}
    sooner = chats if policy.retain_conversations < policy.retain_jobs else between - chats
    return sooner | {run.run_id for run in runs if now - run.written_at > longer}


def _stats(folder: Path) -> dict[str, os.stat_result]:
    found = {}
    for name in names_in(folder):
        with suppress(FileNotFoundError):
            found[name] = os.stat(f"{folder}/{name}")  # noqa: PTH116 - there may be millions
    return found


def _runs(traces: Path) -> Iterable[Kept]:
    files, with_blobs = _stats(traces), set(names_in(traces / REFS))
    for name, stat in files.items():
        run_id = name.removesuffix(".jsonl")
        if run_id != name and RUN_ID.fullmatch(run_id):
            spills = files.get(f"{name}.blobs")
            hashes = (traces / REFS / run_id).read_text().split() if run_id in with_blobs else []
            blobs = frozenset(hash_.removeprefix("sha256:") for hash_ in hashes)
            yield Kept(
                stat.st_mtime, run_id, stat.st_size + (spills.st_size if spills else 0), blobs
            )


def _remove_unused(paths: Iterable[Path], now: float) -> None:
    for path in paths:
        with suppress(FileNotFoundError):
            # Asked again, because a run may have taken the blob up since the sweep began.
            if now - path.stat().st_mtime > BLOB_GRACE_S:
                path.unlink()
