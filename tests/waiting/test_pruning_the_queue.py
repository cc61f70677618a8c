"""Retention, with runs that are parked and runs that have ended."""

import asyncio
import os
import time
from types import SimpleNamespace

from anyrt.retention.pruner import Pruner
from anyrt.run_queue import questions
from anyrt.run_queue.copies import fetch_trace
from anyrt.run_queue.lifecycle import Key
from anyrt.settings.load import parse_settings
from anyrt.store.engines.sqlite import Sqlite
from tests.support.daemon import Process, overlay_settings

DAY = 86400
TABLES = ("runs", "run_files", "run_blobs", "blobs", "blob_parts", "signals", "questions")
PARENT = """
def main(args):
    if args == "child":
        return blob.from_bytes("the child's")
    own, child = blob.from_bytes("the parent's"), runs.start("job@v1", "child")
    runs.ask("Go on?")
    return own.text(), blob.of(runs.result(child)["value"]).text()
"""
KEEPER = """
def main(args):
    effect("config.set", {"key": "kept", "value": blob.from_bytes("named").ref()})
    runs.signal(runs.id(), "unread")
    return blob.from_bytes(b"x" * 2**20)
"""


def pruner_of(device, toml="", *, active=True):
    settings = parse_settings(toml, device.traces.with_name("anybao.toml"))
    election = SimpleNamespace(active=active, status=lambda: {"devices": []})
    return Pruner(device.daemon.agent, election, settings, device.queue)


async def column(device, sql):
    return {row[0] for row in await device.queue.read(lambda tx: tx.rows(sql))}


def files(device):
    return {path.stem for path in device.traces.glob("*.jsonl")}


async def test_what_an_unended_run_needs_stays_and_then_all_goes(device):
    parent, keeper = await device.parked(PARENT), await device.submit(KEEPER)
    [child] = await device.children(parent, 1)
    await asyncio.gather(device.value(child), device.value(keeper))
    stale = device.traces / ".copies" / "run_elsewhere.jsonl"
    stale.parent.mkdir()
    stale.touch()

    await pruner_of(device, "traces.max_total_mb = 1").prune(time.time() + 3 * 3600)
    assert (files(device), stale.exists()) == ({parent, child}, False)
    await pruner_of(device).prune(time.time() + 31 * DAY)
    assert files(device) == await column(device, "SELECT id FROM runs") == {parent, child}
    assert len([*device.traces.glob("blobs/*")]) == 3

    for path in (*device.traces.glob("run_*"), *device.traces.glob("blobs/*")):
        if path.read_bytes() == b"the parent's":
            path.write_bytes(b"the pa")  # as after a power cut
        elif path.read_bytes() != b"named":
            path.unlink()
    [question] = await column(device, "SELECT id FROM questions")
    await device.queue.write(questions.answer, question, "yes")
    assert await device.value(parent) == ["the parent's", "the child's"]

    await pruner_of(device).prune(time.time() + 31 * DAY)
    left = {table: await column(device, f"SELECT count(*) FROM {table}") for table in TABLES}
    named = not isinstance(device.queue.db, Sqlite)  # there the file is enough
    assert left == {table: {named and table.startswith("blob")} for table in TABLES}
    assert (files(device), [p.read_text() for p in device.traces.glob("blobs/*")]) == (
        set(),
        ["named"],
    )


async def test_a_key_holds_for_a_day_however_soon_traces_go(device):
    async def submit():
        request = device.request("def main(args): return 1")
        run_id = await device.scheduler.submit(request, key=Key("once", "digest"))
        assert await device.value(run_id) == 1
        return run_id

    first, pruner = await submit(), pruner_of(device, 'traces.retain_jobs = "1h"')
    await pruner.prune(time.time() + 23 * 3600)
    assert first not in await column(device, "SELECT run FROM run_files WHERE name = 'trace'")
    assert await submit() == first
    await pruner.prune(time.time() + 25 * 3600)
    assert await submit() != first


async def test_sqlite_drops_a_journal_only_when_the_whole_file_is_here(device):
    whole, torn = [await device.submit("def main(args): return 1") for _ in "ab"]
    await asyncio.gather(device.value(whole), device.value(torn))
    os.truncate(device.traces / f"{torn}.jsonl", 100)
    await pruner_of(device).compact()
    journaled = await column(device, "SELECT run FROM run_files WHERE name = 'trace'")
    assert (whole in journaled, torn in journaled) == (
        not isinstance(device.queue.db, Sqlite),
        True,
    )
    for run_id in (whole, torn):
        assert (await fetch_trace(device.queue, device.traces, run_id)).has_ended()


async def test_with_an_any_server_a_standby_prunes_its_own_file_too(open_device, tmp_path):
    with Process(tmp_path / "server") as server:
        async with open_device(overlay_settings(server)) as device:
            parked = await device.parked("def main(args): time.sleep(10**8)")
            await device.run("def main(args): return blob.from_bytes('unnamed')")
            await pruner_of(device, active=False).prune(time.time() + 31 * DAY)
            for query in ("SELECT id FROM runs", "SELECT run FROM run_files"):
                assert await column(device, query) == {parked}
            assert await column(device, "SELECT hash FROM blob_parts") == set()
