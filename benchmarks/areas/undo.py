"""Undo: what keeping adds to a write, and taking back few and many records."""

import statistics
import tempfile
import time
from collections.abc import Awaitable, Iterator
from pathlib import Path

import uvloop

from anyrt.store import Store
from benchmarks.harness import Row
from tests.support.postgres import Postgres, find_binaries
from tests.support.undo import undo, writing_as
from tests.support.wire import Table, Wire

PAGE = 5_000


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from uvloop.run(_measure("SQLite", f"sqlite:///{folder}/store.db", folder))
        if binaries := find_binaries():
            with Postgres(binaries) as server:
                yield from uvloop.run(_measure("PostgreSQL", server.database(), folder))


async def _measure(engine: str, url: str, folder: Path) -> list[Row]:
    async with Store.open(url, key_file=folder / "key", device_id="bench", create=True) as store:
        space = await Wire(store).new_space()
        table, trusted, confined = await space.new_table(), [], []
        await _write(table, 400, 0)
        for n in range(200):
            trusted.append(await _ms(table.upsert({str(n): {"n": 1}})))
            with writing_as("one by one"):
                confined.append(await _ms(table.upsert({str(200 + n): {"n": 1}})))
        medians = statistics.median(confined), statistics.median(trusted)
        rows = [_row(f"{engine}: overwrite one record, confined", *medians)]
        for count in (10, 100_000):
            table = await space.new_table(f"things{count}")
            await _write(table, count, 0)
            plain = await _ms(_write(table, count, 1))
            with writing_as(run := f"run {count}"):
                ours = await _ms(_write(table, count, 2))
            undone = await _ms(undo(store, run))
            assert await table.one("0") == {"n": 1, "text": "a note"}
            rows.append(_row(f"{engine}: overwrite {count:,} records, confined", ours, plain))
            rows.append(_row(f"{engine}: undo that for {count:,}", undone, plain))
        return rows


def _row(name: str, ms: float, trusted_ms: float) -> Row:
    return Row(name=name, value=ms, unit="ms", baseline=trusted_ms, against="the write, trusted")


async def _write(table: Table, count: int, n: int) -> None:
    for start in range(0, count, PAGE):
        keys = range(start, min(start + PAGE, count))
        await table.upsert({str(key): {"n": n, "text": "a note"} for key in keys})


async def _ms(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000
