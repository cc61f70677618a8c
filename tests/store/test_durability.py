"""When SQLite's files reach the disk, and on which thread."""

import asyncio
import errno
import os
import threading
from pathlib import Path

import pytest

from anyrt.store.limits import Limits
from tests.support.wait import eventually
from tests.support.wire import Wire, with_limits


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture
async def store(place, limits):
    async with place.open(limits=limits) as store:
        yield store


@pytest.fixture
def disk(table, monkeypatch):
    """Each sync is listed by its file's name, and then waits to be let through."""
    syncs, gate, sync = [], threading.Semaphore(0), os.fdatasync

    def slow_sync(file):
        syncs.append(Path(file.name).name)
        assert gate.acquire(timeout=60)
        sync(file)

    monkeypatch.setattr(os, "fdatasync", slow_sync)
    yield syncs, gate
    gate.release(100)


async def test_a_reply_waits_for_a_later_sync_which_writes_share(store, table, disk):
    syncs, gate = disk
    first = asyncio.create_task(table.upsert({"first": {}}))
    await eventually(lambda: syncs)
    rest = [asyncio.create_task(table.upsert({f"r{n}": {}})) for n in range(20)]
    await asyncio.sleep(0)
    # Neither needs the disk, and both come after the others in the writers' queue.
    await Wire(store).post("/events", {"type": "a", "scope": "device"})
    await Wire(store).post("/processes", {"id": "p", "kind": "k", "title": "t", "scope": "device"})
    assert len(await table.ids()) == 21
    assert not any(task.done() for task in (first, *rest))

    rest.pop().cancel()  # the sync that it shares goes on
    gate.release()
    await first
    await eventually(lambda: len(syncs) == 2)
    assert not any(task.done() for task in rest)
    gate.release()
    await asyncio.gather(*rest)
    assert syncs == ["store.db-wal"] * 2


async def test_a_failed_sync_is_not_acknowledged(table, monkeypatch):
    def fail(file):
        raise OSError(errno.EIO, "Input/output error")

    change = table.change("a", ("$inc", "n", 1))
    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        for _ in range(2):
            assert (await table.space.raw("POST", "/modify", change, once="k")).status == 503
    await table.space.post("/modify", change, once="k")
    assert await table.one("a") == {"n": 1}


async def test_the_log_shrinks_again(place):
    async with place.open(limits=Limits(wal_bytes=100_000, checkpoint_s=0.01)) as store:
        table = await (await Wire(store).new_space()).new_table()
        await table.upsert({"a": {"text": "x" * 500_000}})
        await eventually(lambda: place.key_file.with_name("store.db-wal").stat().st_size <= 100_000)
        assert await table.one("a") == {"text": "x" * 500_000}


async def test_after_a_clean_stop_the_one_file_holds_everything(place, new_place):
    async with place.open() as store:
        table = await (await Wire(store).new_space()).new_table()
        await table.upsert({"a": {}})
    copy = new_place("sqlite")
    for name in ("store.db", "key"):
        copy.key_file.with_name(name).write_bytes(place.key_file.with_name(name).read_bytes())
    async with copy.open(create=False) as store:
        assert await table.through(store).ids() == ["a"]


@with_limits(inline_s=60)
async def test_a_large_record_is_handled_off_the_loop(store, table):
    def longest(tx):
        docs = tx.execute("SELECT doc FROM records").fetchall()
        return max(len(doc) for (doc,) in docs), threading.current_thread()

    assert (await store.db.read(longest, quick=True))[1] is threading.current_thread()
    await table.upsert({"a": {"text": "x" * 500_000}})
    size, thread = await store.db.read(longest, quick=True)
    assert size > 500_000
    assert thread is not threading.current_thread()
    assert (await table.upsert({"a": {"n": 1}}))["updated"] == 1


async def test_no_checkpoint_starts_while_another_process_writes(place):
    file, writing, done = place.key_file.with_name("store.db"), threading.Event(), threading.Event()
    never, at_once = (Limits(wal_bytes=100_000, checkpoint_s=s) for s in (3600, 0))
    async with place.open(limits=never) as other:
        table = await (await Wire(other).new_space()).new_table()
        await table.upsert({"a": {"text": "x" * 500_000}})
        await other.upkeep.settle()
        async with place.open("there", create=False, limits=at_once) as store:
            await asyncio.sleep(0)
            write = asyncio.create_task(other.db.write(lambda tx: (writing.set(), done.wait(60))))
            try:
                await eventually(writing.is_set)
                store.db._written.set()
                await eventually(lambda: store.db._queued_writes)
                assert await table.through(store).ids() == ["a"]
                assert file.stat().st_size < 500_000
            finally:
                done.set()
                await write
            await eventually(lambda: file.stat().st_size > 500_000)
