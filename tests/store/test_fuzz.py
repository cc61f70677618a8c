"""Valid requests, each damaged at random: whatever the store answers, it is never a 500."""

import copy
import random

import pytest

from anyrt.protocol.values import decode, encode
from anyrt.store import router

AWKWARD = [
    None, True, False, 0, -1, 1.5, 2**31, 2**63, 2**64, -(2**63), 2**900, 1e308, 5e-324,
    "", " ", ".", "a.b", "*", "$date", "id", "_ver", "%s", ":p0", "?", "'", '"', "\\",
    "\n", "é😀", "İ²ǆ", "x" * 3000,
    "any", "page", "__type__", "none", "editor", [], [[]], [None], [""], ["a", "a"], {}, {"": 1},
    {"a": {"b": []}}, {"$date": 0}, {"$date": 1e300}, {"$date": "0001-01-01T00:00:00+01:00"},
    {"$date": None}, {"$in": []}, {"$gt": 2**64}, {"$regex": "\\pN{1000}"}, {"id": {"$in": [1]}},
]  # fmt: skip


async def valid_requests(space):
    table, chat = await space.new_table(), await space.chat()
    type_id, page = table.dataset.partition("_")[0], await space.new_object("page")
    kind, messages = f"/types/{type_id}", f"/objects/{chat.host}/chat/messages"
    (part,) = (await space.get(f"{kind}/parts"))["parts"]
    dataset = f"{kind}/datasets/{part['datasets'][0]['id']}"
    prop = (await space.post(f"{kind}/properties", {"kind": "array"}))["propId"]
    message = f"{messages}/{(await space.post(messages, {'text': 'x'}))['recordIds'][0]}"
    field = {"key": "f", "kind": "string", "mutableBy": "any", "sealed": False, "shape": 1}
    draft = {"key": "d", "idRule": "user", "idPattern": "a+", "idMaxLen": 9, "module": "records"}
    draft |= {"fields": [field], "search": {"title": "f", "text": ["f"], "scope": "s"}}
    conditions = {"n": {"$gte": 1, "$size": 1, "$not": {"$type": "null"}}, "id": {"$gt": "a"}}
    conditions |= {"$or": [{"a.b": {"$regex": "a", "$options": "i"}}, {"l": {"$all": [1]}}]}
    conditions |= {"_addSeq": {"$gt": 0}, "_ver.id": {"$lt": "w"}}
    query = {
        "filter": conditions,
        "sort": ["-n"],
        "limit": 2,
        "offset": 0,
        "projection": {"a.b": 1},
    }
    ops = [("$set", "", {"n": 1, "a.b": "x"}), ("$inc", "m", 1), ("$addToSet", "l", 1)]
    ops += [("$pull", "l", 2), ("$set", "l.0", 1), ("$unset", "a.b", None)]
    values = {"any": {"name": "x"}, type_id: {prop: ["x"]}}
    address = {"scope": "space", "spaceId": space.id, "target": "t"}
    said = {"text": "x", "replyToMessageId": "x", "agent": {"name": "a", "done": True}}
    said |= {"attachments": {"a": {"type": "t", "link": "l"}}, "control": {"kind": "k"}}
    search = {"query": "x", "scopes": ["chat"], "require": ["x"], "exclude": ["y"], "maxData": 1}
    in_space = [
        ("POST", "/types", {"xKey": "k", "name": "n", "hidden": True, "meta": {}}),
        ("PATCH", kind, {"name": "n", "layout": {}}),
        ("POST", f"{kind}/properties", {"kind": "string", "name": "n", "meta": {"index": "s"}}),
        ("POST", f"{kind}/parts", {"key": "p", "datasets": [draft]}),
        ("POST", f"{kind}/parts/{part['id']}/datasets", draft | {"key": "e"}),
        (
            "PATCH",
            dataset,
            {"set": {"search.text": ["a"], "search.scope": "s"}, "unset": ["description"]},
        ),
        ("POST", f"{dataset}/fields", field),
        (
            "POST",
            "/bundles",
            {"id": "b", "name": "n", "rootType": type_id, "rootProperties": values},
        ),
        ("POST", "/bundles/b/children", {"seed": "s", "type": "page", "collections": ["c"]}),
        ("POST", "/objects", {"type": type_id, "initialProperties": values}),
        ("POST", f"/properties/{table.host}/set/{type_id}", {"patch": {prop: [1]}}),
        ("PUT", f"/objects/{page}/editor/editor_blocks/markdown", {"content": "a"}),
        ("POST", "/modify", table.change("a", *ops)),
        (
            "POST",
            "/upsert",
            table.body(records=[{"id": "b", "fields": {"a": {"b": 1}}}], pageSize=1),
        ),
        ("POST", "/delete-records", table.body(recordIds=["c"])),
        ("POST", "/query", table.body(**query, includeTotal=True)),
        ("POST", "/query/subscribe", table.body(**query, mailboxCapacity=1)),
        ("POST", "/objects/query", query),
        ("POST", messages, said),
        ("PATCH", message, {"text": "y"}),
        ("POST", "/search", search | {"limit": 1, "filter": {"any.type": "page"}}),
    ]
    return [(method, space.prefix + path, body) for method, path, body in in_space] + [
        ("POST", "/v1/spaces", {"name": "n"}),
        ("POST", "/v1/spaces/join", {"inviteToken": "t", "metadata": {}}),
        ("POST", "/v1/catalog/general-chat/setup", {"spaceId": space.id}),
        ("POST", "/v1/events", {"type": "a", "data": {}, **address}),
        ("POST", "/v1/processes", {"id": "p", "kind": "k", "title": "t", **address}),
        ("POST", "/v1/processes/p/progress", {"done": 1, "total": 2, "message": "m"}),
        ("POST", "/v1/processes/p/finish", {"status": "failed", "error": {"message": "m"}}),
        ("PUT", "/v1/devices/me", {"name": "n", "apps": {"a": {"v": 1}}}),
        ("POST", "/v1/devices/activate", {"app": "a"}),
    ]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(body, generate):
    body = copy.deepcopy(body)
    holder, key = generate.choice(list(places(body)))
    roll = generate.random()
    if roll < 0.1:
        del holder[key]
    elif roll < 0.25 and isinstance(holder, dict):
        holder[generate.choice([v for v in AWKWARD if isinstance(v, str)])] = holder.pop(key)
    else:
        alike = [value for value in AWKWARD if type(value) is type(holder[key])]
        holder[key] = generate.choice(alike if roll < 0.6 else AWKWARD)
    text = bytearray(encode(body))
    if roll > 0.95:
        text[generate.randrange(len(text))] = generate.randrange(256)
    return bytes(text)


async def answer(store, method, target, body):
    reply = await store.handle(method, target, body)
    assert reply.status not in (500, 503), (method, target, body[:600])
    if reply.frames:
        assert [(await anext(reply.frames)).event for _ in range(2)] == ["ready", "snapshot"]
        await reply.frames.aclose()
    elif reply.body:
        decode(reply.body)


@pytest.mark.parametrize("seed", range(2))
async def test_damaged_bodies(store, space, seed):
    generate = random.Random(seed)
    requests = await valid_requests(space)
    for _ in range(25):
        for method, target, body in requests:
            await answer(store, method, target, damaged(body, generate))
    await store.upkeep.settle()


async def test_awkward_path_parameters(store, space):
    for route in router._ROUTES:
        for filler in ("%25s", "%27%22", "page", "%F0%9F%98%80", "x" * 3000):
            segments = [
                space.id
                if name == ":space" and route.in_space
                else filler
                if name[:1] == ":"
                else name
                for name in route.segments
            ]
            if filler in segments:
                await answer(store, route.method, "/".join(segments) + f"?status={filler}", b"{}")
