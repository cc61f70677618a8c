"""Writing records, and the parts of a query beside its filter and sort."""

import asyncio

import pytest

from anyrt.protocol.values import encode
from anyrt.protocol.wire import OTHER_WRITE, RunCall
from anyrt.query.filters import MAX_NESTING

FIELDS = [
    {"key": "line", "kind": "string", "required": True, "mutableBy": "author"},
    {"key": "seq", "kind": "number"},
    {"key": "at", "kind": "datetime", "mutableBy": "any"},
    {"key": "creator", "stamp": "creator"},
    {"key": "createdAt", "stamp": "createTime"},
    {"key": "modifiedAt", "stamp": "modifyTime"},
]


@pytest.fixture
async def jots(space):
    return await space.new_table("jots", idRule="user", deleteBy="author", fields=FIELDS)


async def test_operations(table):
    await table.modify("a", ("$set", "", {"keep": 1, "deep.er": 2, "tags": ["x", 1], "gone": 0}))
    await table.modify(
        "a",
        ("$set", "", {"new": None}),
        ("$inc", "deep.er", 0.5),
        ("$inc", "count", 2),
        ("$addToSet", "tags", "x"),
        ("$addToSet", "tags", True),
        ("$pull", "tags", 1.0),
        ("$set", "tags.0", "y"),
        ("$unset", "", {"gone": 1, "never.there": 1}),
    )
    expected = {"keep": 1, "deep": {"er": 2.5}, "tags": ["y", True], "new": None, "count": 2}
    assert encode(await table.one("a")) == encode(expected)


async def test_a_bad_op_writes_nothing(space, table):
    await table.upsert({"a": {"n": 2**53, "s": "x", "when": {"$date": 0}}})
    for op in [
        ("$set", "id", "b"),
        ("$set", "_ver", 1),
        ("$set", "a..b", 1),
        ("$set", "a.*", 1),
        ("$set", "", 1),
        ("$set", "s.x", 1),
        ("$set", "when.x", 1),
        ("$set", "when", {"$date": "2026-01-01"}),
        ("$inc", "s", 1),
        ("$inc", "n", 1),
        ("$pull", "s", 1),
    ]:
        body = table.change("a", ("$set", "first", 1), op)
        assert await space.refused("POST", "/modify", body) == "400 dataset.validation", op
    assert (
        await space.refused("POST", "/modify", table.change("a", ("$x",))) == "400 request.schema"
    )
    assert "first" not in await table.one("a")


async def test_values_come_back_as_they_were_written(table):
    fields = {"z": 2**60, "a": 0.1 + 0.2, 'q"\\%s?:p1': "é\n😀", "o": {"b": [], "a": {}}}
    await table.upsert({"a": fields, "b": {"t": {"$date": "2026-03-04t12:20:30.1234+02:00"}}})
    assert encode(await table.one("a")) == encode(fields)
    assert await table.ids(filter=fields) == ["a"]
    assert await table.one("b") == {"t": {"$date": "2026-03-04T10:20:30.123Z"}}


async def test_a_deep_path(table):
    await table.modify("a", ("$set", "a.b.c.d.e.f", 2))
    await table.modify("b", ("$set", "a.b.c.d.e.f", [1, 3]))
    assert await table.ids(filter={"a.b.c.d.e.f": {"$gte": 2}}, sort=["a.b.c.d.e.f"]) == ["b", "a"]


async def test_limits_on_a_modify(space, table):
    many = table.change("a", *[("$addToSet", "list", n) for n in range(1001)])
    assert await space.refused("POST", "/modify", many) == "400 request.bad"
    for name in "abcd":
        await table.modify("a", ("$set", name, "x" * 1_000_000))
    fifth = table.change("a", ("$set", "e", "x" * 1_000_000))
    assert await space.refused("POST", "/modify", fifth) == "400 dataset.validation"


