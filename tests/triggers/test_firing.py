"""What a trigger does while it runs, and across a crash, on a real daemon."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from anyrt.protocol.values import canonical
from tests.support.daemon import Process, ok
from tests.support.notes import make_notes
from tests.support.sink import NAP, REPORT
from tests.support.triggers import election, headers_of, parked, runs_of, settled, signal, trigger
from tests.support.wait import until

SPIN = '"""Spin."""\ndef main(args):\n    while True:\n        pass\n'
WAIT = '''"""Report, and wait for a signal."""
def main(args):
    http.post(args["url"], json=args)
    if args["hold"]:
        http.get(args["url"] + args["hold"])
    use("agent:runs@v1").wait("go")
'''
CUT_SHORT = "traceless", "torn", "unlisted"


@pytest.fixture(scope="module")
def daemon_toml(sink):
    return sink.toml + "limits.concurrentRuns = 2"


@pytest.fixture(scope="module")
def daemon(daemon):
    daemon.deploy({"report@v1": REPORT, "spin@v1": SPIN, "wait@v1": WAIT, "nap@v1": NAP})
    return daemon


def test_a_slow_trigger_neither_overlaps_itself_nor_delays_another(daemon, sink):
    daemon.put("agent_triggers", "slow", sink.trigger("cron", {"every_s": 0.1}, "slow", hold="s"))
    until(lambda: sink.seen("slow"))
    daemon.put("agent_triggers", "broken", {"kind": 3})
    daemon.put("agent_triggers", "quick", sink.trigger("cron", {"every_s": 0.1}, "quick"))
    until(lambda: len(sink.seen("quick")) >= 4)
    ok(daemon.control.delete("/triggers/quick"))
    assert len(sink.seen("slow")) == 1
    assert daemon.control.post("/triggers/slow/run").status_code == 409
    assert "slow" in [run["triggerId"] for run in ok(daemon.control.get("/status"))["runs"]]
    sink.release("s")
    until(lambda: trigger(daemon, "slow")["missedSlots"] >= 2 and len(sink.seen("slow")) > 1)
    ok(daemon.control.delete("/triggers/slow"))


def test_an_edit_during_a_run_survives_its_stamp(daemon, sink):
    daemon.put("agent_triggers", "edited", sink.trigger("once", {"at": 1}, "edited", hold="e"))
    until(lambda: sink.seen("edited"))
    daemon.put("agent_triggers", "edited", {"name": "new", "spec": {"at": 4e9}, "mine": 1})
    sink.release("e")
    settled(daemon, "edited", lastStatus="ok", name="new", enabled=True, nextRunAt=4e9)
    assert daemon.records("agent_triggers", filter={"id": "edited"})[0]["mine"] == 1


def test_limits_are_enforced(daemon):
    record = {"kind": "once", "spec": {"at": 1}, "program": "spin@v1"}
    daemon.put("agent_triggers", "spin", record | {"limits": {"fuelPerRun": 10**6}})
    assert settled(daemon, "spin", lastStatus="error")["lastError"].startswith("FuelExhausted")


def test_a_flood_of_calls_does_not_starve_a_trigger(daemon, sink):
    args = {"url": sink.url, "tag": "flood", "hold": "f"}
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(daemon.value, program="report@v1", args=args) for _ in range(8)]
        try:
            until(lambda: len(sink.seen("flood")) == 2)
            daemon.put("agent_triggers", "through", sink.trigger("once", {"at": 1}, "through"))
            settled(daemon, "through", lastStatus="ok")
        finally:
            sink.release("f")
    assert [call.result() for call in calls] == [args] * 8


def test_triggers_on_runs_do_not_feed_themselves_or_each_other(daemon, sink):
    spec = daemon.address("agent_runs") | {"filter": {"triggerId": {"$nin": ["slow", "quick"]}}}
    daemon.records("agent_runs")  # waits for earlier calls' rows, written after their replies
    for name in "ping", "pong":
        daemon.put("agent_triggers", name, sink.trigger("event", spec, name))
    caused = []
    for count in 1, 2:
        caused.append(daemon.run("def main(args): pass")["traceRef"])
        for name in "ping", "pong":
            until(lambda: len(runs_of(daemon, name)) >= count)  # noqa: B023
    for name in "ping", "pong":
        assert [post["event"]["recordId"] for post in sink.seen(name)] == caused
        ok(daemon.control.delete(f"/triggers/{name}"))


def test_events_are_skipped_while_switched_off_but_wait_while_the_record_is_broken(daemon, sink):
    ok(daemon.control.post("/triggers/chat-watch/disable"))
    daemon.say("before")
    daemon.put("agent_triggers", "ear", sink.trigger("event", daemon.address("chat_messages"), "e"))
    first = daemon.say("first")
    settled(daemon, "ear", lastStatus="ok")
    ok(daemon.control.post("/triggers/ear/disable"))
    daemon.say("unheard")
    ok(daemon.control.post("/triggers/ear/enable"))
    daemon.say("second")
    until(lambda: len(sink.seen("e")) >= 2)
    settled(daemon, "ear")
    daemon.put("agent_triggers", "ear", {"limits": "none"})
    settled(daemon, "ear", lastStatus="invalid_spec")
    daemon.say("third")
    daemon.put("agent_triggers", "ear", {"limits": {}})
    until(lambda: len(sink.seen("e")) >= 3)
    assert [post["event"]["text"] for post in sink.seen("e")] == ["first", "second", "third"]
    where = {"space": daemon.space, "objectId": daemon.chat}
    assert sink.seen("e")[0]["event"] == where | {"messageId": first, "text": "first"}


def test_events_written_while_the_server_was_out_of_reach_arrive(start_daemon, sink, tmp_path):
    with Process(tmp_path / "server") as server:
        daemon = start_daemon(f'addr = "{server.store_url}"\n{sink.toml}')
        daemon.deploy({"report@v1": REPORT})
        ok(daemon.control.post("/triggers/chat-watch/disable"))
        record = sink.trigger("event", daemon.address("chat_messages"), "back")
        daemon.put("agent_triggers", "back", record | {"maxConsecutiveFailures": 1})
        said = [daemon.say("before")]
        settled(daemon, "back", lastStatus="ok")
    with Process(server.folder) as elsewhere:
        daemon.store = elsewhere.store
        said += [daemon.say("meanwhile") for _ in range(3)]
    with Process(server.folder, f"store.port = {server.store_url.rpartition(':')[2]}"):
        until(lambda: len(sink.seen("back")) >= 4)
    assert [post["event"]["messageId"] for post in sink.seen("back")] == said


def test_everything_goes_on_after_a_crash(start_daemon, sink):
    daemon = start_daemon(sink.toml)
    daemon.deploy({"report@v1": REPORT})
    source, add_notes = make_notes(daemon)
    add_notes([-2])
    spec = source | {"filter": {"even": True}}
    records = {
        "notes": sink.trigger("event", spec, "notes", hold="crash"),
        "cut": sink.trigger("once", {"at": 1}, "cut", hold="crash"),
        "rowless": sink.trigger("once", {"at": 1}, "rowless", hold="crash"),
        "doomed": sink.trigger("once", {"at": 1}, "doomed", hold="crash"),
        **{name: sink.trigger("once", {"at": 4e9}, name) for name in CUT_SHORT},
        "hourly": sink.trigger("cron", {"every_s": 3600}, "hourly"),
        "rollup": {"enabled": False},
        "linkgen": {"spec": {"every_s": 99999}},
    }
    for name, record in records.items():
        daemon.put("agent_triggers", name, record)
    add_notes(range(210))  # more than a page of them pass the filter
    until(lambda: sink.waiting.count("crash") == 4)
    ok(daemon.control.delete("/triggers/doomed"))
    due, me = trigger(daemon, "hourly")["nextRunAt"], election(daemon)["peerId"]
    daemon.kill()

    # What a crash leaves at each step between a claim and the start of its run.
    with closing(sqlite3.connect(daemon.folder / ".anyrt/store.db")) as db, db:
        # And what a release with no queue leaves: a claim and an open trace.
        db.execute(
            "DELETE FROM run_files WHERE run = ?", [headers_of(daemon.folder, "rowless")[0].id]
        )
        db.execute("DELETE FROM runs WHERE trigger_id = 'rowless'")
        for name in CUT_SHORT:
            named = f"name LIKE '%/trigger/{name}'"
            (text,) = db.execute(f"SELECT value FROM cursors WHERE {named}").fetchone()
            claim = {"run": f"run_{name}", "device": me, "at": time.time(), "slot": 4e9}
            text = canonical(json.loads(text) | {"spent": 4e9, "claim": claim}).decode()
            db.execute(f"UPDATE cursors SET value = ? WHERE {named}", (text,))
    cut = headers_of(daemon.folder, "cut")[0].id
    header = (daemon.traces / f"{cut}.jsonl").read_text().splitlines(keepends=True)[0]
    header = header.replace(cut, "run_unlisted").replace("cut", "unlisted")
    (daemon.traces / "run_unlisted.jsonl").write_text(header)
    (daemon.traces / "run_torn.jsonl").write_text(header[:20])

    sink.release("crash")
    daemon = start_daemon(sink.toml, daemon.folder)
    for name in CUT_SHORT:
        settled(daemon, name, lastStatus="ok", lastRunId=f"run_{name}", enabled=False)
    settled(daemon, "cut", lastStatus="ok", enabled=False)
    settled(daemon, "rowless", lastStatus="ok", enabled=False)
    assert [len(sink.seen(name)) for name in ("cut", "rowless", *CUT_SHORT)] == [1] * 5
    assert len(headers_of(daemon.folder, "cut")) == 1
    assert until(lambda: runs_of(daemon, "doomed"))[0]["status"] == "ok"
    until(lambda: len(sink.seen("notes")) >= 105)
    assert [post["event"]["record"]["n"] for post in sink.seen("notes")] == list(range(0, 210, 2))
    assert trigger(daemon, "hourly")["nextRunAt"] == due
    assert trigger(daemon, "rollup")["enabled"] is False
    assert trigger(daemon, "linkgen")["spec"] == {"every_s": 99999}


def test_a_parked_run_keeps_its_trigger_from_overlapping(daemon, sink):
    source, add = make_notes(daemon)
    daemon.put("agent_triggers", "queue", sink.trigger("event", source, "queue", program="wait@v1"))
    daemon.put(
        "agent_triggers", "tick", sink.trigger("cron", {"every_s": 0.1}, "tick", program="wait@v1")
    )
    add([0, 1])
    first, tick = parked(daemon, "queue"), parked(daemon, "tick")
    assert (len(sink.seen("queue")), len(sink.seen("tick"))) == (1, 1)
    assert daemon.control.post("/triggers/tick/run").status_code == 409
    assert " waiting " in daemon.cli("trigger", "ls").stdout

    ok(daemon.control.post("/triggers/tick/disable"))
    assert trigger(daemon, "tick")["running"] == tick
    signal(daemon, tick)
    settled(daemon, "tick", lastRunId=tick, lastStatus="ok")
    ok(daemon.control.post(f"/break/{first}"))
    until(lambda: len(sink.seen("queue")) == 2)
    assert [post["event"]["recordId"] for post in sink.seen("queue")] == ["n0", "n1"]
    shown = trigger(daemon, "queue")
    assert (shown["lastStatus"], shown["consecutiveFailures"]) == ("interrupted", 0)


def test_deleting_a_trigger_stops_its_run_when_that_waits(daemon, sink):
    once = "once", {"at": 1}
    daemon.put("agent_triggers", "asleep", sink.trigger(*once, "asleep", program="nap@v1"))
    daemon.put(
        "agent_triggers", "busy", sink.trigger(*once, "busy", hold="busy", program="wait@v1")
    )
    parked(daemon, "asleep")
    until(lambda: "busy" in sink.waiting)
    for name in "busy", "asleep":
        ok(daemon.control.delete(f"/triggers/{name}"))
    assert until(lambda: runs_of(daemon, "asleep"))[0]["status"] == "interrupted"
    assert not runs_of(daemon, "busy")
    sink.release("busy")
    assert until(lambda: runs_of(daemon, "busy"))[0]["status"] == "interrupted"
