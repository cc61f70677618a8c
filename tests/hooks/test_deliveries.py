"""Webhooks through a real daemon."""

import hmac
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.daemon import Daemon, daemon_in, ok
from tests.support.triggers import runs_of, settled
from tests.support.wait import until

SECRET = "a-long-secret-0123456789"
TOML = 'hooks.listen = "127.0.0.1:0"\nhooks.per_minute = 100\n'
ECHO = '"""Echo."""\ndef main(args):\n    assert args["event"]["body"] != "fail"\n    return args'


def set_up(daemon):
    daemon.deploy({"echo@v1": ECHO})
    ok(daemon.control.put("/secrets/local.key.hook", json={"value": SECRET}))
    return daemon


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("hooks"), TOML) as daemon:
        yield set_up(daemon)
        assert SECRET not in daemon.log + "".join(
            f.read_text() for f in daemon.traces.glob("*.jsonl")
        )


class Hook:
    def __init__(self, daemon, name, verify="github", secret="local.key.hook"):
        self.daemon, self.name = daemon, name
        self.http = httpx2.Client(trust_env=False, timeout=60)
        fields = {"kind": "webhook", "spec": {"verify": verify, "secret": secret}}
        ok(daemon.control.post("/triggers", json={"id": name, "program": "echo@v1", **fields}))

    def post(self, body=b"{}", delivery="1", query="", **headers):
        signature = "sha256=" + hmac.new(SECRET.encode(), body, "sha256").hexdigest()
        signed = {"x-hub-signature-256": signature, "x-github-delivery": delivery}
        address = f"{self.daemon.printed['hooks']}/hooks/{self.name}{query}"
        with self.http.stream("POST", address, content=body, headers=signed | headers) as reply:
            reply.read()
        return reply

    def history(self):
        return ok(self.daemon.control.get(f"/triggers/{self.name}/deliveries"))

    def events(self, count):
        """Of its runs, once nothing more is queued."""
        until(lambda: {d["status"] for d in self.history()["accepted"]} <= {"done", "failed"})
        runs = until(lambda: len(found := runs_of(self.daemon, self.name)) == count and found)
        runs.sort(key=lambda run: run["startedAt"])
        traces = (self.daemon.traces / f"{run['runId']}.jsonl" for run in runs)
        return [
            json.loads(t.read_text().partition("\n")[0])["run"]["args"]["event"] for t in traces
        ]


@pytest.fixture
def hook(daemon, request):
    hook = Hook(daemon, request.node.name[5:45])
    with hook.http:
        yield hook


def test_a_delivery_runs_once_however_often_it_comes(hook):
    body = '{"action": "opened", "title": "é\\u0000"}'.encode()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: hook.post(body, query="?a=1"), range(8)))
    assert {reply.status_code for reply in replies} == {202}
    assert sorted(reply.json()["repeated"] for reply in replies) == [False] + [True] * 7
    assert hook.post(b"payload=%7B%22n%22%3A2%7D", "2").status_code == 202
    assert hook.post(b"\xff" + b"[" * 10**5, "3").status_code == 202
    first, form, odd = hook.events(3)
    assert (first["json"]["title"], first["body"], first["query"]) == (
        "é\0",
        body.decode(),
        {"a": "1"},
    )
    assert first["headers"]["x-github-delivery"] == "1"
    assert "x-hub-signature-256" not in first["headers"]
    assert (form["json"], odd["json"]) == ({"n": 2}, None)


def test_what_is_refused_is_listed_and_never_runs(hook):
    assert hook.post(**{"x-hub-signature-256": "sha256=00"}).status_code == 401
    assert hook.post(bytes(2**22 + 1)).status_code == 413
    assert hook.post(os.urandom(2**20)).status_code == 413
    ok(hook.daemon.control.post(f"/triggers/{hook.name}/disable"))
    until(lambda: hook.post(delivery=str(time.time())).status_code == 503)
    assert [each["status"] for each in hook.history()["refused"]] == [503, 413, 413, 401]
    shown = hook.daemon.cli("trigger", "deliveries", hook.name).stdout
    assert f"POST {hook.daemon.printed['hooks']}/hooks/{hook.name}" in shown
    assert "the signature does not match" in shown


def test_the_rate_is_bounded(hook):
    assert hook.post(b" " * 2**22).status_code == hook.post(b" " * 2**22).status_code == 202
    refused = hook.post()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")


def test_the_port_serves_nothing_else(daemon, hook):
    base = daemon.printed["hooks"]
    for path in ("/run", "/", "/v1/spaces", "/mcp", "/hooks/none", "/hooks/rollup", "/hooks/a/b"):
        assert hook.http.post(base + path).status_code == 404
    assert hook.http.get(f"{base}/hooks/{hook.name}").status_code == 405


