import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from anyrt.daemon import serve
from anyrt.runs import RunRequest, Suspended
from anyrt.settings.load import load_settings
from tests.support.daemon import ok, write_settings
from tests.support.wait import until

NAP = "import time\ndef main(args):\n    time.sleep(300)\n"


def test_runs_can_be_watched_and_stopped_during_the_grace(start_daemon):
    daemon = start_daemon()
    subscribe = "POST", f"{daemon.base}/query/subscribe"
    with (
        ThreadPoolExecutor() as pool,
        daemon.control.stream(*subscribe, json=daemon.address("agent_runs")) as stream,
    ):
        call = pool.submit(daemon.run, NAP)
        until(lambda: ok(daemon.control.get("/status"))["runs"])
        daemon.process.terminate()
        until(lambda: daemon.control.get("/healthz").status_code == 503)
        assert daemon.control.post("/run", json={"source": NAP}).status_code == 503
        [run] = ok(daemon.control.get("/status"))["runs"]
        ok(daemon.control.post(f"/break/{run['id']}", json={"hard": True}))
        assert call.result()["error"]["message"] == "the run was stopped"
        assert "server_shutdown" in stream.read().decode()
    assert daemon.process.wait(60) == 0


@pytest.fixture
def settings(tmp_path):
    write_settings(tmp_path)
    return load_settings(tmp_path / "anybao.toml", {})


async def test_a_chore_that_crashes_begins_again_and_any_other_service_ends_the_daemon(
    settings, monkeypatch
):
    sweeps, again = [], asyncio.Event()

    async def retention(*_):
        sweeps.append(1)
        if len(sweeps) == 1:
            raise ZeroDivisionError
        again.set()
        await asyncio.Future()

    async def chat(_):
        await again.wait()
        raise LookupError

    async def live():
        async with serve.open_daemon(settings, grace_s=0) as daemon:
            runs.append(daemon.runner.start(RunRequest(program="a@v1", source=NAP, origin="chat")))
            await asyncio.Future()

    runs = []
    monkeypatch.setattr(serve.pruner, "serve", retention)
    monkeypatch.setattr(serve.Chats, "serve", chat)
    with pytest.RaisesGroup(LookupError):
        await live()
    with pytest.raises(Suspended):
        await runs[0].result()


async def test_a_second_signal_before_the_grace_begins_leaves_runs_resumable(settings, monkeypatch):
    async def signalled(_):
        asyncio.current_task().cancel()
        await asyncio.Future()

    async def live():
        async with serve.open_daemon(settings) as daemon:
            runs.append(daemon.runner.start(RunRequest(program="a@v1", source=NAP, origin="chat")))

    runs = []
    monkeypatch.setattr(serve.Election, "resign", signalled)
    await asyncio.wait([asyncio.create_task(live())])
    with pytest.raises(Suspended):
        await runs[0].result()