async def test_declared_rules(space, jots):
    await jots.modify("a", ("$set", "", {"line": "one", "seq": 1}))
    await jots.modify("bare", ("$set", "line", "two"))
    for record_id, fields in [
        ("a", {"seq": 1}),  # write-once, even with an equal value
        ("bare", {"seq": 1}),  # and it cannot be filled in later
        ("a", {"line": 5}),
        ("a", {"line": None}),
        ("a", {"at": "2026-01-01T00:00:00Z"}),
        ("a", {"other": 1}),
        ("a", {"creator": "me"}),
        ("b", {"seq": 2}),
        ("no spaces", {"line": "x"}),
        ("x" * 129, {"line": "x"}),
        ("", {"line": "x"}),
    ]:
        body = jots.change(record_id, ("$set", "", fields))
        assert await space.refused("POST", "/modify", body) == "400 dataset.validation", fields


async def test_stamps_and_versions(wire, jots, clock):
    await jots.upsert({"a": {"line": "one"}})
    (before,) = await jots.query()
    clock.now += 5.5
    await jots.modify("a", ("$set", "line", "two"))
    (after,) = await jots.query()
    assert after["creator"] == (await wire.get("/account"))["id"]
    assert after["createdAt"] == before["modifiedAt"] == {"$date": "2027-01-15T08:00:00.000Z"}
    assert after["modifiedAt"] == {"$date": "2027-01-15T08:00:05.000Z"}
    assert before["_ver"]["id"] == after["_ver"]["id"] < after["_ver"]["line"]
    assert before["_addSeq"] < after["_addSeq"]
    host = await jots.space.get(f"/objects/{jots.host}")
    assert host["record"]["modifiedAt"] == after["modifiedAt"]


async def test_the_store_picks_auto_ids(space):
    table = await space.new_table(dynamic=True)
    (made,) = (await table.modify("", ("$set", "n", 1)))["recordIds"]
    await table.modify(made, ("$inc", "n", 1))
    assert await table.one(made) == {"n": 2}
    assert await space.refused("POST", "/modify", table.change("mine")) == "400 dataset.validation"
    assert await space.refused("POST", "/upsert", table.body()) == "400 upsert.requires_user_ids"


async def test_rejections_leave_the_rest_of_a_batch(space, table):
    await table.delete("deleted")
    records = [{"id": "unknown"}, {"id": "deleted", "upsert": True}, {"id": "a", "upsert": True}]
    result = await space.post("/modify", table.body(records=records, stray=1))
    assert result["recordIds"] == ["unknown", "deleted", "a"]
    assert [(r["recordIndex"], r["opIndex"]) for r in result["rejections"]] == [(0, -1), (1, -1)]
    assert await table.ids() == ["a"]


async def test_upsert(space, jots):
    await jots.upsert({key: {"line": "x", "seq": 1} for key in ("same", "edit", "frozen", "gone")})
    await jots.delete("gone")
    rows = [
        ("same", {"line": "x", "seq": 1.0}),
        ("edit", {"at": {"$date": 0}, "seq": 1}),
        ("frozen", {"line": "y", "seq": 2}),
        ("gone", {"line": "x"}),
        ("new", {"line": "x"}),
        ("new", {"line": "y"}),
        ("lacking", {}),
        ("dotted", {"line": "x", "a.b": 1}),
    ]
    body = jots.body(records=[{"id": key, "fields": fields} for key, fields in rows], pageSize=4)
    result = await space.post("/upsert", body)
    assert (result["created"], result["updated"], result["skipped"]) == (1, 1, 1)
    assert [page["recordIds"] for page in result["pages"]] == [["edit"], ["new"]]
    assert [(r["index"], r["code"].removeprefix("upsert.")) for r in result["rejections"]] == [
        (2, "immutable_field"), (3, "record_deleted"), (5, "rejected"), (6, "rejected"),
        (7, "rejected"),
    ]  # fmt: skip
    assert await jots.ids(filter={"line": "x"}) == ["same", "edit", "frozen", "new"]


async def test_deletion_wipes_the_fields_and_retires_the_id(space, table, jots):
    await table.upsert({"1": {"x": 1}, "2": {"x": 2}})
    for _ in range(2):
        assert "rejections" not in await table.delete("2", "2")
    (highest,) = await table.query(includeDeleted=True, sort=["-id"], limit=1)
    assert (highest["id"], highest.keys()) == ("2", {"id", "_deletedAt", "_ver", "_addSeq"})
    assert (await jots.delete("never"))["rejections"]
    assert (await jots.upsert({"never": {"line": "x"}}))["created"] == 1
    empty = table.body(recordIds=[])
    assert await space.refused("POST", "/delete-records", empty) == "400 request.missing_field"


