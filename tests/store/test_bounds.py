"""What callers can make the store hold is bounded in bytes, and those who read get everything."""

import asyncio
import tracemalloc
from contextlib import AsyncExitStack

import pytest

from anyrt.protocol.values import decode
from anyrt.store.limits import Limits
from anyrt.store.routes import processes
from anyrt.wire.dataset import Dataset
from anyrt.wire.embedded import EmbeddedClient
from tests.support.wait import eventually
from tests.support.wire import Wire, with_limits


@pytest.fixture
def held_mb():
    """Gives what Python has allocated since the test began, and still holds."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0] / 2**20
    tracemalloc.stop()


async def subscribe(stack, table, count, **query):
    """Streams with different windows, read as far as their snapshots."""
    takes = []
    for n in range(count):
        takes.append(
            await stack.enter_async_context(table.watch(filter={"m": {"$ne": n}}, **query))
        )
        assert (await takes[-1]())[0] == "snapshot"
    return takes


async def follow(take, view, expected):
    """Apply the ops of each change to `view`, until it has the `expected` texts."""
    while {key: record.get("text") for key, record in view.items()} != expected:
        event, changes = await take()
        assert event == "changes", changes
        for entry in changes[0].get("removed", []):
            del view[entry["id"]]
        for entry in changes[0].get("added", []):
            view[entry["id"]] = entry["doc"]
        for entry in changes[0].get("updated", []):
            for op in entry["ops"]:
                view[entry["id"]][op["path"][0]] = op.get("payload")


async def test_subscribers_that_never_read_cost_little_and_a_reader_misses_nothing(table, held_mb):
    texts = {f"r{n}": f"{n}" + "x" * 300_000 for n in range(20)}
    async with AsyncExitStack() as stack:
        reader, *_ = await subscribe(stack, table, 101)
        reading = asyncio.create_task(follow(reader, {}, texts))
        for key, text in texts.items():
            await table.upsert({key: {"text": text}})
        await reading
        assert held_mb() < 60


@pytest.mark.parametrize("query", [{}, {"sort": ["-n"], "limit": 9}, {"sort": ["n"], "offset": 4}])
@with_limits(backed_up_bytes=0, change_bytes=2000, change_records=5)
async def test_a_reader_that_paused_catches_up_in_steps(store, table, query):
    async def texts():
        return {record["id"]: record["text"] for record in await table.query(**query)}

    await table.upsert({f"r{n}": {"n": n, "text": "a" * 900} for n in range(30)})
    async with table.watch(**query) as first:
        view = {record["id"]: record for record in (await first())[1]["records"]}
        await table.upsert({f"r{n}": {"text": "b" * 900} for n in range(0, 30, 2)})
        await table.delete("r29", "r28", "r27", "r5")
        await store.purge(table.space.id, table.host, table.dataset, {"n": {"$in": [0, 25, 26]}})
        await follow(first, view, await texts())

        await table.upsert({f"s{n}": {"n": 20.5 + n, "text": "c" * 900} for n in range(12)})
        async with table.watch(**query) as second:
            assert (await second())[1]["records"] == await table.query(**query)
            await follow(first, view, await texts())


@pytest.mark.parametrize("query", [{}, {"sort": ["id"], "limit": 5}])
async def test_a_large_record_changes_by_its_fields_and_is_seen_to_be_purged(store, table, query):
    await table.upsert({"a": {"text": "x" * 1000, "same": "y" * 1000, "gone": 1}})
    async with table.watch(**query) as take:
        await take()
        await table.modify("a", ("$set", "text", "z" * 1000), ("$unset", "gone"))
        assert (await take())[1][0]["updated"][0]["ops"] == [
            {"type": "$set", "path": ["text"], "payload": "z" * 1000},
            {"type": "$unset", "path": ["gone"]},
        ]
        await store.purge(table.space.id, table.host, table.dataset, {})
        assert (await take())[1][0]["removed"] == [{"id": "a", "reason": "deleted"}]


@with_limits(window_bytes=50_000)
async def test_past_their_bound_the_largest_windows_are_closed(space, table):
    await table.upsert({f"r{n}": {} for n in range(100)})
    async with AsyncExitStack() as stack:
        (small,) = await subscribe(stack, table, 1, sort=["-_ver.id"], limit=1)
        large = await subscribe(stack, table, 4)
        await table.upsert({"last": {}})
        events = [(await take())[0] for take in (small, *large)]
    assert (events[0], sorted(events[1:])) == ("changes", ["changes"] * 2 + ["closed"] * 2)


@with_limits(queued_bytes=150_000)
async def test_unread_events_are_bounded_across_streams(wire):
    def listen(name):
        return wire.stream("GET", f"/events/subscribe?type={name}")

    async with listen("a") as stalled, listen("b") as later, listen("b") as reader:
        await wire.post("/events", {"type": "a", "scope": "device", "data": "x" * 60_000})
        for _ in range(2):
            await wire.post("/events", {"type": "b", "scope": "device", "data": "x" * 60_000})
            assert (await reader())[0] == "event"
        assert await stalled() == ("closed", {"reason": "overflow"})
        assert (await later())[0] == "event"


@with_limits(small_reply_bytes=2000, reply_bytes=10_000)
async def test_a_reply_has_a_size_limit_that_paging_and_projection_keep_under(space):
    table = await space.new_table(idRule="user", dynamic=True, search={"text": "text"})
    await table.upsert({f"r{n}": {"text": "fern " * 200} for n in range(20)})
    error = decode((await table.space.raw("POST", "/query", table.body())).body)["error"]
    assert error["code"] == "query.too_large"
    assert len(await table.ids(limit=error["details"]["fitting"])) == 9
    assert len(await table.ids(projection={"text": -1})) == 20
    everything = {"query": "fern", "limit": 20, "maxData": -1}
    assert await space.refused("POST", "/search", everything) == "400 query.too_large"
    reply = await table.space.raw("POST", "/query/subscribe", table.body())
    assert [frame.data async for frame in reply.frames] == [b'{"reason":"overflow"}']


async def test_long_names_and_filters_are_not_cached_without_end(table, held_mb):
    for n in range(40):
        await table.query(dataset=f"{n}" + "x" * 500_000, filter={"a": [f"{n}" + "y" * 100_000]})
    await eventually(lambda: held_mb() < 10, 5)


async def test_process_rows_are_limited(wire):
    def forget_all(tx):
        tx.execute("DELETE FROM processes")

    others = [(f"p{n}", "there", n, 2e9, "{}") for n in range(processes.MAX_PROCESSES - 1)]
    await wire.store.db.write(forget_all)
    await wire.store.db.write(lambda tx: tx.insert("processes", others))
    row = {"id": "a", "kind": "k", "title": "t", "scope": "device"}
    await wire.post("/processes", row)
    await wire.post("/processes", row)
    assert await wire.refused("POST", "/processes", row | {"id": "b"}) == "429 process.too_many"
    await wire.store.db.write(forget_all)


async def test_the_daemon_reads_its_own_datasets_past_the_limit_of_a_reply(place):
    """Or large config values would stop the boot, and large records an event trigger."""
    async with place.open(limits=Limits(small_reply_bytes=2000, reply_bytes=20_000)) as store:
        table = await (await Wire(store).new_space()).new_table(idRule="user", dynamic=True)
        await table.upsert({f"r{n}": {"n": n, "text": "fern " * 200} for n in range(50)})
        rows = Dataset(EmbeddedClient(store), table.space.id, table.host, table.dataset)
        assert len(await rows.query()) == 50
        found = await rows.query(filter={"n": {"$lt": 45}}, sort=["-n"], offset=2, limit=40)
        assert [row["n"] for row in found] == list(range(42, 2, -1))
