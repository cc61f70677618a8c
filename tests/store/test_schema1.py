"""A store and an export that the first release made must open in every later one.

Never make the files in `schema1/` anew. `replies.jsonl` is what that release answered from them.
"""

import asyncio
import gzip
import io
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from anyrt.protocol.values import decode
from anyrt.store.data import schema
from anyrt.store.maintenance.backup import check_export, import_store
from tests.store.test_lifecycle import child
from tests.support.wire import Wire

FILES = Path(__file__).with_name("schema1")
KEY = FILES / "key.txt"
LAYOUT = {
    "sqlite": "SELECT name, sql FROM sqlite_master WHERE name NOT GLOB 'texts_*' ORDER BY name",
    "postgresql": "SELECT relname::text, attname::text, atttypid FROM pg_class c JOIN pg_attribute"
    " ON attrelid = c.oid WHERE relnamespace = 'public'::regnamespace AND NOT attisdropped"
    " ORDER BY 1, 2",
}
MIGRATE_AND_WAIT = """
from anyrt.store.data import schema
migrate = schema._migrate
schema._migrate = lambda tx: (migrate(tx), tx.lift_timeouts(), print(flush=True), input())
async def main():
    async with opening:
        pass
"""


def unpacked(name):
    return gzip.decompress((FILES / f"{name}.gz").read_bytes())


@pytest.fixture
def released(engine, place):
    if engine == "sqlite":
        place.key_file.with_name("store.db").write_bytes(unpacked("store.db"))
    else:
        with psycopg.connect(place.url) as connection:
            connection.execute(unpacked("postgres.sql"))
    return replace(place, key_file=KEY)


async def assert_all_is_there(store):
    await store.upkeep.settle()
    recorded = (FILES / "replies.jsonl").read_bytes()
    assert b"hunter2" in recorded
    for call in map(decode, recorded.splitlines()):
        reply = await Wire(store).ok(call["method"], call["path"], call["body"], once=call["once"])
        for hit in reply.get("hits", ()):
            del hit["score"]  # each engine has its own
        assert reply == call["reply"], call["path"]
    assert await store.db.read(lambda tx: tx.value("SELECT value FROM cursors")) == '"v1"'
    highest = await store.db.read(lambda tx: tx.value("SELECT max(seq) FROM records"))
    space = await Wire(store).new_space()
    created = "SELECT ver FROM records WHERE id = ?"
    assert await store.db.read(lambda tx: tx.value(created, (space.id,))) > highest
    assert await space.new_table()


async def test_its_store_opens(released, clock):
    async with released.open(create=False, clock=clock) as store:
        await assert_all_is_there(store)


async def test_devices_that_open_it_at_once_finish_a_migration_that_was_killed(released, clock):
    names = "here", "second", "third"
    async with AsyncExitStack() as stack:
        async with child(released, MIGRATE_AND_WAIT) as first:
            assert await first.stdout.readline()
            openings = (released.open(name, create=False, clock=clock) for name in names)
            opened = asyncio.gather(*map(stack.enter_async_context, openings))
        stores = await opened
        await assert_all_is_there(stores[0])


async def test_its_export_imports(place, clock):
    export = io.BytesIO(unpacked("export.jsonl"))
    check_export(export)
    async with place.open() as store:
        await import_store(store.db, store.identity.key, export, source_key=KEY)
    async with place.open(create=False, clock=clock) as store:
        await assert_all_is_there(store)


async def test_once_opened_it_has_the_tables_of_a_new_store(engine, released, new_place):
    def layout(tx):
        assert tx.value("SELECT version FROM anyrt") == schema.VERSION
        return tx.rows(LAYOUT[engine])

    async with released.open(create=False) as old, new_place(engine).open() as new:
        assert await old.db.read(layout) == await new.db.read(layout)
