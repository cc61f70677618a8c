"""How well search and auto-recall find what was meant, and how fast with much remembered.

`--locomo` names a folder of JSON files, each {turns: [{at, lines}], questions: [{text, turns}]},
where a question's `turns` are the indexes of those that answer it.
"""

import asyncio
import json
import re
import sqlite3
import statistics
import tempfile
import time
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path

from anyrt.settings.model import Search
from anyrt.store import Store
from anyrt.store.queries.words import phrases
from benchmarks.areas.agent import FILL, MEMORIES, REPEAT, TURNS, first_byte_ms
from benchmarks.harness import OPTIONS, Row, medians_ms
from tests.support.daemon import Daemon, ok
from tests.support.provider import Provider
from tests.support.wait import until

PARAPHRASES = tomllib.loads((Path(__file__).parents[1] / "data/paraphrases.toml").read_text())
UNRELATED = [text for language in PARAPHRASES.values() for text in language["unrelated"]]
PRELUDE = """
def main(args):
    c, m = use("agent:any@v1"), use("agent:memory@v1").memory()
    r, auto = use("agent:recall@v1").recall(), use("agent:autorecall@v1")
    home = {"spaceId": c.bao_space(), "chatId": c.general_chat(c.bao_space())}
    return """
EACH = '[{} for text in args["texts"]]'
SEARCH = '[hit["recordId"] for hit in r.search(text, limit=5)]'
PLAN = "auto.plan(c, home, text)"


def measure() -> Iterator[Row]:
    model = OPTIONS.model or Search().model
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Daemon(folder / "fetching", settings(model)) as daemon:
            assert not (fetched := daemon.cli("embedder")).returncode, fetched.stderr
        model = str(next((folder / "fetching/.anyrt/models").glob("*--*"), Path(model).absolute()))
        yield from paraphrases(folder, model)
        if OPTIONS.locomo:
            yield from locomo(folder, model, sorted(OPTIONS.locomo.glob("*.json")))
        yield from speed(folder, model)


def settings(model: str) -> str:
    return f"\n[search]\nmodel = {json.dumps(model)}\n"


def each(daemon: Daemon, expression: str, texts: list[str]) -> list:
    return daemon.value(PRELUDE + EACH.format(expression), args={"texts": texts})


def settle(daemon: Daemon, timeout_s: float = 600) -> None:
    def done() -> bool:
        reply = ok(daemon.store.post(f"{daemon.base}/search", json={"query": "anything"}))
        return reply["vectorStatus"] != "unavailable" and "truncated" not in reply

    until(done, timeout_s=timeout_s)


def hits(daemon: Daemon, text: str, mode: str, scope: str) -> list[str]:
    """With `vector`, in the order of the cosine alone."""
    body = {"query": text, "mode": mode, "scopes": [scope], "limit": 100, "maxData": 1}
    found = ok(daemon.store.post(f"{daemon.base}/search", json=body))["hits"]
    if mode == "vector":
        found.sort(key=lambda hit: -hit["similarity"])
    return [hit["recordId"] for hit in found]


