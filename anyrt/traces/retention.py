"""Remove traces by age and by total size, with their summaries and the blobs that nothing needs.

A trace stays while it is being written, waits for a resume or is needed by the run queue. A blob
stays while a trace or a record names it. What the folder holds is listed in a temporary
database, since there may be millions of files.
"""

import asyncio
import fcntl
import math
import os
import re
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from anyrt.settings.model import Traces
from anyrt.traces.blobs import HASH, SET_ASIDE, Blobs
from anyrt.traces.files import COPIES, LIVE, RUN_ID, RunFiles
from anyrt.traces.index import Index, locked
from anyrt.traces.records import RESUMABLE

BLOB_GRACE_S = 600  # a blob is stored a moment before a trace names it
COPY_LIFE_S = 3600  # of a trace that was fetched from the database, since its last use
INDEX_SHARE = 0.1  # of `max_total_mb`, once the folder is over that
_BLOBS_AT_ONCE = 100_000
_RUNS_AT_ONCE = 5000
_DIGEST = re.compile(r"[0-9a-f]{64}")

# Which of these blobs the store's records refer to, or which of these runs the queue needs.
# If it raises, none of them is deleted.
Kept = Callable[[Collection[str]], Collection[str]]
AsyncKept = Callable[[Collection[str]], Awaitable[Collection[str]]]

_TABLES = """
    PRAGMA cache_size = -16384;  -- KiB; most folders then need no room on a disk that may be full
    CREATE TABLE parts (run, at, size);  -- `at` is infinite for a run that must stay
    CREATE TABLE old (run, at, size);
    CREATE TABLE beside (run, size);
    CREATE TABLE holds (blob, run, at);
    CREATE TABLE blobs (blob PRIMARY KEY, at, size) WITHOUT ROWID;
"""
# Runs go oldest first, so a blob is freed with the newest one that holds it.
_SIZES = """
    SELECT run, at, size FROM parts UNION ALL
    SELECT run, max(holds.at), size FROM holds JOIN blobs USING (blob) GROUP BY blob
"""


class Stopped(Exception):
    pass


def summary_life_s(policy: Traces, *, chat: bool) -> float:
    """A trace is found by its summary, so that is never the first to go."""
    return max(policy.retain_summaries, policy.retain_conversations if chat else policy.retain_jobs)


def sweep(
    traces: Path,
    policy: Traces,
    *,
    now: float,
    named: Kept = lambda _: (),
    needed: Kept = lambda _: (),
    stop: threading.Event | None = None,
) -> int:
    """Return the bytes that count towards `max_total_mb`. Raises `Stopped` once `stop` is set."""
    with locked(traces, fcntl.LOCK_EX), closing(sqlite3.connect("")) as db:
        db.executescript(_TABLES)
        return _Sweep(traces, policy, now, named, needed, stop or threading.Event(), db).run()


async def sweep_in_thread(
    traces: Path, policy: Traces, named: AsyncKept, needed: AsyncKept, now: float
) -> int:
    """Raises `OSError`, or what the two questions raise. Cancelling it stops the thread too."""
    loop, stop = asyncio.get_running_loop(), threading.Event()

    async def ask(question: AsyncKept, names: Collection[str]) -> Collection[str]:
        if stop.is_set():
            raise Stopped
        return await question(names)

    def blocking(question: AsyncKept) -> Kept:
        return lambda names: asyncio.run_coroutine_threadsafe(ask(question, names), loop).result()

    try:
        return await asyncio.to_thread(
            sweep,
            traces,
            policy,
            now=now,
            named=blocking(named),
            needed=blocking(needed),
            stop=stop,
        )
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot list the files in a temporary database: {error}") from error
    finally:
        stop.set()


