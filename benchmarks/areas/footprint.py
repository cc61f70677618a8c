"""Memory of all the daemon's processes, idle and after many runs. It takes several minutes."""

import http.client
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Row
from tests.support.daemon import Daemon
from tests.support.processes import descendants, memory_mb
from tests.support.provider import Provider

CALLERS = 4


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider() as provider,
        Daemon(folder, provider.toml()) as daemon,
    ):
        yield Row(name="Idle PSS after boot", value=_idle_mb(daemon), unit="MB", at_most=150)
        daemon.ask("Hello")
        yield Row(name="After a conversation", value=_idle_mb(daemon), unit="MB", at_most=150)
        _run(daemon, range(20_000))
        warm = _idle_mb(daemon)
        _run(daemon, range(20_000, 100_000))
        yield Row(
            name="After 100,000 runs, each of a new source",
            value=_idle_mb(daemon),
            unit="MB",
            baseline=warm,
            against="after 20,000",
            at_most=1.1,
        )


def _idle_mb(daemon: Daemon) -> float:
    time.sleep(2)
    pid = daemon.process.pid
    return sum(map(memory_mb, [pid, *descendants(pid)]))


def _run(daemon: Daemon, numbers: range) -> None:
    def caller(share: int) -> None:
        connection = http.client.HTTPConnection(daemon.control_url.removeprefix("http://"))
        for number in numbers[share::CALLERS]:
            source = f"def main(args):\n    return {number}\n"
            connection.request("POST", "/run", json.dumps({"source": source}).encode())
            assert json.load(connection.getresponse())["value"] == number
        connection.close()

    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(caller, range(CALLERS)))
