"""What is kept of a run's writes, and what an undo does about later changes."""

import io
import secrets
import tracemalloc

import pytest

from anyrt.store import Store
from anyrt.store.maintenance import backup
from anyrt.store.undo import runs
from tests.support.undo import dump, kept, undo, writing_as
from tests.support.wire import Wire, with_limits

THINGS = 'of "things" in'
SEALED = {
    "idRule": "user",
    "fields": [{"key": "pin", "kind": "string", "sealed": True, "mutableBy": "any"}],
}


@pytest.fixture
def run():
    return secrets.token_hex(8)


def obstacles(lines):
    return [obstacle for _, _, obstacle in lines if obstacle]


async def test_a_record_is_kept_once_and_only_for_a_run(store, table, run):
    await table.upsert({"a": {"n": 0}})
    with writing_as(run):
        for _ in range(5):
            await table.modify("a", ("$inc", "n", 1))
        await table.upsert({"own": {"n": 1}})
        await table.delete("own", "a", "unused")
    assert await kept(store, run) == 1
    assert await undo(store, run) == [("deleted", f'1 record {THINGS} "{table.host}"', None)]
    assert await table.one("a") == {"n": 0}
    assert (await table.upsert({"own": {}, "unused": {}}))["created"] == 2
    with writing_as(run):
        body = table.body(recordIds=["a"])
        assert await table.space.refused("POST", "/delete-records", body) == "409 undo.undone"


async def test_later_changes_stay_unless_forced(store, table, run):
    await table.upsert({"same": {"x": 0}, "other": {"x": 0, "y": 0}})
    with writing_as(run):
        await table.upsert({"same": {"x": 1}, "other": {"x": 1}, "made": {"x": 1}})
    await table.upsert({"same": {"x": 2}, "other": {"y": 2}, "made": {"y": 2}})
    for _ in range(2):
        assert obstacles(await undo(store, run)) == ["changed since"] * 2
        assert await table.one("other") == {"x": 0, "y": 2}
        assert await table.one("same") == {"x": 2}
    assert not obstacles(await undo(store, run, force=True))
    assert await table.one("same") == {"x": 0}
    assert await table.ids() == ["same", "other"]


async def test_what_a_person_wrote_between_two_writes_comes_back(store, space, run):
    with writing_as(run):
        table = await space.new_table()
        await table.upsert({"own": {}})
    await table.upsert({"mine": {"x": 1}})
    with writing_as(run):
        await space.ok("DELETE", f"/objects/{table.host}")
    lines = await undo(store, run, force=True)
    assert "deleted" in [did for did, _, _ in lines]
    assert await table.ids() == ["mine"]


async def test_a_type_that_others_use_stays(store, space, run):
    kind = await space.new_type("bed")
    with writing_as(run):
        prop = (await space.post(f"/types/{kind}/properties", {"kind": "string"}))["propId"]
    await space.new_object(kind, **{kind: {prop: "sunny"}})
    assert await undo(store, run) == [("added to", "1 type", "in use by later data")]
    assert (await space.post("/search", {"query": "sunny"}))["hits"]


async def test_a_body_comes_back_wholly_or_not_at_all(store, space, run):
    body = f"/objects/{await space.new_object('page')}/editor/editor_blocks/markdown"
    await space.ok("PUT", body, {"content": "one\n\ntwo\n\nthree"})
    with writing_as(run):
        await space.ok("PUT", body, {"content": "gone"})
    await space.post(f"{body}/append", {"content": "mine"})
    assert obstacles(await undo(store, run)) == ["changed since"]
    assert (await space.get(body))["content"] == "gone\n\nmine"
    await undo(store, run, force=True)
    assert (await space.get(body))["content"] == "one\n\ntwo\n\nmine\n\nthree"


async def test_live_queries_follow(store, table, run):
    await table.upsert({"a": {"x": 0}, "b": {"x": 0}})
    with writing_as(run):
        await table.upsert({"a": {"x": 1}, "planted": {}})
        await table.delete("b")
    async with table.watch() as take:
        await take()
        await undo(store, run)
        _, [change] = await take()
    ids = {name: [each["id"] for each in change[name]] for name in ("added", "updated", "removed")}
    assert ids == {"added": ["b"], "updated": ["a"], "removed": ["planted"]}


