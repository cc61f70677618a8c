"""Runs that cause runs: a job in hops finishes, and a loop is stopped."""

import time

import pytest

from anyrt.triggers.loops import FREE_HOPS, Loops, Write, lineage_of
from anyrt.triggers.model import parse_trigger
from anyrt.triggers.progress import TriggerClaim
from anyrt.triggers.pruning import KEPT, surplus
from anyrt.wire.dataset import Dataset
from tests.support.daemon import ok
from tests.support.notes import make_notes
from tests.support.triggers import runs_of, settled, trigger
from tests.support.wait import until

WRITE = '''"""Write to the store."""
def write(args, where, name, fields):
    body = {**where, "records": [{"id": name, "fields": fields}]}
    base = effect("runtime.get", {"key": "any.base_url"})["value"]
    assert http.post(base + args["base"] + "/upsert", json=body).status == 200

def arm(args, name, program):
    record = {"kind": "once", "spec": {"at": now()}, "program": program, "args": args}
    write(args, args["triggers"], name, record)
'''
CHAIN = """
def main(args):
    done, name = args["done"], f"{args['tag']}-{args['done']}"
    if done == 4:
        http.post(args["url"], json={"tag": args["tag"], "item": "summary"})
        return
    arm(args, name, "chain@v1")
    http.get(args["url"] + args["tag"])
    http.post(args["url"], json={"tag": args["tag"], "item": done})
    arm({**args, "done": done + 1}, name, "chain@v1")
"""
TWICE = """
def main(args):
    for _ in range(2):
        arm(args, f"twice-{uuid4()}", "twice@v1")
"""
WIDE = """
def main(args):
    body = {**args["into"], "records": [{"id": uuid4(), "fields": {}} for _ in range(300)]}
    base = effect("runtime.get", {"key": "any.base_url"})["value"]
    assert http.post(base + args["base"] + "/upsert", json=body).status == 200
"""
FEED = """
def main(args):
    n = args["event"]["record"]["n"]
    if n < args["below"]:
        write(args, args["into"], uuid4(), {"n": n + args["step"]})
"""


@pytest.fixture(scope="module")
def daemon(daemon):
    programs = {"chain@v1": CHAIN, "twice@v1": TWICE, "feed@v1": FEED, "wide@v1": WIDE}
    daemon.deploy({spec: WRITE + source for spec, source in programs.items()})
    return daemon


@pytest.fixture
def args(daemon, sink):
    return {"base": daemon.base, "triggers": daemon.address("agent_triggers"), "url": sink.url}


def notices(daemon, about):
    return [row["text"] for row in daemon.messages() if about in row["text"]]


def feeder(daemon, name, source, args, into, program="feed@v1", **rule):
    type_id = ok(daemon.store.get(f"{daemon.base}/objects/{into['objectId']}"))["record"]["any"][
        "type"
    ]
    args = args | rule | {"into": into | {"dataset": f"{type_id}_notes"}}
    record = {"kind": "event", "spec": source, "program": program, "args": args}
    daemon.put("agent_triggers", name, record)


def test_each_hop_waits_for_the_run_that_armed_it(daemon, sink, args):
    first = {"kind": "once", "spec": {"at": 1}, "program": "chain@v1"}
    daemon.put("agent_triggers", "hops", first | {"args": args | {"tag": "hop", "done": 0}})
    until(lambda: "hop" in sink.waiting)
    daemon.put("agent_triggers", "other", first | {"args": args | {"tag": "other", "done": 4}})
    settled(daemon, "other", lastStatus="ok")  # which that run did not arm
    sink.release("hop")
    until(lambda: len(sink.seen("hop")) >= 5)
    settled(daemon, "hop-3", lastStatus="ok")
    assert [post["item"] for post in sink.seen("hop")] == [0, 1, 2, 3, "summary"]


def test_a_long_chain_is_slowed_but_never_stopped():
    loops, lineage = Loops(Dataset(None, "space", "host", "triggers")), None
    for n in range(FREE_HOPS + 10):
        lineage = lineage_of(f"run_{n}", "chain@v1", lineage)
        delay_s = loops.hop_delay_s(lineage, time.monotonic())
    assert delay_s == pytest.approx(10, abs=1)
    assert loops.hop_delay_s(lineage, time.monotonic() + 11) < 0
    after_a_restart = Loops(Dataset(None, "space", "host", "triggers"))
    assert after_a_restart.hop_delay_s(lineage, time.monotonic()) == pytest.approx(1, abs=0.5)


