"""Runs that go on from less than they did: from an export, or from a trace that lacks its end."""

import asyncio
import shutil

import pytest

from anyrt.run_queue import entries, files, journal
from tests.support.daemon import cli, write_settings
from tests.support.wait import eventually

pytestmark = pytest.mark.anyio

APPROVED = """
def main(url):
    kept = blob.from_bytes(b"\\xff kept")
    http.post(url, json={"tag": runs.id(), "step": 1})
    early, late = runs.wait("early"), runs.wait("late")
    http.post(url, json={"tag": runs.id(), "step": 2})
    return early, late, kept.read().hex()
"""
WRITES = """
def main(args):
    base = effect("runtime.get", {"key": "any.base_url"})["value"] + "/v1/spaces/" + args["space"]

    def page(name):
        body = {"type": "page", "initialProperties": {"any": {"name": name}}}
        return [name, http.post(base + "/objects", json=body).json()["objectId"]]

    made = [page("first"), page("second")]
    made.append(page(str(time.time())))
    made.append(page(made[-1][1]))
    made.append(page(made[-1][1]))
    http.get(args["url"] + runs.id())
    return made
"""


def store_in(folder, name):
    return f'store.url = "sqlite:///{folder}/{name}.db"\n'


async def test_an_import_resumes_or_stops_runs_and_never_guesses(
    open_device, postgres, sink, tmp_path
):
    async def anyrt(name, store, *args):
        write_settings(tmp_path / name, store)
        return await asyncio.to_thread(cli, *args, folder=tmp_path / name)

    old, export = store_in(tmp_path, "old"), tmp_path / "export.jsonl"
    async with open_device(old) as first:
        run_id = await first.parked(APPROVED, sink.url)
        await first.scheduler.signal(run_id, "late", b'"sent before the export"')
    assert (await anyrt("old", old, "export", export)).returncode == 0

    stopped = store_in(tmp_path, "stopped")
    refused = await anyrt("stopped", stopped, "import", export)
    assert "had not ended at the time of the export: 1." in refused.stderr
    assert (await anyrt("stopped", stopped, "import", export, "--runs", "stop")).returncode == 0
    async with open_device(stopped) as device:
        assert (await device.scheduler.ended(run_id)).status == "interrupted"

    resumed = f'store.url = "{postgres.database()}"\nstore.key_file = "{tmp_path}/key"\n'
    assert (await anyrt("resumed", resumed, "import", export, "--runs", "resume")).returncode == 0
    async with open_device(resumed) as device:
        await device.scheduler.signal(run_id, "early", b"1")
        assert await device.value(run_id) == [1, "sent before the export", b"\xff kept".hex()]
    assert [post["step"] for post in sink.seen(run_id)] == [1, 2]


async def test_writes_in_a_row_are_not_journaled_and_still_happen_once(
    open_device, sink, monkeypatch, tmp_path
):
    monkeypatch.setattr(journal, "SOON_S", 3600)
    monkeypatch.setattr(journal, "TRUSTED_S", 3600)
    store = store_in(tmp_path, "store")
    async with open_device(store) as first:
        client = first.daemon.agent.client
        space = (await client.post("/v1/spaces", {}))["id"]
        run_id = await first.submit(WRITES, {"space": space, "url": sink.url}, limits={})
        await eventually(lambda: run_id in sink.waiting)
        saved = await first.queue.read(files.read, run_id, "trace")
        assert saved.count(b'"effect":"http.post"') == 2
        # As a crash would: the device gets no chance to save the rest.
        crash = "UPDATE runs SET token = NULL, state = 'waiting', wake_at = 0, pin = 'none'"
        await first.queue.write(lambda tx: tx.execute(crash))
    shutil.rmtree(first.traces)
    sink.release(run_id)
    async with open_device(store) as second:
        await second.queue.write(lambda tx: tx.execute("UPDATE runs SET pin = NULL"))
        second.queue.db.wake([entries.DUE])
        made = await second.value(run_id)
        found = await second.daemon.agent.client.post(f"/v1/spaces/{space}/objects/query", {})
    assert [[row["any"]["name"], row["id"]] for row in found["records"]] == made
