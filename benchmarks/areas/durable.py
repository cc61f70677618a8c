"""Durable runs beside DBOS, on each engine: steps, whole runs, parking, waking and more devices."""

import asyncio
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import psycopg

from anyrt.store import Store
from anyrt.store.data.schema import queue_columns
from anyrt.store.engines.db import Tx
from benchmarks.harness import Row, percentile, seconds
from tests.support.daemon import Daemon, ok
from tests.support.postgres import Postgres, find_binaries
from tests.support.processes import cpu_seconds, descendants, memory_mb
from tests.support.wait import until

TURNS, STEPS, RUNS, CALLERS = 5, 400, 200, 4
PARKED, REALLY_PARKED = 100_000, 1_000
JOBS, SLOW_S = 192, 0.5
DBOS_APP = Path(__file__).parents[1] / "baselines" / "dbos_app.py"

WRITES = """
import time

def main(args):
    url = effect("runtime.get", {"key": "any.base_url"})["value"] + args["path"]
    start = time.time()
    for n in range(args["steps"]):
        records = [{"id": f"{args['name']}.{n}", "fields": {"n": n}}]
        assert http.post(url, json=args["at"] | {"records": records}).json()["created"]
    return time.time() - start
"""
SLEEPS = """
import time

def main(args):
    for _ in range(args["effects"]):
        time.time()
    due = time.time() + args["seconds"]
    time.sleep(args["seconds"])
    return time.time() - due
"""
POSTS = """
def main(args):
    http.post(args["url"], json={}).raise_for_status()
"""


@dataclass
class Engine:
    name: str
    folder: Path
    server: Postgres | None = None

    def new_database(self) -> str:
        if self.server:
            return self.server.database()
        return f"sqlite:///{tempfile.mkdtemp(dir=self.folder)}/store.db"

    def daemon(self, url: str, toml: str = "", folder: str = "") -> Daemon:
        store = f'store.url = "{url}"\nstore.key_file = "{self.folder}/key"\n'
        return Daemon(folder or tempfile.mkdtemp(dir=self.folder), store + toml)


def measure() -> Iterator[Row]:
    with engines() as all_engines:
        for engine in all_engines:
            for part in (beside_dbos, parking, waking, more_devices, cost_of_a_run):
                for row in part(engine):
                    yield replace(row, name=f"{engine.name}: {row.name}")


