"""Writers on PostgreSQL run side by side, and all that depends on their order still holds."""

import asyncio
import io
import random
import signal
import threading
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import decode, encode
from anyrt.store.coordination import Coordination
from anyrt.store.limits import Limits
from anyrt.store.maintenance.backup import export_store
from anyrt.store.queries.texts import AREA_SIZE
from anyrt.wire.dataset import Dataset
from anyrt.wire.embedded import EmbeddedClient
from tests.store.test_lifecycle import WRITE, child
from tests.support.wait import eventually
from tests.support.wire import Table, Wire, with_limits

WAITING = (
    "SELECT count(*) FROM pg_stat_activity"
    " WHERE wait_event_type = 'Lock' AND datname = current_database()"
)
SEARCHED = {"idRule": "user", "dynamic": True, "search": {"text": "note"}}
MIX = """
from tests.store.test_concurrency import mixed_writes
async def main():
    async with opening as store:
        tables = [Table(Space(store, args[1]), *each.split()) for each in args[2:]]
        print(flush=True), input()
        await mixed_writes(tables, int(args[0]))
"""
WRITERS, ROUNDS = 3, 12


@pytest.fixture(scope="module")
def shared_place(new_place):
    return new_place("postgresql")


def uncommitted(table, records):
    rows = [{"id": key, "fields": fields} for key, fields in records.items()]
    return uncommitted_post(table, table.space.prefix + "/upsert", table.body(records=rows))


@asynccontextmanager
async def uncommitted_post(table, path, body):
    """A write that has been made, and commits when the block ends."""
    store, made, go = table.space.store, threading.Event(), threading.Event()

    def write(tx):
        store.call(tx, "POST", path, encode(body))
        tx.lift_timeouts()
        made.set()
        go.wait(60)

    place = table.space.id, table.host, table.dataset
    task = asyncio.create_task(store.transact(*place, write, quick=False))
    try:
        await eventually(lambda: made.is_set() or task.done())
        yield
    finally:
        go.set()
        await task


async def blocked(store, work):
    """Start `work`, and give its task once it waits for a lock."""
    task = asyncio.create_task(work)
    await eventually(lambda: store.db.read(lambda tx: tx.value(WAITING)))
    assert not task.done()
    return task


def feed_of(table):
    client = EmbeddedClient(table.space.store)
    return Feed(Dataset(client, table.space.id, table.host, table.dataset))


async def test_an_open_write_holds_up_only_its_own_dataset(store, other, space, table):
    beside, leases = await space.new_table("beside", **SEARCHED), Coordination(store.db, "here")
    async with uncommitted(table.through(other), {"first": {}}):
        queued = [await blocked(store, table.upsert({f"r{n}": {}})) for n in range(6)]
        await beside.upsert({"a": {"note": "ferns"}})
        await beside.through(other).upsert({"b": {}})
        assert (await space.post("/search", {"query": "ferns"}))["hits"]
        await space.new_object("page")
        await Wire(store).post("/events", {"type": "a", "scope": "account"})
        await leases.renew()
        assert await leases.swap([(space.id, None, "1", False)]) == [True]
        assert not any(task.done() for task in queued)
    await asyncio.gather(*queued)
    assert await table.ids() == ["first", *(f"r{n}" for n in range(6))]


async def test_a_frozen_process_loses_its_place_in_the_line(shared_place, store, table):
    async with AsyncExitStack() as stack, uncommitted(table, {"first": {}}):
        target = table.space.prefix, table.host, table.dataset, "frozen"
        process = await stack.enter_async_context(child(shared_place, WRITE, *target))
        await eventually(lambda: store.db.read(lambda tx: tx.value(WAITING)))
        process.send_signal(signal.SIGSTOP)
        await eventually(lambda: store.db.read(lambda tx: not tx.value(WAITING)))
        process.send_signal(signal.SIGCONT)
        await eventually(lambda: store.db.read(lambda tx: tx.value(WAITING)))


async def test_a_first_record_that_commits_late_reaches_a_subscriber(other, space, table):
    beside = await space.new_table("beside")
    async with AsyncExitStack() as watching:
        async with uncommitted(table.through(other), {"late": {}}):
            await beside.upsert({"higher": {}})
            take = await watching.enter_async_context(table.watch())
            assert await take() == ("snapshot", {"records": []})
        assert (await take())[1][0]["added"][0]["id"] == "late"


