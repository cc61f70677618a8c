"""What confinement and the check of permissions add to an effect."""

import asyncio
import tempfile
import timeit
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from anyrt.effects.base import Call, Scope
from anyrt.permissions.grants import Grants
from anyrt.runs.chain.permits import confining, permitted
from anyrt.traces.blobs import Blobs
from benchmarks.harness import Row, medians_ms
from tests.support.daemon import Daemon
from tests.support.web import Web

CALLS, REQUESTS = 100_000, 200
GET = """
    def main(args):
        if args["confined"]:
            subcell("", "nothing")
        for _ in range(args["n"]):
            assert http.get(args["url"]).status == 200
"""


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield _trusted(Path(folder))
        yield _granted(Path(folder))


def _trusted(folder: Path) -> Row:
    """Both stages around an effect that does nothing, less that effect."""
    scope = Scope(run_id="run_0", blobs=Blobs(folder))
    context = SimpleNamespace(
        run=SimpleNamespace(scope=scope, request=SimpleNamespace(origin="api", context={})),
        recorder=SimpleNamespace(totals=SimpleNamespace(confined=None), write=None),
        services=SimpleNamespace(grants=Grants()),
    )

    async def nothing(call: Call) -> None:
        pass

    async def repeat(perform) -> None:
        call = Call({}, scope, "time.now")
        for _ in range(CALLS):
            await perform(call)

    bare, staged = (
        min(timeit.repeat(lambda each=each: asyncio.run(repeat(each)), number=1))
        for each in (nothing, confining(context, permitted(context, nothing)))
    )
    added = (staged - bare) / CALLS * 1e6
    return Row(name="added to an effect of a trusted run", value=added, unit="µs", at_most=2)


def _granted(folder: Path) -> Row:
    with Web() as web, Daemon(folder, f'permissions = {{}}\nhttp.allow = ["{web.host}"]') as daemon:
        daemon.control.post("/grants", json={"rule": f"read {web.host}", "program": "get@v1"})

        def run(confined: bool) -> None:
            args = {"confined": confined, "n": REQUESTS, "url": f"{web.url}/ok"}
            daemon.value(GET, program="get@v1", args=args)

        confined, trusted = medians_ms(lambda: run(True), lambda: run(False), repeat=5)
    return Row(
        name="a confined run's GET to a granted host on loopback",
        value=confined / REQUESTS,
        unit="ms",
        baseline=trusted / REQUESTS,
        against="a trusted run's",
    )
