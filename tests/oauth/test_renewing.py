"""Refresh tokens that are good for one use, with several runs and devices."""

import asyncio
import threading
from contextlib import AsyncExitStack, aclosing

import pytest

from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import set_up_agent_space
from anyrt.daemon.wiring import make_oauth
from anyrt.durable import Coordinator
from anyrt.oauth import tokens as tokens_module
from anyrt.oauth.providers import providers_of
from anyrt.oauth.tokens import Storage, Token
from anyrt.protocol.errors import AnyrtError
from anyrt.settings.load import parse_settings
from anyrt.wire.connect import open_client
from tests.support.wait import eventually

RUN = "run_0123456789abcdef"


@pytest.fixture
async def devices(provider, tmp_path):
    """Two that share nothing but the database. They hold an access token that has expired."""
    settings = parse_settings(provider.settings(), tmp_path / "anybao.toml")
    async with AsyncExitStack() as stack:
        found = []
        for name in "ab":
            client = await stack.enter_async_context(open_client(settings, create=True))
            agent = await set_up_agent_space(client, settings)
            cursors = Coordinator(client.coordination(name), agent.space)
            storage = Storage(Secrets(agent.secrets, {}), cursors, agent)
            found.append(await stack.enter_async_context(aclosing(make_oauth(settings, storage))))
            found[-1].storage = storage
        provider.rotates, provider.lifetime_s = True, -1
        back = await asyncio.to_thread(provider.consent, (await found[0].begin("acme")).address)
        await found[0].finish("acme", back)
        provider.lifetime_s = 3600
        yield found


async def access(device):
    return (await device.access("acme", RUN, in_chat=False)).value


async def test_runs_on_two_devices_renew_once(devices, provider):
    given = await asyncio.gather(*(access(device) for device in devices for _ in range(10)))
    assert (len(set(given)), len(provider.refreshes)) == (1, 1)
    assert (await devices[1].check("acme")).connected  # with the rotated token
    assert len(set(provider.refreshes)) == 2


async def test_a_run_that_is_stopped_does_not_lose_the_rotated_token(devices, provider):
    go_on = threading.Event()
    provider.on_refresh = go_on.wait
    stopped = asyncio.create_task(access(devices[0]))
    await eventually(lambda: provider.refreshes)
    stopped.cancel()
    go_on.set()
    await devices[0].aclose()
    assert await access(devices[1])
    assert len(provider.refreshes) == 1


async def test_the_lock_of_a_dead_device_lapses(devices, monkeypatch):
    monkeypatch.setattr(tokens_module, "LOCK_S", 0)
    await devices[0].storage.cursors.advance("lock/connector.oauth.acme", None, '"dead"')
    assert await access(devices[1])


async def test_a_seed_does_not_replace_the_token_that_it_was_rotated_to(devices):
    device, ref = devices[0], "connector.oauth.acme.refresh"
    seeds = {ref: (await device.storage.secrets.get(ref)).value}
    for _ in range(2):  # each start of the daemon
        await device.storage.secrets.seed(seeds)
        assert (await device.check("acme")).connected


@pytest.mark.parametrize(
    ("life_s", "age_s", "refresh", "fresh"),
    [(3600, 3479, "r", True), (3600, 3481, "r", False), (60, 29, "r", True), (60, 59, "", True)],
)
def test_when_a_token_is_renewed(life_s, age_s, refresh, fresh):
    assert Token("a", refresh, expires_at=life_s, issued_at=0).is_fresh(age_s) is fresh


@pytest.mark.parametrize(
    ("toml", "error"),
    [
        ("x.hosts = ['a.example']", "x: authorize_url is required"),
        ("google.token_url = 'http://a.example/t'", "token_url must start with https"),
        ("google.redirect_uri = 'https://a.example/'", "redirect_uri must start with"),
        ("google.auth_params.state = 'x'", "may not hold state"),
        ("google.client_secret = 'x'", "anyrt secret set connector.oauth.google.client_secret"),
        ("google.scopes = ['x']", "unknown key oauth.providers.google.scopes"),
        ("work.like = 'gogle'", "like is one of"),
    ],
)
def test_a_bad_provider_is_refused_with_its_cause(tmp_path, toml, error):
    with pytest.raises((AnyrtError, ValueError), match=error):
        providers_of(parse_settings(f"[oauth.providers]\n{toml}", tmp_path).oauth.providers)


def test_a_second_account_takes_after_a_built_in_provider(tmp_path):
    toml = "[oauth.providers.work]\nlike = 'google'\nauth_params.hd = 'example.com'"
    work = providers_of(parse_settings(toml, tmp_path).oauth.providers)["work"]
    assert work.token_url == "https://oauth2.googleapis.com/token"
    assert work.auth_params == {"access_type": "offline", "prompt": "consent", "hd": "example.com"}
