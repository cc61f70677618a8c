"""Booting on an `any` server whose overlay is joining, was declined or was revoked."""

import asyncio

import pytest

from anyrt.daemon.boot import boot
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import decode, encode
from anyrt.protocol.wire import Reply
from anyrt.settings.load import load_settings
from anyrt.store import Store
from anyrt.wire.client import Client
from tests.support.daemon import write_settings


class Server:
    """Each listing of all spaces shows the space `team` with the next status."""

    def __init__(self, store, statuses):
        self._store, self._statuses = store, list(statuses)
        self.joins = 0

    async def request(self, method, target, body=b"", *, once=None):
        if target == "/v1/spaces?status=all":
            status = self._statuses.pop(0) if self._statuses[1:] else self._statuses[0]
            rows = [{"id": "team", "status": status}] if status else []
            return Reply(200, encode({"spaces": rows}))
        if target == "/v1/spaces/join":
            self.joins += 1
            return Reply(202, encode({"id": decode(body)["inviteToken"], "status": "joining"}))
        return await self._store.handle(method, target, body)


@pytest.fixture
async def joins(tmp_path):
    """Boot, and give the number of requests to join."""
    url = f"sqlite:///{tmp_path}/server.db"
    async with Store.open(url, key_file=None, device_id="server", create=True) as store:

        async def count(*statuses, overlay='{space = "team", invite = "team"}'):
            write_settings(tmp_path, f'addr = "http://127.0.0.1:1"\noverlays.team = {overlay}')
            settings, server = load_settings(tmp_path / "anybao.toml"), Server(store, statuses)
            async with asyncio.timeout(10):
                await boot(Client(server), settings, config={}, secrets={}, waiting=print)
            return server.joins

        yield count


async def test_a_join_that_was_declined_before_is_asked_for_again(joins):
    assert await joins("deleted", "joining", "active") == 1


async def test_a_revoked_overlay_is_still_read(joins):
    assert await joins("guest_revoked") == 0


async def test_a_refusal_ends_the_wait_and_says_what_happened(joins):
    for statuses in ((None, "joining", "deleted"), ("joining", "deleted"), ("deleted",)):
        with pytest.raises(AnyrtError, match=r"overlays\.team: .* was declined; start again"):
            await joins(*statuses)
    with pytest.raises(AnyrtError, match=r"was declined.*give its invite"):
        await joins("deleted", overlay='"team"')
    with pytest.raises(AnyrtError, match="the invite is not for space team"):
        await joins(None, overlay='{space = "team", invite = "other"}')