async def test_what_a_person_deletes_is_gone(store, table, run):
    await table.upsert({"a": {"x": 0}, "b": {"x": 0}})
    with writing_as(run):
        await table.upsert({"a": {"x": 1}, "b": {"x": 1}})
    await table.delete("a")
    assert await kept(store, run) == 1
    await table.space.ok("DELETE", f"/objects/{table.host}")
    assert await kept(store, run) == 0
    assert await undo(store, run, force=True) == []


@with_limits(kept_run_chars=3000)
async def test_what_cannot_be_kept_is_not_destroyed(store, table, run):
    await table.upsert({key: {"text": "x" * 2000} for key in "ab"})
    with writing_as(run):
        await table.delete("a")
        body = table.body(recordIds=["b"])
        assert await table.space.refused("POST", "/delete-records", body) == "409 undo.full"
        assert await table.space.refused("DELETE", f"/objects/{table.host}") == "409 undo.full"
    assert await table.ids() == ["b"]
    await undo(store, run)
    assert await table.ids() == ["a", "b"]


@with_limits(kept_run_chars=3000, written_run_chars=9000)
async def test_a_run_and_its_children_share_their_limits(store, table, run):
    await table.upsert({key: {"text": "x" * 2000} for key in "ab"})
    with writing_as(run):
        await table.delete("a")
        for letter in "abcde":  # a record that is written again counts once
            await table.upsert({"c": {"text": letter * 4000}})
    with writing_as(f"{run} child", tree=run):
        body = table.body(recordIds=["b"])
        assert await table.space.refused("POST", "/delete-records", body) == "409 undo.full"
        body = table.body(records=[{"id": "d", "fields": {"text": "x" * 4000}}])
        assert await table.space.refused("POST", "/upsert", body) == "409 undo.full"
    with writing_as(f"{run} stranger"):
        await table.delete("b")


async def test_an_undo_does_not_hold_all_records_decoded(store, table, run):
    with writing_as(run):  # 30 kB each, and 720 kB decoded
        await table.upsert({str(n): {"items": [{}] * 10_000} for n in range(24)})
    tracemalloc.start()
    try:
        await undo(store, run)
        assert tracemalloc.get_traced_memory()[1] < 6_000_000
    finally:
        tracemalloc.stop()


@with_limits(kept_chars=3000)
async def test_room_is_made_by_a_person_or_by_time(place, limits, clock):
    async with place.open(clock=clock, limits=limits) as store:
        table = await (await Wire(store).new_space()).new_table()
        await table.upsert({key: {"text": "x" * 2500} for key in "abc"})

        async def deletes(run, key):
            with writing_as(run):
                reply = await table.space.raw(
                    "POST", "/delete-records", table.body(recordIds=[key])
                )
            return reply.status == 200

        assert await deletes("first", "a")
        clock.now += 29 * 86400
        await store.upkeep.prune()
        assert not await deletes("second", "b")
        with writing_as("second"):
            await table.upsert({"new": {}})
        clock.now += 2 * 86400
        await store.upkeep.prune()
        assert await deletes("second", "b")
        await store.in_session(lambda session: runs.forget(session, ["second"]), writes=True)
        assert await deletes("third", "c")


async def test_sealed_values_stay_sealed_through_a_move_and_a_new_key(place, new_place):
    out, target = io.BytesIO(), new_place("sqlite")
    async with place.open() as store:
        table = await (await Wire(store).new_space()).new_table(**SEALED)
        await table.upsert({"a": {"pin": "sha256:hidden"}})
        before = await dump(store)
        with writing_as("run"):
            await table.delete("a")
        await backup.export_store(store.db, out)
        await store.scan("sha256:", (seen := []).append)  # which keeps blobs from being swept
    assert b"hidden" not in out.getvalue()
    assert "sha256:hidden" in "".join(seen)
    async with target.open() as store:
        await backup.import_store(store.db, store.identity.key, out, source_key=place.key_file)
    old = target.key_file.rename(target.key_file.with_name("old"))
    await Store.rekey(target.url, key_file=target.key_file, old_key=None, device_id="here")
    async with target.open() as store:
        await undo(store, "run")
        assert await table.through(store).one("a") == {}
    await Store.rekey(target.url, key_file=target.key_file, old_key=old, device_id="here")
    async with target.open() as store:
        assert await dump(store) == before
