"""What retention needs of the store: records that go without a trace, and the blobs still named."""

import json
import secrets

import pytest

from anyrt.retention.blobs import named_blobs
from anyrt.store.data import replies
from anyrt.store.limits import Limits
from anyrt.store.maintenance import upkeep
from anyrt.wire.client import Client
from anyrt.wire.embedded import EmbeddedClient
from tests.support.wire import Wire

SEARCHED = {"idRule": "user", "dynamic": True, "search": {"text": "note"}}
TABLES = ("records", "entries", "texts")


def purge(store, table, which):
    return store.purge(table.space.id, table.host, table.dataset, which)


async def row_counts(store):
    await store.upkeep.settle()
    return await store.db.read(lambda tx: [tx.value(f"SELECT count(*) FROM {t}") for t in TABLES])


async def test_purged_records_leave_no_row_and_free_their_ids(place):
    async with place.open(limits=Limits(purge_page=250)) as store:
        table = await (await Wire(store).new_space()).new_table(**SEARCHED)
        await table.upsert({f"kept{n}": {"n": 1000 + n, "note": "fern"} for n in range(200)})
        await table.query(sort=["n"], limit=1)  # starts an index
        before = await row_counts(store)
        await table.upsert({f"old{n}": {"n": n, "note": "fern moss"} for n in range(600)})
        await table.delete("old7")
        assert all(map(int.__gt__, await row_counts(store), before))

        old = {"$or": [{"n": {"$lt": 1000}}, {"_deletedAt": {"$exists": True}}]}
        assert await purge(store, table, old) == 600
        assert await row_counts(store) == before
        assert await table.ids(sort=["n"], limit=1) == ["kept0"]
        assert (await table.space.post("/search", {"query": "moss"}))["hits"] == []
        assert (await table.upsert({"old7": {}}))["created"] == 1


async def test_a_record_written_during_a_purge_stays(store, table, monkeypatch):
    await table.upsert({"a": {"old": True}, "b": {"old": True}})
    read = store.db.read

    async def read_then_write(*args, **options):
        monkeypatch.undo()
        found = await read(*args, **options)
        await table.upsert({"b": {"old": False}})
        return found

    await store.upkeep.settle()
    monkeypatch.setattr(store.db, "read", read_then_write)
    assert await purge(store, table, {"old": True}) == 1
    assert await table.ids() == ["b"]


async def test_old_replies_are_pruned_in_steps(store, space, clock):
    rows = [(f"{space.id}{n}", clock.now, 200, "{}") for n in range(upkeep.PRUNE_ROWS + 5)]
    await store.db.write(lambda tx: tx.insert("replies (once, at, status, body)", rows))
    clock.now += replies.KEPT_S + 1
    await store.upkeep.prune()
    sql = "SELECT count(*) FROM replies WHERE once >= ? AND once < ?"
    assert await store.db.read(lambda tx: tx.value(sql, (space.id, space.id + "a"))) == 0


@pytest.mark.parametrize("by_wire", [False, True])
async def test_blobs_are_named_by_live_records_markdown_and_messages(store, space, table, by_wire):
    client = EmbeddedClient(store)
    if by_wire:
        client = Client(client.transport)
    nested, dumped, deleted, body, said, unused = hashes = [secrets.token_hex(32) for _ in range(6)]

    def ref(digest):
        return {"__blob": f"sha256:{digest}", "bytes": 1, "mime": "image/png"}

    await table.upsert({"a": {"x": [ref(nested)], "y": json.dumps(ref(dumped))}})
    await table.upsert({"b": {"x": ref(deleted)}})
    await table.delete("b")
    page, chat = await space.new_object("page"), await space.chat()
    markdown = f"/objects/{page}/editor/editor_blocks/markdown"
    await space.ok("PUT", markdown, {"content": f"![](sha256:{body})"})
    await space.post(f"/objects/{chat.host}/chat/messages", {"text": str(ref(said))})
    assert await named_blobs(client, hashes) == {nested, dumped, body, said}
    assert await named_blobs(client, [unused]) == set()


async def test_a_sealed_field_names_a_blob_too(place):
    async with place.open() as store:
        fields = [{"key": "scan", "kind": "string", "sealed": True}]
        table = await (await Wire(store).new_space()).new_table(idRule="user", fields=fields)
        await table.upsert({"a": {"scan": f"sha256:{(digest := secrets.token_hex(32))}"}})
        assert await named_blobs(EmbeddedClient(store), [digest]) == {digest}
