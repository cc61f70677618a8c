"""Opening a store, its secrets, and what it survives."""

import asyncio
import os
import resource
import signal
import sqlite3
import stat
import sys
import threading
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from anyrt.protocol.errors import AnyrtError
from anyrt.store import Store
from anyrt.store.engines.db import Unavailable
from anyrt.store.limits import Limits
from tests.support.wait import eventually
from tests.support.wire import Wire

SEALED = [
    {"key": "value", "kind": "string", "sealed": True, "mutableBy": "any"},
    {"key": "note", "kind": "string", "mutableBy": "any"},
]
PRELUDE = """
import asyncio, itertools, sys
from pathlib import Path
from anyrt.store import Store
from tests.support.wire import Space, Table, Wire
url, key, *args = sys.argv[1:]
opening = Store.open(url, key_file=Path(key), device_id="child", create=True)
"""
CREATE = """
async def main():
    print(flush=True), input()
    async with opening as store:
        print((await Wire(store).post("/spaces/derived/bao"))["id"])
"""
WRITE = """
async def main():
    async with opening as store:
        table = Table(Space(store, args[0]), args[1], args[2])
        for n in itertools.count():
            batch = f"{args[3]}.{n}"
            await table.upsert({f"{batch}.{i}": {"batch": batch} for i in range(20)})
            print(batch, flush=True)
"""
HOLD_LOCK = """
async def main():
    async with opening as store:
        await store.db.write(lambda tx: (print(flush=True), input()))
"""


@asynccontextmanager
async def child(place, source, *args):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", f"{PRELUDE}{source}\nasyncio.run(main())"),
        *(place.url, place.key_file, *args),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def refusal(place, **options):
    with pytest.raises(AnyrtError) as caught:
        async with place.open(**options):
            pass
    return str(caught.value)


async def test_what_cannot_be_opened_says_why(place, tmp_path):
    assert "there is no store" in await refusal(place, create=False)
    assert not place.key_file.exists()
    async with place.open() as store:
        elsewhere = replace(place, key_file=tmp_path / "key")
        assert "cannot read the store's key file" in await refusal(elsewhere)
        elsewhere.key_file.write_text("short")
        assert "32 or more" in await refusal(elsewhere)
        elsewhere.key_file.write_text("k" * 40)
        assert "is not the key" in await refusal(elsewhere)
        elsewhere.key_file.write_text(place.key_file.read_text(), "utf-8-sig", newline="\r\n")
        async with elsewhere.open(create=False):
            pass
        await store.db.write(lambda tx: tx.execute("UPDATE anyrt SET version = version + 1"))
    assert "upgrade anyrt" in await refusal(place)
    assert "store.url" in await refusal(replace(place, url="mysql://x"))


async def test_another_programs_tables_are_left_alone(place):
    async with place.open() as store:
        await store.db.write(lambda tx: tx.execute("ALTER TABLE anyrt RENAME TO theirs"))
    assert "that is not anyrt's" in await refusal(place)


async def test_a_file_that_is_no_database_is_left_alone(new_place):
    place = new_place("sqlite")
    file = place.key_file.with_name("store.db")
    file.write_text("my notes\n" * 100)
    assert "not a database" in await refusal(place)
    assert file.read_text() == "my notes\n" * 100


async def test_processes_that_create_a_store_at_once_share_it(place):
    async with child(place, CREATE) as a, child(place, CREATE) as b, child(place, CREATE) as c:
        for process in (a, b, c):
            await process.stdout.readline()
        outputs = await asyncio.gather(*(process.communicate(b"\n") for process in (a, b, c)))
        assert [process.returncode for process in (a, b, c)] == [0, 0, 0]
    assert len(set(outputs)) == 1


async def test_files_are_private_and_hold_no_secret(tmp_path):
    url = f"sqlite:///{tmp_path}/data/store.db"
    async with Store.open(url, key_file=None, device_id="p", create=True) as store:
        table = await (await Wire(store).new_space()).new_table(idRule="user", fields=SEALED)
        await table.upsert({"a": {"value": "hunter2-first", "note": "in-clear"}})
        await table.space.post("/modify", table.change("a", ("$set", "value", "hunter2")), once="k")
        await store.upkeep.settle()
        paths = list(tmp_path.rglob("*"))
        assert {"store.db", "store.db-wal", "store.db.key"} <= {path.name for path in paths}
        assert not [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]
        everything = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert b"in-clear" in everything
    assert b"hunter2" not in everything


async def test_a_sealed_field_reads_like_any_other_but_cannot_be_probed(store, space):
    table = await space.new_table(idRule="user", fields=SEALED)
    await table.upsert({"a": {"value": "hunter2"}})
    await table.modify("a", ("$set", "note", "n"))
    assert await table.one("a") == {"note": "n", "value": "hunter2"}
    assert (await table.upsert({"a": {"value": "hunter2"}}))["skipped"] == 1
    assert "value" not in (await table.query(projection={"value": -1}))[0]
    for query in ({"filter": {"$or": [{"value": {"$regex": "^h"}}]}}, {"sort": ["value"]}):
        assert await space.refused("POST", "/query", table.body(**query)) == "400 filter.invalid"
    rows = await store.db.read(lambda tx: tx.execute("SELECT * FROM records").fetchall())
    assert "hunter2" not in repr(rows)


