"""The database has less than a device believes: of a blob, or of a run's trace."""

import shutil
import time

import pytest

from anyrt.run_queue import blobs, entries, journal
from anyrt.store.engines.db import Unavailable
from anyrt.traces.blobs import Blobs
from tests.support.wait import eventually
from tests.waiting.test_pruning_the_queue import column, pruner_of

pytestmark = pytest.mark.anyio

TWO_WRITES = """
def main(args):
    base = effect("runtime.get", {"key": "any.base_url"})["value"]
    for name in ("first", "second"):
        http.post(base + "/v1/spaces/" + args["space"] + "/types", json={"xKey": name})
    http.get(args["url"] + runs.id())
"""


async def test_a_blob_that_lost_a_part_is_sent_again_or_pruned(device, monkeypatch, tmp_path):
    monkeypatch.setattr(blobs, "PART_BYTES", 4)
    here, there = Blobs(tmp_path / "here"), Blobs(tmp_path / "there")
    sent, abandoned = (here.put(data, "")["__blob"] for data in (b"in three parts", b"left behind"))
    add = blobs._add
    with monkeypatch.context() as patch:
        patch.setattr(blobs, "_add", lambda tx, into, row: row[1] == 4 or add(tx, into, row))
        for hash_ in (sent, abandoned):
            with pytest.raises(Unavailable, match="lost parts"):
                await blobs.upload(device.queue, here, [hash_])
    await blobs.upload(device.queue, here, [sent])
    pruner = pruner_of(device)
    for left in ({sent, abandoned}, {sent}):
        await pruner.prune(time.time())
        assert await column(device, "SELECT hash FROM blob_parts") == left
    assert await blobs.download(device.queue, there, sent)
    assert there.read(sent) == b"in three parts"


async def test_arguments_count_towards_the_size_of_what_is_kept(device):
    runs = []
    for _ in range(3):
        runs.append(await device.submit("def main(args): pass", "x" * 400_000))
        await device.value(runs[-1])
    # What a trace takes differs between the engines.
    await device.queue.write(lambda tx: tx.execute("DELETE FROM run_files WHERE name <> 'request'"))
    await pruner_of(device, "traces.max_total_mb = 1").prune(time.time())
    assert await column(device, "SELECT id FROM runs") == {*runs[1:]}


async def test_a_run_that_comes_to_another_write_than_it_made_is_ended(
    open_device, sink, monkeypatch, tmp_path
):
    monkeypatch.setattr(journal, "SOON_S", 3600)
    monkeypatch.setattr(journal, "TRUSTED_S", 3600)
    store = f'store.url = "sqlite:///{tmp_path}/store.db"\n'

    def crash(tx):
        tx.execute("UPDATE runs SET token = NULL, state = 'waiting', wake_at = 0, pin = 'none'")
        last = "SELECT max(at) FROM replies WHERE run IS NOT NULL"
        tx.execute(f"UPDATE replies SET digest = 'of another write' WHERE at = ({last})")

    async with open_device(store) as first:
        space = (await first.daemon.agent.client.post("/v1/spaces", {}))["id"]
        run_id = await first.submit(TWO_WRITES, {"space": space, "url": sink.url}, limits={})
        await eventually(lambda: run_id in sink.waiting)
        await first.queue.write(crash)
    shutil.rmtree(first.traces)
    sink.release(run_id)
    async with open_device(store) as second:
        await second.queue.write(lambda tx: tx.execute("UPDATE runs SET pin = NULL"))
        second.queue.db.wake([entries.DUE])
        result = await second.scheduler.ended(run_id)
    assert "did not repeat the call" in str(result.error)
