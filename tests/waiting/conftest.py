"""A daemon in the test's own process, on each engine, whose queue the test can look into."""

import textwrap
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from anyrt.daemon.serve import open_daemon
from anyrt.run_queue import entries
from anyrt.runs import RunRequest
from anyrt.settings.load import load_settings
from tests.support.daemon import write_settings
from tests.support.postgres import postgres  # noqa: F401
from tests.support.sink import Sink
from tests.support.wait import eventually

PROGRAM = "job@v1"
PRELUDE = 'import time\nruns = use("agent:runs@v1")\n'


@dataclass
class Device:
    daemon: object
    traces: object

    @property
    def scheduler(self):
        return self.daemon.scheduler

    @property
    def queue(self):
        return self.scheduler.queue

    @staticmethod
    def request(source, args=None, *, origin="background", **fields):
        source = PRELUDE + textwrap.dedent(source)
        return RunRequest(program=PROGRAM, source=source, args=args, origin=origin, **fields)

    async def submit(self, source, args=None, **fields):
        return await self.scheduler.submit(self.request(source, args, **fields))

    async def parked(self, source, args=None, **fields):
        run_id = await self.submit(source, args, **fields)
        assert await self.scheduler.parked_or_ended(run_id) is None
        return run_id

    async def value(self, run_id):
        result = await self.scheduler.ended(run_id)
        assert result.status == "ok", result.error
        return result.value

    async def run(self, source, args=None):
        return await self.value(await self.submit(source, args))

    async def entry(self, run_id):
        return await self.queue.read(entries.get, run_id)

    async def children(self, run_id, count):
        """Those of the run, once it has so many."""

        async def found():
            sql = "SELECT id FROM runs WHERE parent = ? ORDER BY place, created_at"
            rows = await self.queue.read(lambda tx: tx.rows(sql, (run_id,)))
            return len(rows) == count and [child for (child,) in rows]

        return await eventually(found)


@pytest.fixture(scope="module")
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def new_store(request, tmp_path_factory):
    """Gives the settings of an empty store."""

    def new():
        folder = tmp_path_factory.mktemp("store")
        url = f"sqlite:///{folder}/store.db"
        if request.param == "postgresql":
            url = request.getfixturevalue("postgres").database()
        return f'store.url = "{url}"\nstore.key_file = "{folder}/key"\n'

    return new


@pytest.fixture(scope="module")
def open_device(tmp_path_factory, sink):
    @asynccontextmanager
    async def open_device(store, folder=None):
        folder = folder or tmp_path_factory.mktemp("device")
        write_settings(folder, store + sink.toml)
        settings = load_settings(folder / "anybao.toml", {})
        async with open_daemon(settings, grace_s=0) as daemon:
            yield Device(daemon, settings.paths.traces)

    with pytest.MonkeyPatch.context() as patch:
        # A short timeout would park runs as soon, but a slow disk would then end them.
        patch.setattr("anyrt.runs.chain.waiting.IN_PLACE_S", 0.5)
        yield open_device


@pytest.fixture(scope="module")
async def device(open_device, new_store):
    async with open_device(new_store()) as device:
        yield device
