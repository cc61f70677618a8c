"""The connection to PostgreSQL: TLS, round trips, and a crash under a store that stays open."""

import threading

import pytest

from anyrt.store.engines.postgres_tx import Link
from tests.net.test_http import self_signed
from tests.store.conftest import Place
from tests.support.postgres import Postgres, find_binaries
from tests.support.wire import Wire


@pytest.fixture(scope="module")
def shared_place(new_place):
    return new_place("postgresql")


@pytest.mark.usefixtures("postgres")  # which skips if none is installed
async def test_writes_reads_and_notices_go_over_tls(tmp_path):
    self_signed(certificate := tmp_path / "tls.pem")
    with Postgres(find_binaries()) as server:
        server.offer_tls(certificate)
        url = f"{server.database()}?sslmode=verify-ca&sslrootcert={certificate}"
        async with Place(url, tmp_path / "key").open() as store:
            table, text = await (await Wire(store).new_space()).new_table(), "x" * 500_000
            async with table.watch() as take:
                await take()
                await table.upsert({"a": {"text": text}})
                assert (await take())[1][0]["added"][0]["doc"]["text"] == text
            encrypted = "SELECT bool_and(ssl) FROM pg_stat_ssl"
            assert await store.db.read(lambda tx: tx.value(encrypted))


async def test_a_crash_hides_no_later_event_and_undoes_no_purge(postgres, store, space, table):
    async def pass_on(name):
        await Wire(store).post("/events", {"type": name, "scope": "account"})
        assert (await hear())[1]["type"] == name

    await table.upsert({"a": {}})
    async with Wire(store).stream("GET", "/events/subscribe") as hear:
        with postgres.crashing_after():
            assert await store.purge(space.id, table.host, table.dataset, {}) == 1
            await pass_on("before")
        assert await table.ids() == []
        await pass_on("after")


@pytest.mark.parametrize("once", [None, "key"])
async def test_a_write_of_one_record_takes_two_round_trips(store, table, monkeypatch, once):
    def run(link, message):
        is_write = threading.current_thread().name.startswith("store-records")
        if is_write and not message.startswith(b"PREPARE"):
            messages.append(message)
        return real(link, message)

    await table.upsert({"a": {"n": 1}})
    await store.upkeep.settle()
    messages, real = [], Link.run
    monkeypatch.setattr(Link, "run", run)
    await table.space.post("/modify", table.change("a", ("$inc", "n", 1)), once=once)
    assert (len(messages), await table.one("a")) == (2, {"n": 2})