async def test_kill_loses_no_acknowledged_write_and_halves_none(shared_place, table):
    acknowledged = set()
    async with table.watch(sort=["-_ver.id"], limit=1) as take:
        await take()
        for round_ in range(3):
            target = (table.space.prefix, table.host, table.dataset, str(round_))
            async with child(shared_place, WRITE, *target) as process:
                lines = [await process.stdout.readline() for _ in range(3 + 4 * round_)]
                process.kill()
                acknowledged |= set(
                    b"".join([*lines, await process.stdout.read()]).decode().split()
                )
        assert (await take())[0] == "changes"
    batches = [record["batch"] for record in await table.query()]
    assert len(acknowledged) >= 21
    assert acknowledged <= set(batches)
    assert {batches.count(batch) for batch in set(batches)} == {20}


async def test_a_full_disk_is_an_outage_that_passes(new_place):
    async with new_place("sqlite").open() as store:
        table = await (await Wire(store).new_space()).new_table()
        await table.upsert({"before": {}})
        large = table.change("large", ("$set", "text", "x" * 900_000))
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            replies = [
                await table.space.raw("POST", "/modify", b) for b in (large, table.change("a"))
            ]
            during = await table.ids()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert [b"server.unavailable" in reply.body for reply in replies] == [True, True]
        assert during == ["before"]
        await table.upsert({"after": {}})
        assert await table.ids() == ["before", "after"]


async def test_a_held_lock_stops_neither_the_loop_nor_readers(new_place):
    place, no_wait = new_place("sqlite"), Limits(lock_timeout_s=0)
    async with place.open() as store, place.open(create=False, limits=no_wait) as impatient:
        table = await (await Wire(store).new_space()).new_table()
        with closing(sqlite3.connect(place.key_file.with_name("store.db"))) as outsider:
            outsider.execute("BEGIN IMMEDIATE")
            space = table.through(impatient).space
            given_up = await space.refused("POST", "/modify", table.change("a"))
            assert given_up == "503 server.unavailable"
            waiting = asyncio.create_task(table.upsert({"a": {}}))
            await asyncio.sleep(0)
            assert (await table.ids(), waiting.done()) == ([], False)
        assert (await waiting)["created"] == 1


async def test_long_work_leaves_the_loops_thread(store):
    count = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c WHERE n < 500000)"

    def long_read(tx):
        return tx.value(f"{count} SELECT count(*) FROM c"), threading.current_thread()

    total, thread = await store.db.read(long_read, quick=True)
    assert (total, thread is threading.current_thread()) == (500_000, False)


async def test_postgres_throws_out_a_frozen_writer(new_place):
    place = new_place("postgresql")
    async with place.open() as store, child(place, HOLD_LOCK) as process:
        await process.stdout.readline()
        os.kill(process.pid, signal.SIGSTOP)
        assert await Wire(store).new_space()


async def test_postgres_restart(new_place, postgres):
    place = new_place("postgresql")
    async with place.open() as store, place.open("there") as other:
        table = await (await Wire(store).new_space()).new_table()
        async with table.watch() as take:
            await take()
            await asyncio.to_thread(postgres.restart)
            await table.upsert({"a": {}})  # on a connection that died unnoticed
            assert (await take())[1][0]["added"][0]["id"] == "a"

            await asyncio.to_thread(postgres.stop)
            try:
                outage = await table.space.refused("POST", "/query", table.body())
                with pytest.raises(Unavailable):
                    await store.db.write(lambda tx: None)
            finally:
                await asyncio.to_thread(postgres.start)
            assert outage == "503 server.unavailable"
            await table.through(other).upsert({"b": {}})
            assert (await take())[1][0]["added"][0]["id"] == "b"
        listeners = (
            "SELECT count(*) = 2 FROM pg_stat_activity"
            " WHERE query LIKE 'LISTEN%' AND datname = current_database()"
        )
        await eventually(lambda: store.db.read(lambda tx: tx.value(listeners)))


async def test_postgres_stall(new_place, postgres):
    async with new_place("postgresql").open(limits=Limits(stall_s=0.2)) as store:
        wire = Wire(store)

        async def status():
            return (await wire.raw("GET", "/spaces")).status

        async def healthy():
            return await status() == 200

        await woken(store, "anything")  # by connecting
        await eventually(healthy)
        with postgres.frozen():
            assert await status() == 503
        await eventually(healthy)


async def test_a_commit_wakes_another_device_without_polling(shared_place):
    limits = Limits(recheck_s=3600)
    async with shared_place.open() as store, shared_place.open("there", limits=limits) as other:
        for _ in range(2):  # the first wake-up may be the one that follows connecting
            pinged = asyncio.create_task(woken(other, "ping"))
            await asyncio.sleep(0)
            await store.db.write(lambda tx: tx.notify("ping"))
            await asyncio.wait_for(pinged, 60)


async def woken(store, topic):
    async def stop():
        raise StopAsyncIteration

    with pytest.raises(StopAsyncIteration):
        await store.db.follow(topic, stop)
