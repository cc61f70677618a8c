"""Bring a durable run's trace and blobs to this device, wherever the run is made.

A trace that this device has not written itself is copied to a folder apart. So nothing here touches
the files of a run that is under way on this device, or that wakes on it meanwhile.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

from anyrt.run_queue import blobs, entries, files
from anyrt.run_queue.entries import Entry, State
from anyrt.run_queue.files import SPILLS, TRACE
from anyrt.run_queue.queue import RunQueue
from anyrt.store.engines.db import Tx, Unavailable
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import (
    COPIES,
    RUN_ID,
    RunFiles,
    is_being_written,
    open_private,
    size_of,
    write_all,
)
from anyrt.traces.reader import NotBegun, Page, Trace, UnknownRun
from anyrt.traces.records import TraceError

_POLL_S = 0.25


class _Tail(NamedTuple):
    start: int
    data: bytes


async def fetch_trace(queue: RunQueue, traces: Path, run_id: str) -> Trace:
    """The run's trace as it is now, with its blobs. A later call fetches only what is new.

    Raises `NotBegun`, another `TraceError`, or `Unavailable` if there is nothing here to show.
    """
    own, copy = RunFiles(traces, run_id), RunFiles(traces / COPIES, run_id)
    if not RUN_ID.fullmatch(run_id) or is_being_written(own.trace):
        return Trace.of(traces, run_id)
    try:
        entry, hashes = await queue.read(_find, run_id)
        if entry and entry.saved not in (0, size_of(own.trace)):
            await _update(queue, entry, copy)
        await Blobs(traces, partial(blobs.download, queue)).fetch(hashes)
    except Unavailable:
        with suppress(UnknownRun):
            return Trace.fullest(traces, run_id)
        raise
    except OSError as error:
        raise TraceError(f"cannot copy the trace of {run_id} to {traces}: {error}") from error
    if entry is None:
        return Trace.fullest(traces, run_id)
    if not (entry.saved or size_of(own.trace)) and entry.state != "ended":
        raise NotBegun(f"{run_id} is queued, and has no trace yet")
    is_copied = entry.saved != size_of(own.trace) and size_of(copy.trace) > 0
    trace = Trace.of(traces / COPIES if is_copied else traces, run_id)
    trace.known_state = state_of(entry)
    return trace


async def follow_trace(
    queue: RunQueue, traces: Path, run_id: str, offset: int = 0
) -> AsyncIterator[tuple[Trace, Page]]:
    """Pages as they are written on any device, until the run ends or nothing will go on with it."""
    while True:
        entry = await queue.read(entries.find, run_id)  # first, so that the last records are read
        with suppress(NotBegun):
            trace = await fetch_trace(queue, traces, run_id)
            async for page in trace.follow(offset):
                offset = page.next
                yield trace, page
        if entry is None or entry.state == "ended":
            return
        await asyncio.sleep(_POLL_S)


def newest(tx: Tx, program: str, limit: int | None) -> list[Entry]:
    """The last runs in each state, of the programs whose names hold that text."""
    sql = (
        f"SELECT {entries.COLUMNS} FROM runs WHERE state = :state"
        " AND (:program = '' OR replace(program, :program, '') <> program)"
        f" ORDER BY created_at DESC LIMIT {limit or tx.dialect.unlimited}"
    )
    found = (tx.rows(sql, {"state": state, "program": program}) for state in get_args(State))
    return [entries.entry_of(row) for rows in found for row in rows]


def state_of(entry: Entry) -> str:
    """What to call the run, if its trace has no last record."""
    names = {"held": "queued", "running": "in-flight", "stopping": "waiting", "ended": "incomplete"}
    return names.get(entry.state, entry.state)


def _find(tx: Tx, run_id: str) -> tuple[Entry | None, list[str]]:
    entry = entries.find(tx, run_id)
    return entry, blobs.held_by(tx, run_id) if entry else []


async def _update(queue: RunQueue, entry: Entry, copy: RunFiles) -> None:
    paths = {SPILLS: copy.spills, TRACE: copy.trace}  # a record comes after what it refers to
    while (have := {name: size_of(path) for name, path in paths.items()})[TRACE] != entry.saved:
        tails = await queue.db.read(partial(_tails, run_id=entry.id, have=have))
        if not tails or await asyncio.to_thread(_extend, paths, have, tails):
            break
    if entry.ended_at:  # which is what a summary shows
        with suppress(FileNotFoundError):
            os.utime(copy.trace, (entry.ended_at, entry.ended_at))


def _tails(tx: Tx, run_id: str, have: dict[str, int]) -> dict[str, _Tail]:
    """What follows each copy. That is all, if the database has lost commits that the copy saw."""
    parts = "FROM run_files WHERE run = ? AND name = ?"
    tails = {}
    for name, size in have.items():
        last = f"SELECT start + length(data) {parts} AND start < ? ORDER BY start DESC LIMIT 1"
        start = size if tx.value(last, (run_id, name, size)) == size else 0
        if data := files.read(tx, run_id, name, start):
            tails[name] = _Tail(start, data)
    return tails


def _extend(paths: dict[str, str], have: dict[str, int], tails: dict[str, _Tail]) -> bool:
    """False if another reader has changed the copy meanwhile."""
    for name, (start, data) in tails.items():
        fd = open_private(paths[name], os.O_WRONLY | os.O_APPEND)
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            if os.fstat(fd).st_size != have[name]:
                return False
            os.ftruncate(fd, start)
            write_all(fd, data)
        finally:
            os.close(fd)
    return True
