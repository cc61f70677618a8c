"""Search with a real model, on SQLite, on PostgreSQL, and on PostgreSQL with pgvector."""

import asyncio
import random
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from datetime import date

import pytest

from anyrt.embedding.embedder import Embedder
from anyrt.embedding.helper.matrix import Matrix
from anyrt.settings.load import parse_settings
from anyrt.store.search import passages, ranking
from tests.store.conftest import Place
from tests.support.embedding import PGVECTOR, Service, needs_model
from tests.support.postgres import Postgres

pytestmark = needs_model

NOTES = {
    "car": "Ada drives an old Subaru",
    "dog": "The beagle is called Biscuit",
    "teeth": "Dr Okafor is the family dentist",
    "code": "The ticket is QX4471",
}


@pytest.fixture(scope="module")
def service():
    with Service() as service:
        yield service


@pytest.fixture(scope="module")
def with_pgvector():
    if not PGVECTOR.exists():
        pytest.skip("run scripts/install-search")
    with Postgres(PGVECTOR) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql", "pgvector"])
def place(request, new_place, tmp_path):
    if request.param == "pgvector":
        return Place(request.getfixturevalue("with_pgvector").database(), tmp_path / "key")
    return new_place(request.param)


@pytest.fixture
def embedding(service, tmp_path):
    service.asked, service.status, service.reversed = [], 200, False
    toml = f'[search]\nurl = "{service.url}/v1"\nmodel = "small"'

    async def no_key():
        return None

    @asynccontextmanager
    async def embedding(store):
        embedder = Embedder(parse_settings(toml, tmp_path / "anybao.toml"), no_key)
        async with aclosing(embedder), store.embedding(embedder):
            yield

    return embedding


@pytest.fixture
async def store(place):
    async with place.open() as store:
        yield store


@pytest.fixture
async def notes(space):
    search = {"text": "body", "scope": "agent"}
    notes = await space.new_table(idRule="user", dynamic=True, search=search)
    await notes.upsert({key: {"body": text, "uses": 0} for key, text in NOTES.items()})
    return notes


async def search(space, query, **options):
    async with asyncio.timeout(60):
        while True:
            reply = await space.post("/search", {"query": query, **options})
            if "truncated" not in reply:
                return reply


async def found(space, query, **options):
    return [hit["recordId"] for hit in (await search(space, query, **options))["hits"]]


async def count(store, table):
    return await store.db.read(lambda tx: tx.value(f"SELECT count(*) FROM {table}"))


async def test_modes_and_terms_over_texts_from_before_the_embedder(
    request, store, space, notes, embedding
):
    assert await found(space, "Who can fix a toothache?") == []
    async with embedding(store):
        for query, options, first, mode, status in [
            ("Who can fix a toothache?", {}, ["teeth"], "hybrid", "used"),
            ("puppy", {"mode": "vector"}, ["dog"], "vector", "used"),
            ("puppy", {"mode": "fts"}, [], "fts", "skipped"),
            ("qx4471", {}, ["code"], "hybrid", "used"),
            ("puppy or vehicle", {"require": ["subaru"]}, ["car"], "hybrid", "used"),
            ("puppy or vehicle", {"require": ["beagle"]}, ["dog"], "hybrid", "used"),
            ("puppy", {"filter": {"id": notes.host}}, ["dog"], "hybrid", "used"),
            ("puppy", {"filter": {"any.type": "page"}}, [], "hybrid", "used"),
        ]:
            reply = await search(space, query, **options)
            ids = [hit["recordId"] for hit in reply["hits"]]
            assert (ids[:1], reply["mode"], reply["vectorStatus"]) == (first, mode, status)
        assert "dog" not in await found(space, "puppy", exclude=["biscuit"])
        assert await found(space, "puppy or vehicle", require=["beagle"]) == ["dog"]
    if "pgvector" in request.node.name:
        assert await count(store, "vector_index") == len(NOTES)