async def test_where_a_write_may_go(space, table, jots):
    change = table.change("a")
    for wrong, expected in [
        ({"dataset": "things"}, "400 dataset.unknown"),
        ({"dataset": "chat_messages"}, "400 dataset.unknown"),
        ({"objectId": jots.host}, "400 dataset.not_declared"),
        ({"objectId": "absent"}, "404 object.not_found"),
        ({"objectId": space.id, "dataset": "types"}, "404 object.not_found"),
        ({"objectId": ""}, "400 request.schema"),
    ]:
        assert await space.refused("POST", "/modify", change | wrong) == expected
    await space.post("/modify", change | {"objectId": table.dataset.partition("_")[0]})
    assert await table.ids() == []
    assert await space.post("/query", table.body(dataset="unknown")) == {"records": []}


async def test_paging_and_projection(space, table):
    await table.upsert(
        {f"r{n}": {"n": n, "o": {"a": 1, "b": 2}, "l": [{"a": 1}, 5]} for n in range(5)}
    )
    page = await space.post("/query", table.body(sort=["-n"], limit=2, offset=1, includeTotal=True))
    assert ([r["n"] for r in page["records"]], page["total"], page["hasNext"]) == ([3, 2], 5, True)
    before = {"_ver.id": {"$lt": page["records"][-1]["_ver"]["id"]}}
    assert await table.ids(filter=before, sort=["-_ver.id"]) == ["r1", "r0"]
    (kept,) = await table.query(filter={"n": 1}, projection={"o.a": 1, "l.a": 1})
    assert kept == {"id": "r1", "o": {"a": 1}, "l": [{"a": 1}], "_ver": kept["_ver"]}
    (rest,) = await table.query(filter={"n": 1}, projection={"o.a": -1, "l": -1, "id": -1})
    assert (rest["id"], rest["n"], rest["o"], "l" in rest) == ("r1", 1, {"b": 2}, False)


async def test_bad_queries(space, table):
    for query, expected in [
        ({"filter": {"a": {"$contains": 1}}}, "filter.unknown_operator"),
        ({"filter": {"$not": {"a": 1}}}, "filter.unknown_operator"),
        ({"filter": []}, "filter.invalid"),
        ({"filter": {"$or": []}}, "filter.invalid"),
        ({"filter": {"a": {"$in": 1}}}, "filter.invalid"),
        ({"filter": {"a": {"$gt": 1, "b": 2}}}, "filter.invalid"),
        ({"filter": {"a": {"$regex": "(?=x)"}}}, "filter.invalid"),
        ({"filter": {"a": {"$date": "yesterday"}}}, "filter.invalid"),
        ({"filter": {str(n): 1 for n in range(201)}}, "filter.invalid"),
        ({"filter": {str(n): {"$regex": "a"} for n in range(21)}}, "filter.invalid"),
        ({"sort": ["-"]}, "request.invalid_field"),
        ({"projection": {"a": 0}}, "request.invalid_field"),
        ({"limit": -1}, "request.bad_json"),
    ]:
        assert await space.refused("POST", "/query", table.body(**query)) == f"400 {expected}", (
            query
        )
    deleted = await space.refused("POST", "/objects/query", {"includeDeleted": True})
    assert deleted == "400 request.unknown_field"


@pytest.mark.parametrize("path", ["a.b.c.d.e", ".".join("p" * 32)])
async def test_the_largest_filters_run(table, path):
    await table.upsert({"a": {"n": 1}})
    worst = {"n": 1, path: {"$nin": [None, 1, 2, [1]], "$size": 1, "$regex": "x", "$all": [1]}}
    for _ in range(MAX_NESTING):
        worst = {"n": 1, "$nor": [{"n": 0}, worst]}
    assert await table.ids(filter=worst, sort=[path] * 8) == []
    async with table.watch(filter={"$and": [worst], "n": 2}) as first, table.watch() as second:
        await first(), await second()
        await table.upsert({"a": {"m": 1}})
        await second()
        table.space.store.end_streams()
        assert await first() == ("closed", {"reason": "server_shutdown"})
    wide = {"$or": [{f"{path[:-2]}.k{n}": {"$in": [None, 1, [1]]}} for n in range(200)]}
    assert await table.ids(filter=wide) == ["a"]
    assert await table.ids(filter={"n": {"$in": list(range(50_000))}}) == ["a"]


