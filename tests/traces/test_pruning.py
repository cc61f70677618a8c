"""A real daemon's sweep, of its folder and of the store."""

import os
import time

import pytest

from tests.support.daemon import daemon_in, ok
from tests.support.wait import until

DAY = 86400
# Python runs this as the daemon starts, so that its first sweep does not take a minute.
HURRY = """
import asyncio, os, sys
async def sleep(delay, sleep=asyncio.sleep):
    if delay != 60:
        return await sleep(delay)
    while not os.path.exists("sweep"):
        await sleep(0.02)
    os.remove("sweep")
if "serve" in sys.argv:
    asyncio.sleep = sleep
"""
KEEP = """
def main(args):
    ref = blob.from_bytes(b"kept", "text/plain")
    blob.from_bytes(b"dropped", "text/plain")
    effect("config.set", {"key": "picture", "value": ref})
    use("agent:any@v1").get_brain()
"""
READ = 'def main(args): return blob.of(effect("config.get", {"key": "picture"})["value"]).text()'


@pytest.fixture(params=["embedded", "addr"])
def daemon(request, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(HURRY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with daemon_in(request.param, tmp_path) as daemon:
        yield daemon


def test_a_sweep_prunes_the_store_and_keeps_the_blobs_that_records_name(daemon):
    def runs_counted():
        return sum(day["runs"] for day in ok(daemon.control.get("/runs/daily?days=90")))

    def ids(key):
        return {row["id"] for row in daemon.records(key)}

    ran = daemon.run(KEEP)
    assert ran["status"] == "ok", ran["error"]
    now, me = time.time(), ok(daemon.control.get("/election"))["peerId"]
    for name, device, days in (("young", me, 88), ("gone", "peer0", 91), ("old", me, 91)):
        daemon.put("agent_runs", name, {"device": device, "startedAt": now - days * DAY})
        daemon.put("agent_roi_injections", name, {"ts": now - days * DAY})
    assert runs_counted() == 2
    for path in daemon.traces.rglob("*"):
        os.utime(path, (0, now - 40 * DAY))

    (daemon.folder / "sweep").touch()
    until(lambda: len([*daemon.traces.glob("blobs/*")]) < 2)
    until(lambda: ids("agent_roi_injections") == {"young"}, 10)
    assert (ids("agent_runs"), runs_counted()) == ({"young", ran["traceRef"]}, 2)
    assert not (daemon.traces / f"{ran['traceRef']}.jsonl").exists()
    assert daemon.value(READ) == "kept"
