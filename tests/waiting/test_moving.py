"""A run goes on wherever the database is, and only there."""

import asyncio
import shutil
import time

import pytest

from anyrt.durable.scheduler import REVIVAL_S
from anyrt.run_queue import files, journal, lifecycle
from anyrt.store.engines.db import Unavailable
from tests.support.wait import eventually

pytestmark = pytest.mark.anyio

KEEPS = """
def main(url):
    large = http.post(url, json={"tag": runs.id(), "padding": "x" * 100_000}).status
    kept = blob.from_bytes(b"kept")
    return large, runs.wait("go"), kept.read().decode()
"""
HELD = """
def main(url):
    tag = runs.id()
    http.post(url, json={"tag": tag, "step": 1})
    http.get(url + tag)
    http.post(url, json={"tag": tag, "step": 2})
"""


async def test_runs_go_on_with_nothing_but_the_database(open_device, new_store, sink):
    store = new_store()
    async with open_device(store) as first:
        parked = await first.parked(KEEPS, sink.url)
        under_way = await first.submit(HELD, sink.url, limits={})
        await eventually(lambda: under_way in sink.waiting)
    shutil.rmtree(first.traces)
    sink.release(under_way)
    async with open_device(store) as second:
        await second.scheduler.signal(parked, "go", b"1")
        assert await second.value(parked) == [204, 1, "kept"]
        result = await second.scheduler.ended(under_way)
        assert (result.status, result.recovered) == ("ok", True)
        assert result.summary["device"] == (await second.entry(under_way)).device
    assert len(sink.seen(parked)) == 1
    assert [post["step"] for post in sink.seen(under_way)] == [1, 2]


async def test_a_device_that_has_lost_a_run_can_change_nothing(device, sink):
    run_id = await device.submit(HELD, sink.url, limits={})
    await eventually(lambda: run_id in sink.waiting)
    live = device.daemon.runner.live[run_id]
    taken = "UPDATE runs SET device = 'other', token = 'theirs', pin = 'other' WHERE id = ?"
    await device.queue.write(lambda tx: tx.execute(taken, (run_id,)))
    sink.release(run_id)
    await eventually(lambda: not (device.traces / f"{run_id}.jsonl").exists())
    assert (live.task.done(), len(sink.seen(run_id))) == (True, 1)
    assert await device.daemon.agent.runs.get(run_id) is None

    await device.queue.write(lambda tx: tx.execute("UPDATE runs SET pin = NULL"))
    await device.queue.write(lifecycle.release, run_id, "theirs")
    await device.value(run_id)
    assert [post["step"] for post in sink.seen(run_id)] == [1, 2]


async def test_the_journal_makes_up_for_commits_that_the_database_lost(device, sink):
    run_id = await device.submit(HELD, sink.url, limits={})
    await eventually(lambda: run_id in sink.waiting)
    await device.daemon.runner.live[run_id].request.journal.save()

    def lose(tx):
        tx.execute("DELETE FROM run_files WHERE run = ? AND name = 'trace'", (run_id,))
        tx.execute("UPDATE runs SET saved = 0 WHERE id = ?", (run_id,))

    await device.queue.write(lose)
    sink.release(run_id)
    await device.value(run_id)
    saved = await device.queue.read(files.read, run_id, "trace")
    assert saved == (device.traces / f"{run_id}.jsonl").read_bytes()


async def test_a_run_is_not_taken_from_a_device_that_has_only_just_claimed_it(device):
    """That device is back from the dead, which the others have yet to hear."""
    run_id = await device.parked("def main(args): return runs.wait('go')")
    claimed = "UPDATE runs SET state = 'running', device = 'other', token = 'theirs' WHERE id = ?"
    claimed_at = time.monotonic()
    await device.queue.write(lambda tx: tx.execute(claimed, (run_id,)))
    await device.scheduler.signal(run_id, "go", b"1")
    assert await device.value(run_id) == 1
    assert time.monotonic() > claimed_at + REVIVAL_S
    assert device.scheduler.takeovers == 1


@pytest.mark.parametrize("refuses", [True, False], ids=["refused", "stalled"])
async def test_a_store_that_only_reads_does_not_time_a_run_out(device, monkeypatch, refuses):
    write, mended = device.queue.db.write, asyncio.Event()

    async def locked(*args, **options):
        if refuses and not mended.is_set():
            raise Unavailable("it is locked")
        await mended.wait()
        return await write(*args, **options)

    monkeypatch.setattr(journal, "STALLED_S", 0.05)
    source = "def main(args): return runs.signal(runs.id(), 'go', 1) or runs.wait('go')"
    run_id = await device.submit(source, limits={"timeoutS": 0.3})
    monkeypatch.setattr(device.queue.db, "write", locked)
    live = await eventually(lambda: device.daemon.runner.live.get(run_id))

    async def has_left():
        await device.entry(run_id)
        return live.slot.stop is None

    try:
        await eventually(has_left)
    finally:
        mended.set()
    assert await device.value(run_id) == 1