async def test_once(space, table):
    add = table.change("a", ("$inc", "n", 1))
    first, *repeats = await asyncio.gather(
        *(space.post("/modify", add, once=space.id) for _ in "abc")
    )
    assert repeats == [first, first]
    assert await table.one("a") == {"n": 1}
    refused = await space.raw("POST", "/modify", table.change("no spaces"), once=f"{space.id}/2")
    assert refused.status == 400
    await space.post("/modify", add, once=f"{space.id}/2")
    assert await table.one("a") == {"n": 2}


async def test_once_is_forgotten_in_time(space, table, clock):
    add = table.change("a", ("$inc", "n", 1))
    for days in (6, 2, 0):
        await space.post("/modify", add, once=space.id)
        clock.now += days * 86400
        await space.store.upkeep.prune()
    assert await table.one("a") == {"n": 2}


async def test_a_call_of_a_run_never_gets_the_reply_to_another_request(space, table):
    add, call = table.change("a", ("$inc", "n", 1)), RunCall(space.id, 7, "add")
    assert await space.post("/modify", add, once=call) == await space.post(
        "/modify", add, once=call
    )
    other = table.change("a", ("$inc", "n", 10))
    refused = await space.raw("POST", "/modify", other, once=call._replace(digest="other"))
    assert (refused.status, await table.one("a")) == (OTHER_WRITE, {"n": 1})


@pytest.mark.parametrize(
    ("state", "waits_for", "times"),
    [("running", None, 1), ("waiting", None, 1), ("waiting", "{}", 2), ("ended", None, 2)],
)
async def test_a_run_that_was_cut_off_keeps_its_replies(
    space, table, clock, state, waits_for, times
):
    runs = "runs (id, space, state, waits_for, origin, program, created_at, root, depth)"
    run = (space.id, "", state, waits_for, "trigger", "job@v1", 0, space.id, 0)
    await space.store.db.write(lambda tx: tx.insert(runs, [run]))
    for _ in range(2):
        add = table.change("a", ("$inc", "n", 1))
        await space.post("/modify", add, once=RunCall(space.id, 1, "add"))
        clock.now += 30 * 86400
        await space.store.upkeep.prune()
    assert await table.one("a") == {"n": times}


async def test_no_update_is_lost_between_devices(table, other):
    tables = [table, table.through(other)]
    await asyncio.gather(*(each.modify("a", ("$inc", "n", 1)) for each in tables * 30))
    assert await table.one("a") == {"n": 60}


async def test_revision_follows_any_device(engine, store, table, other):
    there, seen = table.through(other), [store.revision(table.dataset)]
    for change in (
        lambda: there.upsert({"a": {}}),
        lambda: there.space.post(f"/properties/{table.host}/set/any", {"patch": {"name": "x"}}),
        lambda: there.delete("a"),
        lambda: there.space.ok("DELETE", f"/objects/{table.host}"),
    ):
        await change()
        seen.append(store.revision(table.dataset))
        await table.space.new_object("page")
        assert store.revision(table.dataset) == seen[-1]
    assert len(set(seen)) == 5 if engine == "sqlite" else set(seen) == {None}


async def test_upsert_refuses_a_value_beside_fields(space, table):
    reply = await space.raw("POST", "/upsert", table.body(records=[{"id": "a", "height": 3}]))
    assert (reply.status, b"height" in reply.body, await table.ids()) == (400, True, [])


async def test_a_null_is_absent_in_a_request_and_kept_in_a_value(space):
    table = await space.new_table(dynamic=True, search={"title": None, "text": "a"})
    ops = [{"type": "$set", "path": None, "value": {"a": None, "b": {"c": None}}}]
    change = table.body(records=[{"id": None, "upsert": True, "ops": ops}], scope=None)
    (record_id,) = (await space.post("/modify", change))["recordIds"]
    assert await table.one(record_id) == {"a": None, "b": {"c": None}}