def bm25(texts: dict[str, str], queries: list[str]) -> list[list[str]]:
    """SQLite's own, with stemming and the store's stop words."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE t USING fts5(id UNINDEXED, text, tokenize=porter)")
        db.executemany("INSERT INTO t VALUES (?, ?)", texts.items())
        sql = "SELECT id FROM t WHERE t MATCH ? ORDER BY rank LIMIT 5"
        terms = ([" ".join(words) for words, _ in phrases(re.sub('["*]', " ", q))] for q in queries)
        matches = (" OR ".join(f'"{term}"' for term in some) or '""' for some in terms)
        return [[id_ for (id_,) in db.execute(sql, (match,))] for match in matches]


def share(rankings: list[list[str]], wanted: list[set[str]], first: int) -> float:
    pairs = zip(rankings, wanted, strict=True)
    return 100 * statistics.mean(len(want & {*got[:first]}) / len(want) for got, want in pairs)


def recalling(daemon: Daemon, texts: list[str]) -> float:
    return 100 * statistics.mean(bool(plan["messages"]) for plan in each(daemon, PLAN, texts))


def paraphrases(folder: Path, model: str) -> Iterator[Row]:
    pairs = [pair for language in PARAPHRASES.values() for pair in language["pairs"]]
    facts, asked = map(list, zip(*pairs, strict=True))
    with Daemon(folder / "paraphrases", settings(model)) as daemon:
        ids = each(daemon, 'm.add("fact", text)["itemId"]', facts)
        settle(daemon)
        wanted, name = [{id_} for id_ in ids], "facts in other words, in the first three of 100"
        ours = each(daemon, SEARCH, asked)
        yield Row(name=name, value=share(ours, wanted, 3), unit="%", at_least=90)
        words = bm25(dict(zip(ids, facts, strict=True)), asked)
        yield Row(name="the same, BM25 alone", value=share(words, wanted, 3), unit="%")
        vectors = [hits(daemon, text, "vector", "agent") for text in asked]
        yield Row(name="the same, vectors alone", value=share(vectors, wanted, 3), unit="%")
        own = [
            [
                id_
                for id_ in hits(daemon, text, "hybrid", "agent")
                if id_ in ids[at - at % 20 :][:20]
            ]
            for at, text in enumerate(asked)
        ]
        yield Row(name="the same, of the 20 in one language", value=share(own, wanted, 3), unit="%")
        shown = [[item["id"] for _, item in p["injected"]] for p in each(daemon, PLAN, asked)]
        yield Row(name="the same, recalled unasked", value=share(shown, wanted, 5), unit="%")
        name = "unrelated messages that recall one of those facts"
        yield Row(name=name, value=recalling(daemon, UNRELATED), unit="%", at_most=20)
    with Daemon(folder / "paraphrases", settings("none")) as daemon:
        value = recalling(daemon, UNRELATED)
        yield Row(name="the same, by words alone", value=value, unit="%", at_most=20)


def locomo(folder: Path, model: str, files: list[Path]) -> Iterator[Row]:
    rankings: dict[str, list] = {"": [], "no embedder": [], "BM25 alone": [], "vectors alone": []}
    wanted, stray = [], []
    for file in files:
        talk = json.loads(file.read_text())
        asked = [question["text"] for question in talk["questions"]]
        wanted += [{f"{at + 1:08d}" for at in question["turns"]} for question in talk["questions"]]
        with Daemon(folder / file.stem, settings(model)) as daemon:
            asyncio.run(log_turns(daemon, talk["turns"]))
            settle(daemon)
            rankings[""] += each(daemon, SEARCH, asked)
            rankings["no embedder"] += [hits(daemon, text, "fts", "history") for text in asked]
            rankings["vectors alone"] += [hits(daemon, text, "vector", "history") for text in asked]
            stray.append(recalling(daemon, UNRELATED))
        texts = {f"{at:08d}": " ".join(turn["lines"]) for at, turn in enumerate(talk["turns"], 1)}
        rankings["BM25 alone"] += bm25(texts, asked)
    name = f"LoCoMo, evidence in the first five, {len(wanted)} questions"
    yield Row(name=name, value=share(rankings.pop(""), wanted, 5), unit="%", at_least=75)
    for method, found in rankings.items():
        yield Row(name=f"the same, {method}", value=share(found, wanted, 5), unit="%")
    name = "unrelated messages that recall one of those turns"
    yield Row(name=name, value=statistics.mean(stray), unit="%", at_most=20)


async def log_turns(daemon: Daemon, turns: list[dict]) -> None:
    """The store stamps a turn with its time, so this opens it beside the daemon with a clock."""
    where = """{
        "objectId": c.chat_log(home, home["chatId"])["objectId"],
        "dataset": c.collection(home, "agent_log", "agent_turns"),
    }"""
    place, now = daemon.value(PRELUDE + where), 0.0
    url = f"sqlite:///{daemon.folder}/.anyrt/store.db"
    opened = Store.open(url, key_file=None, device_id="bench", create=False, clock=lambda: now)
    async with opened as store:
        for seq, turn in enumerate(turns, 1):
            now = datetime.fromisoformat(turn["at"]).replace(tzinfo=UTC).timestamp()
            first, *replies = lines = turn["lines"]
            fields = {"userText": first, "replies": replies, "searchText": " ".join(lines)}
            records = [{"id": f"{seq:08d}", "fields": {"seq": seq, **fields}}]
            body = json.dumps(place | {"records": records}).encode()
            assert (await store.handle("POST", f"{daemon.base}/upsert", body)).status == 200


def speed(folder: Path, model: str) -> Iterator[Row]:
    with ExitStack() as stack:
        provider = stack.enter_context(Provider())
        with Daemon(folder / "large", provider.toml()) as filling:
            sizes = {"turns": TURNS, "memories": MEMORIES}
            filling.value(FILL, args={"space": filling.space, "chat": filling.chat, **sizes})
            settle(filling)
            without = statistics.median(first_byte_ms(filling, provider) for _ in range(REPEAT))
        daemon = stack.enter_context(Daemon(filling.folder, provider.toml() + settings(model)))
        assert not daemon.cli("embedder").returncode
        began, waiting = time.perf_counter(), until(lambda: status(daemon)["waiting"])
        until(lambda: status(daemon)["waiting"] < waiting - 500, timeout_s=300)
        rate = (waiting - status(daemon)["waiting"]) / (time.perf_counter() - began)
        yield Row(name="texts embedded behind the writes", value=rate, unit="a second")
        daemon.stop()
        copy_vectors(daemon.folder / ".anyrt/store.db")

        daemon = stack.enter_context(Daemon(filling.folder, provider.toml() + settings(model)))
        size = f"{TURNS:,} turns and {MEMORIES:,} memories"
        first = first_byte_ms(daemon, provider)
        yield Row(name=f"message to provider, model not loaded, {size}", value=first, unit="ms")
        settle(daemon)
        usual = statistics.median(first_byte_ms(daemon, provider) for _ in range(REPEAT))
        yield Row(name=f"message to provider, p50, {size}", value=usual, unit="ms", at_most=80)
        yield Row(name="the same, with no embedder", value=without, unit="ms")
        numbers = iter(range(60, 999))
        (searching,) = medians_ms(
            lambda: each(daemon, SEARCH, [f"word{next(numbers)} word{next(numbers)}1"]), repeat=21
        )
        yield Row(name=f"a run that searches, {size}", value=searching, unit="ms", at_most=300)


def status(daemon: Daemon) -> dict:
    return ok(daemon.control.get("/embedder"))


def copy_vectors(file: Path) -> None:
    """Embedding it all would take an hour. Each text left gets halves of two real vectors."""
    with closing(sqlite3.connect(file)) as db, db:
        real = [numbers for (numbers,) in db.execute("SELECT numbers FROM vectors")]
        (last,), half = db.execute("SELECT last_id FROM embedder").fetchone(), len(real[0]) // 2
        rows = [row for (row,) in db.execute("SELECT text_row FROM unembedded")]
        # A memory that is recalled is written to, and its text then compared with the digest.
        memory = "SELECT coalesce(doc ->> 'context', '') FROM records WHERE ver = ?"
        for count, row in enumerate(rows, 1):
            first, second = divmod(count, len(real))
            numbers = real[first % len(real)][:half] + real[second][half:]
            vector_id = row - row % 2**40 + last + count
            (text,) = db.execute(memory, (row % 2**40,)).fetchone()
            values = vector_id, row, zlib.crc32(text.encode()), numbers
            db.execute("INSERT INTO vectors VALUES (?, ?, 0, ?, ?)", values)
        db.execute("UPDATE embedder SET last_id = ?", (last + len(rows),))
        db.execute("DELETE FROM unembedded")
