"""Several real daemons on one database."""

import itertools
import json
import math
import signal
import sqlite3
import time
from contextlib import ExitStack, closing

import pytest

from tests.support.daemon import Process, ok
from tests.support.postgres import postgres  # noqa: F401
from tests.support.sink import NAP, REPORT, Sink
from tests.support.triggers import election, headers_of, leader, parked, runs_of, settled, trigger
from tests.support.wait import until


@pytest.fixture
def sink():
    with Sink() as sink:
        yield sink


def shared(url, folder):
    return f'store.url = "{url}"\nstore.key_file = "{folder}/store.key"\n'


def start_all(start_daemon, toml, count):
    daemons = [start_daemon(toml)]
    daemons += [start_daemon(toml, wait=False) for _ in range(count - 1)]
    for daemon in daemons[1:]:
        daemon.wait_ready()
    daemons[0].deploy({"report@v1": REPORT})
    return daemons


def progress_of(url, trigger_id):
    if url.startswith("sqlite"):
        connection = sqlite3.connect(url.removeprefix("sqlite:///"))
    else:
        connection = pytest.importorskip("psycopg").connect(url)
    with closing(connection):
        rows = connection.execute("SELECT name, value FROM cursors").fetchall()
    return next(json.loads(value) for name, value in rows if name.endswith(f"/{trigger_id}"))


@pytest.mark.parametrize(
    ("engine", "faults"),
    [
        ("sqlite", ["kill", "kill", "stop", "kill", "kill"]),
        ("postgresql", ["kill", "freeze", "database", "kill", "freeze"]),
    ],
    ids=["sqlite", "postgresql"],
)
def test_no_slot_runs_twice_and_no_once_is_lost(
    engine, faults, request, start_daemon, sink, tmp_path
):
    server = request.getfixturevalue("postgres") if engine == "postgresql" else None
    url = server.database() if server else f"sqlite:///{tmp_path}/store.db"
    toml = sink.toml + shared(url, tmp_path)
    daemons = start_all(start_daemon, toml, 3)
    folders = [daemon.folder for daemon in daemons]
    daemons[0].put("agent_triggers", "tick", sink.trigger("cron", {"cron": "* * * * * *"}, "tick"))
    names, onces = (f"once{n}" for n in itertools.count()), []

    def ticks_again():
        seen = len(sink.seen("tick"))
        until(lambda: len(sink.seen("tick")) > seen)

    for fault in faults:
        ticks_again()
        victim = leader(daemons)
        others = [daemon for daemon in daemons if daemon is not victim]
        # Some are due as the fault strikes, and some while no one leads.
        for delay_s in 1.2, 0.3, 0.02, 0, 0:
            onces.append(name := next(names))
            record = sink.trigger("once", {"at": time.time() + delay_s}, name)
            others[0].put("agent_triggers", name, record)
        if fault == "database":
            server.restart()
            until(lambda: all(each.control.get("/triggers").is_success for each in daemons))  # noqa: B023
        elif fault == "freeze":
            victim.process.send_signal(signal.SIGSTOP)
            leader(others)
            ticks_again()
            victim.process.send_signal(signal.SIGCONT)
        else:
            getattr(victim, fault)()
            leader(others)
            daemons = [*others, start_daemon(toml, victim.folder)]

    ticks_again()
    last = leader(daemons)
    assert trigger(last, "tick")["enabled"], "a device's or the store's failure tripped the breaker"
    ok(last.control.post("/triggers/tick/disable"))
    until(lambda: not {"key", "claim"} & progress_of(url, "tick").keys())
    progress = progress_of(url, "tick")

    ticks = [run for folder in folders for run in headers_of(folder, "tick")]
    slots = {run.context["slot"] for run in ticks}
    assert len(ticks) == len(slots) >= len(sink.seen("tick")) > len(faults)
    # A claim whose device died before the trace began has only its row.
    claimed = {run.id for run in ticks} | {row["runId"] for row in runs_of(last, "tick")}
    assert len(claimed) + progress["missed"] == progress["through"] - math.floor(progress["origin"])
    settled(last, "tick", missedSlots=progress["missed"])
    for name in onces:
        settled(last, name, enabled=False)
        until(lambda: "claim" not in progress_of(url, name))  # noqa: B023
        ended = trigger(last, name)
        # A request that was on its way at the kill is reported, not sent again.
        in_doubt = "in_doubt" in (ended["lastError"] or "")
        assert len(sink.seen(name)) in ((0, 1) if in_doubt else (1,)), ended["lastError"]