@dataclass
class _Sweep:
    traces: Path
    policy: Traces
    now: float
    named: Kept
    needed: Kept
    stop: threading.Event
    db: sqlite3.Connection

    def __post_init__(self) -> None:
        self._index, self._blobs = Index(self.traces), Blobs(self.traces)
        self._unfinished = {
            trace.run.id
            for trace in self._index.unfinished()
            if trace.run.origin in RESUMABLE or trace.state() == "in-flight"
        }

    def run(self) -> int:
        db, policy = self.db, self.policy
        for staying in (self._young(), self._unexpired()):
            db.executemany("INSERT INTO parts VALUES (?, ?, ?)", staying)
        self._remove_stale_copies()
        for run_id, size in db.execute("SELECT run, sum(size) FROM beside GROUP BY run"):
            self._note_beside(run_id, size)
        for run_id, _ in self._stats(self.traces / LIVE):
            self._written_at(run_id)
        db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", self._stored_blobs())

        chats, jobs = (self.now - summary_life_s(policy, chat=chat) for chat in (True, False))
        with suppress(OSError):  # it takes a copy, for which the steps below may make room
            self._index.prune(chats_before=chats, jobs_before=jobs)
        size, cap = self._size(), policy.max_total_mb << 20
        if size > cap:
            size = self._make_room(cap)
        for batch in self._blobs_where(
            "at < ? AND blob NOT IN (SELECT blob FROM holds)", self.now - BLOB_GRACE_S
        ):
            self._remove_unnamed(batch)
        return size

    def _young(self) -> Iterator[tuple[str, float, int]]:
        """Each trace that is too young to expire, or unfinished. The others are listed as old."""
        shortest = min(self.policy.retain_conversations, self.policy.retain_jobs)
        for name, stat in self._stats(self.traces):
            run_id, _, suffix = name.partition(".")
            if not RUN_ID.fullmatch(run_id):
                continue
            if suffix in ("jsonl.blobs", "jsonl.refs"):
                self.db.execute("INSERT INTO beside VALUES (?, ?)", (run_id, _size(stat)))
            elif suffix != "jsonl":
                continue
            elif run_id in self._unfinished:
                yield run_id, math.inf, _size(stat)
            elif self.now - stat.st_mtime <= shortest:
                yield run_id, stat.st_mtime, _size(stat)
            else:
                row = run_id, stat.st_mtime, _size(stat)
                self.db.execute("INSERT INTO old VALUES (?, ?, ?)", row)

    def _unexpired(self) -> Iterator[tuple[str, float, int]]:
        """Each old trace that stays. The others are removed on the way."""
        chats, jobs = self.policy.retain_conversations, self.policy.retain_jobs
        old = self.db.execute("SELECT run, at, size FROM old")
        while rows := old.fetchmany(_RUNS_AT_ONCE):
            needed = set(self.needed([row[0] for row in rows]))
            for run_id, at, size in rows:
                if run_id in needed:
                    yield run_id, math.inf, size
                elif self.now - at <= max(chats, jobs) and self._is_chat(run_id) == (chats > jobs):
                    yield run_id, at, size
                else:
                    self._remove(run_id)

    def _remove_stale_copies(self) -> None:
        for name, stat in self._stats(self.traces / COPIES):
            if self.now - stat.st_ctime > COPY_LIFE_S:
                (self.traces / COPIES / name).unlink(missing_ok=True)

    def _spare_needed(self) -> None:
        db = self.db
        db.execute("CREATE TABLE needed (run)")
        runs = db.execute("SELECT DISTINCT run FROM parts")
        while batch := [run_id for (run_id,) in runs.fetchmany(_RUNS_AT_ONCE)]:
            db.executemany("INSERT INTO needed VALUES (?)", zip(self.needed(batch)))
        for table in ("parts", "holds"):
            db.execute(f"UPDATE {table} SET at = ? WHERE run IN needed", (math.inf,))

    def _is_chat(self, run_id: str) -> bool:
        return any(trace.run.origin == "chat" for trace in self._index.kept([run_id]))

    def _written_at(self, run_id: str) -> float | None:
        """None if the trace is gone; then what is left of its run is removed too."""
        try:
            at = Path(RunFiles(self.traces, run_id).trace).stat().st_mtime
        except FileNotFoundError:
            if RUN_ID.fullmatch(run_id):
                self._remove(run_id)
            return None
        return math.inf if run_id in self._unfinished else at

    def _note_beside(self, run_id: str, size: int) -> None:
        if (at := self._written_at(run_id)) is None:
            return
        self.db.execute("INSERT INTO parts VALUES (?, ?, ?)", (run_id, at, size))
        with suppress(FileNotFoundError):
            text = Path(RunFiles(self.traces, run_id).refs).read_text(errors="replace")
            rows = ((digest, run_id, at) for digest in HASH.findall(text))
            self.db.executemany("INSERT INTO holds VALUES (?, ?, ?)", rows)

    def _stored_blobs(self) -> Iterator[tuple[str, float, int]]:
        """What a crash left of a write or of a sweep is put right on the way."""
        for name, stat in self._stats(self._blobs.folder):
            if _DIGEST.fullmatch(digest := name.removesuffix(SET_ASIDE)):
                if digest != name:
                    self._blobs.restore(digest)
                yield digest, stat.st_mtime, _size(stat)
            elif _DIGEST.match(name) and self.now - stat.st_mtime > BLOB_GRACE_S:
                (self._blobs.folder / name).unlink(missing_ok=True)

    def _size(self) -> int:
        (size,) = self.db.execute(f"SELECT total(size) FROM ({_SIZES})").fetchone()
        return int(size) + self._index.size()

    def _make_room(self, cap: int) -> int:
        """Go a tenth below the cap, so that the next sweep is not due at once."""
        db = self.db
        for batch in self._blobs_where("blob IN (SELECT blob FROM holds)"):
            # They are the user's data, and removing a trace would not free them.
            db.executemany("DELETE FROM blobs WHERE blob = ?", zip(self.named(batch)))
        with suppress(OSError):
            self._index.prune(most_bytes=int(cap * INDEX_SHARE))
        if (size := self._size()) <= cap:
            return size
        self._spare_needed()
        db.execute("CREATE TABLE removed (run)")
        oldest = f"SELECT run, max(at), sum(size) FROM ({_SIZES}) GROUP BY run ORDER BY 2, 1"
        for run_id, at, freed in db.execute(oldest):
            if size <= cap * 0.9 or at == math.inf:
                break
            self._remove(run_id)
            db.execute("INSERT INTO removed VALUES (?)", (run_id,))
            size -= freed
        db.execute("DELETE FROM holds WHERE run IN removed")
        return size

    def _blobs_where(self, condition: str, *values: float) -> Iterator[list[str]]:
        sql = f"SELECT blob FROM blobs WHERE {condition} AND blob > ? ORDER BY blob LIMIT ?"
        after = ""
        while batch := [row[0] for row in self.db.execute(sql, (*values, after, _BLOBS_AT_ONCE))]:
            yield batch
            after = batch[-1]

    def _remove_unnamed(self, digests: list[str]) -> None:
        """The store is asked again once the blobs are set aside, where any use brings one back.

        So a ref that is written during the first look, or moved between records, is seen.
        """
        if not (unnamed := set(digests).difference(self.named(digests))):
            return
        try:
            for digest in unnamed:
                self._blobs.set_aside(digest)
            for digest in unnamed.difference(self.named(unnamed)):
                self._blobs.discard(digest, unless_used_after=self.now - BLOB_GRACE_S)
        finally:
            for digest in unnamed:
                self._blobs.restore(digest)

    def _stats(self, folder: Path) -> Iterator[tuple[str, os.stat_result]]:
        if folder.is_dir():
            with os.scandir(folder) as entries:
                for entry in entries:
                    if self.stop.is_set():
                        raise Stopped
                    with suppress(FileNotFoundError):
                        yield entry.name, entry.stat()

    def _remove(self, run_id: str) -> None:
        if self.stop.is_set():
            raise Stopped
        files = RunFiles(self.traces, run_id)
        for path in (files.trace, files.spills, files.refs, files.live):
            Path(path).unlink(missing_ok=True)


def _size(stat: os.stat_result) -> int:
    """Most traces are smaller than the block that they take."""
    return max(stat.st_size, stat.st_blocks * 512)
