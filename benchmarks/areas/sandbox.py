"""Compute, effects, latency and throughput of programs, through `POST /run` of a real daemon."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from subprocess import PIPE

from anyrt.guest.process.memory import COLLECTOR_THRESHOLDS, GLIBC_TUNABLES
from anyrt.protocol.values import Json
from anyrt.sandbox.seccomp import build_filter
from benchmarks.harness import Row, medians_ms, seconds
from tests.support.daemon import Daemon
from tests.support.processes import descendants, memory_mb

WORKLOADS = sorted((Path(__file__).parent.parent / "workloads").glob("*.py"))
TRIVIAL = "def main(args):\n    return 1"
TUNED = "CPython with a worker's settings"
EFFECTS = 3000
PAUSE_S = 0.02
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
def baseline(name: str, *args: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-m", f"benchmarks.baselines.{name}", *map(str, args)]
    env = os.environ | variables
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=env) as process:
        try:
            yield process
        finally:
            process.terminate()


def on_cpython(python: subprocess.Popen[str], source: str) -> Json:
    print(json.dumps(source), file=python.stdin, flush=True)
    return json.loads(python.stdout.readline())


def compute(run: Post, plain: Post, tuned: Post, monty: Post) -> Iterator[Row]:
    """`tuned` has a worker's collector and `malloc` settings, so its rows show what fuel costs."""
    timings = []
    for path in WORKLOADS:
        works = [partial(each, path.read_text()) for each in (run, plain, tuned, monty)]
        if len({json.dumps(work()) for work in works}) != 1:
            raise RuntimeError(f"{path.name} does not give the same value everywhere")
        timings.append(medians_ms(*works, repeat=15, pause_s=PAUSE_S))
        ours, plain_ms, tuned_ms, _ = timings[-1]
        row = partial(Row, name=path.stem, value=ours, unit="ms")
        yield row(baseline=plain_ms, against="CPython", at_most=1.6)
        yield row(baseline=tuned_ms, against=TUNED)
    ours, plain_ms, tuned_ms, monty_ms = map(statistics.geometric_mean, zip(*timings, strict=True))
    mean = partial(Row, name="compute, geometric mean", value=ours, unit="ms")
    yield mean(baseline=plain_ms, against="CPython", at_most=1.05)
    yield mean(baseline=tuned_ms, against=TUNED)
    yield mean(baseline=monty_ms, against="Monty behind Starlette", at_most=0.5)


def effects(run: Post, monty: Post) -> Iterator[Row]:
    source = f"def main(args):\n    for _ in range({EFFECTS}):\n        effect('time.now', {{}})"

    def each_us() -> list[float]:
        timings = medians_ms(lambda: run(source), lambda: monty(source), repeat=15)
        return [ms * 1000 / EFFECTS for ms in timings]

    ours, theirs = each_us()
    with baseline("ping_pong") as pair:
        bare = float(pair.stdout.readline())
    row = partial(Row, name="one recorded effect", value=ours, unit="µs")
    yield row(baseline=theirs, against="host call of Monty behind Starlette", at_most=0.2)
    yield row(baseline=bare, against="empty round trip over a socket pair")
    with ExitStack() as stack:
        for _ in os.sched_getaffinity(0):
            stack.enter_context(baseline("busy_loop"))
        ours, theirs = each_us()
    yield row(
        name="one recorded effect, every core busy",
        value=ours,
        baseline=theirs,
        against="host call of Monty behind Starlette",
    )


def paced(run: Post, monty: Post, echo: Post) -> Iterator[Row]:
    fresh = (f"def main(args):\n    return {n}" for n in itertools.count())
    spans = "".join(f"@span()\ndef f{n}(a, b=1):\n    return [a, b, {n}]\n" for n in range(100))
    same_ms, fresh_ms, large_ms, monty_ms, echo_ms = medians_ms(
        lambda: run(TRIVIAL),
        lambda: run(next(fresh)),
        lambda: run(spans + TRIVIAL),
        lambda: monty(TRIVIAL),
        lambda: echo(TRIVIAL),
        repeat=100,
        pause_s=PAUSE_S,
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
    with baseline("bare_fork", build_filter().hex()) as forker:
        bare = float(forker.stdout.readline())
    yield Row(
        name=f"sustained runs, {CALLERS} callers",
        value=CALLERS * RUNS_PER_CALLER / took,
        unit="/s",
        baseline=bare,
        against="one process's fork, seccomp, exit and wait",
        at_least=0.7,
    )


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(folder) as daemon,
        baseline("plain_python") as python,
        baseline("plain_python", *COLLECTOR_THRESHOLDS, GLIBC_TUNABLES=GLIBC_TUNABLES) as tuned,
        baseline("monty_server") as server,
    ):
        ours, theirs = daemon.control_url, f"127.0.0.1:{int(server.stdout.readline())}"
        yield from paced(poster(ours), poster(theirs), poster(theirs, "/echo"))
        memory = sum(map(memory_mb, descendants(daemon.process.pid)))
        yield Row(name="template and spares, PSS", value=memory, unit="MB", at_most=70)
        yield from effects(poster(ours), poster(theirs))
        on_plain, on_tuned = partial(on_cpython, python), partial(on_cpython, tuned)
        yield from compute(poster(ours), on_plain, on_tuned, poster(theirs))
        yield from sustained(daemon)
