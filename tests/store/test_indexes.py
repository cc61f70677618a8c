"""The usual queries do not read a whole dataset. Work is counted in rows or steps, not timed."""

import pytest

from anyrt.protocol.values import encode
from anyrt.store.data.records import slot_of
from anyrt.store.sql import indexes
from tests.support.wire import with_limits

QUERIES = [
    {"filter": {"id": "00000050"}},
    {"filter": {"id": {"$in": ["00000050", "00000051"]}}},
    {"sort": ["-seq"], "limit": 5},
    {"sort": ["-seq"], "limit": 5, "filter": {"seq": {"$lt": 50}}},
    {"sort": ["-seq"], "limit": 5, "filter": {"level": 2}},
    {"sort": ["-id"], "limit": 5, "filter": {"level": 2}},
    {"sort": ["-_ver.id"], "limit": 5, "filter": {"level": 2}},
    {"sort": ["-_ver.id"], "limit": 5, "filter": {"_ver.id": {"$lt": "w"}}},
    {"sort": ["-id"], "limit": 1, "includeDeleted": True},
    {"sort": ["-createdAt"], "limit": 5},
    {"filter": {"tags": "rare"}},
    {"filter": {"seq": {"$gte": 10, "$lt": 15}}, "includeTotal": True},
]


def rows(start, end):
    return {
        f"{n:08}": {
            "seq": n,
            "level": 2 if n % 10 == 0 and n < 200 else 1,
            "createdAt": {"$date": 0},
            "tags": ["x", "rare"] if n < 3 else ["x"],
        }
        for n in range(start, end)
    }


async def work(store, table, query):
    def measure(tx):
        def run():
            store.call(tx, "POST", f"{table.space.prefix}/query", encode(table.body(**query)))

        if store.db.name.startswith("postgresql"):
            read = (
                "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE oid > 16383"
            )
            before = tx.value(read)
            run()
            return tx.value(read) - before
        steps, connection = [], tx.execute("SELECT 1").connection
        connection.set_progress_handler(lambda: steps.append(1), 10)
        run()
        connection.set_progress_handler(None, 0)
        return len(steps)

    return await store.db.read(measure)


async def test_work_stays_flat_as_a_dataset_grows(store, table):
    await table.upsert(rows(0, 300))
    for query in QUERIES:
        await table.query(**query)
    await store.upkeep.settle()
    small = [await work(store, table, query) for query in QUERIES]
    await table.upsert(rows(300, 3000))
    for query, before in zip(QUERIES, small, strict=True):
        assert await work(store, table, query) <= 2 * before + 10, query
    assert await work(store, table, {"filter": {"seq": {"$ne": 1}}, "sort": ["id"]}) > 2000


@pytest.fixture
def held(store, table):
    slot = slot_of(table.space.id, table.host, table.dataset).id

    async def held():
        await store.upkeep.settle()
        sql = "SELECT spec FROM indexes WHERE slot = ? ORDER BY id"
        return [
            spec for (spec,) in await store.db.read(lambda tx: tx.execute(sql, (slot,)).fetchall())
        ]

    return held


@with_limits(indexes_per_dataset=2)
async def test_indexes_are_bounded_and_idle_ones_make_way(store, table, held, clock):
    await table.upsert(rows(0, 10))
    await table.query(sort=["a"], limit=1)
    assert await held() == []
    await table.upsert(rows(10, 250))
    for path in "abc":
        await table.query(sort=[path], limit=1)
        specs = await held()
    assert specs == ['[[],["a"],false]', '[[],["b"],false]']
    clock.now += 2 * indexes.IDLE_S
    for path in "ac":
        await table.query(sort=[path], limit=1)
        specs = await held()
    assert specs == ['[[],["a"],false]', '[[],["c"],false]']
    await table.space.ok("DELETE", f"/objects/{table.host}")
    assert await held() == []
    strays = "SELECT count(*) FROM entries WHERE idx NOT IN (SELECT id FROM indexes)"
    assert await store.db.read(lambda tx: tx.value(strays)) == 0


async def test_long_strings_sort_by_all_of_their_text(store, table):
    numbers = [n * 37 % 210 for n in range(210)]
    await table.upsert({f"r{n}": {"url": "é" * 300 + f"{n:03}"} for n in numbers})
    for _ in ("by a scan", "by an index"):
        assert await table.ids(sort=["url"], limit=2, offset=5) == ["r5", "r6"]
        assert await table.ids(sort=["-url"]) == [f"r{n}" for n in range(209, -1, -1)]
        await store.upkeep.settle()
    async with table.watch(sort=["url"], limit=1) as take:
        await take()
        await table.delete("r0")
        assert (await take())[1][0]["added"][0]["id"] == "r1"
