"""The routes and commands, on a real daemon with each kind of store."""

import json
import time

import pytest

from tests.support.daemon import ok
from tests.support.triggers import headers_of, runs_of, settled, trigger
from tests.support.wait import until

PROGRAMS = {
    "echo@v1": '"""Echo."""\ndef main(args):\n    return args\n',
    "fail@v1": '"""Fail."""\ndef main(args):\n    raise ValueError("no good")\n',
}
HOURLY = {"kind": "cron", "spec": {"every_s": 3600}, "program": "echo@v1"}
ON_CHAT = {"kind": "event", "spec": {"dataset": "chat_messages"}}


@pytest.fixture(scope="module")
def daemon_toml():
    return 'agent.timezone = "Asia/Tokyo"'


@pytest.fixture(scope="module")
def daemon(each_daemon):
    each_daemon.deploy(PROGRAMS)
    ok(each_daemon.control.post("/triggers/chat-watch/disable"))
    return each_daemon


def test_a_lone_daemon_is_active_and_has_the_built_in_records(daemon):
    election = ok(daemon.control.get("/election"))
    me = election["peerId"]
    assert election == {"app": "bao", "enabled": True, "active": True, "peerId": me, "winner": me}
    listed = {row["id"]: row for row in ok(daemon.control.get("/triggers"))}
    assert list(listed) == sorted(listed)
    assert listed["chat-watch"]["spec"] == {"dataset": "chat_messages", "objectId": daemon.chat}
    assert listed["rollup"]["args"] == {"space": daemon.space, "chatId": daemon.chat}
    assert listed["rollup"]["owner"] == me
    assert listed["rollup"]["nextRunAt"] > time.time()
    assert (listed["decay"]["enabled"], listed["decay"]["nextRunAt"]) == (False, None)
    status = ok(daemon.control.get("/status"))
    assert (status["beatSec"], status["envelope"]["type"]) == (10, "bao.status")
    assert status["envelope"]["data"]["role"] == "active"
    assert [(row["peerId"], row["online"]) for row in status["devices"]] == [(me, True)]


def test_a_once_written_to_the_store_fires_and_a_new_time_arms_it_again(daemon):
    daemon.put("agent_triggers", "tea", {"kind": "once", "spec": {"at": 1}, "program": "echo@v1"})
    until(lambda: trigger(daemon, "tea")["lastStatus"] == "ok")
    for refused in (
        daemon.control.post("/triggers/tea/enable"),
        daemon.control.patch("/triggers/tea", json={"enabled": True}),
    ):
        assert (refused.status_code, "has fired" in refused.text) == (409, True)
    assert trigger(daemon, "tea")["enabled"] is False
    daemon.put("agent_triggers", "tea", {"spec": {"at": 2}})
    until(lambda: len(runs_of(daemon, "tea")) == 2 and not trigger(daemon, "tea")["enabled"])
    moved = ok(daemon.control.patch("/triggers/tea", json={"spec": {"at": "2100-01-01"}}))
    assert (moved["enabled"], moved["nextRunAt"]) == (True, 4102444800 - 9 * 3600)


def test_chat_messages_fire_in_order_and_the_agents_own_do_not(daemon):
    spec = {"dataset": "chat_messages", "filter": {"text": {"$regex": "^!"}}}
    ok(daemon.control.post("/triggers", json=HOURLY | {"id": "ear", "kind": "event", "spec": spec}))
    daemon.say("!own", agent={"name": "bao", "done": True})
    daemon.say("not for it")
    daemon.say("!one")
    daemon.say("!two", agent={"name": "other", "done": True})
    until(lambda: len(runs_of(daemon, "ear")) >= 2 and not trigger(daemon, "ear")["running"])
    runs = headers_of(daemon.folder, "ear")
    assert [run.args["event"]["text"] for run in runs] == ["!one", "!two"]


