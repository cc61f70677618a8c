"""Spaces, types, bundles, objects and bodies."""

import pytest

from anyrt.protocol.values import decode
from anyrt.store.routes.markdown import split_blocks


async def test_one_account_everywhere(wire):
    health, auth, account = [await wire.get(path) for path in ("/health", "/auth", "/account")]
    assert health["version"].startswith("anyrt")
    assert health["account"] == auth["accountId"] == account["id"]


async def test_a_derived_space_is_made_once_and_stays(wire):
    space = await wire.post("/spaces/derived/bao")
    assert await wire.post("/spaces/derived/bao") == space
    entry = {"name": "bao", "spaceId": space["id"], "created": True, "status": "active"}
    assert entry in (await wire.get("/spaces/derived"))["spaces"]
    assert await wire.refused("DELETE", f"/spaces/{space['id']}") == "409 space.derived_undeletable"
    assert await wire.refused("POST", "/spaces/derived/other") == "404 space.derived_unknown"


async def test_a_deleted_space_keeps_only_its_row(wire, space, table):
    await table.upsert({"a": {}})
    before = space.store.revision(table.dataset)
    await space.ok("DELETE")
    assert (await space.get())["status"] == "deleted"
    assert space.id not in [row["id"] for row in (await wire.get("/spaces"))["spaces"]]
    assert space.id in [row["id"] for row in (await wire.get("/spaces?status=all"))["spaces"]]
    assert await space.refused("POST", "/query", table.body()) == "409 space.deleted"
    assert before is None or space.store.revision(table.dataset) != before


async def test_invites(wire, space):
    token = (await space.post("/invites"))["inviteToken"]
    assert token not in str(await space.get())
    assert await space.refused("POST", "/invites") == "409 invite.duplicate"
    join = ("POST", "/spaces/join")
    assert await wire.refused(*join, {"inviteToken": token}) == "409 space.already_member"
    assert await wire.refused(*join, {"inviteToken": "other"}) == "400 invite.invalid"


async def test_refusals_of_the_request_itself(wire, space):
    for method, path, body, expected in [
        ("GET", "/nothing", None, "404 request.not_found"),
        ("GET", "/query", None, "405 request.method_not_allowed"),
        ("POST", "/aggregate", {}, "400 request.missing_field"),
        ("GET", "/files/f1/content", None, "404 file.not_found"),
        ("GET", "/objects/%00", None, "400 request.bad"),
        ("GET", "/objects/%ff", None, "400 request.bad"),
        ("GET", "/objects/Undefined", None, "400 object.id_required"),
        ("POST", "/types", b"{", "400 request.bad_json"),
        ("POST", "/types", b"[]", "400 request.bad_json"),
        ("POST", "/types", b'{"xKey": "\xff"}', "400 request.bad_json"),
        ("POST", "/types", rb'{"xKey": "\ud800"}', "400 request.bad_json"),
        ("POST", "/types", b'{"xKey": "a", "layout": NaN}', "400 request.bad_json"),
        ("POST", "/types", b'{"xKey": "a", "layout": 1e999}', "400 request.bad_json"),
        ("POST", "/types", {"xKey": 5}, "400 request.bad_json"),
        ("POST", "/types", {"xKey": "a\0"}, "400 request.bad"),
        ("POST", "/types", {"xKey": "a", "layout": 2**53 + 1}, "400 request.bad"),
        ("POST", "/types", b'{"layout":' + b"[" * 200 + b"]" * 200 + b"}", "400 request.bad_json"),
        ("POST", "/types", b'{"layout":' + b'["]",' * 100_000, "400 request.bad_json"),
        ("POST", "/types", b" " * (2**20 + 1), "413 request.too_large"),
    ]:
        assert await space.refused(method, path, body) == expected, (path, body and body[:50])
    assert await wire.refused("GET", "/spaces/absent/types") == "404 space.not_found"


async def test_bodies_are_closed_but_may_have_a_bom_nulls_and_brackets(space):
    error = decode((await space.raw("POST", "/objects", {"type": "page", "name": "x"})).body)
    assert error["error"]["code"] == "request.unknown_field"
    assert error["error"]["details"] == {
        "fields": ["name"],
        "accepted": ["type", "collections", "initialProperties"],
    }
    await space.post("/objects", b'\xef\xbb\xbf{"type": "page", "collections": null}\r\n')
    await space.new_type("a", name='\\"' + "[" * 500, description="\\u0000")


