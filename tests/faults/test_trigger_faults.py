"""A fault of the machine costs a trigger nothing, and makes it do nothing twice."""

import socket
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from tests.support.daemon import Daemon, ok
from tests.support.notes import make_notes
from tests.support.sink import REPORT, Sink
from tests.support.triggers import settled, trigger
from tests.support.wait import until

THRICE = '''"""Post three times, and wait."""
def main(args):
    for n in range(3):
        http.post(args["url"], json={"tag": args["tag"], "pad": "x" * 3000})
    http.get(args["url"] + args["hold"])
'''


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


@pytest.fixture
def small_traces(tmp_path):
    """The store has room, as one does whose log file is being used again."""
    (traces := tmp_path / "traces").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", traces]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield traces
    subprocess.run(["umount", "--lazy", traces], check=True)


def test_runs_that_a_full_disk_keeps_from_starting_start_later(small_traces, sink):
    with Daemon(small_traces.parent, sink.toml) as daemon:
        daemon.deploy({"report@v1": REPORT})
        source, add = make_notes(daemon)

        def put(name, kind, spec, **fields):
            record = sink.trigger(kind, spec, name, maxConsecutiveFailures=1, **fields)
            daemon.put("agent_triggers", name, record)

        put("cut", "cron", {"every_s": 0.1}, hold="cut")
        until(lambda: sink.waiting)
        with suppress(OSError):
            (small_traces / "filler").write_bytes(bytes(4 * 2**20))
        put("once", "once", {"at": 1})
        put("cron", "cron", {"every_s": 0.1})
        put("event", "event", source)
        add(range(3))
        sink.release("cut")
        names = "once", "cron", "event", "cut"
        for name in names:
            shown = until(lambda: "No space left" in str(row := trigger(daemon, name)) and row)  # noqa: B023
            assert (shown["enabled"], shown["consecutiveFailures"]) == (True, 0)

        (small_traces / "filler").unlink()
        until(lambda: len(sink.seen("event")) == 3 and sink.seen("cron") and sink.seen("cut")[1:])
        settled(daemon, "once", lastStatus="ok", enabled=False)
        settled(daemon, "event", lastStatus="ok", failedEvents=0)
        assert [post["event"]["recordId"] for post in sink.seen("event")] == ["n0", "n1", "n2"]
        assert len(sink.seen("once")) == 1


def test_a_run_goes_on_from_the_store_when_its_trace_file_is_lost(start_daemon, sink):
    damage = {
        "deleted": lambda path: path.unlink(),
        "emptied": lambda path: path.write_bytes(b""),
        "halved": lambda path: path.write_bytes((text := path.read_bytes())[: len(text) // 2]),
        "headed": lambda path: path.write_bytes(path.read_bytes().partition(b"\n")[0] + b"\n"),
        "event": lambda path: path.unlink(),
    }
    daemon = start_daemon(sink.toml)
    daemon.deploy({"report@v1": THRICE})
    source, add = make_notes(daemon)
    for name in damage:
        kind, spec = ("event", source) if name == "event" else ("once", {"at": 1})
        daemon.put("agent_triggers", name, sink.trigger(kind, spec, name, hold="gate"))
    add([1])
    until(lambda: len(sink.waiting) == len(damage))
    runs = {name: trigger(daemon, name)["running"] for name in damage}
    daemon.kill()
    for name, harm in damage.items():
        harm(daemon.traces / f"{runs[name]}.jsonl")

    sink.release("gate")
    daemon = start_daemon(sink.toml, daemon.folder)
    for name in damage:
        shown = settled(daemon, name, lastRunId=runs[name])
        assert (shown["lastStatus"], len(sink.seen(name))) == ("ok", 3)
        assert ok(daemon.control.get(f"/runs/{runs[name]}"))["run"]["status"] == "ok"


def test_a_request_that_a_crash_left_in_doubt_is_not_charged_to_its_trigger(start_daemon):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        daemon = start_daemon(toml := f'http.allow = ["{address}"]\n')
        daemon.deploy({"post@v1": f"def main(args): http.post('http://{address}/')"})
        source, add = make_notes(daemon)
        record = {"kind": "event", "spec": source, "program": "post@v1"}
        daemon.put("agent_triggers", "post", record | {"maxConsecutiveFailures": 1})
        add([1])
        silent.settimeout(30)
        with silent.accept()[0]:
            daemon.kill()
    shown = settled(start_daemon(toml, daemon.folder), "post", failedEvents=1)
    assert "in_doubt" in shown["lastError"]
    assert (shown["enabled"], shown["consecutiveFailures"]) == (True, 0)


def test_triggers_too_large_for_one_snapshot_still_fire(start_daemon):
    daemon = start_daemon()
    for n in range(17):
        daemon.put("agent_triggers", f"large{n}", {"enabled": False})
    daemon.stop()
    grow = "UPDATE records SET doc = json_set(doc, '$.args', ?) WHERE id LIKE 'large%'"
    with closing(sqlite3.connect(daemon.folder / ".anyrt/store.db")) as db, db:
        db.execute(grow, ["x" * 4_000_000])
    daemon = start_daemon("", daemon.folder)
    assert "I need a key" in daemon.ask("hello")["text"]
    daemon.put("agent_triggers", "due", {"kind": "once", "spec": {"at": 1}, "program": "absent@v1"})
    until(lambda: daemon.records("agent_runs", filter={"triggerId": "due"}))
    assert "triggers.polled" in daemon.log