def test_the_breaker_trips_once_and_enabling_starts_afresh(daemon):
    flaky = {"id": "flaky", "spec": {"every_s": 0.1}, "program": "fail@v1"}
    ok(daemon.control.post("/triggers", json=HOURLY | flaky | {"maxConsecutiveFailures": 2}))

    def notices():
        return [row for row in daemon.messages() if "enable flaky" in row["text"]]

    for trips in 1, 2:
        until(lambda: len(notices()) == trips and not trigger(daemon, "flaky")["running"])  # noqa: B023
        tripped = trigger(daemon, "flaky")
        assert (tripped["enabled"], tripped["lastStatus"]) == (False, "auto_disabled")
        assert (tripped["consecutiveFailures"], tripped["lastError"]) == (2, "ValueError: no good")
        assert len(ok(daemon.control.get("/triggers/flaky/runs"))) == 2 * trips
        daemon.put("agent_triggers", "flaky", {"enabled": trips == 1})


def test_a_bad_record_shows_its_reason_until_it_is_mended(daemon):
    def stored():
        (record,) = daemon.records("agent_triggers", filter={"id": "bad"})
        return record.get("lastStatus"), record.get("lastError") or ""

    secrets = daemon.address("agent_secrets")
    chat = daemon.address("chat_messages")
    for kind, spec, marker, reason in [
        ("cron", {"cron": "0 25 * * *"}, "invalid_spec", "bad hour"),
        ("cron", {"cron": "0 0 0 1 1 * 2020"}, "invalid_spec", "no time in the future"),
        ("once", {"at": time.time() * 1000}, "invalid_spec", "milliseconds"),
        ("event", secrets, "unsupported_source", "secrets"),
        ("event", chat | {"dataset": "nothing"}, "unsupported_source", "no dataset"),
        ("event", chat | {"filter": {"a": {"$near": 1}}}, "invalid_spec", "spec.filter"),
        ("event", chat | {"objectId": "absent"}, "invalid_spec", "spec.objectId"),
    ]:
        daemon.put("agent_triggers", "bad", {"kind": kind, "spec": spec, "program": "echo@v1"})
        until(lambda: stored()[0] == marker and reason in stored()[1])  # noqa: B023
    daemon.put("agent_triggers", "bad", HOURLY)
    until(lambda: stored() == (None, ""))


def test_run_now_leaves_the_schedule_alone(daemon):
    created = ok(daemon.control.post("/triggers", json=HOURLY | {"args": {"n": 1}}))
    # Until it is armed, the next time is a whole period from the moment of asking.
    until(lambda: time.time() + 3599.99 > trigger(daemon, created["id"])["nextRunAt"])
    due = trigger(daemon, created["id"])["nextRunAt"]
    envelope = ok(daemon.control.post(f"/triggers/{created['id']}/run"))
    assert (envelope["status"], envelope["value"]) == ("ok", {"n": 1})
    until(lambda: trigger(daemon, created["id"])["lastRunId"] == envelope["traceRef"])
    assert trigger(daemon, created["id"])["nextRunAt"] == due


def test_runs_by_hand_in_a_row_all_start_and_show_at_once(daemon):
    ok(daemon.control.post("/triggers", json=HOURLY | {"id": "row"}))
    replies = [daemon.control.post("/triggers/row/run") for _ in range(20)]
    assert [reply.status_code for reply in replies] == [200] * 20
    shown = trigger(daemon, "row")
    assert (shown["lastRunId"], shown["running"]) == (replies[-1].json()["traceRef"], None)


def test_a_deleted_id_is_used_again_with_a_fresh_state(daemon):
    once = {"id": "again", "kind": "once", "spec": {"at": 1}, "program": "echo@v1"}
    for life in 1, 2, 3:
        ok(daemon.control.post("/triggers", json=once | {"args": {"life": life}}))
        assert daemon.control.post("/triggers", json=once).status_code == 409
        shown = settled(daemon, "again", lastStatus="ok", name="again", args={"life": life})
        assert runs_of(daemon, "again")[-1]["runId"] == shown["lastRunId"]
        assert (
            ok(daemon.control.patch("/triggers/again", json=shown | {"name": "n"}))["name"] == "n"
        )
        assert [row["id"] for row in ok(daemon.control.get("/triggers"))].count("again") == 1
        ok(daemon.control.delete("/triggers/again"))
        assert daemon.control.get("/triggers/again").status_code == 404
    assert len(runs_of(daemon, "again")) == 3