async def test_types(space):
    shown, hidden = (
        await space.new_type("note", name="Note"),
        await space.new_type("h", hidden=True),
    )
    assert "_" not in shown
    listed = [kind["id"] for kind in (await space.get("/types"))["types"]]
    assert listed == ["any", "spaceIndex", "type", "collection", shown]
    everything = {kind["id"] for kind in (await space.get("/types?includeHidden=true"))["types"]}
    assert everything == {*listed, "page", "dataview", hidden}
    conflict = decode((await space.raw("POST", "/types", {"xKey": "note"})).body)["error"]
    assert conflict["details"] == {"xKey": "note", "existingTypeId": shown}
    await space.ok("PATCH", f"/types/{hidden}", {"name": "H", "hidden": False})
    assert await space.get(f"/types/{hidden}") == {
        "id": hidden,
        "xKey": "h",
        "name": "H",
        "hidden": False,
    }
    rows = await space.post("/objects/query", {"filter": {"any.type": "__type__"}})
    assert [row["any"]["name"] for row in rows["records"]] == ["Note", "H"]
    assert await space.refused("POST", "/types", {}) == "400 type.xkey_required"
    assert await space.refused("PATCH", "/types/page", {}) == "400 type.registered"
    assert await space.refused("GET", "/types/note") == "404 type.not_found"
    assert await space.refused("DELETE", f"/types/{shown}") == "501 sdk.not_implemented"


async def test_bad_drafts_declare_nothing(space):
    parts = f"/types/{await space.new_type('t')}/parts"
    text = {"key": "a", "kind": "string"}
    for draft, expected in [
        ({"key": "Bad"}, "400 dataset.decl_invalid"),
        ({"module": "chat"}, "400 dataset.module_reserved"),
        ({"module": "other"}, "400 dataset.module_unknown"),
        ({"shared": True}, "400 dataset.shared_conflict"),
        ({"module": "editor", "fields": [text]}, "409 dataset.module_owned"),
        ({"deleteBy": "author"}, "400 dataset.decl_invalid"),
        ({"idRule": "user", "idPattern": "("}, "400 dataset.decl_invalid"),
        ({"fields": [text, text]}, "400 dataset.decl_invalid"),
        ({"fields": [{"key": "a"}]}, "400 dataset.decl_invalid"),
        ({"fields": [{**text, "key": "_a"}]}, "400 dataset.decl_invalid"),
        ({"fields": [{**text, "mutableBy": "author"}]}, "400 dataset.decl_invalid"),
        ({"fields": [{**text, "stamp": "creator", "required": True}]}, "400 dataset.decl_invalid"),
        (
            {"fields": [{**text, "sealed": True}], "search": {"text": "a"}},
            "400 dataset.decl_invalid",
        ),
        ({"key": "first"}, "409 dataset.key_conflict"),
    ]:
        body = {"key": "p", "datasets": [{"key": "first"}, {"key": "d", **draft}]}
        assert await space.refused("POST", parts, body) == expected, draft
    assert await space.get(parts) == {"parts": []}


async def test_datasets_are_listed_extended_and_patched(space):
    type_id = await space.new_type("t")
    base = f"/types/{type_id}"
    part = (await space.post(f"{base}/parts", {"key": "p"}))["partId"]
    assert await space.refused("POST", f"{base}/parts", {"key": "p"}) == "409 dataset.key_conflict"
    draft = {
        "key": "d",
        "idRule": "user",
        "fields": [{"key": "a", "kind": "string", "required": True}],
    }
    made = await space.post(f"{base}/parts/{part}/datasets", draft)
    assert made["collection"] == f"{type_id}_d"
    dataset = f"{base}/datasets/{made['datasetDefId']}"
    await space.post(f"{dataset}/fields", {"key": "by", "stamp": "creator"})
    await space.ok("PATCH", dataset, {"set": {"search.text": "a"}})
    (listed,) = [d for d in (await space.get("/datasets"))["datasets"] if d["module"] == "records"]
    assert (listed["name"], listed["owners"]) == (made["collection"], [type_id])
    schema = listed["schema"]
    assert (schema["required"], schema["x-id"], schema["x-id-max-length"]) == (["a"], "user", 128)
    assert schema["x-search"] == {"text": "a", "scope": "basic"}
    assert schema["properties"]["by"]["x-stamp"] == "creator"
    assert await space.refused("PATCH", dataset, {"unset": ["idRule"]}) == "400 dataset.immutable"
    late = {"key": "b", "kind": "string", "required": True}
    assert await space.refused("POST", f"{dataset}/fields", late) == "400 dataset.decl_invalid"
    assert await space.refused("PATCH", f"{base}/datasets/x", {}) == "404 sdk.not_found"


async def test_bundles_and_children_are_safe_to_repeat(space):
    body = {"id": "bao/v1", "name": "bao", "rootType": "page"}
    first, second = await space.post("/bundles", body), await space.post("/bundles", body)
    assert (first["installed"], second["installed"]) == (True, False)
    assert first["bundle"] == second["bundle"] == (await space.get("/bundles/bao%2Fv1"))["bundle"]
    root = f"/objects/{first['bundle']['rootId']}"
    assert (await space.get(root))["record"]["any"] == {"type": "page", "name": "bao"}
    children = "/bundles/bao%2Fv1/children"
    child = await space.post(children, {"seed": "a", "type": "page"})
    assert child == await space.post(children, {"seed": "a", "type": "dataview"})
    assert child != await space.post(children, {"seed": "b", "type": "page"})
    assert await space.refused("POST", children, {"seed": "a"}) == "400 request.missing_field"
    assert (
        await space.refused("POST", "/bundles", body | {"id": "system:x"}) == "409 bundle.reserved"
    )
    undeletable = await space.refused("DELETE", f"/objects/{child['objectId']}")
    assert undeletable == "409 object.derived_undeletable"
    await space.ok("DELETE", root)
    assert await space.refused("GET", "/bundles/bao%2Fv1") == "404 bundle.not_found"
    assert (await space.post("/bundles", body))["installed"]


