"""Events that wait or fail: each is done once, or listed with a way to do it."""

import json

import pytest

from anyrt.client import Client
from tests.support.daemon import ok
from tests.support.notes import make_notes
from tests.support.triggers import runs_of, settled, trigger
from tests.support.wait import until

PICKY = '''"""Report a note, unless it is one of args.bad."""
def main(args):
    n = args["event"]["record"]["n"]
    if n in args.get("bad", ()):
        raise ValueError(f"not {n}")
    http.post(args["url"], json={"tag": args["tag"], "n": n})
    if args["hold"]:
        http.get(args["url"] + args["hold"])
'''


@pytest.fixture(scope="module")
def daemon(daemon):
    daemon.deploy({"report@v1": PICKY})
    return daemon


def watch_notes(daemon, sink, name, *, bad=(), hold=None, **fields):
    """Returns a function that adds notes, and one that gives the numbers done so far."""
    source, add = make_notes(daemon)
    record = sink.trigger("event", source, name, hold=hold, **fields)
    record["args"]["bad"] = bad
    daemon.put("agent_triggers", name, record)
    return add, lambda: [post["n"] for post in sink.seen(name)]


def test_what_the_breaker_held_back_runs_and_what_failed_can_be_run_again(daemon, sink):
    add, done = watch_notes(daemon, sink, "import", bad=[1, 2], maxConsecutiveFailures=2)
    add(range(10))
    tripped = settled(daemon, "import", lastStatus="auto_disabled", failedEvents=2)
    _, first, second = runs_of(daemon, "import")
    assert second["startedAt"] - first["startedAt"] >= 0.9, "it did not back off"
    add([10, 11])
    assert "enable it first" in daemon.control.post("/triggers/import/retry").text

    daemon.put("agent_triggers", "import", {"enabled": True, "args": tripped["args"] | {"bad": []}})
    until(lambda: 11 in done())
    assert done() == [0, *range(3, 12)]
    listed = json.loads(daemon.cli("trigger", "failed", "import", "--json").stdout)
    assert [(event["recordId"], event["runId"], event["error"]) for event in listed] == [
        ("n1", first["runId"], "ValueError: not 1"),
        ("n2", second["runId"], "ValueError: not 2"),
    ]
    assert daemon.cli("trigger", "retry", "import", "n2").stdout == "1 queued\n"
    settled(daemon, "import", failedEvents=1)
    assert done()[10:] == [2]
    with Client(daemon.control_url) as client:
        assert [event.record_id for event in client.failed_events("import")] == ["n1"]
        assert client.dismiss_events("import") == []


def test_an_event_whose_run_was_stopped_is_listed(daemon, sink):
    add, done = watch_notes(daemon, sink, "stopped", hold="stopped")
    add([1])
    until(lambda: "stopped" in sink.waiting)
    ok(daemon.control.post(f"/break/{trigger(daemon, 'stopped')['running']}", json={"hard": True}))
    settled(daemon, "stopped", lastStatus="interrupted", failedEvents=1)
    sink.release("stopped")
    with Client(daemon.control_url) as client:
        assert [event.status for event in client.retry_events("stopped")] == ["interrupted"]
    settled(daemon, "stopped", lastStatus="ok", failedEvents=0)
    assert done() == [1, 1]


@pytest.mark.parametrize("way", ["route", "record"])
def test_a_pause_skips_only_what_arrives_during_it(daemon, sink, way):
    def switch(enabled):
        if way == "route":
            ok(daemon.control.patch(f"/triggers/{way}", json={"enabled": enabled}))
        else:
            daemon.put("agent_triggers", way, {"enabled": enabled})
            daemon.value("def main(args): pass")  # so that the daemon has heard of this write

    add, done = watch_notes(daemon, sink, way, hold=way)
    add([0, 1])
    until(lambda: way in sink.waiting)
    for number in 2, 4:
        switch(False)
        add([number])
        switch(True)
        add([number + 1])
    sink.release(way)
    until(lambda: 5 in done())
    assert done() == [0, 1, 3, 5]


def test_a_new_filter_applies_to_the_events_that_wait(daemon, sink):
    add, done = watch_notes(daemon, sink, "refined", hold="refined")
    add(range(5))
    until(lambda: "refined" in sink.waiting)
    spec = trigger(daemon, "refined")["spec"] | {"filter": {"even": True}}
    ok(daemon.control.patch("/triggers/refined", json={"spec": spec}))
    sink.release("refined")
    until(lambda: 4 in done())
    assert done() == [0, 2, 4]


def test_the_responder_shows_how_the_last_conversation_ended(daemon):
    for _ in range(3):
        daemon.ask("Hello")  # there is no key for a model
    last = runs_of(daemon, "chat-watch")[-1]
    shown = settled(daemon, "chat-watch", lastRunId=last["runId"], lastStatus="error", enabled=True)
    assert shown["lastError"].startswith(last["errorType"])
