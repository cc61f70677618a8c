"""The wire's client: what a store says it can do, and what works the same on every store."""

import asyncio
import socket
import struct

import pytest

from anyrt.protocol.retry import retry
from anyrt.protocol.values import decode, encode
from anyrt.protocol.wire import OVER_HTTP, Capabilities, Reply, WireError
from anyrt.wire.client import Client
from anyrt.wire.connect import open_remote
from anyrt.wire.dataset import Dataset
from anyrt.wire.embedded import EmbeddedClient


@pytest.fixture(scope="session")
def engine():
    return "sqlite"


def dataset_of(client, table):
    return Dataset(client, table.space.id, table.host, table.dataset)


async def test_another_anyrt_states_what_it_can_do_over_http(daemon):
    async with open_remote(str(daemon.store.base_url)) as client:
        assert await client.capabilities() == Capabilities(sealed_fields=True, order_versions=True)


@pytest.mark.parametrize(("network", "can"), [("embedded", OVER_HTTP), ("N1", Capabilities())])
async def test_of_stores_that_state_nothing_an_earlier_anyrt_still_seals(wire, network, can):
    health = decode((await wire.raw("GET", "/health")).body) | {"networkId": network}
    del health["capabilities"]

    class Server:
        async def request(self, *_, **__):
            return Reply(200, encode(health))

    assert await Client(Server()).capabilities() == can


async def test_a_connection_that_is_cut_is_named_as_the_cause():
    async def reset(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.transport.abort()

    server = await asyncio.start_server(reset, "127.0.0.1", 0)
    addr = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with server, open_remote(addr) as client:
        with pytest.raises(WireError, match=r"did not answer: \S"):
            await client.post("/v1/spaces")


@pytest.mark.parametrize("embedded", [True, False])
async def test_update_and_purge_work_with_and_without_transactions(store, table, embedded):
    client = EmbeddedClient(store)
    rows = dataset_of(client if embedded else Client(client.transport), table)
    await rows.upsert({"a": {"n": 1}, "b": {"n": 0}})
    updates = await rows.update(["a", "b", "c"], lambda row: {"n": 2} if row["n"] else {})
    assert [(before["n"], fields) for before, fields in updates] == [(1, {"n": 2}), (0, {})]
    assert await rows.purge({"n": 2}) == 1
    assert await table.ids(includeDeleted=True) == (["b"] if embedded else ["a", "b"])


async def test_a_hold_delays_the_queries_of_its_own_dataset_only(store, space, table):
    other, asked, written = await space.new_table("others"), asyncio.Event(), asyncio.Event()

    async def until_written():
        asked.set()
        await written.wait()

    client = EmbeddedClient(store)
    assert not dataset_of(Client(client.transport), table).hold_queries(until_written)
    assert dataset_of(client, table).hold_queries(until_written)
    assert await other.ids(filter={"about": table.dataset}) == []
    assert await space.refused("POST", "/query", b"{") == "400 request.bad_json"
    held = asyncio.create_task(table.ids())
    await asked.wait()
    await table.upsert({"late": {}})
    written.set()
    assert await held == ["late"]


@pytest.mark.parametrize(
    ("errors", "raised", "retried"),
    [
        ([KeyError(1), KeyError(2), KeyError(3)], KeyError, 2),  # the pauses ran out
        ([KeyError(1), KeyError("fatal")], KeyError, 1),
        ([ValueError()], ValueError, 0),
    ],
)
async def test_retry_gives_up(errors, raised, retried):
    left, seen = iter(errors), []

    async def work():
        raise next(left)

    with pytest.raises(raised) as caught:
        await retry(
            work,
            KeyError,
            when=lambda error: error.args != ("fatal",),
            delays_s=(0, 0),
            on_error=seen.append,
        )
    assert (caught.value, seen) == (errors[-1], errors[:retried])
