"""Compute, effects, latency and throughput of programs, through `POST /run` of a real daemon."""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from pydantic_monty import Monty

from anyrt.protocol.values import Json
from anyrt.sandbox.seccomp import build_filter
from benchmarks.harness import Row, medians_ms, seconds
from tests.support.daemon import Daemon
from tests.support.processes import descendants, memory_mb

WORKLOADS = sorted((Path(__file__).parent.parent / "workloads").glob("*.py"))
TRIVIAL = "def main(args):\n    return 1"
EFFECTS = 5000
CALLERS = 4
RUNS_PER_CALLER = 300

Post = Callable[[str], Json]


def poster(address: str, path: str = "/run") -> Post:
    """The thinnest client there is, so that its own time hides little."""
    connection = HTTPConnection(address.removeprefix("http://"))

    def post(source: str) -> Json:
        connection.request("POST", path, json.dumps({"source": source, "args": {}}).encode())
        reply = json.loads(connection.getresponse().read())
        if reply.get("status", "ok") != "ok" or reply.get("error"):
            raise RuntimeError(reply)
        return reply.get("value")

    return post


@contextmanager
def monty_server() -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.baselines.monty_server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def on_cpython(source: str) -> Json:
    namespace: dict[str, Json] = {}
    exec(source, namespace)
    return namespace["main"]({})


def on_monty(pool: Monty, source: str, **functions: object) -> Json:
    with pool.checkout(limits={"max_suspensions": 2 * EFFECTS}) as session:
        return session.feed_run(source + "\nmain({})", external_lookup=functions)


def compute(run: Post, pool: Monty) -> Iterator[Row]:
    timings = []
    for path in WORKLOADS:
        source = path.read_text()
        works = [partial(each, source) for each in (run, on_cpython, partial(on_monty, pool))]
        if len({json.dumps(work()) for work in works}) != 1:
            raise RuntimeError(f"{path.name} does not give the same value everywhere")
        timings.append(medians_ms(*works, repeat=7))
        ours, plain, _ = timings[-1]
        yield Row(
            name=path.stem, value=ours, unit="ms", baseline=plain, against="CPython", at_most=1.6
        )
    ours, plain, monty = map(statistics.geometric_mean, zip(*timings, strict=True))
    mean = partial(Row, name="compute, geometric mean", value=ours, unit="ms")
    yield mean(baseline=plain, against="CPython", at_most=1.05)
    yield mean(baseline=monty, against="Monty", at_most=0.5)


def effects(run: Post, pool: Monty) -> Iterator[Row]:
    source = f"def main(args):\n    for _ in range({EFFECTS}):\n        effect('time.now', {{}})"
    reading = {"epoch": 1.5, "offset_s": 0, "tz": None}
    ours, monty = medians_ms(
        lambda: run(source), lambda: on_monty(pool, source, effect=lambda *_: reading), repeat=5
    )
    yield Row(
        name="one recorded effect",
        value=ours * 1000 / EFFECTS,
        unit="µs",
        baseline=monty * 1000 / EFFECTS,
        against="Monty host call",
        at_most=0.2,
    )


def paced(daemon: Daemon) -> Iterator[Row]:
    fresh = (f"def main(args):\n    return {n}" for n in itertools.count())
    spans = "".join(f"@span()\ndef f{n}(a, b=1):\n    return [a, b, {n}]\n" for n in range(100))
    with monty_server() as address:
        run, monty, echo = poster(daemon.control_url), poster(address), poster(address, "/echo")
        same_ms, fresh_ms, large_ms, monty_ms, echo_ms = medians_ms(
            lambda: run(TRIVIAL),
            lambda: run(next(fresh)),
            lambda: run(spans + TRIVIAL),
            lambda: monty(TRIVIAL),
            lambda: echo(TRIVIAL),
            repeat=100,
            pause_s=0.02,
        )
    row = partial(Row, unit="ms", baseline=monty_ms, against="Monty behind Starlette")
    yield row(name="paced trivial run", value=same_ms, at_most=1.5)
    yield row(name="paced trivial run, new source each time", value=fresh_ms, at_most=1.5)
    yield row(name="paced trivial run", value=same_ms, baseline=echo_ms, against="Starlette echo")
    yield row(name="paced run of 100 spans", value=large_ms, baseline=same_ms, against="trivial")


def sustained(daemon: Daemon) -> Iterator[Row]:
    def call_repeatedly(_: int) -> None:
        run = poster(daemon.control_url)
        for _ in range(RUNS_PER_CALLER):
            run(TRIVIAL)

    with ThreadPoolExecutor(CALLERS) as callers:
        took = seconds(lambda: list(callers.map(call_repeatedly, range(CALLERS))))
    command = [sys.executable, "-m", "benchmarks.baselines.bare_fork", build_filter().hex()]
    yield Row(
        name=f"sustained runs, {CALLERS} callers",
        value=CALLERS * RUNS_PER_CALLER / took,
        unit="/s",
        baseline=float(subprocess.check_output(command)),
        against="one process's fork, seccomp, exit and wait",
        at_least=0.7,
    )


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        yield from paced(daemon)
        memory = sum(map(memory_mb, descendants(daemon.process.pid)))
        yield Row(name="template and spares, PSS", value=memory, unit="MB", at_most=70)
        with Monty() as pool:
            yield from effects(poster(daemon.control_url), pool)
            yield from compute(poster(daemon.control_url), pool)
        yield from sustained(daemon)