async def test_vectors_follow_edits_and_go_with_their_texts(
    store, space, notes, embedding, service
):
    async with embedding(store):
        assert (await found(space, "puppy"))[0] == "dog"
        service.asked.clear()
        await notes.upsert({"dog": {"body": "Lunch is lentil soup"}, "car": {"uses": 1}})
        await notes.upsert({"odd": {"body": "An unspeakable text"}})
        await notes.delete("teeth")
        assert (await found(space, "What do we eat?"))[0] == "dog"
        assert not {"dog", "teeth"} & {*await found(space, "puppy, toothache", mode="vector")}
        assert (await found(space, "text"))[0] == "odd"
        assert NOTES["car"] not in [text for *_, texts in service.asked for text in texts]
        assert await count(store, "vectors") == 4
        await space.ok("DELETE", f"/objects/{notes.host}")
        assert (await found(space, "vehicle"), await count(store, "vectors")) == ([], 0)


async def test_another_model_has_them_built_again_and_the_first_gives_way(
    place, store, space, notes, embedding, service
):
    async with embedding(store), place.open("there") as other:
        assert (await found(space, "puppy"))[0] == "dog"
        service.reversed = True
        async with embedding(other):
            there = replace(space, store=other)
            assert (await found(there, "vehicle"))[0] == "car"
            reply = await search(space, "beagle")
            assert (reply["vectorStatus"], len(reply["hits"])) == ("unavailable", 1)
            assert "another device" in store.meanings.problem


async def test_a_long_text_is_found_by_the_passage_that_has_it(store, space, notes, embedding):
    filler = "The committee reviewed the quarterly budget and approved the minutes. " * 7 + "\n"
    wanted = "Our kitten naps on the windowsill and purrs at the birds all afternoon. " * 5 + "\n"
    body = filler * 6 + wanted + filler * 6
    await notes.upsert({"long": {"body": body}})
    async with embedding(store):
        (hit, *_) = (await search(space, "a sleeping cat", passages=2))["hits"]
    assert (hit["recordId"], hit["data"]) == ("long", body[hit["dataOffset"] :][:512])
    assert "kitten" in hit["data"] and hit["chunk"] > 0


async def test_with_the_embedder_down_hybrid_goes_by_words(store, space, notes, embedding, service):
    service.status = 500
    async with embedding(store):
        reply = await search(space, "beagle")
        assert (reply["mode"], reply["vectorStatus"]) == ("fts", "unavailable")
        assert [hit["recordId"] for hit in reply["hits"]] == ["dog"]
        refused = await space.refused("POST", "/search", {"query": "x", "mode": "vector"})
        assert refused == "503 index.embedder_unavailable"


def test_the_matrix_finds_the_nearest_among_many_and_not_the_dropped():
    rng, matrix = random.Random(1), Matrix(100)
    vectors = [(id_, rng.randbytes(100)) for id_ in range(10, 5010)]
    for start in range(0, 5000, 700):
        matrix.change(vectors[max(start - 5, 0) : start + 700], ())
    found = matrix.search(vectors[4321][1], 3, [10, 99999])
    assert (len(found), max(found, key=found.get), round(found[4331], 3)) == (4, 4331, 1)
    matrix.change((), [4331])
    assert 4331 not in matrix.search(vectors[4321][1], 3, [])


@pytest.mark.parametrize("text", ["word " * 999, "x" * 2000, "猫が好き。" * 300, "a\n\n" * 500])
def test_passages_cover_a_text_and_fit_the_model(text):
    parts = passages.split(text)
    assert "".join(part.text for part in parts).split() == text.split()
    assert all(text.startswith(part.text, part.start) for part in parts)
    assert max(len(part.text.encode()) for part in parts) <= passages.PASSAGE_BYTES


def test_a_turn_is_lifted_by_its_neighbours_and_by_the_day_asked_for():
    def turn(number, day):
        return ranking.Turn(1, number, day * 86400, date(2027, 3, day))

    turns = {1: turn(1, 1), 2: turn(2, 1), 3: turn(3, 20), 9: turn(9, 1)}
    scores = {1: 0.9, 2: 0.2, 3: 0.3, 9: 0.4}

    def order(query):
        lifted = ranking.in_context(scores, turns, query)
        return sorted(lifted, key=lifted.get, reverse=True)

    assert order("what?") == order("on 31 February 2027") == [1, 2, 9, 3]
    for day in ("2027-03-20", "20th of March, 2027", "March 20 2027", "2027年3月20日"):
        assert order(f"what on {day}?") == [1, 3, 2, 9]
