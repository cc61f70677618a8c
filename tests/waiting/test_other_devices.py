"""Any device shows any durable run, and reads its blobs."""

import asyncio
import json

import pytest

from anyrt.run_queue import pruning
from anyrt.run_queue.copies import fetch_trace, follow_trace
from anyrt.traces.reader import UnknownRun
from anyrt.traces.records import CellRecord
from tests.support.daemon import cli

pytestmark = pytest.mark.parametrize("new_store", ["postgresql"], indirect=True)

TWO_WAITS = """
def main(args):
    made = blob.from_bytes(args, "text/plain")
    effect("env.get", {"name": "x" * 70_000})
    first = uuid4()
    runs.wait("one")
    return [first, made.text(), runs.wait("two")]
"""


@pytest.fixture(scope="module")
async def pair(open_device, new_store):
    store = new_store()
    async with open_device(store) as here, open_device(store) as there:
        yield here, there


async def begun(device, source, args=None):
    run_id = await device.scheduler.submit(device.request(source, args), pinned=True)
    await device.scheduler.parked_or_ended(run_id)
    return run_id


async def command(device, *args):
    done = await asyncio.to_thread(cli, *args, folder=device.traces.parent)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


async def test_a_copy_follows_the_run_and_leaves_its_own_files_alone(pair):
    here, there = pair
    run_id = await begun(there, TWO_WAITS, "followed")
    original = there.traces / f"{run_id}.jsonl"
    copies = await asyncio.gather(*(fetch_trace(here.queue, here.traces, run_id) for _ in "abc"))
    assert {(copy.path.read_bytes(), copy.state()) for copy in copies} == {
        (original.read_bytes(), "waiting")
    }
    assert not (here.traces / original.name).exists()
    assert (await fetch_trace(there.queue, there.traces, run_id)).path == original

    async def follow():
        pages = follow_trace(here.queue, here.traces, run_id)
        return [record async for _, page in pages for record in page.records]

    following = asyncio.create_task(follow())
    for name in ("one", "two"):
        await here.scheduler.signal(run_id, name, b"7")
    records = await following
    copy = await fetch_trace(here.queue, here.traces, run_id)
    assert isinstance(records[-1], CellRecord)
    assert (records, copy.path.read_bytes()) == ([*copy.records()], original.read_bytes())

    copy.path.write_bytes(original.read_bytes()[:300] + b"of commits that were lost")
    assert (await fetch_trace(here.queue, here.traces, run_id)).has_ended()
    await here.queue.write(pruning.drop_runs, [run_id])
    assert (await fetch_trace(here.queue, here.traces, run_id)).has_ended()
    with pytest.raises(UnknownRun):
        await fetch_trace(here.queue, here.traces, "run_absent")


async def test_the_commands_show_and_replay_another_devices_run(pair):
    here, there = pair
    run_id = await begun(there, TWO_WAITS, "shown")
    listed, shown = await asyncio.gather(
        command(here, "trace", "ls"), command(here, "trace", "show", run_id, "--full")
    )
    [row] = [line for line in listed.splitlines() if run_id in line]
    assert ("waiting" in row, row.endswith("waits for the signal 'one'")) == (True, True)
    assert shown.endswith("to wait for the signal 'one'\nwaiting\n")
    for name in ("one", "two"):
        await here.scheduler.signal(run_id, name, b"7")
    value = await here.value(run_id)
    assert json.loads(await command(here, "replay", run_id))["value"] == value


async def test_a_program_reads_and_mocks_another_devices_run(pair):
    here, there = pair
    run_id = await begun(there, "def main(args): return uuid4()")
    other_id = await begun(there, "def main(args): return uuid4()")
    source = """
        @span()
        def mocked(mock):
            return uuid4()
        def main(args):
            return mocked(args[0]), effects.stats(args[1])["run"]["status"]
    """
    mine = await begun(here, source, [run_id, other_id])
    assert await here.value(mine) == [await there.value(run_id), "ok"]


async def test_a_blob_of_another_device_is_read_and_sent(pair, sink):
    here, there = pair
    maker = """
        import json
        def main(args):
            runs.signal(args["to"], "file", blob.from_bytes("signalled"))
            stored = blob.from_bytes(json.dumps({"tag": "blob"}), "application/json")
            effect("config.set", {"key": "file", "value": stored.ref()})
            return blob.from_bytes("returned"), blob.from_bytes("inside")
    """
    reader = """
        def main(args):
            signalled, maker = runs.wait("file"), runs.wait("maker")
            returned, inside = runs.result(maker)["value"]
            http.post(args, body=blob.of(effect("config.get", {"key": "file"})["value"]))
            http.post(args, json={"tag": "blob", "file": inside})
            return [blob.of(each).text() for each in (signalled, returned)]
    """
    reader_id = await begun(here, reader, sink.url)
    maker_id = await begun(there, maker, {"to": reader_id})
    await here.scheduler.signal(reader_id, "maker", json.dumps(maker_id).encode())
    assert await here.value(reader_id) == ["signalled", "returned"]
    assert sink.seen("blob") == [{"tag": "blob"}, {"tag": "blob", "file": "aW5zaWRl"}]
