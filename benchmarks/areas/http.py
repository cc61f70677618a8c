"""A program's HTTP: to the store, to a server, with a secret; and the commands around it."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import httpx2

from benchmarks.harness import Row, medians_ms, seconds
from tests.support.daemon import Daemon
from tests.support.web import Web

REF = "local.key.bench"
REPEAT = """
    def main(args):
        send = getattr(http, args["verb"])
        for _ in range(args["n"]):
            assert send(args["url"], **args["keywords"]).status == 200
"""
QUERY = """
    def main(args):
        c = use("agent:any@v1")
        for _ in range(args["n"] + 1):
            assert c.query(args["space"], args["object"], "agent_config", filter={"id": "bench"})
"""


def measure() -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory() as folder,
        Web() as web,
        Daemon(Path(folder), f'http.allow = ["{web.host}"]') as daemon,
    ):
        yield from _store(daemon)
        yield from _network(daemon, web)
        yield from _commands(daemon)


def _each_us(n: int, *works: Callable[[int], object]) -> list[float]:
    """The cost of one more call in each of `works`, taken in turn."""
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(5):
        for work, times in zip(works, samples, strict=True):
            times.append(seconds(lambda: work(n)) - seconds(lambda: work(0)))  # noqa: B023
    return [statistics.median(times) / n * 1e6 for times in samples]


def _guest(daemon: Daemon, verb: str, url: str, **keywords: object) -> Callable[[int], object]:
    args = {"verb": verb, "url": url, "keywords": keywords}
    return lambda n: daemon.value(REPEAT, args=args | {"n": n})


def _store(daemon: Daemon) -> Iterator[Row]:
    daemon.put("agent_config", "bench", {"value": 1})
    address = daemon.address("agent_config")
    query, path = address | {"filter": {"id": "bench"}}, f"{daemon.base}/query"
    args = {"space": daemon.space, "object": address["objectId"]}
    library, raw, outside = _each_us(
        500,
        lambda n: daemon.value(QUERY, args=args | {"n": n}),
        _guest(daemon, "post", daemon.store_url + path, json=query),
        lambda n: [daemon.store.post(path, json=query).json() for _ in range(n)],
    )
    for name, value in (("any@v1 query by id", library), ("http.post query by id", raw)):
        against = "httpx2 from outside"
        yield Row(name=name, value=value, unit="µs", baseline=outside, against=against, at_most=0.5)


def _network(daemon: Daemon, web: Web) -> Iterator[Row]:
    daemon.cli("secret", "set", REF, "--host", web.host, input="a-key-for-the-benchmark")
    key = {"credential": {"ref": REF, "header": "x-key"}}
    big = f"/filler?size={8 * 2**20}"
    with httpx2.Client(base_url=web.url, trust_env=False) as client:
        for name, path, keywords, n in (
            ("http.get, 2 B", "/ok", {}, 200),
            ("http.get with a secret, 2 B", "/ok", key, 200),
            ("http.get, 64 KB of text", "/filler?size=64000", {}, 100),
            ("http.get, 8 MiB of text", big, {}, 2),
            ("http.get, 8 MiB of text, gzipped", f"{big}&zipped=gzip", {}, 2),
            ("http.get, 8 MiB to a blob", f"{big}&type=image/png", {}, 2),
        ):
            value, plain = _each_us(
                n,
                _guest(daemon, "get", web.url + path, **keywords),
                lambda n, path=path: [client.get(path).text for _ in range(n)],
            )
            yield Row(name=name, value=value, unit="µs", baseline=plain, against="httpx2")
        many = "def main(args): http.get_many([args['url']] * args['n'])"
        value, plain = _each_us(
            200,
            lambda n: daemon.value(many, args={"url": f"{web.url}/ok", "n": n}),
            lambda n: [client.get("/ok") for _ in range(n)],
        )
        yield Row(
            name="http.get_many, each", value=value, unit="µs", baseline=plain, against="httpx2"
        )


def _commands(daemon: Daemon) -> Iterator[Row]:
    commands = (("secret", "list"), ("config", "get", "bench"), ("doctor",))
    times = medians_ms(*(lambda words=words: daemon.cli(*words) for words in commands), repeat=3)
    for words, value in zip(commands, times, strict=True):
        yield Row(name=f"anyrt {' '.join(words[:2])}", value=value, unit="ms")
