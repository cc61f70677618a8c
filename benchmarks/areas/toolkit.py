"""any@v1 from a guest: the price of loading it, and bulk reads and writes beside plain HTTP."""

import itertools
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, medians_ms
from tests.support.cells import cell
from tests.support.daemon import Daemon, ok

TRIVIAL = "def main(args):\n    return 1"
READ_ONE = """
def main(args):
    return use("agent:any@v1").query(*args, filter={"id": "r1"})[0]["n"]
"""
WRITE_ONE = """
def main(args):
    use("agent:any@v1").upsert_record(*args, "r1", {"n": now()})
"""
DESCRIBE = """
def main(args):
    return len(describe(use("agent:any@v1")))
"""
WRITE_MANY = """
def main(args):
    rows = [{"id": f"r{n}", "fields": {"n": n, "line": f"line {n}"}} for n in range(args["count"])]
    return use("agent:any@v1").upsert_records(*args["at"], rows)["created"]
"""
READ_MANY = """
def main(args):
    return len(use("agent:any@v1").query(*args))
"""
PAUSE_S = 0.02  # lets a spare worker be forked between runs


def _dataset(daemon: Daemon) -> tuple[list[str], dict[str, str]]:
    """An empty dataset, as a guest names it and as the wire does."""
    make = """
        rows = {"key": "rows", "idRule": "user", "dynamic": True}
        c.create_type(space, {"xKey": "table", "datasets": [rows]})
        made = c.create_object(space, {"type": "table"})["objectId"]
        return made, c.collection(space, "table", "rows")
    """
    holder, collection = cell(daemon, make)
    return [daemon.space, holder, "rows"], {"objectId": holder, "dataset": collection}


def _small_runs(daemon: Daemon) -> Iterator[Row]:
    at, _ = _dataset(daemon)
    daemon.value(WRITE_MANY, args={"at": at, "count": 1000})
    sources = (TRIVIAL, READ_ONE, WRITE_ONE, DESCRIBE)
    works = [partial(daemon.value, source, args=at) for source in sources]
    medians_ms(*works, repeat=3)
    trivial, read, write, described = medians_ms(*works, repeat=60, pause_s=PAUSE_S)
    row = partial(Row, unit="ms", baseline=trivial, against="a trivial run")
    yield row(name="load any@v1 and read one record", value=read, at_most=2)
    yield row(name="load any@v1 and write one record", value=write)
    yield row(name="load all of any@v1 and describe it", value=described)


def _bulk(daemon: Daemon, count: int, repeat: int) -> Iterator[Row]:
    empty = iter([_dataset(daemon) for _ in range(2 * repeat)])
    filled = []

    def guest_write() -> None:
        filled.append(next(empty))
        assert daemon.value(WRITE_MANY, args={"at": filled[-1][0], "count": count}) == count

    def http_write() -> None:
        _, address = next(empty)
        rows = ({"id": f"r{n}", "fields": {"n": n, "line": f"line {n}"}} for n in range(count))
        while page := list(itertools.islice(rows, 500)):
            ok(daemon.store.post(f"{daemon.base}/upsert", json=address | {"records": page}))

    def guest_read() -> None:
        assert daemon.value(READ_MANY, args=filled[0][0]) == count

    def http_read() -> None:
        ok(daemon.store.post(f"{daemon.base}/query", json=filled[0][1]))

    for verb, pair in (("writes", (guest_write, http_write)), ("reads", (guest_read, http_read))):
        guest, http = medians_ms(*pair, repeat=repeat, pause_s=PAUSE_S)
        name = f"a run {verb} {count:,} records"
        yield Row(name=name, value=guest, unit="ms", baseline=http, against="a client over HTTP")


def measure() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon:
        yield from _small_runs(daemon)
        yield from _bulk(daemon, 100, repeat=15)
        yield from _bulk(daemon, 50_000, repeat=3)
