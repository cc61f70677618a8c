"""After any writes of a run and its undo, the store is as it was."""

import random

import pytest

from anyrt.effects.store.rules import _WRITES
from anyrt.protocol.values import decode
from anyrt.store.limits import Limits
from anyrt.store.router import resolve
from anyrt.wire.files import InMemory
from tests.support.undo import dump, undo, writing_as
from tests.support.wire import Wire

WORDS = ["fern", "sage", "mint", "moss"]
BODY = "editor/editor_blocks/markdown"


class Writes:
    """Random requests to every route that a program may write data with. Some are refused."""

    def __init__(self, store, seed, clock):
        self.wire, self.random, self.clock = Wire(store), random.Random(seed), clock
        self.store, self.pick = store, self.random.choice
        self.spaces, self.taken = [], set()

    async def send(self, method, path, body=None):
        if isinstance(body, bytes):
            reply = await self.store.upload("/v1" + path, InMemory(body))
        else:
            reply = await self.wire.raw(method, path, body)
        assert reply.status < 500 or reply.status == 501, reply.body
        if reply.status < 300:
            self.taken.add(resolve(method, "/v1" + path).route.handler)
            return decode(reply.body) if reply.body else {}
        return None

    def text(self):
        return "\n\n".join(self.random.choices(WORDS, k=self.random.randrange(5)))

    def draft(self, key):
        fields = [{"key": "pin", "kind": "string", "sealed": True, "mutableBy": "any"}]
        rules = {"idRule": "user", "dynamic": True, "search": {"text": "note"}}
        return {"key": key, "fields": [*fields, {"key": "at", "stamp": "modifyTime"}], **rules}

    async def begin(self):
        self.spaces.append((await self.send("POST", "/spaces", {"name": "home"}))["id"])
        at = f"/spaces/{self.spaces[-1]}"
        await self.send("POST", "/catalog/general-chat/setup", {"spaceId": self.spaces[-1]})
        kind = (await self.send("POST", f"{at}/types", {"xKey": "bed"}))["typeId"]
        datasets = [self.draft("fern"), {"module": "editor", "shared": True}]
        await self.send("POST", f"{at}/types/{kind}/parts", {"key": "fern", "datasets": datasets})
        await self.send("POST", f"{at}/types/{kind}/properties", {"kind": "string"})
        for _ in range(2):
            await self.send("POST", f"{at}/objects", {"type": kind})
        await self.send("POST", f"{at}/bundles", {"id": "fern", "rootType": kind})

    async def one(self):
        pick, word, space = self.pick, self.pick(WORDS), self.pick(self.spaces)
        at = f"/spaces/{space}"
        self.clock.now += pick([0, 0, 1])
        if not (found := await self.send("POST", f"{at}/objects/query", {})):
            return  # its creation was undone
        rows = found["records"]
        kinds = [row["id"] for row in rows if row["any"]["type"] == "__type__"]
        row = pick([row for row in rows if row["any"]["type"] != "__type__"] or rows)
        kind = row["any"]["type"] if row["any"]["type"] in kinds else pick(kinds)
        thing, of_type = f"{at}/objects/{row['id']}", f"{at}/types/{kind}"
        parts = (await self.wire.get(f"{of_type}/parts"))["parts"]
        declared = [d for p in parts for d in p["datasets"] if d["module"] == "records"]
        dataset = pick(declared or [{"id": "x", "collection": "x"}])
        props = [p["id"] for p in (await self.wire.get(f"{of_type}/properties"))["properties"]]
        address = {"objectId": row["id"], "dataset": dataset["collection"]}
        chat = f"{at}/objects/{kinds[0]}/chat/messages"
        said = await self.wire.post(
            f"{at}/query", {"objectId": kinds[0], "dataset": "chat_messages"}
        )
        message = f"{chat}/{pick([each['id'] for each in said['records']] or ['x'])}"
        ids = [str(n) for n in self.random.sample(range(12), 3)]
        fields = {pick(["note", "pin", "size"]): pick(WORDS)}
        op = pick([{"type": "$inc", "path": "n", "value": 1}, {"type": "$unset", "path": "note"}])
        changes = [{"id": key, "upsert": True, "ops": [op]} for key in ids]
        upsert = address | {"records": [{"id": key, "fields": fields} for key in ids]}
        edits = [{"oldText": pick("es"), "newText": self.text(), "replaceAll": True}]
        values = {"patch": {pick(props or ["x"]): pick([word, None])}}
        files = [each["fileId"] for each in (await self.wire.get(f"{at}/files"))["files"]]
        requests = [
            *[("POST", f"{thing}/files", word.encode())] * 3,
            *[("DELETE", f"{at}/files/{pick(files or ['x'])}")] * 2,
            *[("POST", f"{at}/upsert", upsert)] * 4,
            ("POST", f"{at}/modify", address | {"records": changes}),
            ("POST", f"{at}/delete-records", address | {"recordIds": ids[:2]}),
            *[("POST", chat, {"text": word})] * 2,
            ("PATCH", message, {"text": word}),
            ("DELETE", message),
            ("POST", f"{message}/reactions/x"),
            *[("POST", f"{at}/objects", {"type": pick([kind, kind, pick(kinds), "page"])})] * 2,
            ("DELETE", thing),
            *[("PUT", f"{thing}/{BODY}", {"content": self.text()})] * 2,
            *[("PATCH", f"{thing}/{BODY}", {"edits": edits})] * 2,
            ("POST", f"{thing}/{BODY}/append", {"content": self.text()}),
            ("POST", f"{at}/properties/{row['id']}/set/any", {"patch": {"name": word}}),
            ("POST", f"{at}/properties/{row['id']}/set/{kind}", values),
            ("POST", f"{at}/types", {"xKey": word}),
            ("PATCH", of_type, {"name": word}),
            ("POST", f"{of_type}/properties", {"kind": "string"}),
            ("POST", f"{of_type}/parts", {"key": word, "datasets": [self.draft(word)]}),
            ("POST", f"{of_type}/parts/{pick(parts or [row])['id']}/datasets", self.draft(word)),
            ("PATCH", f"{of_type}/datasets/{dataset['id']}", {"set": {"search.text": "size"}}),
            ("POST", f"{of_type}/datasets/{dataset['id']}/fields", {"key": word, "kind": "string"}),
            (
                "POST",
                f"{at}/bundles",
                {"id": word, "rootType": kind, "derived": pick([True, False])},
            ),
            ("POST", f"{at}/bundles/fern/children", {"seed": word, "type": kind}),
            ("POST", "/spaces/derived/bao"),
            None,
        ]
        await (self.send(*request) if (request := pick(requests)) else self.begin())

    async def some(self, count):
        for _ in range(count):
            await self.one()

    async def answers(self, records):
        """What searches and indexed queries find."""
        found = []
        for word in WORDS:
            body = {"query": word, "limit": 100}
            hits = (await self.wire.post(f"/spaces/{self.spaces[0]}/search", body))["hits"]
            found.append(sorted((hit["objectId"], hit.get("recordId", "")) for hit in hits))
        for space, host, dataset in sorted({key[:3] for key in records if key[2].endswith("fern")}):
            query = {"objectId": host, "dataset": dataset, "filter": {"note": "fern"}}
            rows = (await self.wire.post(f"/spaces/{space}/query", query))["records"]
            found.append([row["id"] for row in rows])
        return found


