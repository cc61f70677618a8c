"""Three daemons are killed and frozen, and PostgreSQL crashes, under runs that wait and fan out.

`ANYRT_FAULT_SEEDS="1 2 3"` tries other seeds than the usual one.
"""

import itertools
import os
import random
import signal
from collections import Counter
from contextlib import suppress

import httpx2
import pytest

from tests.support.postgres import postgres  # noqa: F401
from tests.support.sink import Sink
from tests.support.wait import until

JOB = '''"""Each kind of run posts before and after it waits."""
import time

runs = use("agent:runs@v1")


def main(args):
    doubts = []

    def post(step):
        try:
            http.post(args["url"], json={"tag": f"{args['name']}/{step}"})
        except EffectError as error:
            assert error.type == "in_doubt", error
            doubts.append(f"{args['name']}/{step}")

    post("before")
    got = None
    if args["kind"] == "sleep":
        time.sleep(args["seconds"])
    elif args["kind"] == "signals":
        got = []
        while (payload := runs.wait("next")) != "last":
            got.append(payload)
            post(payload)
    else:
        child = {"url": args["url"], "kind": "sleep"}
        items = [child | {"name": f"{args['name']}.{n}", "seconds": n % 3 * 1.2} for n in range(6)]
        for envelope in runs.map("job@v1", items, concurrency=3):
            assert envelope["status"] == "ok", envelope
            doubts += envelope["value"]["doubts"]
    post("after")
    return {"doubts": doubts, "got": got}
'''
FAULTS = ("kill", "freeze", "crash the database") * 2


class Cluster:
    def __init__(self, start_daemon, toml, chance):
        self._start, self._toml, self._chance = start_daemon, toml, chance
        self.daemons = [start_daemon(toml) for _ in range(3)]
        self.down = None  # the daemon that cannot be called

    def call(self, method, path, **options):
        """As a client would: on any device, and again until it is answered."""

        def answer():
            daemon = self._chance.choice([each for each in self.daemons if each is not self.down])
            with suppress(httpx2.TransportError):
                reply = daemon.control.request(method, path, **options)
                assert reply.is_success or reply.status_code == 503, reply.text
                return reply.is_success and reply

        reply = until(answer)
        return reply.json() if reply.content else None

    def restart(self, daemon):
        self.daemons[self.daemons.index(daemon)] = self._start(self._toml, daemon.folder)


class Work:
    def __init__(self, cluster, sink, chance):
        self._cluster, self._sink, self._chance = cluster, sink, chance
        self._numbers = itertools.count()
        self.runs = {}  # ids by name
        self.signals = {}  # the payloads that were accepted, by the run's name
        self.tags = set()  # of every request that is to be made

    def add(self):
        for kind in "sleep", "signals", "map":
            name = f"{kind}{next(self._numbers)}"
            args = {"url": self._sink.url, "kind": kind, "name": name}
            args["seconds"] = self._chance.uniform(0, 4)
            body = {"program": "job@v1", "args": args, "wait": False}
            reply = self._cluster.call("POST", "/run", json=body, headers={"Idempotency-Key": name})
            self.runs[name] = reply["traceRef"]
            children = [f"{name}.{n}" for n in range(6 * (kind == "map"))]
            self.tags |= {
                f"{run}/{step}" for run in (name, *children) for step in ("before", "after")
            }
            if kind == "signals":
                self.signals[name] = []
        for name, sent in self.signals.items():
            sent.append(number := next(self._numbers))
            self.tags.add(f"{name}/{number}")
            self.signal(name, number)

    def signal(self, name, payload):
        path, key = f"/runs/{self.runs[name]}/signals/next", {"Idempotency-Key": str(payload)}
        self._cluster.call("POST", path, json=payload, headers=key)

    def envelope(self, name):
        path = f"/runs/{self.runs[name]}/result"
        return until(lambda: "status" in (reply := self._cluster.call("GET", path)) and reply)


def held_by(postgres_url, daemon):
    import psycopg

    sql = "SELECT count(*) FROM runs WHERE state = 'running' AND device = %s"
    with psycopg.connect(postgres_url) as connection:
        device = (daemon.folder / ".anyrt/peer").read_text().strip()
        return connection.execute(sql, [device]).fetchone()[0]


@pytest.mark.parametrize("seed", os.environ.get("ANYRT_FAULT_SEEDS", "14").split())
def test_every_run_ends_with_no_request_repeated_and_no_signal_lost(
    seed,
    postgres,  # noqa: F811
    start_daemon,
    tmp_path,
):
    chance, url = random.Random(seed), postgres.database()
    with Sink() as sink:
        toml = f'{sink.toml}store.url = "{url}"\nstore.key_file = "{tmp_path}/key"\n'
        cluster = Cluster(start_daemon, toml, chance)
        cluster.daemons[0].deploy({"job@v1": JOB})
        work = Work(cluster, sink, chance)
        for fault in chance.sample(FAULTS, len(FAULTS)):
            work.add()
            if fault == "crash the database":
                postgres.crash()
                postgres.start()
                continue
            victim = cluster.down = max(cluster.daemons, key=lambda each: held_by(url, each))
            if fault == "kill":
                victim.kill()
            else:
                victim.process.send_signal(signal.SIGSTOP)
            work.add()
            if fault == "freeze" or chance.random() < 0.5:
                until(lambda victim=victim: not held_by(url, victim))  # the others took its runs
            if fault == "kill":
                cluster.restart(victim)
            else:
                victim.process.send_signal(signal.SIGCONT)
            cluster.down = None
        for name in work.signals:
            work.signal(name, "last")
        envelopes = {name: work.envelope(name) for name in work.runs}

    assert {name: each["error"] for name, each in envelopes.items() if each["error"]} == {}
    assert {name: envelopes[name]["value"]["got"] for name in work.signals} == work.signals
    sent = Counter(post["tag"] for post in sink.posts)
    doubts = {tag for each in envelopes.values() for tag in each["value"]["doubts"]}
    assert set(sent.values()) == {1}
    assert sent.keys() | doubts == work.tags
    assert any("run.taken_over" in daemon.log for daemon in cluster.daemons)
    assert not any('"level": "error"' in daemon.log for daemon in cluster.daemons)
