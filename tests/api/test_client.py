"""The routes that UIs build on, mostly through the typed client."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from anyrt.api.listings import SEARCHED_RUNS
from anyrt.client import Client, ClientError, RunFailed, replies, requests, routes
from anyrt.protocol.values import decode
from tests.support.daemon import ok
from tests.support.runs import store_summaries, summary
from tests.support.wait import until

WAITS = "def main(args):\n    uuid4()\n    effect('sleep', {'seconds': 200})"


@pytest.fixture
def daemon(each_daemon):
    return each_daemon


@pytest.fixture
def client(daemon):
    with Client(daemon.control_url) as client:
        yield client


def test_runs_are_paged_without_gaps_though_their_times_are_equal(daemon, client):
    now = time.time()
    rows = [
        summary(n, now, program="paged@v1", status="FAILED" if n % 3 else "ok") for n in range(130)
    ]
    store_summaries(daemon, rows)
    listed = [run.run_id for run in client.runs(program="paged@v1")]
    assert listed == [row["runId"] for row in reversed(rows)]
    assert len(list(client.runs(program="paged@v1", status="ok"))) == 44
    assert len(list(client.runs(program="paged@v1", status="error"))) == 86
    assert client.get_run(rows[0]["runId"]).trace is None


@pytest.mark.parametrize(("text", "hits"), [("C++ (É", 1), (".*", 0), ("SOUGHT@", 1), ("a b\\", 0)])
def test_a_search_is_for_plain_text_in_any_case(daemon, text, hits):
    store_summaries(daemon, [summary(1000, 1, program="sought@v1", title="Learn c++ (été)")])
    assert len(ok(daemon.control.get("/runs", params={"q": text}))["runs"]) == hits


def test_a_search_goes_on_past_the_runs_that_one_page_looks_through(start_daemon):
    daemon = start_daemon()
    titles = ["needle", "needle", *["hay"] * (SEARCHED_RUNS - 1)]
    store_summaries(daemon, [summary(n, 1, title=title) for n, title in enumerate(titles)])
    first = ok(daemon.control.get("/runs?q=needle"))
    second = ok(daemon.control.get("/runs", params={"q": "needle", "before": first["next"]}))
    assert [run["runId"][-1] for page in (first, second) for run in page["runs"]] == ["1", "0"]
    assert (len(first["runs"]), second["next"]) == (1, None)


def test_a_long_trace_is_paged_and_every_page_tells_the_ending(client):
    envelope = client.run(source="def main(args):\n    [uuid4() for _ in range(120)]\n    1 / 0")
    offset, more, seqs = 0, True, []
    while more:
        detail = client.get_run(envelope.trace_ref, offset=offset, limit=50)
        assert detail.run.status == "FAILED"
        assert detail.trace.ending["error"]["type"] == "ZeroDivisionError"
        seqs += [record["seq"] for record in detail.trace.records]
        offset, more = detail.trace.next, detail.trace.more
    assert seqs == list(range(1, detail.trace.ending["seq"] + 1)) and len(seqs) > 120


def test_a_large_value_is_fetched_by_its_record(daemon, client):
    run_id = client.run(source="def main(args):\n    return 'x' * 200_000").trace_ref
    ending = client.get_run(run_id).trace.ending
    assert ending["spilled"] == ["value"]
    assert (
        ok(daemon.control.get(f"/runs/{run_id}/records/{ending['seq']}"))["value"] == "x" * 200_000
    )


def test_a_run_is_seen_live_followed_and_stopped(daemon, client):
    with (
        ThreadPoolExecutor() as pool,
        daemon.control.stream("GET", "/runs/stream?program=waits@v1") as stream,
    ):
        listings = (decode(event.data) for event in httpx2.EventSource(stream))
        assert next(listings) == {"live": [], "runs": [], "next": None}
        ended = pool.submit(client.run, "waits@v1", source=WAITS)
        run_id = next(each for each in listings if each["live"])["live"][0]["runId"]
        assert client.get_run(run_id).run.status == "running"

        records = client.follow(run_id)
        assert any(record.get("effect") == "uuid4" for record in records)
        client.interrupt(run_id, hard=True)
        assert list(records)[-1]["interrupted"]
        assert client.get_run(run_id).run.status == ended.result().status == "interrupted"
        assert next(each for each in listings if each["runs"])["runs"][0]["runId"] == run_id


def test_daily_figures_count_each_run_once(daemon):
    def yesterday():
        return ok(daemon.control.get("/runs/daily?days=5"))[0]

    before, then = yesterday(), time.time() - 4 * 86400
    store_summaries(daemon, [summary(n, then, costUsd=0.01) for n in range(2000, 3100)])
    assert (before["runs"], yesterday()["runs"]) == (0, 1100)
    store_summaries(daemon, [summary(4000, then, status="FAILED")])
    assert yesterday() == before | {"runs": 1101, "failures": 1, "costUsd": 11}


def test_saved_daily_figures_are_used_unless_the_store_has_changed(start_daemon):
    def today_after_saving(daemon, cursor):
        daemon.kill()
        quarters = {int(time.time() // 900): {"runs": 500}}
        saved = {"last": counted["id"], "cursor": cursor, "quarters": quarters}
        (daemon.folder / ".anyrt" / "daily.json").write_text(json.dumps(saved))
        again = start_daemon(folder=daemon.folder)
        return again, sum(day["runs"] for day in ok(again.control.get("/runs/daily")))

    first = start_daemon()
    store_summaries(first, [summary(n, time.time()) for n in range(3)])
    counted = first.records("agent_runs", sort=["_ver.id"])[1]
    second, total = today_after_saving(first, counted["_ver"]["id"])
    assert (total, today_after_saving(second, "of another store")[1]) == (501, 3)


@pytest.mark.parametrize(
    ("target", "status", "says"),
    [
        ("/runs?limit=0", 400, "limit"),
        ("/runs?status=broken", 400, "FAILED"),
        ("/runs/stream?limit=many", 400, "limit"),
        ("/runs/daily?tz=Mars/Olympus", 400, "time zone"),
        ("/runs/daily?tz=../etc/passwd", 400, "time zone"),
        ("/runs/run_0000ffff0000ffff", 404, "run_0000ffff0000ffff"),
        ("/runs/nonsense/stream", 404, "not a run id"),
        ("/runs/run_x/records/1", 404, "run_x"),
        pytest.param("/runs/run_x/records/" + "9" * 5000, 404, "run_x", id="endless seq"),
        ("/console/1/%2e%2e/__init__.py", 404, "no route"),
    ],
)
def test_a_refusal_names_its_cause(daemon, target, status, says):
    reply = daemon.control.get(target)
    assert reply.status_code == status and says in reply.json()["error"]


def test_metrics_count_runs_by_outcome(daemon, client):
    def scrape():
        families = text_string_to_metric_families(daemon.control.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {(each.name, *each.labels.values()): each.value for each in samples}

    before = scrape()
    client.run(source="def main(args):\n    return 1")
    client.run(source="def main(args):\n    raise ValueError")
    after = scrape()
    for key, more in (
        (("anyrt_runs_total", "api", "ok"), 1),
        (("anyrt_runs_total", "api", "error"), 1),
        (("anyrt_run_duration_seconds_count", "api"), 2),
    ):
        assert after[key] - before[key] == more
    assert after["anyrt_active",] == after["anyrt_store_up",] == 1


def test_a_secret_is_written_but_never_shown(daemon, client):
    client.set_secret("local.key.demo", " hunter2\n", ["api.example.com"])
    (row,) = ok(daemon.control.get("/secrets"))
    assert row == {
        "ref": "local.key.demo",
        "status": "set",
        "hosts": ["api.example.com"],
        "label": "",
        "place": "header",
    }
    assert daemon.records("agent_secrets")[0]["value"] == "hunter2"
    assert daemon.control.get("/secrets/local.key.demo").status_code == 405
    with pytest.raises(ClientError, match="one line") as refusal:
        client.set_secret("local.key.demo", "two\nlines")
    assert refusal.value.status == 400
    ok(daemon.control.delete("/secrets/local.key.demo"))
    assert ok(daemon.control.get("/secrets"))[0]["status"] == "missing"


def test_the_client_calls_programs_and_manages_triggers(daemon, client):
    home = client.home()
    assert (home.space, home.chat) == (daemon.space, daemon.chat)
    assert [device.self for device in client.status().devices] == [True]
    with pytest.raises(RunFailed, match="program not found"):
        client.call("absent@v1")

    args = {"space": home.space, "chatId": home.chat, "text": "tea"}
    assert client.call("agent:remind@v1", args)["recordIds"]
    made = client.create_trigger(
        kind="cron", spec={"every_s": 9e6}, program="agent:remind@v1", args=args
    )
    assert made.next_run_at > time.time()
    assert client.edit_trigger(made.id, enabled=False).next_run_at is None
    fired = client.run_trigger(made.id)
    assert [run.run_id for run in until(lambda: list(client.runs(trigger=made.id)))] == [
        fired.trace_ref
    ]
    client.delete_trigger(made.id)
    assert made.id not in [trigger.id for trigger in client.triggers()]


def test_any_route_is_called_with_its_declared_types(client):
    made = client.create_trigger(kind="once", spec={"at": 4e9}, program="absent@v1")
    started = client.request(routes.run_trigger, made.id, requests.RunNow(wait=False))
    assert type(started) is replies.Started
    assert list(client.follow(started.trace_ref))[-1]["kind"] == "cell"
    assert client.request(routes.get_record, run_id=started.trace_ref, seq=1)["seq"] == 1
    assert "anyrt_runs_total" in client.request(routes.metrics)
    client.delete_trigger(made.id)


def test_the_client_changes_no_bad_input_and_reports_the_refusal(client):
    with pytest.raises(ValueError, match="JSON"):
        client.run(source="main = len", args=[float("nan")])
    with pytest.raises(TypeError, match="bytes"):
        client.run(source="main = len", args=b"abc")
    with pytest.raises(ClientError, match="not a URL"):
        Client(client.url.replace("http", "ftp")).home()
    for call, status in [
        (lambda: client.run(source="main = len", args="x" * 17 * 2**20), 413),
        (lambda: list(client.runs(status="broken")), 400),
        (lambda: client.edit_trigger("rollup", enable=False), 400),
        (lambda: client.delete_trigger("no?such"), 404),
    ]:
        with pytest.raises(ClientError) as refusal:
            call()
        assert refusal.value.status == status


def test_a_token_may_be_passed_as_its_file_holds_it(daemon):
    token = (daemon.folder / ".anyrt/token").read_text().strip()
    assert Client(daemon.control_url, token=f"{token}\n").home().space == daemon.space


def test_the_status_shows_a_version_that_is_not_text(daemon, client):
    ok(daemon.control.put("/v1/devices/me", json={"apps": {"bao": {"version": 2}}}))
    assert client.request(routes.activate).active
    assert [device.version for device in client.status().devices] == [2]


def test_status_fields_of_the_wrong_type_do_not_spoil_the_list_of_triggers(daemon, client):
    fields = {"lastRunAt": "x", "lastRunId": 5, "lastStatus": {}, "missedSlots": True}
    daemon.put("agent_triggers", "scrawled", {"enabled": False, **fields})
    (trigger,) = [each for each in client.triggers() if each.id == "scrawled"]
    assert (trigger.last_run_at, trigger.last_run_id, trigger.missed_slots) == (None, None, 0)


def test_the_console_may_load_nothing_else_and_cannot_be_framed(daemon):
    for target in "/", "/console/1/app.js":
        policy = daemon.control.get(target).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_markdown_has_a_limit(daemon):
    assert ok(daemon.control.post("/markdown", json={"texts": ["*a*"]})) == {
        "html": ["<p><em>a</em></p>\n"]
    }
    assert daemon.control.post("/markdown", json={"texts": ["a" * 100_001] * 2}).status_code == 413


def test_the_stream_of_runs_ends_before_the_store_is_closed(start_daemon):
    leaving = start_daemon()
    with leaving.control.stream("GET", "/runs/stream") as reply:
        lines = reply.iter_lines()
        assert next(lines) == "event: runs"
        leaving.process.terminate()
        list(lines)
    assert leaving.process.wait(60) == 0
    assert "Traceback" not in leaving.log


def test_a_daemon_that_is_gone_is_a_client_error(start_daemon):
    gone = start_daemon()
    with Client(gone.control_url) as client:
        gone.kill()
        with pytest.raises(ClientError, match="no anyrt answer") as failure:
            client.status()
    assert failure.value.status is None
