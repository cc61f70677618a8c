"""One zone in schedules, recall, the prompt, the API and the commands."""

import json
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.cells import cell
from tests.support.conversation import Room
from tests.support.daemon import Daemon, ok, write_settings
from tests.support.provider import held, say
from tests.support.triggers import parked
from tests.support.wait import until

ZONE = ZoneInfo("America/New_York")


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, module_provider):
    folder = tmp_path_factory.mktemp("daemon")
    with Daemon(folder, module_provider.toml(), env={"TZ": ZONE.key}) as daemon:
        yield daemon


def shown(seconds):
    return f"{datetime.fromtimestamp(seconds, ZONE):%H:%M:%S %Z}"


def test_programs_have_the_machines_zone(daemon):
    body = "return [datetime.datetime(2027, month, 1, 9).timestamp() for month in (1, 7)]"
    assert cell(daemon, body) == [1798812000, 1814446800]


def test_a_schedule_is_read_in_the_users_zone_and_says_so(daemon):
    meant, made, listed = cell(
        daemon,
        """
        p, at = use("agent:programs@v1"), datetime.datetime.now() + datetime.timedelta(hours=8)
        return at.timestamp(), [
            p.remind(space, "a", at=at),
            p.remind(space, "b", at="2090-07-01T09:00"),
            p.schedule("agent:remind@v1", {"text": "c"}, cron="0 9 1 7 *"),
            p.remind(space, "d", cron="0 9 1 7 *", tz="Asia/Tokyo"),
        ], p.list_schedules()
        """,
    )
    assert made[0]["nextRunAt"] == pytest.approx(meant, abs=1)
    assert [each["next"][-12:] for each in made[1:]] == ["09:00 -04:00"] * 2 + ["20:00 -04:00"]
    zones = {row["id"]: row["spec"].get("tz") for row in listed}
    assert [zones[each["id"]] for each in made] == [ZONE.key] * 3 + ["Asia/Tokyo"]


def test_a_reminder_is_due_at_the_moment_that_it_was_given(daemon):
    due, written, unknown = cell(
        daemon,
        """
        from zoneinfo import ZoneInfo
        p, again = use("agent:programs@v1"), datetime.datetime(2090, 11, 5, 1, 30, fold=1)
        made = [
            p.remind(space, "a", at=again),
            p.remind(space, "b", at=again, tz=ZoneInfo("America/Chicago")),
            p.remind(space, "c", at=4e9, tz="Asia/Tokyo"),
        ]
        assert 59 < p.remind(space, "d", in_s=120, tz="Asia/Tokyo")["nextRunAt"] - now() <= 120
        [row] = [row for row in p.list_schedules() if row["id"] == made[2]["id"]]
        unknown = refusal(p.remind, space, "e", in_s=60, tz="Tokyo")
        return [each["next"][-12:] for each in made], row["spec"], unknown
        """,
    )
    assert due == ["01:30 -05:00", "02:30 -05:00", "03:06 -04:00"]
    assert written == {"at": "2096-10-02T16:06:40+09:00", "tz": "Asia/Tokyo"}
    assert unknown == ["ValueError", "no time zone 'Tokyo'; did you mean Asia/Tokyo?"]


def test_a_trigger_with_no_name_is_listed_under_its_id(daemon):
    record = {"kind": "cron", "spec": {"every_s": 9999}, "program": "agent:remind@v1"}
    daemon.put("agent_triggers", "plain", record)
    daemon.put("agent_triggers", ":2:again", record)
    listed, paused = cell(
        daemon,
        """
        p = use("agent:programs@v1")
        p.enable_schedule("again", False)
        listed = p.list_schedules()
        return listed, [row["id"] for row in listed if not row["enabled"]]
        """,
    )
    assert {("plain", "plain"), ("again", "again")} <= {(row["id"], row["name"]) for row in listed}
    assert "again" in paused


