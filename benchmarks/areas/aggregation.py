"""Group and sum in the store, beside the same query in raw SQL."""

import random
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import psycopg
import uvloop

from anyrt.protocol.values import encode
from anyrt.query.values import instant
from anyrt.store import Store
from benchmarks.harness import Row, medians_ms, seconds
from tests.support.daemon import Daemon
from tests.support.postgres import Postgres, find_binaries
from tests.support.wire import Table, Wire

RECORDS, PAGE = 1_000_000, 4_000
MONTH = {"$dateTrunc": {"date": "$at", "unit": "month"}}
# Each has the group's key, and that key in SQLite and in PostgreSQL.
KEYS = {
    "category": ("$category", "doc ->> '$.category'", "doc ->> 'category'"),
    "month": (MONTH, "substr(doc ->> '$.at.$date', 1, 7)", "substr(doc #>> '{at,$date}', 1, 7)"),
    "month in Berlin": (
        {"$dateTrunc": MONTH["$dateTrunc"] | {"timezone": "Europe/Berlin"}},
        "strftime('%Y-%m', doc ->> '$.at.$date', '+1 hour')",
        "date_trunc('month', (doc #>> '{at,$date}')::timestamptz, 'Europe/Berlin')",
    ),
}
GUEST = """
def main(args):
    return use("agent:any@v1").aggregate(*args["given"])["records"]
"""


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with closing(sqlite3.connect(folder / "raw.db")) as raw:
            raw.execute("CREATE TABLE t (id TEXT PRIMARY KEY, doc TEXT)")
            for page in _pages():
                raw.executemany("INSERT INTO t VALUES (?, ?)", _texts(page))
            raw.commit()

            def on_sqlite(keys: tuple[Any, ...]) -> object:
                sql = f"SELECT {keys[1]}, sum(doc ->> '$.eur') FROM t GROUP BY 1"
                return raw.execute(sql).fetchall()

            yield from _rows("SQLite", f"sqlite:///{folder}/store.db", folder / "a", on_sqlite)
        if binaries := find_binaries():
            with Postgres(binaries) as server:
                yield from _on_postgres(server, folder / "b")


def _on_postgres(server: Postgres, folder: Path) -> Iterator[Row]:
    with psycopg.connect(server.database(), autocommit=True) as raw:
        raw.execute("CREATE TABLE t (id TEXT PRIMARY KEY, doc jsonb)")
        with raw.cursor().copy("COPY t FROM STDIN") as copy:
            for page in _pages():
                for row in _texts(page):
                    copy.write_row(row)
        raw.execute("VACUUM ANALYZE t")

        def query(keys: tuple[Any, ...]) -> object:
            sql = f"SELECT {keys[2]}, sum((doc -> 'eur')::numeric) FROM t GROUP BY 1"
            return raw.execute(sql).fetchall()

        yield from _rows("PostgreSQL", server.database(), folder, query)


def _pages() -> Iterator[dict[str, Any]]:
    chance = random.Random(0)
    for start in range(0, RECORDS, PAGE):
        yield {
            f"{n:07}": {
                "at": instant(1_700_000_000_000 + n * 94_000),  # three years in all
                "category": f"category {chance.randrange(40)}",
                "eur": chance.randrange(20_000) / 100,
                "payee": f"Shop number {chance.randrange(5000)}",
            }
            for n in range(start, start + PAGE)
        }


def _texts(page: dict[str, Any]) -> list[tuple[str, str]]:
    return [(key, encode(fields).decode()) for key, fields in page.items()]


async def _fill(url: str, key_file: Path) -> Table:
    async with Store.open(url, key_file=key_file, device_id="a", create=True) as store:
        table = await (await Wire(store).new_space()).new_table()
        for page in _pages():
            await table.upsert(page)
        return table


def _rows(
    engine: str, url: str, folder: Path, raw: Callable[[tuple[Any, ...]], object]
) -> Iterator[Row]:
    folder.mkdir()
    table = uvloop.run(_fill(url, folder / "key"))
    with Daemon(folder / "daemon", f'[store]\nurl = "{url}"\nkey_file = "{folder}/key"') as daemon:

        def through_a_program(key: object) -> None:
            pipeline = [{"$group": {"_id": key, "eur": {"$sum": "$eur"}}}]
            given = [table.space.id, pipeline, table.host, "things"]
            assert len(daemon.value(GUEST, args={"given": given})) >= 36

        for name, keys in KEYS.items():
            ours, theirs = medians_ms(
                lambda keys=keys: through_a_program(keys[0]), lambda keys=keys: raw(keys), repeat=3
            )
            yield Row(
                name=f"sum of {RECORDS:,} records by {name}, {engine}",
                value=ours,
                unit="ms",
                baseline=theirs,
                against="raw SQL",
                at_most=2,
            )
        with ThreadPoolExecutor(1) as pool:
            # An accumulator of an expression runs in Python, which is the harder case.
            doubled = [{"$group": {"_id": "$category", "eur": {"$sum": {"$add": ["$eur", 1]}}}}]
            body, path = table.body(pipeline=doubled), f"{table.space.prefix}/aggregate"
            summing = pool.submit(daemon.store.post, path, json=body, timeout=120)
            slowest = 0.0
            while not summing.done():
                time.sleep(0.01)
                slowest = max(slowest, seconds(lambda: daemon.control.get("/healthz")))
            took = summing.result().raise_for_status().elapsed.total_seconds()
        yield Row(name=f"the same of an expression, in Python, {engine}", value=took, unit="s")
        yield Row(name="slowest /healthz meanwhile", value=slowest * 1000, unit="ms", at_most=100)