def test_a_built_in_record_that_is_deleted_comes_back(daemon):
    for record_id in "extraction", ":2:extraction":
        body = daemon.address("agent_triggers") | {"recordIds": [record_id]}
        assert not ok(daemon.store.post(f"{daemon.base}/delete-records", json=body)).get(
            "rejections"
        )
        until(lambda: daemon.control.get("/triggers/extraction").is_success)
    assert trigger(daemon, "extraction")["program"] == "agent:extraction@v1"
    assert daemon.control.delete("/triggers/extraction").status_code == 409


def test_the_users_zone_is_written_into_new_times_and_stored_ones_stay(daemon):
    def spec_after(method, path, body):
        return ok(daemon.control.request(method, path, json=body))["spec"]

    nine, tokyo = {"cron": "0 9 * * *"}, {"tz": "Asia/Tokyo"}
    assert spec_after("POST", "/triggers", HOURLY | {"spec": nine}) == nine | tokyo
    for spec, added in [({"at": "2100-01-01T17:00"}, tokyo), ({"at": "2100-01-01T17:00Z"}, {})]:
        assert (
            spec_after("POST", "/triggers", HOURLY | {"kind": "once", "spec": spec}) == spec | added
        )
    daemon.put("agent_triggers", "stored", HOURLY | {"spec": nine})
    read = trigger(daemon, "stored")
    assert read["nextRunAt"] % 86400 == 9 * 3600
    assert spec_after("PATCH", "/triggers/stored", read | {"name": "renamed"}) == nine
    assert spec_after("PATCH", "/triggers/stored", {"spec": nine | {"catchUpS": 5}})["tz"] == "UTC"
    assert trigger(daemon, "stored")["nextRunAt"] == read["nextRunAt"]


def test_a_status_line_is_announced_on_the_bus(daemon):
    with daemon.store.stream("GET", "/v1/events/subscribe?type=bao.status") as stream:
        lines = stream.iter_lines()
        assert next(lines) == "event: ready"
        daemon.value('def main(args): return effect("bao.status", {"line": "Reading\\nmail"})')
        beat = json.loads(next(line for line in lines if "lineAt" in line).removeprefix("data:"))
    assert (beat["data"]["line"], beat["data"]["role"]) == ("Reading mail", "active")
    assert beat["target"] == ok(daemon.control.get("/election"))["peerId"]


def test_preview(daemon):
    body = {"kind": "cron", "spec": {"cron": "0 0 0 1 1 * 2100-2101"}}
    assert ok(daemon.control.post("/triggers/preview", json=body)) == {
        "next": [4102444800 - 9 * 3600, 4133980800 - 9 * 3600]
    }


