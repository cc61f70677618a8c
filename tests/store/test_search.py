import pytest

SEARCH = {"title": "title", "text": ["body", "tags"], "scope": "agent"}


@pytest.fixture
async def notes(space):
    notes = await space.new_table(idRule="user", dynamic=True, search=SEARCH)
    await notes.upsert(
        {
            "ferns": {"title": "Watering", "body": "She waters the ferns of the Café daily"},
            "dog": {"body": "The dog drinks water", "tags": ["pets"], "other": "unindexed"},
            "trip": {"body": "明日は東京タワーに行く"},
            "mail": {"body": "write to ann@example.org about ferns/v2"},
        }
    )
    return notes


async def found(space, query, **options):
    reply = await space.post("/search", {"query": query, **options})
    return [hit["recordId"] for hit in reply["hits"]]


async def test_what_a_query_means(space, notes):
    assert await found(space, "watered daily") == ["ferns", "dog"]
    for query, options, expected in [
        ("dogs cafe", {}, {"dog", "ferns"}),
        ("the of", {}, set()),
        ('"waters the fern"', {}, {"ferns"}),
        ('"waters ferns"', {}, set()),
        ("東京", {}, {"trip"}),
        ('"タワー"', {}, {"trip"}),
        ('"京東"', {}, set()),
        ("dri*", {}, {"dog"}),
        ("pet unindexed", {}, {"dog"}),
        ("example v2", {}, {"mail"}),
        ("water", {"require": ["ferns"]}, {"ferns"}),
        ("water", {"exclude": ["ferns"]}, {"dog"}),
        ("water", {"scopes": ["history"]}, set()),
        ("water daily", {"limit": 1}, {"ferns"}),
        ("water", {"filter": {"any.type": "page"}}, set()),
        ("dog", {"filter": {"id": notes.host}}, {"dog"}),
        ("dog\" NOT (words:x) NEAR ' & !| <-> ^", {}, {"dog"}),
    ]:
        assert set(await found(space, query, **options)) == expected, query


async def test_the_index_follows_edits_deletions_and_declarations(wire, space, notes):
    assert await found(await wire.new_space(), "dog") == []
    assert await found(space, "dog") == ["dog"]
    await notes.upsert({"dog": {"body": "a cat"}})
    await notes.delete("ferns")
    assert (await found(space, "dog water"), await found(space, "cat")) == ([], ["dog"])
    datasets = f"/types/{notes.dataset.partition('_')[0]}/datasets"
    dataset = f"{datasets}/{(await space.get(datasets))['datasets'][0]['id']}"
    await space.ok("PATCH", dataset, {"unset": ["search.title", "search.text"]})
    assert await found(space, "cat") == []
    await space.ok("PATCH", dataset, {"set": {"search.text": "other"}})
    assert await found(space, "unindexed") == ["dog"]
    await space.ok("DELETE", f"/objects/{notes.host}")
    assert await found(space, "unindexed") == []


async def test_built_in_scopes(space):
    type_id, chat = await space.new_type("t", name="zebra"), await space.chat()
    shown, hidden = [
        (await space.post(f"/types/{type_id}/properties", {"kind": "string", **meta}))["propId"]
        for meta in ({}, {"meta": {"index": "none"}})
    ]
    thing = await space.new_object(type_id, **{type_id: {shown: "zebra", hidden: "yak"}})
    page = await space.new_object("page", any={"name": "Zebras"})
    await space.ok("PUT", f"/objects/{page}/editor/editor_blocks/markdown", {"content": "a zebra"})
    await space.post(f"/objects/{chat.host}/chat/messages", {"text": "zebra!"})
    reply = await space.post("/search", {"query": "zebra"})
    assert (reply["mode"], reply["vectorStatus"]) == ("fts", "disabled")
    assert {
        (hit["scope"], hit["objectId"], hit["dataset"], hit["data"]) for hit in reply["hits"]
    } == {
        ("props", thing, "prop", "zebra"),
        ("basic", page, "prop", "Zebras"),
        ("basic", page, "editor_blocks", "a zebra"),
        ("chat", chat.host, "chat_messages", "zebra!"),
    }
    assert await found(space, "yak") == []


async def test_an_excerpt_is_taken_around_the_match(space, notes):
    body = "filler " * 500 + "needles here " + "filler " * 500
    await notes.upsert({"long": {"body": body}})
    (hit,) = (await space.post("/search", {"query": "needle", "maxData": 40}))["hits"]
    assert "needles" in hit["data"]
    assert (hit["data"], hit["dataTotal"]) == (body[hit["dataOffset"] :][:40], len(body))


async def test_an_old_record_with_more_of_the_words_beats_many_newer(store, space, notes):
    await notes.upsert({f"n{n}": {"body": ["dog", "water"][n % 2]} for n in range(1200)})
    await store.upkeep.settle()
    assert (await found(space, "dog water"))[0] == "dog"
    assert await found(space, "dog", limit=2) == ["n1198", "n1196"]


async def test_refusals(space):
    for body, expected in [
        ({"query": " "}, "request.missing_field"),
        ({"mode": "vector"}, "index.no_embedder"),
        ({"mode": "title"}, "search.bad_mode"),
        ({"scopes": ["A b"]}, "search.bad_scope"),
    ]:
        assert await space.refused("POST", "/search", {"query": "x"} | body) == f"400 {expected}"


@pytest.mark.parametrize(
    ("text", "queries", "others"),
    [
        ("우리 고양이는 귀엽다", ["고양이", "고양이가"], ["강아지는"]),
        ("사진은 Dropbox에 집에서", ["Dropbox", "dropbox를", "집에"], ["Drop"]),
        ("İstanbul'da ılık", ["İstanbul", "istanbul", "ISTANBUL", "ILIK"], []),
        ("the\u0301a\u0302tre Łódź Straße", ["théâtre", "lodz", "STRASSE"], []),
        ("मुझे किताबें पसंद हैं", ["किताब", "किताबें"], ["कुतुब"]),
        ("ฉันเลี้ยงแมวสองตัว", ["แมว", "แมวของฉัน"], ["หมา"]),
        ("Мы кормим рыжую кошку", ["кошка", "рыжий", "кош*"], ["мышь"]),
        ("قرأت الْكِتَاب", ["كتاب", "الكتاب"], ["قلم"]),
        ("שָׁלוֹם", ["שלום"], ["שלם"]),
        ("京都で猫とコーヒー", ["猫が好き", "ｺｰﾋｰ", "京都"], ["東京", "コピー"]),
        ("我有一只猫", ["我的猫叫什么"], ["小狗"]),
    ],
)
async def test_words_in_any_script(space, notes, text, queries, others):
    await notes.upsert({"it": {"body": text}})
    for query in (*queries, *others):
        assert ("it" in await found(space, query)) == (query in queries), query


async def test_words_in_one_passage_beat_words_far_apart(space, notes):
    filler = "Nothing happens in this line. " * 40
    together, apart = f"{filler}violet harbour {filler}", f"violet {filler}{filler}harbour"
    await notes.upsert({"together": {"body": together}, "apart": {"body": apart}})
    first, second = (await space.post("/search", {"query": "violet harbour", "passages": 3}))[
        "hits"
    ]
    assert (first["recordId"], "violet harbour" in first["data"]) == ("together", True)
    assert ["harbour" in each["data"] for each in (second, *second["passages"])] == [False, True]
