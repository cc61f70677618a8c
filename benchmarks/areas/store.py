"""The embedded store: flat queries, bulk writes, fan-out, and a scan beside other work."""

import asyncio
import gc
import json
import random
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, closing
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import psycopg
import uvloop

from anyrt.protocol.values import encode
from anyrt.store import Store
from benchmarks.harness import Row, async_medians_ms, medians_ms, seconds
from tests.support.daemon import Daemon
from tests.support.postgres import Postgres, find_binaries
from tests.support.wire import Space, Table, Wire

SMALL, LARGE = 1_000, 1_000_000
SEARCHED = ON_POSTGRES = 100_000
PAGE = 4_000
QUERIES: dict[str, dict[str, Any]] = {
    "lookup by id": {"filter": {"id": "00000500"}},
    "last five turns": {"sort": ["-seq"], "limit": 5},
    "a page by -_ver.id": {"sort": ["-_ver.id"], "limit": 50, "filter": {"_ver.id": {"$lt": "w"}}},
    "highest id ever": {"sort": ["-id"], "limit": 1, "includeDeleted": True},
    "level = 2 by -seq": {"sort": ["-seq"], "limit": 5, "filter": {"level": 2}},
}
SCAN = {"filter": {"userText": {"$ne": "x"}, "level": {"$nin": [1, 2]}}}
GUEST = """
def main(args):
    url = effect("runtime.get", {"key": "any.base_url"})["value"] + args["path"]
    for _ in range(args["n"]):
        assert http.post(url, json=args["body"]).json()["records"]
"""


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows, large = uvloop.run(_in_process(folder))
        yield from rows
        yield from _through_a_daemon(folder, large)
        if binaries := find_binaries():
            with Postgres(binaries) as server:
                yield uvloop.run(_bulk_on_postgres(server.database(), folder))


def _turns(start: int, end: int) -> list[dict[str, Any]]:
    return [
        {
            "id": f"{n:08}",
            "fields": {
                "seq": n,
                "level": 2 if n % 100 == 0 else 1,
                "userText": f"What is on the list for day {n}?",
                "replies": ["Water the ferns, then call Ann."],
            },
        }
        for n in range(start, end)
    ]


def _open(folder: Path, device: str) -> Any:
    return Store.open(f"sqlite:///{folder}/store.db", key_file=None, device_id=device, create=True)


