"""What runs and their callers can make a real daemon hold."""

import json
import resource
import socket
from contextlib import ExitStack

import pytest

from tests.support.daemon import ok
from tests.support.processes import memory_mb
from tests.support.wait import until
from tests.support.web import Web

ECHO = "def main(args):\n    return args\n"
NAP = "import time\ndef main(args):\n    time.sleep(120)\n"
MIB = 2**20


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        yield web


@pytest.fixture(scope="module")
def daemon_toml(web):
    return f'limits.concurrentRuns = 1\nhttp.allow = ["{web.host}"]'


def resident_mb(daemon):
    return memory_mb(daemon.process.pid, "Rss")


def live_runs(daemon):
    return [run["id"] for run in ok(daemon.control.get("/status"))["runs"]]


def call(client, body, path="/run", length=None, method="POST"):
    caller = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10)
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}"
    caller.sendall(head.encode() + b"\r\n\r\n" + body)
    return caller


@pytest.fixture
def busy(daemon):
    """The daemon's one slot is taken, by a run that outlives its caller."""
    with call(daemon.control, json.dumps({"source": NAP}).encode()):
        (run_id,) = until(lambda: live_runs(daemon))
    yield run_id
    for each in reversed(live_runs(daemon)):
        daemon.control.post(f"/break/{each}", json={"hard": True})
    until(lambda: not live_runs(daemon))


def test_the_daemon_is_small_again_after_each_run_that_took_too_much(daemon, web):
    urls = [f"{web.url}/filler?size={30 * MIB}"] * 6
    for _ in range(3):
        error = daemon.run("def main(args):\n    http.get_many(args)", args=urls)["error"]
        assert error["type"] == "TraceLimit"
        until(lambda: resident_mb(daemon) < 190, timeout_s=5)


def test_the_queue_is_bounded_in_bytes_and_left_by_those_who_hang_up(daemon, busy):
    args = [{"b": "x" * 100, "a": []}] * 36_000
    body = json.dumps({"source": ECHO, "args": args}, separators=(",", ":")).encode()
    with ExitStack() as callers:
        for count in range(64 * MIB // len(body)):
            callers.enter_context(call(daemon.control, body))
            until(lambda: len(live_runs(daemon)) == count + 2)  # noqa: B023
        queued = [run_id for run_id in live_runs(daemon) if run_id != busy]
        with call(daemon.control, body) as refused:
            assert refused.recv(12) == b"HTTP/1.1 429"
        until(lambda: resident_mb(daemon) < 190, timeout_s=5)
    until(lambda: live_runs(daemon) == [busy])
    ending = ok(daemon.control.get(f"/runs/{queued[0]}"))["trace"]["ending"]
    assert ending["error"]["message"] == "its caller hung up before it began"


def test_a_queued_caller_that_only_stops_sending_is_answered(daemon, busy):
    with call(daemon.control, json.dumps({"source": ECHO, "args": 7}).encode()) as caller:
        caller.shutdown(socket.SHUT_WR)
        until(lambda: len(live_runs(daemon)) == 2)
        ok(daemon.control.post(f"/break/{busy}", json={"hard": True}))
        assert b'"value":7' in b"".join(iter(lambda: caller.recv(4096), b""))


def test_unfinished_bodies_are_bounded_together_and_small_ones_go_on(daemon):
    large = {"source": ECHO, "args": "x" * 5 * MIB}
    with ExitStack() as callers:
        for _ in range(4):
            callers.enter_context(call(daemon.control, bytes(15 * MIB), "/markdown", 16 * MIB))
        until(lambda: daemon.control.post("/run", json=large).status_code == 429, timeout_s=5)
        assert daemon.value(ECHO, args=1) == 1
    until(lambda: daemon.control.post("/run", json=large).status_code == 200)


def test_large_replies_that_are_not_read_are_bounded_together(daemon):
    run_id = daemon.run("def main(args):\n    return 'x' * (15 << 20)")["traceRef"]
    record = f"/runs/{run_id}/records/4"
    with ExitStack() as callers:
        asked = [
            callers.enter_context(call(daemon.control, b"", record, method="GET"))
            for _ in range(12)
        ]
        assert {caller.recv(12) for caller in asked} == {b"HTTP/1.1 200", b"HTTP/1.1 429"}
    until(lambda: daemon.control.get(record).status_code == 200)


def test_health_follows_the_traces_folder_and_the_log_says_it_once(daemon):
    daemon.value(ECHO)
    rows, logged = len(daemon.records("agent_runs")), len(daemon.log)
    aside = daemon.traces.rename(daemon.folder / "aside")
    daemon.traces.touch()
    try:
        for _ in range(3):
            assert daemon.control.post("/run", json={"source": ECHO}).status_code == 503
            health = daemon.control.get("/healthz")
            assert health.status_code == 503
            assert health.json()["error"].startswith("not ready: cannot write traces in ")
    finally:
        daemon.traces.unlink()
        aside.rename(daemon.traces)
    assert daemon.control.get("/healthz").status_code == 200
    events = [json.loads(line)["event"] for line in daemon.log[logged:].splitlines()]
    assert events == ["traces.unwritable", "traces.writable"]
    assert len(daemon.records("agent_runs")) == rows


@pytest.mark.parametrize(("size", "cause"), [(0, "cannot write traces"), (2**14, "the store")])
def test_health_follows_the_room_on_the_disk(daemon, size, cause):
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        health = daemon.control.get("/healthz")
    finally:
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)
    assert (health.status_code, cause in health.text) == (503, True)
    until(lambda: daemon.control.get("/healthz").status_code == 200)


@pytest.mark.parametrize(
    "text",
    [
        "[a]: http://x/" + "y" * 4000 + "\n\n" + "[a] ![][a] " * 300,
        "|" + "a|" * 100 + "\n|" + "-|" * 100 + "\n" + "a\n" * 100,
    ],
    ids=["references", "table"],
)
def test_markdown_stays_in_proportion_to_its_text(daemon, text):
    (html,) = ok(daemon.control.post("/markdown", json={"texts": [text]}))["html"]
    assert len(html) < 40 * len(text)