def test_roles_pins_and_runs_in_flight(start_daemon, sink, tmp_path):
    toml = sink.toml + shared(f"sqlite:///{tmp_path}/store.db", tmp_path)
    daemons = start_all(start_daemon, toml, 2)
    first = leader(daemons)
    (second,) = set(daemons) - {first}
    one, two = election(first)["peerId"], election(second)["peerId"]

    first.put("agent_triggers", "pin", sink.trigger("once", {"at": 1}, "pin", owner=two))
    settled(first, "pin", lastStatus="ok", owner=two)
    assert runs_of(first, "pin")[0]["device"] == two
    assert second.value("def main(args): return 1") == 1

    # The role moves while a run is under way: its trigger waits for it.
    first.put("agent_triggers", "rollup", {"enabled": False})
    first.put("agent_triggers", "chat-watch", {"owner": one, "claimedBy": None})
    first.put("agent_triggers", "long", sink.trigger("cron", {"every_s": 0.1}, "long", hold="h"))
    until(lambda: sink.waiting)
    assert "is active" in second.cli("activate").stdout
    assert leader(daemons) is second
    settled(second, "chat-watch", owner=two, pinned=False)
    second.put("agent_triggers", "later", sink.trigger("once", {"at": time.time() + 0.5}, "later"))
    settled(second, "later", lastStatus="ok")
    assert len(sink.seen("long")) == 1

    # Its device dies: the run goes on here, and a pinned one waits for its device.
    first.put("agent_triggers", "cut", sink.trigger("once", {"at": 1}, "cut", hold="c", owner=one))
    until(lambda: "c" in sink.waiting)
    first.kill()
    until(lambda: sink.waiting.count("h") == 2)
    until(lambda: trigger(second, "cut")["runStatus"] == "waiting")
    assert sink.waiting.count("c") == 1
    first = start_daemon(toml, first.folder)
    sink.release("c")
    settled(second, "cut", lastStatus="ok")
    assert (len(sink.seen("long")), len(sink.seen("cut"))) == (1, 1)
    assert trigger(first, "long")["consecutiveFailures"] == 0
    assert trigger(first, "rollup")["enabled"] is False

    # A device that is removed from the registry fires nothing, not even its pins.
    ok(second.store.delete(f"/v1/devices/{one}"))
    until(lambda: "election.pruned" in first.log)
    assert "removed from the registry" in first.cli("activate").stderr


def test_takeover_through_any_servers(start_daemon, sink, tmp_path):
    database = shared(f"sqlite:///{tmp_path}/store.db", tmp_path)
    with ExitStack() as stack:
        servers = [stack.enter_context(Process(tmp_path / name, database)) for name in "ab"]
        toml = sink.toml + "election.silence_s = 1.5\n"
        tomls = [f'addr = "{server.store_url}"\n{toml}' for server in servers]
        daemons = [start_daemon(toml) for toml in tomls]
        daemons[0].deploy({"report@v1": REPORT, "nap@v1": NAP})
        ok(daemons[0].control.post("/triggers/chat-watch/disable"))
        record = sink.trigger("event", daemons[0].address("chat_messages"), "ear")
        daemons[0].put("agent_triggers", "ear", record)
        said = []

        def say(daemon):
            said.append(daemon.say("hello"))
            until(lambda: len(runs_of(daemon, "ear")) == len(said))
            settled(daemon, "ear", owner=election(daemon)["winner"], lastStatus="ok")

        nap = {"kind": "cron", "spec": {"every_s": 0.1}, "program": "nap@v1"}
        daemons[0].put("agent_triggers", "nap", nap)
        lost = parked(leader(daemons), "nap")

        for end in "kill", "stop":
            victim = leader(daemons)
            index = daemons.index(victim)
            say(victim)
            getattr(victim, end)()
            say(daemons[1 - index])
            assert election(daemons[1 - index])["active"]
            if end == "kill":
                assert until(lambda: runs_of(daemons[1 - index], "nap"))[0]["runId"] == lost  # noqa: B023
                daemons[index] = start_daemon(tomls[index], victim.folder)
                until(lambda: runs_of(daemons[index], "nap")[0]["status"] == "interrupted")  # noqa: B023
        assert [post["event"]["messageId"] for post in sink.seen("ear")] == said
        for daemon in daemons:
            daemon.kill()  # a stop would wait for the servers, which go first