async def _elapsed(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


async def _in_process(folder: Path) -> tuple[list[Row], Table]:
    async with _open(folder, "a") as store, _open(folder, "b") as other:
        space = await Wire(store).new_space()
        small, large, live = [await space.new_table(key) for key in ("small", "large", "live")]
        rows = [row async for row in _live(live, live.through(other))]
        await space.post("/upsert", small.body(records=_turns(0, SMALL)))
        rows.append(await _bulk(large, folder))
        rows += [row async for row in _flat(small, large)]
        rows += [row async for row in _search(space)]
        return rows, large


async def _rates(
    table: Table, count: int, insert: Callable[[list[tuple[str, str]]], None]
) -> tuple[float, float]:
    """Records a second through upsert, and through `insert`."""
    ours = theirs = 0.0
    for start in range(0, count, PAGE):
        records = _turns(start, start + PAGE)
        body = encode(table.body(records=records))
        ours += await _elapsed(table.space.raw("POST", "/upsert", body))
        # The baseline gets its JSON ready made; the store must parse and check its own.
        texts = [(each["id"], encode(each["fields"]).decode()) for each in records]
        theirs += seconds(partial(insert, texts))
    assert await table.ids(sort=["-id"], limit=1) == [f"{count - 1:08}"]
    return count / ours, count / theirs


async def _bulk(table: Table, folder: Path) -> Row:
    gc.freeze()  # as the daemon does once it has booted
    with closing(sqlite3.connect(folder / "raw.db")) as raw:
        raw.execute("PRAGMA journal_mode = WAL")
        raw.execute("PRAGMA synchronous = NORMAL")  # unlike the store, it syncs no commit
        raw.execute("CREATE TABLE t (id TEXT PRIMARY KEY, doc TEXT)")

        def insert(rows: list[tuple[str, str]]) -> None:
            with raw:
                raw.executemany("INSERT INTO t VALUES (?, ?)", rows)

        ours, theirs = await _rates(table, LARGE, insert)
    return Row(
        name=f"bulk upsert of {LARGE:,} records",
        value=ours,
        unit="records/s",
        baseline=theirs,
        against="raw sqlite3 inserts",
        at_least=0.25,
    )


async def _bulk_on_postgres(url: str, folder: Path) -> Row:
    async with Store.open(url, key_file=folder / "key", device_id="a", create=True) as store:
        table = await (await Wire(store).new_space()).new_table()
        with psycopg.connect(url, autocommit=True) as raw:
            raw.execute("CREATE TABLE t (id TEXT PRIMARY KEY, doc jsonb)")

            def insert(rows: list[tuple[str, str]]) -> None:
                with raw.transaction():
                    raw.cursor().executemany("INSERT INTO t VALUES (%s, %s)", rows)

            ours, theirs = await _rates(table, ON_POSTGRES, insert)
    return Row(
        name=f"bulk upsert of {ON_POSTGRES:,} records, PostgreSQL",
        value=ours,
        unit="records/s",
        baseline=theirs,
        against="raw psycopg inserts",
        at_least=0.25,
    )


async def _flat(small: Table, large: Table) -> AsyncIterator[Row]:
    for name, query in QUERIES.items():
        for table in (small, large):
            await table.query(**query)
        built_s = await _elapsed(large.space.store.upkeep.settle())
        if name == "last five turns":
            yield Row(name=f"building one index on {LARGE:,} records", value=built_s, unit="s")
        works = [lambda t=table, q=query: t.query(**q) for table in (large, small)]
        at_large, at_small = await async_medians_ms(*works, repeat=200)
        yield Row(
            name=f"{name}, {LARGE:,} records",
            value=at_large,
            unit="ms",
            baseline=at_small,
            against=f"{SMALL:,} records",
            at_most=2,
        )


async def _search(space: Space) -> AsyncIterator[Row]:
    """Words are drawn by Zipf's law, as in prose without its stop words."""
    table = await space.new_table("prose", idRule="user", dynamic=True, search={"text": "text"})
    ranks, generate = range(50, 20_000), random.Random(0)
    weights = list(accumulate(1 / rank for rank in ranks))

    def text(words: int) -> str:
        return " ".join(f"w{n}" for n in generate.choices(ranks, cum_weights=weights, k=words))

    async def search(words: int) -> None:
        await space.post("/search", {"query": text(words)})

    for start in range(0, SEARCHED, PAGE):
        await table.upsert({f"r{n}": {"text": text(25)} for n in range(start, start + PAGE)})
    await space.store.upkeep.settle()
    for words in (2, 24):
        (search_ms,) = await async_medians_ms(partial(search, words), repeat=15)
        yield Row(name=f"search, {words} words, {SEARCHED:,} records", value=search_ms, unit="ms")


async def _live(table: Table, elsewhere: Table) -> AsyncIterator[Row]:
    numbers = iter(range(10**9))

    async def write(through: Table) -> None:
        number = next(numbers)
        await through.upsert({f"r{number}": {"n": number}})

    (write_ms,) = await async_medians_ms(lambda: write(table), repeat=500)
    yield Row(name="one small write, synced", value=write_ms, unit="ms")
    (together_ms,) = await async_medians_ms(
        lambda: asyncio.gather(*(write(table) for _ in range(50))), repeat=15
    )
    yield Row(name="the same, 50 at a time", value=together_ms / 50, unit="ms each")
    await table.query(sort=["-n"], limit=50)
    await table.space.store.upkeep.settle()
    for name, count, distinct, writer in (
        ("a write reaches 200 subscribers of one query", 200, False, table),
        ("a write reaches 200 subscribers of 200 queries", 200, True, table),
        ("a write reaches a subscriber on another device", 1, False, elsewhere),
    ):
        async with AsyncExitStack() as stack:
            takes = []
            for n in range(count):
                watch = table.watch(filter={"m": {"$ne": n * distinct}}, sort=["-n"], limit=50)
                takes.append(take := await stack.enter_async_context(watch))
                await take()

            async def reach(writer: Table = writer, takes: list[Any] = takes) -> None:
                await write(writer)
                for take in takes:
                    await take()

            (reach_ms,) = await async_medians_ms(reach, repeat=15)
            yield Row(name=name, value=reach_ms, unit="ms", at_most=50)
    async with table.watch() as take:
        await take()
        await asyncio.sleep(1.5)
        before = time.process_time()
        await asyncio.sleep(4)
        share = (time.process_time() - before) / 4 / 2 * 100
    yield Row(name="an idle store with a subscriber", value=share, unit="% of a core", at_most=0.5)


def _through_a_daemon(folder: Path, large: Table) -> Iterator[Row]:
    with Daemon(folder / "daemon", f'[store]\nurl = "sqlite:///{folder}/store.db"') as daemon:
        path = f"{large.space.prefix}/query"
        by_id = large.body(**QUERIES["lookup by id"])

        def guest(n: int) -> None:
            daemon.value(GUEST, args={"path": path, "body": by_id, "n": n})

        def outside() -> None:
            for _ in range(200):
                json.loads(daemon.store.post(path, json=by_id).content)

        many, none, over_http = medians_ms(lambda: guest(200), lambda: guest(0), outside, repeat=5)
        yield Row(
            name="a guest's query by id",
            value=(many - none) / 200,
            unit="ms",
            baseline=over_http / 200,
            against="an outside client over HTTP",
            at_most=0.5,
        )

        def probe() -> None:
            daemon.control.get("/healthz")
            guest(1)

        async def during_a_scan() -> tuple[float, float]:
            scan = asyncio.to_thread(daemon.store.post, path, json=large.body(**SCAN), timeout=120)
            scanning, slowest = asyncio.ensure_future(_elapsed(scan)), 0.0
            while not scanning.done():
                await asyncio.sleep(0.01)
                slowest = max(slowest, seconds(probe))
            return scanning.result(), slowest

        scan_s, slowest_s = asyncio.run(during_a_scan())
        yield Row(name=f"a full scan of {LARGE:,} records", value=scan_s, unit="s")
        yield Row(
            name="slowest /healthz plus /run meanwhile",
            value=slowest_s * 1000,
            unit="ms",
            at_most=100,
        )
        export_s = seconds(
            lambda: daemon.cli("export", str(folder / "all.jsonl")).check_returncode()
        )
        yield Row(name="anyrt export", value=LARGE / export_s, unit="records/s")