def test_refusals_name_their_cause(daemon):
    ok(daemon.control.post("/triggers", json=HOURLY | {"id": "gone"}))
    ok(daemon.control.delete("/triggers/gone"))
    ok(daemon.control.post("/triggers", json=HOURLY | {"id": "far", "owner": "elsewhere"}))
    for method, path, body, status, reason in [
        ("GET", "/triggers/gone", None, 404, "no trigger"),
        ("PATCH", "/triggers/a%00b", {}, 404, "no trigger"),
        ("POST", "/triggers", HOURLY | {"id": "far"}, 409, "already"),
        ("POST", "/triggers", HOURLY | {"id": "a b"}, 400, "id must"),
        ("POST", "/triggers", HOURLY | {"enable": False}, 400, "did you mean `enabled`"),
        ("POST", "/triggers", HOURLY | {"id": 0}, 400, "id must"),
        ("POST", "/triggers", HOURLY | {"spec": {"every_s": 9, "cron": "@daily"}}, 400, "not both"),
        ("POST", "/triggers", HOURLY | {"spec": {"every_s": 9, "tz": "UTC"}}, 400, "spec.tz goes"),
        ("POST", "/triggers", HOURLY | ON_CHAT | {"args": {"event": 1}}, 400, "args.event"),
        ("PATCH", "/triggers/far", {"arg": {}}, 400, "did you mean `args`"),
        ("PATCH", "/triggers/far", {"id": "near"}, 400, "cannot be changed"),
        ("PATCH", "/triggers/far", {"missedSlots": 7}, 400, "written by the daemon"),
        ("PATCH", "/triggers/chat-watch", {"program": "echo@v1"}, 400, "runs no program"),
        ("POST", "/triggers/preview", HOURLY | {"cuont": 1}, 400, "did you mean `count`"),
        ("POST", "/triggers/far/retry", {"recordIds": ["x"]}, 404, "no failed event"),
        ("POST", "/triggers/far/dismiss", {"recordIds": ["x"]}, 404, "no failed event"),
        ("POST", "/triggers", HOURLY | {"args": {"n": 2**70 + 1}}, 400, ""),
        ("POST", "/triggers", [], 400, "bad request body"),
        ("PATCH", "/triggers/far", {"spec": {"cron": "@daily", "zone": "UTC"}}, 400, "spec.zone"),
        ("PATCH", "/triggers/far", {"enabled": "no"}, 400, "true or false"),
        ("PATCH", "/triggers/far", {"limits": {"timeout": 1}}, 400, "timeoutS"),
        ("POST", "/triggers/preview", {"kind": "cron", "spec": {"cron": "x"}}, 400, "five fields"),
        ("POST", "/triggers/far/run", None, 409, "pinned"),
        ("POST", "/triggers/chat-watch/run", None, 409, "no program"),
        ("DELETE", "/triggers/rollup", None, 409, "built in"),
    ]:
        reply = daemon.control.request(method, path, json=body)
        assert (reply.status_code, reason in reply.json()["error"]) == (status, True), reply.text
    assert ok(daemon.control.get("/triggers/gone/runs")) == []


@pytest.mark.parametrize("each_daemon", ["embedded"], indirect=True)
def test_commands(daemon):
    def cli(*args, status=0):
        done = daemon.cli(*args, env={"TZ": "UTC"})
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    timing = "--cron", "0 15 6 * * mon-fri 2100", "--tz", "Europe/Berlin"
    assert cli("trigger", "add", "fail@v1", "--id", "early", *timing).splitlines() == [
        "added early",
        "  Fri 2100-01-01 14:15:00 JST",
        "  Mon 2100-01-04 14:15:00 JST",
        "  Tue 2100-01-05 14:15:00 JST",
    ]
    warned = cli("trigger", "add", "ecko@v1", "--at", "2020-01-01", "--pin", "nobody")
    assert all(part in warned for part in ("did you mean echo@v1", "has passed", "no device"))
    cli("trigger", "add", "echo@v1", "--in", "2 d")
    cli("trigger", "add", "\x1b[2Jodd@v1", "--id", "slow", "--every", "1h30m")
    assert "one of --cron" in cli("trigger", "add", "echo@v1", status=2)
    assert "no good" in cli("trigger", "run", "early", status=1)
    cli("trigger", "disable", "early")
    rows = {line.split()[0]: line for line in cli("trigger", "ls").splitlines()}
    assert " off " in rows["early"]
    assert "every 90m" in rows["slow"]
    assert "\\x1b[2Jodd@v1" in rows["slow"]
    assert "next at Fri 2100-01-01" in cli("trigger", "enable", "early")
    assert "15:15:00 JST" in cli("trigger", "edit", "early", "--cron", "0 15 7 * * * 2100")
    assert "--tz does not go with --every" in cli(
        "trigger", "edit", "slow", "--tz", "UTC", status=2
    )
    cli("trigger", "rm", "early")
    at = "--at", "2100-01-01T17:00"
    assert "17:00:00 JST" in cli("trigger", "add", "echo@v1", "--id", "early", *at)
    assert "is active" in cli("activate")
    assert "(this one)" in cli("status")
