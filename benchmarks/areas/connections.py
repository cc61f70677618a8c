"""MCP in both directions beside the SDK alone, and how fast webhooks are taken and run."""

import asyncio
import hmac
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from mcp import Client, StdioServerParameters

from anyrt.traces.reader import Trace, value_of
from benchmarks.harness import Row, async_medians_ms, percentile, seconds
from tests.mcp.support import toml_of
from tests.support.daemon import Daemon, ok
from tests.support.triggers import runs_of
from tests.support.wait import until

SERVER = str(Path(__file__).parents[1] / "baselines" / "mcp_server.py")
SECRET = "a-long-secret-0123456789"
SAMPLES, GAP_S = 300, 0.04
DELIVERIES, SENDERS = 5000, 16
CALLS = """
    def main(args):
        mcp = use("agent:mcp@v1")
        for _ in range(args["n"]):
            assert mcp.call(args["server"], "echo", {"text": "x" * args["size"]})["ok"]
"""


def measure() -> Iterator[Row]:
    async def mcp_rows(daemon: Daemon, url: str) -> list[Row]:
        return [row async for row in _mcp(daemon, url)]

    with (
        subprocess.Popen([sys.executable, SERVER, "http"], stdout=subprocess.PIPE) as baseline,
        tempfile.TemporaryDirectory() as folder,
    ):
        url = f"http://127.0.0.1:{int(baseline.stdout.readline())}/mcp"
        servers = {"stdio": {"command": sys.executable, "args": [SERVER]}, "http": {"url": url}}
        try:
            with Daemon(folder, 'hooks.listen = "127.0.0.1:0"\n' + toml_of(servers)) as daemon:
                yield from asyncio.run(mcp_rows(daemon, url))
                yield from _hooks(daemon)
        finally:
            baseline.kill()


async def _mcp(daemon: Daemon, url: str) -> AsyncIterator[Row]:
    async with (
        Client(StdioServerParameters(command=sys.executable, args=[SERVER])) as on_stdio,
        Client(url) as on_http,
        Client(f"{daemon.control_url}/mcp") as ours,
    ):
        for name, client in [("stdio", on_stdio), ("HTTP", on_http)]:
            yield await _calls(daemon, client, name, size=10, count=300)
            yield await _calls(daemon, client, name, size=200_000, count=20)
        jailed, empty = await async_medians_ms(
            lambda: ours.call_tool("run_python", {"code": "1 + 1"}),
            lambda: on_http.call_tool("empty"),
            repeat=200,
            pause_s=0.02,
        )
    against = "an SDK server's empty tool"
    name = "paced run_python of 1 + 1"
    yield Row(name=name, value=jailed, unit="ms", baseline=empty, against=against, at_most=2)


async def _calls(daemon: Daemon, client: Client, name: str, *, size: int, count: int) -> Row:
    async def directly() -> None:
        for _ in range(count):
            await client.call_tool("echo", {"text": "x" * size})

    args = {"server": name.lower(), "n": count, "size": size}
    ours, theirs = await async_medians_ms(
        lambda: asyncio.to_thread(daemon.value, CALLS, args=args), directly, repeat=7
    )
    return Row(
        name=f"a program's MCP call over {name}, {size:,} characters each way",
        value=ours / count,
        unit="ms",
        baseline=theirs / count,
        against="the SDK's client",
        at_most=1.3,
    )


def _hooks(daemon: Daemon) -> Iterator[Row]:
    daemon.deploy({"first@v1": "def main(args):\n    return now()\n"})
    ok(daemon.control.put("/secrets/local.key.hook", json={"value": SECRET}))
    spec = {"verify": "github", "secret": "local.key.hook"}
    record = {"id": "hook", "kind": "webhook", "spec": spec, "program": "first@v1"}
    ok(daemon.control.post("/triggers", json=record))
    body = json.dumps({"action": "opened", "words": [str(n * n) for n in range(800)]}).encode()
    signature = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()

    def send(numbers: range, gap_s: float = 0) -> list[float]:
        sent, address = [], daemon.printed["hooks"].removeprefix("http://")
        with closing(http.client.HTTPConnection(address)) as connection:
            for number in numbers:
                time.sleep(gap_s)
                sent.append(time.time())
                headers = {"x-hub-signature-256": signature, "x-github-delivery": str(number)}
                connection.request("POST", "/hooks/hook", body, headers)
                assert json.load(connection.getresponse())["repeated"] is False
        return sent

    sent = send(range(SAMPLES), GAP_S)
    runs = until(lambda: len(found := runs_of(daemon, "hook")) == SAMPLES and found)
    began = sorted(
        value_of(Trace.of(daemon.traces, run["runId"]).survey()[0].ending.value) for run in runs
    )
    late = [(end - start) * 1000 for start, end in zip(sent, began, strict=True)]
    name = f"a webhook of {len(body) // 1000} KB to the program's first line"
    yield Row(name=f"{name}, p50", value=statistics.median(late), unit="ms")
    yield Row(name=f"{name}, p99", value=percentile(late, 99), unit="ms", at_most=20)
    shares = [range(SAMPLES + n, SAMPLES + DELIVERIES, SENDERS) for n in range(SENDERS)]
    with ThreadPoolExecutor(SENDERS) as pool:
        rate = DELIVERIES / seconds(lambda: list(pool.map(send, shares)))
    name = f"such deliveries accepted from {SENDERS} senders, while their runs go on"
    yield Row(name=name, value=rate, unit="/s", at_least=1000)
