"""An `any` server too old to have a registry of devices."""

from anyrt.daemon.serve import open_daemon
from anyrt.election import Election, read_device_id
from anyrt.settings.load import load_settings
from anyrt.wire.client import Client
from tests.support.daemon import write_settings


class WithoutDevices:
    def __init__(self, transport):
        self._transport = transport

    async def request(self, method, target, body=b"", *, once=None):
        return await self._transport.request(method, target.replace("/devices", "/absent"), body)


async def test_the_election_is_off_and_the_device_active(tmp_path):
    write_settings(tmp_path)
    settings = load_settings(tmp_path / "anybao.toml")
    async with open_daemon(settings) as daemon:
        client = Client(WithoutDevices(daemon.agent.client.transport))
        device_id = await read_device_id(client, "own")
        election = Election(client, daemon.runner, device_id, None, settings.election.silence_s)
        await election.start()
    view = election.view()
    assert (view["peerId"], view["enabled"], view["active"]) == ("own", False, True)
