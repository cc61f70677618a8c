import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import ok
from tests.support.wait import until

ECHO = "def main(args):\n    return args\n"
NAP = "import time\ndef main(args):\n    time.sleep(120)\n"


def live_runs(daemon):
    return [run["id"] for run in ok(daemon.control.get("/status"))["runs"]]


def test_a_run_answers_with_six_fields_and_leaves_a_trace_and_a_row(daemon):
    envelope = daemon.run("def main(args):\n    print('hello')\n    return args", args={"n": 3})
    assert list(envelope) == ["status", "value", "error", "traceRef", "durationMs", "fuelUsed"]
    assert (envelope["status"], envelope["value"], envelope["error"]) == ("ok", {"n": 3}, None)
    assert type(envelope["durationMs"]) is type(envelope["fuelUsed"]) is int
    assert '"hello' in (daemon.traces / f"{envelope['traceRef']}.jsonl").read_text()
    (row,) = daemon.records("agent_runs", filter={"id": envelope["traceRef"]})
    assert (row["status"], row["program"], row["triggerId"]) == ("ok", "adhoc@v1", None)


@pytest.mark.parametrize("args", [10**400, -(2**64), "a\0b 💡\u2028", [], 0, False, 1e308])
def test_values_arrive_intact(daemon, args):
    assert daemon.value(ECHO, args=args) == args


def test_args_default_to_an_empty_object(daemon):
    assert daemon.value(ECHO) == {}


def test_a_body_is_json_whatever_its_type_or_editor(daemon):
    body = json.dumps({"source": "\ufeff" + ECHO.replace("\n", "\r\n"), "args": 1})
    reply = daemon.control.post(
        "/run", content=b"\xef\xbb\xbf" + body.encode(), headers={"content-type": "text/plain"}
    )
    assert ok(reply)["value"] == 1


def test_a_failure_has_the_programs_own_traceback(daemon):
    error = daemon.run("def main(args):\n    return 1 / args", program="div@v1", args=0)["error"]
    assert error["type"] == "ZeroDivisionError"
    assert '"<div@v1>", line 2' in error["traceback"]
    assert "return 1 / args" in error["traceback"]
    assert "anyrt" not in error["traceback"]


def test_an_unknown_program_fails_the_run_and_suggests_another(daemon):
    error = daemon.run(program="agent:remnd@v1")["error"]
    assert error["type"] == "EffectError"
    assert error["message"].startswith("KeyError: program not found: agent:remnd@v1")
    assert "did you mean agent:remind@v1?" in error["message"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "give `program`"),
        (b"[]", "Expected `object`"),
        (b"{", "truncated"),
        (b'{"program": 1}', "$.program"),
        (b'{"program": "a@v1", "arguments": {}}', "unknown key `arguments`; did you mean `args`?"),
        (b'{"program": "a@v1", "limits": {"timeout": null}}', "did you mean `timeoutS`?"),
        (b'{"program": "a@v1", "args": NaN}', "malformed"),
        (b'{"program": "a@v1", "args": "\\ud800"}', "bad request body"),
        (b'{"program": "\xff"}', "bad request body"),
        (b'{"program": "a@v1", "limits": {"timeoutS": "soon"}}', "timeoutS"),
        (b'{"program": "a@v1", "args": ' + b"[" * 300 + b"]" * 300 + b"}", "nested"),
        (b'{"program": "a@v1", "args": ' + b"[" * 100_000, "nested"),
        (b'{"program": "a@v1", "args": ' + b"1" * 5000 + b"}", "bad request body"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_is_a_400_that_names_the_cause(daemon, body, cause):
    reply = daemon.control.post("/run", content=body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_too_large_a_body_is_refused_unread(daemon):
    for client, path in ((daemon.control, "/run"), (daemon.store, "/v1/spaces")):
        with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30) as caller:
            head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**30}\r\n\r\n"
            caller.sendall(head.encode())
            assert caller.recv(4096).startswith(b"HTTP/1.1 413")


def test_other_failures_have_the_fitting_status(daemon):
    assert daemon.control.get("/nope").json() == {"error": "no route: GET /nope"}
    assert daemon.control.get("/nope").status_code == 404
    assert daemon.control.get("/run").status_code == 405
    assert daemon.control.post("/break/run_0123456789abcdef").status_code == 404


def test_runs_queue_and_then_get_429_and_a_break_ends_them(start_daemon):
    daemon = start_daemon("limits = {concurrentRuns = 2, queuedRuns = 1}")
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(daemon.run, NAP) for _ in range(3)]
        until(lambda: len(live_runs(daemon)) == 3)
        refused = daemon.control.post("/run", json={"source": ECHO})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        for run_id in live_runs(daemon):
            reply = daemon.control.post(f"/break/{run_id}", json={"hard": True})
            assert ok(reply) == {"run": run_id, "hard": True}
        ends = {(call.result()["status"], call.result()["error"]["type"]) for call in calls}
    assert ends == {("interrupted", "Interrupted")}
    assert daemon.value(ECHO, args=1) == 1


def test_a_stream_through_either_port_ends_with_its_caller(daemon):
    for client in (daemon.store, daemon.control):
        event = {"type": "test.ping", "scope": "device"}
        with client.stream("GET", "/v1/events/subscribe?type=test.ping") as stream:
            lines = stream.iter_lines()
            assert next(lines) == "event: ready"
            assert ok(client.post("/v1/events", json=event)) == {"subscribers": 1}
            assert "event: event" in (next(lines) for _ in range(3))
        until(lambda: ok(daemon.store.post("/v1/events", json=event)) == {"subscribers": 0})  # noqa: B023
