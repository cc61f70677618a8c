"""A trigger that fails: its retries, and what the chat is told."""

import time

import pytest

from anyrt.triggers.model import MAX_BACKOFF_S, BadTrigger, Retry, parse_trigger
from anyrt.triggers.reports import CLEAN_S, NOTICES_PER_HOUR, TOO_MANY, report_after
from tests.support.daemon import ok
from tests.support.notes import make_notes
from tests.support.triggers import runs_of, settled, trigger
from tests.support.wait import until

FLAKY = '''"""Report, and fail unless the test has seen this many runs of it."""
def main(args):
    n = args.get("event", {}).get("record", {}).get("n")
    seen = http.post(args["url"], json={"tag": args["tag"], "n": n}).headers["seen"]
    if args["hold"]:
        http.get(args["url"] + args["hold"])
    if int(seen) not in args["good"]:
        raise ValueError(f"run {seen}: ` ![a](http://b/)\\n# c")
'''


@pytest.fixture(scope="module")
def daemon(daemon):
    daemon.deploy({"report@v1": FLAKY})
    return daemon


def add(daemon, sink, name, kind, spec, *, good=(), **fields):
    record = sink.trigger(kind, spec, name, id=name, **fields)
    record["args"]["good"] = list(good)
    ok(daemon.control.post("/triggers", json=record))


def told(daemon, name):
    return [row["text"] for row in daemon.messages() if f"trigger `{name}`" in row["text"]]


@pytest.mark.parametrize(
    ("retry", "reason"),
    [
        (3, "must be an object"),
        ({"backoffS": 1}, "retry.attempts"),
        ({"attempts": 0}, "from 1 to 100"),
        ({"attempts": 101}, "from 1 to 100"),
        ({"attempts": True}, "whole number"),
        ({"attempts": 2, "backoffS": -1}, "retry.backoffS"),
        ({"attempts": 2, "backoff": 1}, "backoffS"),
    ],
)
def test_a_bad_retry_is_refused(retry, reason):
    with pytest.raises(BadTrigger, match=reason):
        parse_trigger(
            {"id": "t", "kind": "once", "spec": {"at": 1}, "program": "p", "retry": retry}
        )


def test_the_wait_doubles_up_to_a_day():
    assert [Retry(100, 5).wait_s(n) for n in (1, 2, 3, 99)] == [5, 10, 20, MAX_BACKOFF_S]


@pytest.mark.parametrize(
    ("runs", "news"),
    [
        ("..xxx..", ["failed", "recovered"]),
        ("x.x.x.x.x.", ["failed", "recovered", "flapping"]),
        ("x.x.|x.|.", ["failed", "recovered", "flapping", "recovered"]),
        ("x.|x.", ["failed", "recovered", "failed", "recovered"]),
    ],
)
def test_only_news_is_reported(runs, news):
    """x fails, . succeeds, and | is a day with no run."""
    last, now, said = None, 0, []
    for run in runs:
        now += CLEAN_S if run == "|" else 60
        report = last if run == "|" else report_after(last, failed=run == "x", now=now)
        if report and report.news != (last and last.news):
            said.append(report.news)
        last = report
    assert said == news


def test_events_keep_their_order_and_count_once_against_the_breaker(daemon, sink):
    source, add_notes = make_notes(daemon)
    options = {"retry": {"attempts": 3, "backoffS": 0.02}, "maxConsecutiveFailures": 2}
    add(daemon, sink, "ordered", "event", source, good=[3, 7], **options)
    add_notes(range(3))
    until(lambda: len(told(daemon, "ordered")) == 2)
    assert [post["n"] for post in sink.seen("ordered")] == [0, 0, 0, 1, 1, 1, 2]
    assert [e["recordId"] for e in ok(daemon.control.get("/triggers/ordered/failed"))] == ["n1"]
    failed, recovered = told(daemon, "ordered")
    assert "failed in all 3 attempts: `ValueError: run 6: ' ![a](http://b/) # c`" in failed
    assert recovered == "The trigger `ordered` works again."
    assert runs_of(daemon, "ordered")[0]["errorMessage"].startswith("run 1: ")


