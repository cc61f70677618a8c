"""A daemon in the test's own process that grants nothing, and a person to answer its questions."""

import textwrap
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from anyrt.daemon.serve import open_daemon
from anyrt.permissions.grants import id_of
from anyrt.run_queue import questions
from anyrt.runs.chain import waiting
from anyrt.sandbox import Sandbox
from anyrt.settings.load import load_settings
from anyrt.traces.reader import Trace
from tests.support.daemon import write_settings
from tests.support.postgres import postgres  # noqa: F401
from tests.support.wait import eventually
from tests.support.web import Web
from tests.waiting.conftest import Device, new_store  # noqa: F401

CONFINE = 'subcell("", "nothing")\n'


@dataclass
class Guarded(Device):
    sandbox: Sandbox

    @property
    def grants(self):
        return self.daemon.runner.grants

    async def confined(self, source, args=None, **fields):
        """Submit a program that is confined from its first line."""
        return await self.submit(
            CONFINE + textwrap.dedent(source), args, **({"limits": {}} | fields)
        )

    async def open_questions(self):
        return await self.queue.read(questions.list_open, self.queue.space, 100)

    async def question(self):
        """The one that is open."""
        [question] = await eventually(self.open_questions)
        return question

    async def answer(self, choice):
        return await self.grants.answer((await self.question()).id, choice)

    async def asks(self, source, args=None):
        """The question that the program is parked behind, which is then denied."""
        run_id = await self.confined(source, args)
        assert await self.scheduler.parked_or_ended(run_id) is None, "it asked nothing"
        question = await self.answer("deny")
        await self.scheduler.ended(run_id)
        return question

    async def unasked(self, source, args=None):
        result = await self.scheduler.parked_or_ended(await self.confined(source, args))
        assert result, (await self.answer("deny")).text
        assert result.status == "ok", result.error
        return result.value

    def lines(self, run_id, kind):
        return [each for each in Trace.of(self.traces, run_id).records() if isinstance(each, kind)]


@pytest.fixture(scope="module", autouse=True)
def _park_at_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(waiting, "IN_PLACE_S", 0)
        yield


@pytest.fixture(scope="module")
def servers():
    with Web() as first, Web() as second:
        yield first, second


@pytest.fixture(scope="module")
async def guarded(open_guarded, servers):
    async with open_guarded(f"http.allow = {[each.host for each in servers]}") as device:
        yield device


@pytest.fixture
async def device(guarded, servers):
    """With no grants, and servers that have seen nothing."""
    yield guarded
    for server in servers:
        server.seen.clear()
    for grant in await guarded.grants.all():
        if grant.source == "person":
            await guarded.grants.revoke(id_of(grant))
    assert not await guarded.open_questions()


@pytest.fixture
def web(servers):
    return servers[0]


@pytest.fixture
def other(servers):
    return servers[1]


@pytest.fixture(scope="module")
async def open_guarded(tmp_path_factory):
    @asynccontextmanager
    async def open_guarded(toml="", folder=None):
        folder = folder or tmp_path_factory.mktemp("device")
        write_settings(folder, toml if "permissions" in toml else f"permissions = {{}}\n{toml}")
        settings = load_settings(folder / "anybao.toml", {})
        async with open_daemon(settings, grace_s=0, sandbox=sandbox) as daemon:
            yield Guarded(daemon, settings.paths.traces, sandbox)

    async with Sandbox() as sandbox:
        yield open_guarded
