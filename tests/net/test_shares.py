"""What some runs ask of the network holds up no others, and takes only so much memory."""

import asyncio
import threading
import tracemalloc
from contextlib import asynccontextmanager
from dataclasses import replace

from anyrt.effects.base import Call
from tests.support.wait import eventually


@asynccontextmanager
async def waiting(http, urls, origin):
    scope, perform = replace(http.scope, origin=origin), http.effects["http.get"].perform
    tasks = [asyncio.create_task(perform(Call({"url": url}, scope))) for url in urls]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_runs_that_wait_on_hanging_servers_hold_up_no_other_origin(http, web, other):
    http.scope.origin = "chat"
    async with waiting(http, [f"{web.url}/hang", f"{other.url}/hang"] * 130, "trigger"):
        await eventually(lambda: len(web.seen + other.seen) == 256)
        assert (await http("get", f"{web.url}/ok", timeout=10))["body"] == "ok"


async def test_one_hanging_server_holds_up_no_other(http, web, other):
    async with waiting(http, [f"{web.url}/hang"] * 256, http.scope.origin):
        await eventually(lambda: len(web.seen) >= 128)
        assert (await http("get", f"{other.url}/ok", timeout=10))["body"] == "ok"


async def test_replies_that_arrive_together_wait_on_disk(http, web):
    async def size_of_one():
        return len((await http("get", f"{web.url}/halfway?size={size}"))["body"])

    size, count = 4 * 2**20, 40
    await size_of_one()
    web.gate = threading.Barrier(count)
    tracemalloc.start()
    try:
        sizes = await asyncio.gather(*(size_of_one() for _ in range(count)))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sizes == [size] * count
    assert peak < size * count / 2
    assert not list(http.scope.blobs.folder.iterdir())