async def test_events_of_two_devices_are_heard_in_the_order_of_their_commits(store, other, table):
    first, second = ({"type": name, "scope": "account"} for name in ("first", "second"))
    async with Wire(store).stream("GET", "/events/subscribe") as hear:
        async with uncommitted_post(table.through(other), "/v1/events", first):
            publishing = await blocked(store, Wire(store).post("/events", second))
        await publishing
        assert [(await hear())[1]["type"] for _ in range(2)] == ["first", "second"]


async def test_a_purge_spares_a_record_that_was_being_written(store, other, space, table):
    beside = await space.new_table("beside")
    await table.upsert({"kept": {"old": True}, "gone": {"old": True}})
    async with uncommitted(table.through(other), {"kept": {"old": False}}):
        await beside.upsert({"higher": {}})
        purge = await blocked(
            store, store.purge(space.id, table.host, table.dataset, {"old": True})
        )
    assert (await purge, await table.ids()) == (1, ["kept"])


async def test_a_deletion_waits_for_a_write_and_takes_it_along(store, other, space, table):
    async with uncommitted(table.through(other), {"a": {}}):
        deletion = await blocked(store, space.ok("DELETE", f"/objects/{table.host}"))
    await deletion
    left = "SELECT count(*) FROM records JOIN slots ON slots.id = slot WHERE host = ?"
    assert await store.db.read(lambda tx: tx.value(left, (table.host,))) == 0


async def test_marking_a_host_keeps_a_property_that_was_set_meanwhile(store, other, table, clock):
    name = {"patch": {"name": "Bed"}}
    beside = await table.space.new_table("beside")
    clock.now += 1
    # This marks its own host, so it holds the space's objects, and the next two wait in turn.
    async with uncommitted(beside, {"a": {}}):
        path = f"/properties/{table.host}/set/any"
        naming = await blocked(store, table.through(other).space.post(path, name))
        writing = asyncio.create_task(table.upsert({"a": {}}))
        await eventually(lambda: store.db.read(lambda tx: tx.value(WAITING) == 2))
    await asyncio.gather(naming, writing)
    assert (await table.space.get(f"/objects/{table.host}"))["record"]["any"]["name"] == "Bed"


@with_limits(dated_fields={"rules": ("enabled",)})
async def test_what_commits_after_a_dated_field_has_a_later_version(store, other, space, table):
    rules = await space.new_table("rules")
    await rules.upsert({"rule": {"enabled": False}})
    async with uncommitted(table.through(other), {"event": {}}):
        await rules.upsert({"rule": {"status": "any other field waits for nobody"}})
        switch = await blocked(store, rules.upsert({"rule": {"enabled": True}}))
    await switch
    (rule,), (event,) = await rules.query(), await table.query()
    assert version(event) < rule["_ver"]["enabled"]


async def test_a_new_leader_waits_for_a_fenced_swap_and_stops_the_next(new_place):
    place = new_place("postgresql")
    async with place.open() as store, place.open("there") as other:
        old, new = Coordination(store.db, "old"), Coordination(other.db, "new")
        assert await old.lead([])
        assert await old.swap([("cursor", None, "0", True)]) == [True]
        locked, go = threading.Event(), threading.Event()

        def hold_the_row(tx):
            tx.lift_timeouts()
            tx.execute("SELECT 1 FROM cursors FOR UPDATE")
            locked.set()
            go.wait(60)

        holding = asyncio.create_task(store.db.write(hold_the_row, exclusive=False))
        await eventually(locked.is_set)
        swap = await blocked(store, old.swap([("cursor", "0", "1", True)]))

        async def take_over():
            assert await new.lead((await new.leases())[1])
            return await new.read("cursor")

        takeover = asyncio.create_task(take_over())
        await eventually(
            lambda: store.db.read(lambda tx: takeover.done() or tx.value(WAITING) == 2)
        )
        go.set()
        _, _, first_seen = await asyncio.gather(holding, swap, takeover)
        assert await old.swap([("cursor", first_seen, "2", True)]) == [False]
        assert await new.read("cursor") == first_seen