async def test_a_space_has_one_chat(wire, space):
    chat = await space.chat()
    assert chat == await space.chat()
    assert (
        await space.refused("POST", "/objects", {"type": chat.host}) == "400 type.reserved_carrier"
    )
    log = {"seed": "bao/log/v1", "type": "page"}
    assert await space.post("/bundles/system:general-chat%2Fv1/children", log)
    assert await wire.refused("POST", "/catalog/x/setup", {}) == "404 catalog.not_found"


async def test_objects_and_properties(space, clock):
    type_id = await space.new_type("t")
    properties = f"/types/{type_id}/properties"
    size = (await space.post(properties, {"kind": "number", "xKey": "size"}))["propId"]
    again = await space.refused("POST", properties, {"kind": "string", "xKey": "size"})
    assert again == "409 property.xkey_conflict"
    object_id = await space.new_object(type_id, any={"name": "x"}, **{type_id: {size: 1}})
    set_ = f"/properties/{object_id}/set/{type_id}"
    clock.now += 60
    await space.post(set_, {"patch": {size: 2}})
    (row,) = (await space.post("/objects/query", {"filter": {f"{type_id}.{size}": 2}}))["records"]
    assert row["any"] == {"type": type_id, "name": "x"}
    assert row["createdAt"] == {"$date": "2027-01-15T08:00:00.000Z"}
    assert row["modifiedAt"] == {"$date": "2027-01-15T08:01:00.000Z"}
    assert await space.refused("POST", set_, {"patch": {size: "2"}}) == "400 property.kind_mismatch"
    assert await space.refused("POST", set_, {"patch": {"size": 2}}) == "400 property.not_found"
    await space.ok("DELETE", f"/objects/{object_id}")
    assert await space.refused("GET", f"/objects/{object_id}") == "410 object.deleted"
    assert await space.refused("DELETE", f"/objects/{object_id}") == "404 sdk.not_found"
    assert await space.get(f"/properties/{object_id}") == {"record": None}


async def test_markdown_reports_what_changed(space):
    path = f"/objects/{await space.new_object('page')}/editor/editor_blocks/markdown"

    async def put(content):
        result = await space.ok("PUT", path, {"content": content})
        assert (await space.get(path))["content"] == "\n\n".join(split_blocks(content))
        return [len(result[key]) for key in ("inserted", "updated", "deleted")], result["unchanged"]

    assert await space.get(path) == {"content": ""}
    assert await put("a\n\nb\n") == ([2, 0, 0], 0)
    assert await put("a\r\n\r\n\r\nb") == ([0, 0, 0], 2)
    assert await put("top\n\na\n\nb") == ([1, 0, 0], 2)
    assert await put("top\n\nA\n\nb") == ([0, 1, 0], 2)
    assert await put("top\n\nb") == ([0, 0, 1], 2)
    assert await put("b\n\ntop") == ([0, 2, 0], 0)
    bare = f"/objects/{await space.new_object('dataview')}/editor/editor_blocks/markdown"
    assert await space.refused("PUT", bare, {"content": ""}) == "400 dataset.not_declared"
    assert await space.refused("GET", bare) == "404 dataset.not_found"


@pytest.mark.parametrize(
    ("content", "blocks"),
    [
        ("# T\ntext\n- a\n  - nested\n- b\n", ["# T", "text", "- a\n  - nested", "- b"]),
        ("````\n# x\n\n```\n- y\n````\n\nz", ["````\n# x\n\n```\n- y\n````", "z"]),
        ("```a``` b\n\nc", ["```a``` b", "c"]),
    ],
)
def test_blocks(content, blocks):
    assert split_blocks(content) == blocks


async def test_a_key_that_nothing_reads_is_refused_at_any_depth(space):
    parts = f"/types/{await space.new_type('strict')}/parts"
    for draft in (
        {"id_rule": "user"},
        {"search": {"body": "a"}},
        {"fields": [{"key": "a", "kind": "string", "mutable": True}]},
    ):
        part = {"key": "rows", "datasets": [{"key": "rows", **draft}]}
        assert await space.refused("POST", parts, part) == "400 dataset.decl_invalid"
    editor = {"key": "notes", "datasets": [{"key": "notes", "module": "editor"}]}
    assert await space.refused("POST", parts, editor) == "501 sdk.not_implemented"
    properties, meta = parts.replace("parts", "properties"), {"index": "none", "unit": "kg"}
    await space.post(properties, {"kind": "number", "meta": meta})
    assert (await space.get(properties))["properties"][0]["meta"] == meta