@contextmanager
def engines() -> Iterator[list[Engine]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        found = [Engine("SQLite", folder)]
        if binaries := find_binaries():
            server = stack.enter_context(Postgres(binaries, fsync=True))
            found.append(Engine("PostgreSQL", folder, server))
        yield found


def beside_dbos(engine: Engine) -> Iterator[Row]:
    urls = {"DBOS": engine.new_database()}
    if not engine.server:  # DBOS leaves SQLite with its rollback journal, which syncs more often
        urls["DBOS, with its file switched to WAL"] = url = engine.new_database()
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as file:
            file.execute("PRAGMA journal_mode = WAL")
    with engine.daemon(engine.new_database()) as daemon, ExitStack() as stack:
        others = {name: stack.enter_context(_dbos(url)) for name, url in urls.items()}
        writes = _writes(daemon)
        steps = _rates(
            STEPS,
            lambda: _run_each(daemon, WRITES, writes(1, STEPS))[0],
            *(partial(ask, f"steps {STEPS}") for ask in others.values()),
        )
        runs = _rates(
            RUNS,
            lambda: seconds(partial(_run_each, daemon, WRITES, writes(RUNS, 3))),
            *(partial(_faster_workflows, ask) for ask in others.values()),
        )
    targets = (1, 1) if engine.server else (4, 5)
    names = "durable store writes in one run", "runs of three such writes"
    baselines = "empty steps", "workflows of three"
    for name, (ours, *theirs), what, target in zip(
        names, (steps, runs), baselines, targets, strict=True
    ):
        for other, rate in zip(others, theirs, strict=True):
            yield Row(
                name=name,
                value=ours,
                unit="/s",
                baseline=rate,
                against=f"{what} of {other}",
                at_least=target if other == "DBOS" else None,
            )


def parking(engine: Engine) -> Iterator[Row]:
    """Some are parked for real. The rest are copies of one's rows, which saves ten minutes."""
    url, month = engine.new_database(), {"effects": 0, "seconds": 30 * 86400}
    empty_url, folders = engine.new_database(), [tempfile.mkdtemp(dir=engine.folder) for _ in "ab"]
    with engine.daemon(url, folder=folders[0]) as daemon:

        def park(total: int) -> tuple[float, int]:
            _submit(daemon, SLEEPS, [month] * REALLY_PARKED)
            waiting = "SELECT count(*) FROM runs WHERE state = 'waiting'"
            until(lambda: _in_database(engine, url, lambda tx: tx.value(waiting)) == total)
            return _settled(daemon)

        (warm_mb, _), (then_mb, _) = park(REALLY_PARKED), park(2 * REALLY_PARKED)
        daemon.stop()
    each = (then_mb - warm_mb) * 1024 / REALLY_PARKED
    yield Row(name="daemon memory for each run that it parks", value=each, unit="KB", at_most=1)
    _in_database(engine, url, partial(_copy_a_run, PARKED - 2 * REALLY_PARKED))
    engine.daemon(empty_url, folder=folders[1]).stop()
    samples: list[list[tuple[float, float, int]]] = [[], []]
    for _ in range(3):
        for each_url, folder, found in zip((url, empty_url), folders, samples, strict=True):
            start = time.perf_counter()
            with engine.daemon(each_url, folder=folder) as daemon:
                _run_each(daemon, SLEEPS, [{"effects": 0, "seconds": 0}])
                found.append((time.perf_counter() - start, *_settled(daemon)))
                daemon.stop()
    full, empty = ([*map(statistics.median, zip(*found, strict=True))] for found in samples)
    many = f"{PARKED:,} parked runs"
    boot = f"boot to a first durable run's end, {many}"
    yield Row(name=boot, value=full[0], unit="s", baseline=empty[0], against="none", at_most=2)
    each = (full[1] - empty[1]) * 1024 / PARKED
    yield Row(name=f"daemon memory for each of {many}", value=each, unit="KB", at_most=1)
    yield Row(name=f"more processes for {many}", value=full[2] - empty[2], unit="", at_most=0)


def waking(engine: Engine) -> Iterator[Row]:
    with engine.daemon(engine.new_database()) as daemon:
        for effects in (0, 1000):
            sleeps = [{"effects": effects, "seconds": 3 + n / 10} for n in range(30)]
            late_ms = [late * 1000 for late in _results(daemon, _submit(daemon, SLEEPS, sleeps))]
            name = f"due to next line of a parked run, {effects:,} effects to replay"
            yield Row(name=name, value=statistics.median(late_ms), unit="ms", at_most=50)
            yield Row(name=f"{name}, p90", value=percentile(late_ms, 90), unit="ms")


def more_devices(engine: Engine) -> Iterator[Row]:
    """All jobs are sent to the first device."""
    url, rates = engine.new_database(), []
    with _slow_server() as host, ExitStack() as stack:
        toml = f'http.allow = ["{host}"]\nlimits.concurrentRuns = 8\n'
        first = stack.enter_context(engine.daemon(url, toml))
        for more in (0, 2):
            for _ in range(more):
                stack.enter_context(engine.daemon(url, toml))
            jobs = [{"url": f"http://{host}/"}] * JOBS
            start = time.perf_counter()
            _results(first, _submit(first, POSTS, jobs))
            rates.append(JOBS / (time.perf_counter() - start))
    name = f"jobs that wait {SLOW_S} s for a server, three devices"
    yield Row(name=name, value=rates[1], unit="/s", baseline=rates[0], against="one", at_least=2.7)


def cost_of_a_run(engine: Engine) -> Iterator[Row]:
    if not (server := engine.server):
        return
    url, count = engine.new_database(), 5 * RUNS
    counters = (
        "SELECT xact_commit + xact_rollback, pg_current_wal_lsn() - '0/0', pg_database_size(datid)"
        " FROM pg_stat_database WHERE datname = current_database()"
    )

    def spent() -> list[float]:
        time.sleep(1)  # a connection reports its counts at most once a second, and as it closes
        with psycopg.connect(url) as connection:
            row = connection.execute(counters).fetchone() or ()
        family = [server.pid, *descendants(server.pid)]
        return [*map(float, row), sum(cpu_seconds(pid, ended_children=True) for pid in family)]

    with engine.daemon(url) as daemon:
        writes = _writes(daemon)
        before = spent()
        _run_each(daemon, WRITES, writes(count, 3))
        daemon.stop()
    figures = [
        ("transactions", "", 1),
        ("log", "KB", 1e-3),
        ("disk", "KB", 1e-3),
        ("CPU", "ms", 1e3),
    ]
    for (name, unit, scale), old, new in zip(figures, before, spent(), strict=True):
        value = (new - old) * scale / count
        yield Row(name=f"the server's {name} for a run of three writes", value=value, unit=unit)


def _rates(count: int, *works: Callable[[], float]) -> list[float]:
    """Each of `works` gives the seconds that `count` of something took. The first turn warms up."""
    turns = [[work() for work in works] for _ in range(TURNS + 1)][1:]
    return [count / statistics.median(times) for times in zip(*turns, strict=True)]


@contextmanager
def _dbos(url: str) -> Iterator[Callable[[str], float]]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, DBOS_APP, url], stdin=pipe, stdout=pipe, text=True
    ) as process:

        def ask(line: str) -> float:
            assert process.stdout
            print(line, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield ask


def _faster_workflows(ask: Callable[[str], float]) -> float:
    return min(ask(f"runs {RUNS} {threads}") for threads in (1, CALLERS))


def _writes(daemon: Daemon) -> Callable[[int, int], list[Any]]:
    """Gives a function for the args of so many runs of `WRITES`, of so many steps each."""

    def post(path: str, body: Any) -> Any:
        return ok(daemon.store.post(daemon.base + path, json=body))

    kind = post("/types", {"xKey": "steps"})["typeId"]
    dataset = {"key": "steps", "idRule": "user", "dynamic": True}
    post(f"/types/{kind}/parts", {"key": "steps", "datasets": [dataset]})
    at = {"objectId": post("/objects", {"type": kind})["objectId"], "dataset": f"{kind}_steps"}
    common = {"path": f"{daemon.base}/upsert", "at": at}
    return lambda runs, steps: [
        common | {"steps": steps, "name": f"{time.time_ns()}.{n}"} for n in range(runs)
    ]


def _by_callers(
    daemon: Daemon, work: Callable[[HTTPConnection, Any], Any], items: list[Any]
) -> list[Any]:
    """Each caller has a connection, and takes its share of the items one after another."""

    def caller(share: int) -> None:
        with closing(HTTPConnection(daemon.control_url.removeprefix("http://"))) as connection:
            results[share::CALLERS] = [work(connection, item) for item in items[share::CALLERS]]

    results = list(items)
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(caller, range(CALLERS)))
    return results


