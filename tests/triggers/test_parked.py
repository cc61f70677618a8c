"""Triggers whose runs wait with no process."""

import pytest

from tests.support.daemon import ok
from tests.support.notes import make_notes
from tests.support.sink import NAP
from tests.support.triggers import parked, runs_of, settled, signal, trigger
from tests.support.wait import until

WAIT = '''"""Report, and wait for a signal."""
def main(args):
    http.post(args["url"], json=args)
    if args["hold"]:
        http.get(args["url"] + args["hold"])
    use("agent:runs@v1").wait("go")
'''


@pytest.fixture(scope="module")
def daemon(daemon):
    daemon.deploy({"report@v1": WAIT, "nap@v1": NAP})
    return daemon


def test_a_parked_run_keeps_its_trigger_from_overlapping(daemon, sink):
    source, add = make_notes(daemon)
    daemon.put("agent_triggers", "ear", sink.trigger("event", source, "ear"))
    daemon.put("agent_triggers", "tick", sink.trigger("cron", {"every_s": 0.1}, "tick"))
    add([0, 1])
    ear, tick = parked(daemon, "ear"), parked(daemon, "tick")
    assert (len(sink.seen("ear")), len(sink.seen("tick"))) == (1, 1)
    assert daemon.control.post("/triggers/tick/run").status_code == 409
    assert " waiting " in daemon.cli("trigger", "ls").stdout

    ok(daemon.control.post("/triggers/tick/disable"))
    assert trigger(daemon, "tick")["running"] == tick
    signal(daemon, tick)
    settled(daemon, "tick", lastRunId=tick, lastStatus="ok")
    ok(daemon.control.post(f"/break/{ear}"))
    until(lambda: len(sink.seen("ear")) == 2)
    assert [post["event"]["recordId"] for post in sink.seen("ear")] == ["n0", "n1"]
    shown = trigger(daemon, "ear")
    assert (shown["lastStatus"], shown["consecutiveFailures"]) == ("interrupted", 0)


def test_deleting_a_trigger_stops_its_run_when_that_waits(daemon, sink):
    once = "once", {"at": 1}
    daemon.put("agent_triggers", "asleep", sink.trigger(*once, "asleep", program="nap@v1"))
    daemon.put("agent_triggers", "busy", sink.trigger(*once, "busy", hold="busy"))
    parked(daemon, "asleep")
    until(lambda: "busy" in sink.waiting)
    for name in "busy", "asleep":
        ok(daemon.control.delete(f"/triggers/{name}"))
    assert until(lambda: runs_of(daemon, "asleep"))[0]["status"] == "interrupted"
    assert not runs_of(daemon, "busy")
    sink.release("busy")
    assert until(lambda: runs_of(daemon, "busy"))[0]["status"] == "interrupted"
    assert daemon.messages() == []
