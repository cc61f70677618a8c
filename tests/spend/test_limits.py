"""The limits on spend, on real daemons. Each call to the stand-in provider costs one dollar."""

import json
import time

import pytest

from tests.support.daemon import Daemon, daemon_in, ok
from tests.support.provider import cut, hang, held, raw, say
from tests.support.wait import until

PRICES = "[prices]\ndollar = {input = 0, output = 100000}\n"  # for the 10 tokens of each answer
PRELUDE = """
runs = use("agent:runs@v1")
def ask(args):
    body = {"model": "dollar", "max_tokens": 10, "messages": [{"role": "user", "content": "hi"}]}
    return {"url": args["url"], "json": body}
def batch(args):
    results = effect("batch", {"name": "http.post", "payloads": [ask(args)] * args["calls"]})
    return [result.get("status") or result["error"]["type"] for result in results["results"]]
"""
BATCH = PRELUDE + "main = batch"


def settings(provider, limit, more=""):
    return f"{more}\nlimits.maxCostPerDay = {limit}\n{PRICES}{provider.toml()}"


def calls(provider, count):
    return {"url": f"http://{provider.host}/codegen/v1/messages", "calls": count}


def submit(daemon, source, args):
    body = {"source": source, "args": args, "wait": False}
    return ok(daemon.control.post("/run", json=body))["traceRef"]


def reaches(daemon, run_id, *statuses):
    def look():
        run = ok(daemon.control.get(f"/runs/{run_id}"))["run"]
        return run["status"] in statuses and run

    return until(look)


def questions(daemon):
    return ok(daemon.control.get("/questions"))


def spend(daemon):
    return ok(daemon.control.get("/spend"))


@pytest.fixture(scope="module")
def roomy(tmp_path_factory, module_provider):
    with Daemon(tmp_path_factory.mktemp("roomy"), settings(module_provider, "inf")) as daemon:
        yield daemon


def test_a_run_and_its_children_share_one_limit(roomy, provider):
    source = PRELUDE + (
        "def main(args):\n"
        "    if 'child' in args:\n"
        "        return batch(args)\n"
        "    ended = runs.map(args['program'], [args | {'child': True}] * 3)\n"
        "    return [each['error']['type'] for each in ended], effect('cost.state')\n"
    )
    args = calls(provider, 1000) | {"program": "tree@v1"}
    errors, state = roomy.value(source, program="tree@v1", args=args, limits={"maxCostPerRun": 4.5})
    assert (errors, len(provider.requests)) == (["CostLimit"] * 3, 5)
    assert state == {"costUsd": None, "limitUsd": 0}


def test_failed_attempts_and_stopped_calls_count_as_estimates(roomy, provider):
    before = spend(roomy)
    provider.script(cut(say("Half of this is sent.")), say("Whole."), hang())
    chat = 'use("agent:llm@v1").chat([{"role": "user", "parts": [{"type": "text", "text": "hi"}]}])'
    source = PRELUDE + f"def main(args):\n    {chat}\n    batch(args)"
    run_id = submit(roomy, source, calls(provider, 1))
    provider.wait(3)
    ok(roomy.control.post(f"/break/{run_id}", json={"hard": True}))
    run = reaches(roomy, run_id, "interrupted")
    assert 1 < run["estimatedUsd"] < run["costUsd"]
    until(lambda: spend(roomy)["spentUsd"] == pytest.approx(before["spentUsd"] + run["costUsd"]))
    assert spend(roomy)["estimatedUsd"] == pytest.approx(run["estimatedUsd"])
    table = roomy.cli("trace", "show", run_id, "--stats").stdout.splitlines()
    assert ["~$" in row for row in table[1:]] == [True, False, True, True]
    assert "is an estimate" in roomy.cli("status").stdout
    today = ok(roomy.control.get("/runs/daily"))[-1]
    assert today["estimatedUsd"] == pytest.approx(run["estimatedUsd"])
    metrics = dict(line.rsplit(" ", 1) for line in roomy.control.get("/metrics").text.splitlines())
    for name in "anyrt_cost_estimated_usd_total", "anyrt_spend_today_estimated_usd":
        assert float(metrics[name]) == pytest.approx(run["estimatedUsd"])


def test_a_mocked_call_and_one_that_reaches_no_server_are_free(roomy, provider):
    source = PRELUDE + (
        "def main(args):\n"
        "    real = effect('http.post', ask(args))\n"
        "    mock = {'records': [{'effect': 'http.post', 'output': real}]}\n"
        "    effect('span.begin', {'name': 'again', 'input': {'mock': mock}})\n"
        "    statuses = batch(args)\n"
        "    effect('span.end', {'ok': True})\n"
        "    statuses += batch(args | {'url': args['url'].replace('http:', 'https:')})\n"
        "    return statuses, effect('cost.state')['costUsd']\n"
    )
    assert roomy.value(source, args=calls(provider, 1)) == [[200, "URLError"], 1]


