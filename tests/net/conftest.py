import threading
from contextlib import AsyncExitStack, aclosing

import pytest

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.daemon.wiring import make_oauth
from anyrt.effects.base import Call, Scope
from anyrt.effects.blobs import EFFECTS
from anyrt.effects.http import effects as http_family
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.url import parse_url
from anyrt.oauth.tokens import Storage
from anyrt.permissions.grants import Grants
from anyrt.settings.model import Http, Settings
from anyrt.traces.blobs import Blobs
from tests.support.web import Web


@pytest.fixture(scope="module")
def webs():
    with Web() as first, Web() as second, Web() as third:
        yield first, second, third


def fresh(web):
    web.seen.clear()
    web.hung_up.clear()
    web.gate = threading.Barrier(1)
    return web


@pytest.fixture
def web(webs):
    """In `http.allow`."""
    return fresh(webs[0])


@pytest.fixture
def other(webs):
    """In `http.allow` too, and bound to no secret."""
    return fresh(webs[1])


@pytest.fixture
def private(webs):
    """Not in `http.allow`."""
    return fresh(webs[2])


class Caller:
    """Calls effects as the runner does."""

    def __init__(self, effects, secrets, folder):
        self.effects = effects | EFFECTS
        self.secrets = secrets
        self.scope = Scope(run_id="run_0123456789abcdef", blobs=Blobs(folder))

    async def effect(self, name, **payload):
        return await self.effects[name].perform(Call(payload, self.scope))

    async def __call__(self, verb, url, **keywords):
        return await self.effect(f"http.{verb}", url=url, **keywords)

    async def access(self, verb, url, **keywords):
        access = self.effects[f"http.{verb}"].access
        return await access({"url": url, **keywords}) if callable(access) else access


@pytest.fixture
async def open_caller(tmp_path):
    async with AsyncExitStack() as stack:

        async def open_(allow, *, base_url=None, config=None, **settings):
            secrets = Secrets(None, {})
            outside = http_family.Web(
                Http(allow=tuple(allow), **settings),
                base_url and parse_url(base_url),
                agent=None,
                secrets=secrets,
                config=AgentConfig(None, shadows=config),
                grants=Grants(),
                oauth=make_oauth(Settings(), Storage(secrets)),
                reach=Reach.parse(allow),
            )
            await stack.enter_async_context(aclosing(outside))
            return Caller(http_family.http_effects(outside), secrets, tmp_path)

        yield open_


@pytest.fixture
async def http(open_caller, web, other):
    return await open_caller([web.host, other.host])