async def mixed_writes(tables, seed):
    """Each of several writers adds records, counts, renames, publishes, and repeats a key."""

    async def writer(name):
        chance, space = random.Random(name), tables[0].space
        for n in range(ROUNDS):
            table, key = chance.choice(tables), f"w{name}n{n}"
            await table.upsert({f"{key}i{i}": {"note": key, "group": i} for i in range(3)})
            await table.modify("count", ("$inc", "n", 1))
            shared = tables[n % len(tables)].change("count", ("$inc", "once", 1))
            await space.post("/modify", shared, once=f"{space.id} {n}")
            await Wire(space.store).post("/events", {"type": key, "scope": "account"})
            match chance.randrange(4):
                case 0:
                    await space.post(f"/properties/{table.host}/set/any", {"patch": {"name": key}})
                case 1:
                    await space.new_type(key)
                case 2:
                    await space.store.purge(space.id, table.host, table.dataset, {"group": 2})
                case 3:
                    await space.post("/search", {"query": key})

    await asyncio.gather(*(writer(f"{seed}x{n}") for n in range(WRITERS)))


async def test_three_processes_write_at_once_and_no_reader_misses_anything(new_place):
    place, keys = new_place("postgresql"), 3 * WRITERS * ROUNDS
    limits = Limits(index_from_records=10, index_step_records=10, recheck_s=0.05)
    async with place.open(limits=limits) as store, AsyncExitStack() as stack:
        space = await Wire(store).new_space()
        tables = [await space.new_table(f"table{n}", **SEARCHED) for n in range(3)]
        tables.append(Table(space, await space.new_object(tables[0].dataset.split("_")[0]), ""))
        tables[-1].dataset = tables[0].dataset
        addresses = [f"{table.host} {table.dataset}" for table in tables]
        children = [
            await stack.enter_async_context(child(place, MIX, seed, space.prefix, *addresses))
            for seed in "12"
        ]
        fed, shown, heard = [[] for _ in tables], [set() for _ in tables], []

        async def follow(table, ids):
            async for record in feed_of(table).follow(""):
                ids.append(record["id"])
                await table.ids(filter={"group": 0})  # so that an index is built meanwhile

        async def watch(table, ids):
            async with table.watch(filter={"group": {"$gte": 0}}) as take:
                assert (await take())[1] == {"records": []}
                watching.release()
                while True:
                    for change in (await take())[1]:
                        ids.update(each["id"] for each in change.get("added", ()))
                        ids.difference_update(each["id"] for each in change.get("removed", ()))

        watching = asyncio.Semaphore(0)
        hear = await stack.enter_async_context(Wire(store).stream("GET", "/events/subscribe"))
        readers = [*map(follow, tables, fed), *map(watch, tables, shown)]
        for task in map(asyncio.create_task, readers):
            stack.callback(task.cancel)
        for _ in tables:
            await watching.acquire()
        for process in children:
            await process.stdout.readline()
        ends = [process.communicate(b"\n") for process in children]
        writing = asyncio.gather(mixed_writes(tables, 0), *ends)
        while len(heard) < keys:
            heard.append((await hear())[1]["type"])
            if len(heard) == keys // 2:
                await export_store(store.db, export := io.BytesIO())
        await writing
        assert [process.returncode for process in children] == [0, 0]
        assert len(set(heard)) == keys

        await store.upkeep.settle()
        stored = [await table.query() for table in tables]
        counts = [record for records in stored for record in records if record["id"] == "count"]
        assert sum(each.get("n", 0) for each in counts) == keys
        assert sum(each.get("once", 0) for each in counts) == ROUNDS
        for table, records, ids, live in zip(tables, stored, fed, shown, strict=True):
            there = [record["id"] for record in records]
            await eventually(lambda: there[-1] in ids and live == {*there} - {"count"})  # noqa: B023
            assert [each for each in ids if each in there] == there
            assert await table.ids(filter={"group": 0}) == [e for e in there if e.endswith("i0")]
        texts = f"SELECT rowid % {AREA_SIZE}, count(*) FROM texts GROUP BY 1"
        indexed = dict(await store.db.read(lambda tx: tx.rows(texts)))
        noted = [int(version(r)[1:], 16) for records in stored for r in records if "note" in r]
        assert {indexed[ver] for ver in noted} == {1}
        orphans = f"SELECT 1 FROM texts WHERE rowid % {AREA_SIZE} NOT IN (SELECT ver FROM records)"
        assert not await store.db.read(lambda tx: tx.rows(orphans))
        assert await store.db.read(lambda tx: tx.value("SELECT count(*) FROM entries"))

    header, *rows, _ = map(decode, export.getvalue().splitlines())
    sizes = Counter(row[1] for table, row in rows if table == "records")
    slots = [row for table, row in rows if table == "slots"]
    assert sizes == Counter({slot[0]: slot[5] for slot in slots})
    assert max(slot[4] for slot in slots) <= header["seq"]