def unstamped(records):
    return {key: record | {"modifiedAt": None, "at": None} for key, record in records.items()}


@pytest.fixture
async def fresh(place, clock):
    async with place.open(clock=clock, limits=Limits(index_from_records=1)) as store:
        yield store


@pytest.mark.parametrize("seed", [1])
async def test_a_run_leaves_nothing_behind(fresh, clock, seed):
    writes = Writes(fresh, seed, clock)
    await writes.begin()
    taken = set()
    for run in "abcd":
        await writes.some(25)
        before = await dump(fresh)
        answers, spaces = await writes.answers(before), list(writes.spaces)
        await fresh.upkeep.settle()
        writes.taken = taken
        with writing_as(run):
            await writes.some(90)
        await fresh.upkeep.settle()
        assert await dump(fresh) != before
        assert not [line for line in await undo(fresh, run) if line[2]]
        assert await dump(fresh) == before
        assert await writes.answers(before) == answers
        assert await undo(fresh, run) == []
        writes.taken, writes.spaces = set(), spaces
    routes = [line.split() for line in _WRITES if "events" not in line and "processes" not in line]
    assert {resolve(method, f"/v1/{path}").route.handler for method, path in routes} <= taken


@pytest.mark.parametrize("seed", [1])
async def test_runs_that_took_turns_are_undone_in_any_order(fresh, clock, seed):
    writes = Writes(fresh, seed, clock)
    await writes.begin()
    await writes.some(25)
    before = await dump(fresh)
    for run in "abcabc":
        with writing_as(run):
            await writes.some(15)
    for run in "bac" * 5:  # what one leaves for another's sake goes in a later round
        await undo(fresh, run)
        await fresh.upkeep.settle()
    assert unstamped(await dump(fresh)) == unstamped(before)
