"""Cursors, fencing and feeds, on a real store."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from anyrt.agent_space.space import cursor_records, set_up_agent_space
from anyrt.durable import Coordinator
from anyrt.durable.record_cursors import RecordCursors
from anyrt.feeds.feed import Feed, version
from anyrt.settings import Settings
from anyrt.store import Store
from anyrt.store.coordination import Coordination
from anyrt.wire.embedded import EmbeddedClient
from tests.support.postgres import postgres  # noqa: F401


@pytest.fixture(params=["sqlite", "postgresql"])
async def stores(request, tmp_path):
    """Two devices' connections to one store."""
    url = f"sqlite:///{tmp_path}/store.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").database()
    async with AsyncExitStack() as stack:
        yield [
            await stack.enter_async_context(
                Store.open(url, key_file=tmp_path / "key", device_id=device, create=True)
            )
            for device in "ab"
        ]


async def count_up(coordinator, times):
    while times:
        value = await coordinator.read("n")
        times -= await coordinator.advance("n", value, str(int(value or 0) + 1))


async def test_racing_devices_lose_no_update(stores):
    devices = [Coordinator(Coordination(store.db, "p"), "s") for store in stores]
    await asyncio.gather(*(count_up(device, 5) for device in devices * 3))
    assert await devices[0].read_all("") == {"n": "30"}
    assert await devices[1].advance("n", "30", None)
    assert await devices[0].read("n") is None


async def test_cursors_as_records_are_sound_within_one_daemon(stores):
    agent = await set_up_agent_space(EmbeddedClient(stores[0]), Settings())
    coordinator = Coordinator(RecordCursors(await cursor_records(agent)), agent.space)
    await asyncio.gather(*(count_up(coordinator, 3) for _ in range(3)))
    assert await coordinator.advance("n", "9", None)
    assert await coordinator.read_all("") == {}
    assert await coordinator.advance("n", None, "true")


async def test_a_leader_that_wakes_after_a_takeover_is_fenced_out(stores):
    old, new = (Coordination(store.db, device) for store, device in zip(stores, "ab", strict=True))
    _, before = await old.leases()
    assert await old.lead(before)
    assert await Coordinator(old, "s").advance("slot", None, "1", fenced=True)
    _, seen = await new.leases()
    assert await new.lead(seen)

    assert not await Coordinator(old, "s").advance("slot", "1", "2", fenced=True)
    assert not await old.lead(before)
    assert await Coordinator(old, "s").advance("pin", None, "1")
    assert await Coordinator(new, "s").advance("slot", "1", "2", fenced=True)


async def test_a_feed_gives_a_backlog_and_then_another_devices_writes_in_order(stores):
    reader, writer = [await set_up_agent_space(EmbeddedClient(each), Settings()) for each in stores]
    await writer.runs.upsert({"old": {"n": -3}})
    feed = Feed(reader.runs)
    after = version(await feed.newest())
    await writer.runs.upsert({f"r{n}": {"n": n, "keep": n % 3 > 0} for n in range(330)})
    kept = await feed.since(after, {"keep": True})
    assert [record["n"] for record in kept] == [n for n in range(330) if n % 3]
    async with aclosing(feed.follow(after)) as records:
        assert [(await anext(records))["n"] for _ in range(330)] == list(range(330))
        await writer.runs.upsert({"r1": {"edited": True}})
        await writer.runs.delete("r329")
        await writer.runs.upsert({"new": {"keep": True}})
        assert (await anext(records))["id"] == "new"