def test_a_failed_delivery_is_listed_and_any_can_be_sent_again(hook):
    failing, good = hook.post(b"fail").json()["id"], hook.post(b"good", "2").json()["id"]
    hook.events(2)
    assert [(d["id"], d["status"]) for d in hook.history()["accepted"]] == [
        (good, "done"),
        (failing, "failed"),
    ]
    assert "queued as" in hook.daemon.cli("trigger", "resend", hook.name, good).stdout
    assert hook.events(3)[2]["body"] == "good"
    target = f"/triggers/{hook.name}"
    assert ok(hook.daemon.control.post(f"{target}/deliveries/{failing}/resend"))["id"] == failing
    assert hook.events(4)[3]["body"] == "fail"
    ok(hook.daemon.control.post(f"{target}/dismiss", json={}))
    assert [d["status"] for d in hook.history()["accepted"]] == ["done", "done", "dismissed"]
    assert len(runs_of(hook.daemon, hook.name)) == 4


def test_a_later_form_field_half_an_emoji_and_a_secret_in_the_address(hook):
    hook.post(b"token=1&payload=%7B%7D", query=f"?token={SECRET}", key=f"Token {SECRET}")
    hook.post(rb'["\ud83d", "\ud83d\ude00", "\\ud83d"]', "2")
    form, cut = hook.events(2)
    assert (form["json"], form["query"]["token"], form["headers"]["key"]) == ({}, *["[secret]"] * 2)
    assert cut["json"] == ["\ufffd", "😀", "\\ud83d"]


def test_a_token_a_missing_secret_and_slacks_challenge(daemon):
    bearer, unset = Hook(daemon, "bearer", "bearer"), Hook(daemon, "unset", secret="local.key.no")
    slack, at = Hook(daemon, "slack", "slack"), str(int(time.time()))
    with bearer.http, unset.http, slack.http:
        assert bearer.post(authorization="Bearer wrong").status_code == 401
        assert [bearer.post(authorization=f"bearer {SECRET}").status_code for _ in "ab"] == [
            202
        ] * 2
        assert "authorization" not in bearer.events(2)[0]["headers"]
        assert (unset.post().json(), unset.history()["hasSecret"]) == (
            {"error": "the hook is not set up"},
            False,
        )
        body = b'{"type": "url_verification", "challenge": "abc"}'
        mac = hmac.new(SECRET.encode(), f"v0:{at}:".encode() + body, "sha256").hexdigest()
        signed = {"x-slack-signature": f"v0={mac}", "x-slack-request-timestamp": at}
        assert slack.post(body, **signed).json() == {"challenge": "abc"}


def test_no_program_can_forge_a_delivery(daemon):
    source = """
        def main(args):
            c = use("agent:any@v1")
            space = c.bao_space()
            host = c.bundle_child(space, "bao/v1", "bao/deliveries/v1", "agent_delivery")
            c.upsert_record(space, host["objectId"], "agent_deliveries", "a", {"trigger": "bearer"})
    """
    assert daemon.run(source)["error"]["message"].startswith("forbidden")


def test_what_was_acknowledged_outlives_a_kill_and_a_deleted_id_is_free(start_daemon):
    hook = Hook(set_up(start_daemon(TOML)), "a")
    with hook.http:
        assert [hook.post(b"%d" % n, str(n)).status_code for n in range(15)] == [202] * 15
        hook.daemon.kill()
        daemon = hook.daemon = start_daemon(TOML, hook.daemon.folder)
        assert hook.post(b"0", "0").json()["repeated"]
        assert [event["json"] for event in hook.events(15)] == list(range(15))
    ok(daemon.control.delete("/triggers/a"))
    with (again := Hook(daemon, "a")).http:
        assert not again.post(b"0", "0").json()["repeated"]
        assert len(until(lambda: runs_of(daemon, "a")[15:])) == 1


def test_with_an_any_server(tmp_path):
    with daemon_in("addr", tmp_path, TOML) as daemon, (hook := Hook(set_up(daemon), "a")).http:
        assert [hook.post().json()["repeated"] for _ in "ab"] == [False, True]
        assert settled(daemon, "a", lastStatus="ok")


def test_doctor_names_each_hook_and_what_it_lacks(daemon):
    for name, secret in [("whole", "local.key.hook"), ("bare", "local.key.none")]:
        Hook(daemon, name, secret=secret).http.close()
    report = daemon.cli("doctor").stdout
    assert f"ok    hook    whole: github, at {daemon.printed['hooks']}/hooks/whole" in report
    assert (
        "FAIL  hook    bare: its secret is not set; run `anyrt secret set local.key.none`" in report
    )
