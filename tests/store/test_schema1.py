"""A store and an export that the first release made must open in every later one.

Never make the files in `schema1/` anew. `replies.jsonl` is what that release answered from them.
"""

import gzip
import io
from dataclasses import replace
from pathlib import Path

import pytest

from anyrt.protocol.values import decode
from anyrt.store.data import schema
from anyrt.store.maintenance.backup import check_export, import_store
from tests.support.wire import Wire

FILES = Path(__file__).with_name("schema1")
KEY = FILES / "key.txt"


def unpacked(name):
    return gzip.decompress((FILES / f"{name}.gz").read_bytes())


@pytest.fixture
def released(new_place):
    place = new_place("sqlite")
    place.key_file.with_name("store.db").write_bytes(unpacked("store.db"))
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
    assert await (await Wire(store).new_space()).new_table()


async def test_its_store_opens(released, clock):
    async with released.open(create=False, clock=clock) as store:
        await assert_all_is_there(store)


async def test_its_export_imports(place, clock):
    export = io.BytesIO(unpacked("export.jsonl"))
    check_export(export)
    async with place.open() as store:
        await import_store(store.db, store.identity.key, export, source_key=KEY)
    async with place.open(create=False, clock=clock) as store:
        await assert_all_is_there(store)


async def test_once_opened_it_has_the_tables_of_a_new_store(released, new_place):
    def layout(tx):
        made = "SELECT name, sql FROM sqlite_master WHERE name NOT GLOB 'texts_*' ORDER BY name"
        assert tx.value("SELECT version FROM anyrt") == schema.VERSION
        return tx.execute(made).fetchall()

    async with released.open(create=False) as old, new_place("sqlite").open() as new:
        assert await old.db.read(layout) == await new.db.read(layout)