def test_recall_knows_local_days(daemon):
    found, plan = cell(
        daemon,
        """
        m, r = use("agent:memory@v1").memory(c), use("agent:recall@v1").recall(c, baoSpaceConfig)
        for at in "01T03:30", "01T04:30", "02T03:30", "02T04:30":
            m.add("fact", f"quince {at}", validFrom=f"2020-07-{at}Z")
        plan = use("agent:autorecall@v1").plan(c, space, "quince")["messages"][1]["parts"][0]
        return [each["context"] for each in r.by_period("2020-07-01", "2020-07-01")], plan
        """,
    )
    assert found == ["quince 01T04:30", "quince 02T03:30"]
    assert "2020-07-01, confidence 5/10] quince 01T04:30" in plan["content"]
    assert "2020-06-30, confidence 5/10] quince 01T03:30" in plan["content"]


def test_the_model_is_told_the_zone_in_a_prompt_that_stays_the_same(daemon, provider):
    room = Room(daemon)
    room.ask("one")
    room.ask("two")
    first, second = (each.system for each in provider.requests if each.tier == "codegen")
    assert f"time zone is {ZONE.key}." in first
    assert first == second


def test_days_begin_in_the_users_zone(start_daemon):
    # At any moment, one of these has another date than UTC.
    zone = "Etc/GMT+12" if time.gmtime().tm_hour < 11 else "Pacific/Kiritimati"
    daemon = start_daemon(f'agent.timezone = "{zone.lower()}"')

    def today(**params):
        return ok(daemon.control.get("/runs/daily", params={"days": 1, **params}))[0]["day"]

    assert today() == today(tz=zone.upper()) != today(tz="UTC")
    assert "Europe/Berlin" in daemon.control.get("/runs/daily?tz=Berlin").json()["error"]


def test_status_shows_the_daemons_zone(daemon, provider):
    provider.script(answer := held(say("Done.")))
    with ThreadPoolExecutor() as pool:
        pool.submit(daemon.ask, "wait")
        try:
            provider.wait(1)
            [run] = ok(daemon.control.get("/status"))["runs"]
            assert shown(run["startedAt"]) in daemon.cli("status", env={"TZ": "UTC"}).stdout
        finally:
            answer.release()


def test_traces_are_shown_in_the_configured_zone(daemon, tmp_path):
    run_id = daemon.run("def main(args): pass")["traceRef"]
    started = ok(daemon.control.get(f"/runs/{run_id}"))["run"]["startedAt"]
    write_settings(tmp_path, f'agent.timezone = "{ZONE.key}"')
    where = ("--dir", daemon.traces, "--config-file", tmp_path / "anybao.toml")
    for command in ("ls",), ("show", run_id):
        assert shown(started) in daemon.cli("trace", *command, *where, env={"TZ": "UTC"}).stdout


def test_a_resumed_run_sleeps_only_what_is_left(start_daemon):
    daemon = start_daemon()
    daemon.deploy({"nap@v1": "import time\ndef main(args):\n    time.sleep(600)"})
    daemon.put("agent_triggers", "nap", {"kind": "once", "spec": {"at": 1}, "program": "nap@v1"})
    trace = daemon.traces / f"{parked(daemon, 'nap')}.jsonl"
    daemon.kill()
    lines = trace.read_text().splitlines()
    [began] = [int(line["at"]) for line in map(json.loads, lines) if "of" in line]
    earlier = "CAST(replace(CAST(data AS TEXT), ?, ?) AS BLOB)"
    with closing(sqlite3.connect(daemon.folder / ".anyrt/store.db")) as db, db:
        db.execute(
            f"UPDATE run_files SET data = {earlier}", (f'"at":{began}', f'"at":{began - 600}')
        )
        db.execute("UPDATE runs SET wake_at = wake_at - 600")
    daemon = start_daemon(folder=daemon.folder)
    [run] = until(lambda: daemon.records("agent_runs", filter={"triggerId": "nap"}))
    assert run["status"] == "ok"