def _start(source: str, connection: HTTPConnection, args: Any) -> Any:
    body = json.dumps({"source": source, "args": args, "wait": False})
    connection.request("POST", "/run", body.encode())
    return json.load(connection.getresponse())["traceRef"]


def _value(connection: HTTPConnection, run_id: str) -> Any:
    connection.request("GET", f"/runs/{run_id}/result?waitS=60")
    envelope = json.load(connection.getresponse())
    assert envelope.get("status") == "ok", envelope
    return envelope["value"]


def _submit(daemon: Daemon, source: str, all_args: list[Any]) -> list[str]:
    return _by_callers(daemon, partial(_start, source), all_args)


def _results(daemon: Daemon, run_ids: list[str]) -> list[Any]:
    return _by_callers(daemon, _value, run_ids)


def _run_each(daemon: Daemon, source: str, all_args: list[Any]) -> list[Any]:
    return _by_callers(daemon, lambda to, args: _value(to, _start(source, to, args)), all_args)


def _settled(daemon: Daemon) -> tuple[float, int]:
    """The daemon's own memory in MB, and its processes, once it is idle."""
    time.sleep(1)
    return memory_mb(daemon.process.pid, "Anonymous"), len(descendants(daemon.process.pid))


def _in_database(engine: Engine, url: str, fn: Callable[[Tx], Any]) -> Any:
    async def run() -> Any:
        key = engine.folder / "key"
        async with Store.open(url, key_file=key, device_id="bench", create=False) as store:
            return await store.db.write(fn, exclusive=False)

    return asyncio.run(run())


def _copy_a_run(copies: int, tx: Tx) -> None:
    tx.lift_timeouts()
    run = tx.value("SELECT min(id) FROM runs")
    numbers = f"WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < {copies})"
    for table, key in (("runs", "id"), ("run_files", "run")):
        names = list(queue_columns()[table])
        values = [f"{name} || n" if name in (key, "root") else name for name in names]
        copied = f"SELECT {', '.join(values)} FROM {table}, c WHERE {key} = ?"
        tx.execute(f"{numbers} INSERT INTO {table} ({', '.join(names)}) {copied}", (run,))


@contextmanager
def _slow_server() -> Iterator[str]:
    class Slow(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            time.sleep(SLOW_S)
            self.send_response_only(204)
            self.end_headers()

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
