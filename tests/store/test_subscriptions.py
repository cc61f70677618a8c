import gc
import random
from contextlib import AsyncExitStack

import pytest

from anyrt.store.live import windows
from tests.support.wait import eventually
from tests.support.wire import with_limits


async def change(take):
    event, (entry,) = await take()
    assert event == "changes"
    return entry


def ids(entries):
    return [entry["id"] for entry in entries]


@pytest.fixture(params=["same device", "other device"])
def writer(request, table, other):
    return table if request.param == "same device" else table.through(other)


async def test_window_then_deltas(table, writer):
    await table.upsert({"a": {"n": 1}, "b": {"n": 2}})
    query = {"filter": {"hide": {"$ne": True}}, "sort": ["-n"], "limit": 2, "includeTotal": True}
    async with table.watch(**query) as take:
        event, snapshot = await take()
        assert (event, ids(snapshot["records"]), snapshot["total"]) == ("snapshot", ["b", "a"], 2)

        await writer.upsert({"c": {"n": 3, "x": 0}})
        entry = await change(take)
        assert entry["added"][0]["ops"] == [
            {"type": "$set", "path": [], "payload": {"n": 3, "x": 0}}
        ]
        assert entry["removed"] == [{"id": "a", "reason": "displaced"}]

        await writer.upsert({"outside": {"n": 0}})
        await writer.modify("c", ("$inc", "n", 1), ("$unset", "x"))
        (updated,) = (await change(take))["updated"]
        assert updated["doc"]["n"] == 4
        assert updated["ops"] == [
            {"type": "$set", "path": ["n"], "payload": 4},
            {"type": "$unset", "path": ["x"]},
        ]

        await writer.delete("c")
        entry = await change(take)
        assert entry["removed"] == [{"id": "c", "reason": "deleted"}]
        assert [(e["id"], "ops" in e) for e in entry["added"]] == [("a", False)]

        await writer.upsert({"b": {"hide": True}})
        assert (await change(take))["removed"] == [{"id": "b", "reason": "filtered-out"}]


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"filter": {"n": {"$lt": 5}}, "projection": {"n": 1}},
        {"filter": {"id": {"$regex": "[0-4]$"}}, "sort": ["n"], "limit": 3},
        {"sort": ["-n"], "limit": 3, "offset": 2},
        {"sort": ["n"], "offset": 2},
    ],
)
async def test_deltas_add_up_to_the_query(table, query):
    generate = random.Random(1)
    async with AsyncExitStack() as stack:
        subscribers = []
        for _ in range(3):  # each joins a window that the others are already using
            take = await stack.enter_async_context(table.watch(**query))
            subscribers.append((take, {r["id"]: r for r in (await take())[1]["records"]}))
            for _ in range(15):
                record_id = f"r{generate.randrange(20)}"
                if generate.random() < 0.15:
                    await table.delete(record_id)
                else:
                    await table.upsert({record_id: {"n": generate.randrange(10)}})
        expected = {record["id"]: record for record in await table.query(**query)}
        for take, view in subscribers:
            while view != expected:
                entry = await change(take)
                for item in entry.get("removed", []):
                    del view[item["id"]]
                for name, known in (("added", False), ("updated", True)):
                    for item in entry.get(name, []):
                        assert (item["id"] in view) == known
                        view[item["id"]] = item["doc"]


async def test_a_reader_that_falls_behind_is_cut_off_alone(table):
    async with table.watch(mailboxCapacity=16) as slow, table.watch(mailboxCapacity=16) as fast:
        await slow(), await fast()
        for n in range(20):
            await table.upsert({f"r{n}": {}})
            assert ids((await change(fast))["added"]) == [f"r{n}"]
        assert [ids((await change(slow))["added"]) for _ in range(16)] == [
            [f"r{n}"] for n in range(16)
        ]
        assert await slow() == ("closed", {"reason": "overflow"})


async def test_streams_end_with_their_host_and_with_the_store(store, space, table):
    await table.upsert({"a": {}})
    objects = space.stream("POST", "/objects/query/subscribe", {"filter": {"id": table.host}})
    async with table.watch() as records, objects as rows:
        await records(), await rows()
        await space.ok("DELETE", f"/objects/{table.host}")
        assert await records() == ("closed", {"reason": "sdk_closed"})
        assert (await change(rows))["removed"] == [{"id": table.host, "reason": "deleted"}]
        store.end_streams()
        assert await rows() == ("closed", {"reason": "server_shutdown"})


@with_limits(streams=1)
async def test_refusals_come_before_the_stream(space, table):
    subscribe = ("POST", "/query/subscribe")
    for query in ({"limit": 5}, {"includeDeleted": True}):
        assert await space.refused(*subscribe, table.body(**query)) == "400 request.invalid_field"
    assert await space.refused(*subscribe, table.body(objectId="x")) == "404 object.not_found"
    await space.raw(*subscribe, table.body())  # never read, so it takes no place
    async with table.watch():
        assert await space.refused(*subscribe, table.body()) == "503 server.unavailable"
    assert (await space.raw(*subscribe, table.body())).frames


async def test_a_closed_stream_leaves_nothing_behind(table):
    def alive():
        gc.collect()
        return [
            o for o in gc.get_objects() if type(o) is windows.Window and o.slot.host == table.host
        ]

    async with table.watch() as take:
        await take()
        assert alive()
    await eventually(lambda: not alive())


@pytest.mark.parametrize("of_host", [True, False])
async def test_a_stream_of_a_dataset_never_written_to_ends_with_its_host(space, table, of_host):
    async with table.watch() as take:
        await take()
        await space.ok("DELETE", f"/objects/{table.host}" if of_host else "")
        assert await take() == ("closed", {"reason": "sdk_closed"})