def test_a_reply_that_went_to_a_blob_is_read(roomy, provider):
    usage = {"input_tokens": 1, "output_tokens": 30}
    provider.script(raw({"usage": usage}, "application/octet-stream"))
    source = PRELUDE + "main = lambda args: (effect('http.post', ask(args)), effect('cost.state'))"
    reply, state = roomy.value(source, args=calls(provider, 1))
    assert ("__blob" in reply["body"], state["costUsd"]) == (True, 3)


def test_runs_at_the_day_s_limit_wait_behind_one_question(start_daemon, provider):
    daemon = start_daemon(settings(provider, 2.5, 'agent.timezone = "Etc/GMT+12"'))
    provider.script(slow := held(say("paid for")))
    first = submit(daemon, BATCH, calls(provider, 4))
    provider.wait(3)
    slow.release()
    second = submit(daemon, BATCH, calls(provider, 2))
    waiting = [reaches(daemon, run_id, "waiting") for run_id in (first, second)]
    [question] = questions(daemon)
    assert question["kind"] == "budget"
    assert question["choices"] == ["raise to $5", "no limit today", "stop"]
    midnight = waiting[0]["waitingFor"]["until"]
    assert midnight % 86400 == 12 * 3600
    assert 0 < midnight - time.time() <= 86400
    assert daemon.value(BATCH, args=calls(provider, 1)) == ["budget_exceeded"]
    assert len(provider.requests) == spend(daemon)["spentUsd"] == 3

    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": "raise to $5"}))
    [question] = until(lambda: questions(daemon))
    assert (question["choices"][0], len(provider.requests)) == ("raise to $7.50", 5)
    assert json.loads(daemon.cli("spend", "--limit", 6, "--json").stdout)["limitUsd"] == 6
    assert [reaches(daemon, run_id, "ok")["costUsd"] for run_id in (first, second)] == [4, 2]
    assert (len(provider.requests), spend(daemon)["spentUsd"], questions(daemon)) == (6, 6, [])

    stopped = submit(daemon, BATCH, calls(provider, 1))
    [question] = until(lambda: questions(daemon))
    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": "stop"}))
    reaches(daemon, stopped, "interrupted")
    later = submit(daemon, BATCH, calls(provider, 1))
    [question] = until(lambda: questions(daemon))
    assert (question["runId"], len(provider.requests)) == (later, 6)

    daemon.kill()  # and come back where it is already another day
    zone = 'agent.timezone = "Pacific/Kiritimati"'
    daemon = start_daemon(settings(provider, 2.5, zone), daemon.folder)
    assert reaches(daemon, later, "ok")["costUsd"] == spend(daemon)["spentUsd"] == 1
    assert (spend(daemon)["limitUsd"], questions(daemon)) == (2.5, [])


def test_a_changed_limit_replaces_the_open_question(start_daemon, provider):
    daemon = start_daemon(settings(provider, 0.5))
    runs = [submit(daemon, BATCH, calls(provider, 2)) for _ in range(2)]
    for run_id in runs:
        reaches(daemon, run_id, "waiting")
    for limit in 0.75, 0.5:
        daemon.stop()
        daemon = start_daemon(settings(provider, limit), daemon.folder)
        about = f"limit of ${limit:.2f}"
        until(lambda: [about in each["text"] for each in questions(daemon)] == [True], 10)  # noqa: B023
    [question] = questions(daemon)
    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": "no limit today"}))
    assert [reaches(daemon, run_id, "ok")["costUsd"] for run_id in runs] == [2, 2]


def test_devices_on_one_database_share_the_day(start_daemon, provider, postgres, tmp_path):
    store = f'store.url = "{postgres.database()}"\nstore.key_file = "{tmp_path}/key"'
    one, other = (start_daemon(settings(provider, 9.5, store)) for _ in range(2))
    runs = [submit(daemon, BATCH, calls(provider, 16)) for daemon in (one, other)]
    [question] = until(lambda: questions(one))
    assert len(provider.requests) == spend(other)["spentUsd"] == 10
    ok(other.control.post(f"/questions/{question['id']}", json={"answer": "no limit today"}))
    assert [reaches(one, run_id, "ok")["costUsd"] for run_id in runs] == [16, 16]
    assert len(provider.requests) == spend(one)["spentUsd"] == 32
    assert spend(one)["limitUsd"] is None
    ok(one.control.post("/spend", json={"limitUsd": 30}))
    assert other.value(BATCH, args=calls(provider, 1)) == ["budget_exceeded"]


@pytest.mark.parametrize("mode", ["embedded", "addr"])
def test_anyrt_run_counts_in_the_daemon_s_day(tmp_path, provider, mode):
    (program := tmp_path / "job.py").write_text(
        PRELUDE + 'def main(args): return batch(args) if "child" in args else'
        ' batch(args) + runs.result(runs.start("job", args | {"child": True}))["value"]'
    )
    provider.script(say("One."), say("Two."))
    with daemon_in(mode, tmp_path, settings(provider, 2)) as daemon:
        assert daemon.value(BATCH, args=calls(provider, 1)) == [200]
        done = daemon.cli("run", program, "--args", json.dumps(calls(provider, 1)))
        assert json.loads(done.stdout)["value"] == [200, "budget_exceeded"], done
        assert spend(daemon)["spentUsd"] == 2
