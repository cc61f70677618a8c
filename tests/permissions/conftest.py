"""A daemon in the test's own process that grants nothing, and a person to answer its questions."""

import textwrap
from contextlib import asynccontextmanager

import pytest

from anyrt.daemon.serve import open_daemon
from anyrt.run_queue import questions
from anyrt.runs.chain import waiting
from anyrt.settings.load import load_settings
from anyrt.traces.reader import Trace
from tests.support.daemon import write_settings
from tests.support.wait import eventually
from tests.waiting.conftest import Device

CONFINE = 'subcell("", "nothing")\n'


class Guarded(Device):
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

    def lines(self, run_id, kind):
        return [each for each in Trace.of(self.traces, run_id).records() if isinstance(each, kind)]


@pytest.fixture(scope="module", autouse=True)
def _park_at_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(waiting, "IN_PLACE_S", 0)
        yield


@pytest.fixture(scope="module")
def open_guarded(tmp_path_factory):
    @asynccontextmanager
    async def open_guarded(toml="", folder=None):
        folder = folder or tmp_path_factory.mktemp("device")
        write_settings(folder, toml)
        settings = load_settings(folder / "anybao.toml", {})
        async with open_daemon(settings, grace_s=0) as daemon:
            yield Guarded(daemon, settings.paths.traces)

    return open_guarded