def test_a_program_that_schedules_itself_twice_is_stopped(daemon, args):
    def all_off():
        made = [row for row in ok(daemon.control.get("/triggers")) if row["program"] == "twice@v1"]
        assert len(made) < 400
        return not any(row["enabled"] for row in made)

    record = {"kind": "once", "spec": {"at": 1}, "program": "twice@v1", "args": args}
    daemon.put("agent_triggers", "twice", record)
    until(all_off)
    assert len(until(lambda: notices(daemon, "twice@v1 multiplies"))) == 1


def test_triggers_that_feed_each_other_are_stopped_but_a_backlog_is_not(daemon, args):
    (left, add_left), (right, _), (own, add_own) = (make_notes(daemon) for _ in range(3))
    feeder(daemon, "ping", left, args, right, below=1, step=0)
    feeder(daemon, "pong", right, args, left, below=1, step=0)
    feeder(daemon, "derive", own, args, own, below=1000, step=1000)
    add_left([0])
    add_own(range(105))
    until(lambda: notices(daemon, "feeds itself"))
    assert "over 100 runs" in settled(daemon, "ping", lastStatus="auto_disabled")["lastError"]
    assert len(runs_of(daemon, "ping")) == 103
    until(lambda: len(runs_of(daemon, "derive")) == 210)
    assert trigger(daemon, "derive")["enabled"]
    assert len(notices(daemon, "feeds itself")) == 1

    ended = trigger(daemon, "ping")["args"] | {"below": 0}
    ok(daemon.control.patch("/triggers/ping", json={"args": ended, "enabled": True}))
    settled(daemon, "ping", lastStatus="ok")  # for the event that it was stopped before


def test_a_wide_loop_is_stopped_within_a_few_runs(daemon, args):
    source, add = make_notes(daemon)
    feeder(daemon, "wide", source, args, source, program="wide@v1")
    add([0])
    assert "over 2,000 events" in settled(daemon, "wide", lastStatus="auto_disabled")["lastError"]
    assert len(runs_of(daemon, "wide")) == 8
    assert len(until(lambda: notices(daemon, "`wide`"))) == 1


@pytest.mark.parametrize(("causes", "each", "stopped"), [(1, 3000, True), (300, 40, False)])
def test_offspring_add_up_for_one_cause_but_not_over_a_backlog(causes, each, stopped):
    loops = Loops(Dataset(None, "space", "host", "triggers"))
    job = parse_trigger({"id": "job", "kind": "once", "spec": {"at": 1}, "program": "job@v1"})
    for n in range(causes):
        second = lineage_of(f"second{n}", "job@v1", lineage_of(f"first{n}", "job@v1", None))
        loops.note(Write(second, ("host", "triggers"), ["job"], 1))
        for _ in range(each):
            loops.note_new(job)
    assert bool(loops.refusal(job, second, TriggerClaim(device="device"))) == stopped


def test_large_spent_onces_count_as_several():
    spent = {"spec": {"at": 1}, "enabled": False, "spentAt": 1, "args": "x" * 2**20}
    old = surplus(spent | {"lastRunAt": n} for n in range(5))
    assert [record["lastRunAt"] for record in old] == [2, 1, 0]


def test_only_the_latest_spent_onces_are_kept(daemon):
    def kept():
        return [row["id"] for row in daemon.records("agent_triggers", filter={"name": "old"})]

    spent = {"name": "old", "kind": "once", "spec": {"at": 1}, "program": "chain@v1"}
    spent |= {"enabled": False, "spentAt": 1, "lastStatus": "ok"}
    rows = [{"id": f"old{n}", "fields": spent | {"lastRunAt": 2 + n}} for n in range(KEPT + 200)]
    rows[0]["fields"]["lastStatus"] = "error"
    ok(
        daemon.store.post(
            f"{daemon.base}/upsert", json=daemon.address("agent_triggers") | {"records": rows}
        )
    )
    until(lambda: len(left := kept()) < KEPT + 100 and "old1" not in left)
    assert {"old0", rows[-1]["id"]} < set(kept())