def test_a_flapping_trigger_is_reported_three_times(daemon, sink):
    source, add_notes = make_notes(daemon)
    add(daemon, sink, "flap", "event", source, good=[2, 4, 6])
    add_notes(range(6))
    for count in 1, 3, 5:  # an edit ends the pause that follows a failure
        until(lambda: len(sink.seen("flap")) >= count)  # noqa: B023
        settled(daemon, "flap")
        daemon.put("agent_triggers", "flap", {"limits": {"timeoutS": 60 + count}})
    until(lambda: len(runs_of(daemon, "flap")) == 6)
    settled(daemon, "flap", lastStatus="ok")
    assert [text.split()[3:5] for text in told(daemon, "flap")] == [
        ["failed:", "`ValueError:"],
        ["works", "again."],
        ["failed", "again:"],
    ]


def test_a_retry_that_waits_is_shown_and_can_be_hurried_or_cancelled(daemon, sink):
    add(daemon, sink, "slow", "cron", {"every_s": 0.1}, retry={"attempts": 5, "backoffS": 3600})
    shown = settled(daemon, "slow", attempt=2, lastStatus="error", consecutiveFailures=0)
    assert shown["nextRunAt"] == pytest.approx(shown["lastRunAt"] + 3600, abs=60)
    assert ok(daemon.control.post("/triggers/slow/run"))["status"] == "error"
    assert settled(daemon, "slow", attempt=3)["nextRunAt"] > time.time() + 7000
    assert (len(sink.seen("slow")), told(daemon, "slow")) == (2, [])
    assert ok(daemon.control.post("/triggers/slow/disable"))["attempt"] is None


def test_a_run_that_a_person_stops_is_no_failure(daemon, sink):
    add(daemon, sink, "stop", "once", {"at": 1}, hold="stop", retry={"attempts": 3, "backoffS": 0})
    until(lambda: "stop" in sink.waiting)
    ok(daemon.control.post(f"/break/{trigger(daemon, 'stop')['running']}", json={"hard": True}))
    settled(daemon, "stop", lastStatus="interrupted", enabled=False, consecutiveFailures=0)
    assert (len(sink.seen("stop")), told(daemon, "stop")) == (1, [])


def test_a_retry_and_what_was_told_outlast_a_crash(start_daemon, sink):
    daemon = start_daemon(sink.toml)
    daemon.deploy({"report@v1": FLAKY})
    add(daemon, sink, "later", "once", {"at": 1}, retry={"attempts": 2, "backoffS": 3600})
    add(daemon, sink, "told", "once", {"at": 1}, good=[3])
    settled(daemon, "later", attempt=2, enabled=True)
    settled(daemon, "told", lastStatus="error")
    daemon.kill()

    daemon = start_daemon(sink.toml, daemon.folder)
    assert "(attempt 2)" in daemon.cli("trigger", "ls").stdout
    assert daemon.cli("trigger", "edit", "later", "--backoff", "0").returncode == 0
    settled(daemon, "later", enabled=False, attempt=None, consecutiveFailures=1)
    assert len(sink.seen("later")) == 2
    for at, status in (2, "error"), (3, "ok"):
        ok(daemon.control.patch("/triggers/told", json={"spec": {"at": at}}))
        settled(daemon, "told", spentAt=at, lastStatus=status)
    assert [text.split()[3] for text in told(daemon, "told")] == ["failed:", "works"]

    for n in range(2 * NOTICES_PER_HOUR):
        add(daemon, sink, f"many{n}", "once", {"at": 1})
    for n in range(2 * NOTICES_PER_HOUR):
        settled(daemon, f"many{n}", lastStatus="error")
    texts = [row["text"] for row in daemon.messages()]
    assert (sum("` failed" in text for text in texts), texts.count(TOO_MANY)) == (10, 1)
