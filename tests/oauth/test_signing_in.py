"""OAuth through a real daemon and the real command."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.daemon import ANYRT, Daemon, cli, ok, write_settings
from tests.support.wait import until

GET = """
def main(args):
    try:
        reply = http.get(args["url"], credential={"ref": args.get("ref", "connector.oauth.acme")})
    except EffectError as error:
        return error.type
    return [reply.status, reply.text]
"""
EFFECT = """
def main(args):
    try:
        return effect(args["name"], {"provider": "acme", **args["payload"]})
    except EffectError as error:
        return error.type
"""


def settings(provider):
    return f'http.allow = ["{provider.host}"]\npermissions.allow = []\n{provider.settings()}'


@pytest.fixture(scope="module")
def running(server, tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("oauth"), settings(server)) as daemon:
        yield daemon
        # No token, code or state of any test is in a trace, the log, the chat or the store's file.
        files = [path.read_bytes() for path in daemon.folder.rglob("*") if path.is_file()]
        seen = b"".join([*files, json.dumps(daemon.messages()).encode()])
        assert [secret for secret in server.secrets if secret.encode() in seen] == []


@pytest.fixture
def daemon(running, provider):
    ok(running.control.delete("/oauth/acme"))
    provider.reset()
    return running


def begin(daemon, *scopes):
    return ok(daemon.control.post("/oauth/acme/connect", json={"scopes": scopes}))["address"]


def connect(daemon, provider, *scopes):
    page = provider.http.get(provider.consent(begin(daemon, *scopes)))
    assert "anyrt is connected" in page.text


def get(daemon, provider, path="/userinfo", **args):
    return daemon.value(GET, args={"url": provider.url + path, **args})


def effect(daemon, name, **payload):
    return daemon.value(EFFECT, args={"name": name, "payload": payload})


def cards(daemon):
    return [m for m in daemon.messages() if "oauth" in m.get("attachments", {})]


def test_a_program_asks_and_goes_on_once_the_person_has_signed_in(daemon, provider):
    before = len(cards(daemon))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(effect, daemon, "oauth.connect", scopes=["profile"])
        [card] = until(lambda: cards(daemon)[before:])
        assert "`profile`" in card["text"] and "anyrt oauth connect acme" in card["text"]
        until(lambda: effect(daemon, "oauth.status")["pending"])
        address = begin(daemon)
        assert begin(daemon) == address
        assert dict(parse_qsl(urlsplit(address).query))["scope"] == "openid email profile"
        connect(daemon, provider)
        connected = asking.result()
    assert (connected["ok"], connected["account"]) == (True, "ada@example.com")
    assert set(connected["grantedScopes"]) == {"openid", "email", "profile"}
    assert effect(daemon, "oauth.connect", scopes=["profile"], timeout=0) == connected
    status, text = get(daemon, provider)
    assert (status, json.loads(text)["email"]) == (200, "ada@example.com")
    assert get(daemon, provider, "/echo") == [200, "Bearer [secret]"]
    assert provider.refreshes == []


def test_a_consent_counts_after_the_program_has_stopped_waiting(daemon, provider):
    connect(daemon, provider, "profile")
    assert effect(daemon, "oauth.connect", scopes=["phone"], timeout=0) == "consent_timeout"
    connect(daemon, provider)
    status = effect(daemon, "oauth.status")
    assert (status["connected"], status["pending"]) == (True, False)
    assert {"profile", "phone"} < set(status["scopes"])


def test_a_refusal_reaches_the_program(daemon, provider):
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(effect, daemon, "oauth.connect")
        until(lambda: ok(daemon.control.get("/oauth/acme"))["asked"])
        page = provider.http.get(provider.consent(begin(daemon), action="deny"))
        assert (page.status_code, asking.result()) == (400, "consent_denied")


def test_a_wrong_address_does_not_end_the_sign_in(daemon, provider):
    back = provider.consent(begin(daemon))
    assert provider.http.get(back.replace("state=", "state=x")).status_code == 400
    wrong = daemon.control.post("/oauth/acme/finish", json={"address": "http://127.0.0.1/"})
    assert "no code" in wrong.json()["error"]
    pasted = f' "{back[:40]}\r\n{back[40:]}" '
    ok(daemon.control.post("/oauth/acme/finish", json={"address": pasted}))
    assert get(daemon, provider)[0] == 200
    with pytest.raises(Exception, match="Connection refused"):
        provider.http.get(back)  # the listener is gone


def test_a_revoked_token_asks_once_for_a_new_consent(daemon, provider):
    connect(daemon, provider, "profile")
    before = len(cards(daemon))
    provider.revoke_all()
    assert [get(daemon, provider) for _ in range(2)] == ["oauth_reconsent_required"] * 2
    assert (len(provider.refreshes), len(cards(daemon))) == (1, before + 1)
    assert not effect(daemon, "oauth.status")["connected"]
    connect(daemon, provider)
    assert "profile" in effect(daemon, "oauth.status")["scopes"]


def test_an_endpoint_that_is_closed_costs_one_renewal_and_not_the_connection(daemon, provider):
    connect(daemon, provider)
    assert [get(daemon, provider, "/closed")[0] for _ in range(3)] == [401] * 3
    assert (len(provider.refreshes), get(daemon, provider)[0]) == (1, 200)


def test_a_token_with_no_refresh_token_works_until_it_is_revoked(daemon, provider):
    provider.gives_refresh, provider.lifetime_s = False, None
    connect(daemon, provider)
    assert get(daemon, provider)[0] == 200
    provider.revoke_all()
    assert get(daemon, provider)[0] == 401
    assert not effect(daemon, "oauth.status")["connected"]


def test_a_provider_that_is_down_does_not_cost_the_connection(daemon, provider):
    provider.lifetime_s = -1
    connect(daemon, provider)
    provider.is_down, provider.lifetime_s = True, 3600
    assert get(daemon, provider) == "token_exchange_failed"
    provider.is_down = False
    assert get(daemon, provider)[0] == 200


def test_a_consent_grants_read_and_a_disconnect_takes_all_back(daemon, provider):
    def rules():
        return [grant["rule"] for grant in ok(daemon.control.get("/grants"))]

    connect(daemon, provider)
    assert rules() == [f"read {provider.host}"]
    assert effect(daemon, "oauth.disconnect") == {"ok": True, "provider": "acme", "revoked": True}
    assert provider.revoked[0].startswith("refresh-")
    assert (rules(), get(daemon, provider)) == ([], "not_connected")


def test_a_confined_run_reads_unasked_but_must_ask_to_disconnect(daemon, provider):
    connect(daemon, provider)
    source = f"""
def main(args):
    subcell("1", "c")
    token = {{"ref": "connector.oauth.acme"}}
    status = http.get("{provider.url}/userinfo", credential=token).status
    try:
        effect("oauth.disconnect", {{"provider": "acme"}})
    except EffectError as error:
        return [status, error.type]
"""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(daemon.value, source)
        [question] = until(lambda: ok(daemon.control.get("/questions")))
        assert "disconnect acme" in question["text"]
        ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": "deny"}))
        assert running.result() == [200, "permission_denied"]


def test_a_program_cannot_name_or_aim_what_is_the_hosts(daemon, provider):
    connect(daemon, provider)
    for part in ("refresh", "client_secret", "client_id"):
        assert get(daemon, provider, "/echo", ref=f"connector.oauth.acme.{part}") == "host_only"
    assert get(daemon, provider, "/echo", ref="connector.oauth.google") == "secret_host_mismatch"
    assert effect(daemon, "oauth.refresh") == "host_only"
    assert effect(daemon, "oauth.connect", client_id="mine") == "host_only"
    assert effect(daemon, "oauth.connect", provider="google") == "not_configured"
    assert effect(daemon, "oauth.status", provider="nobody") == "not_configured"
    assert effect(daemon, "oauth.connect", scopes=['a"b']) == "TypeError"


def test_a_run_replays_with_no_token(daemon, provider):
    connect(daemon, provider)
    run = daemon.run(GET, args={"url": f"{provider.url}/userinfo"})
    ok(daemon.control.delete("/oauth/acme"))
    replayed = daemon.cli("replay", run["traceRef"])
    assert replayed.returncode == 0, replayed.stderr


def sign_in_by_pasting(folder, provider):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [ANYRT, "oauth", "connect", "acme"]
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        address = next(line for line in process.stderr if line.startswith("http")).strip()
        out, err = process.communicate(f"oops\n{provider.consent(address)}\n")
    assert "no code" in err
    assert out.startswith("acme is connected as ada@example.com"), err


def test_the_command_signs_in_through_the_daemon(daemon, provider):
    sign_in_by_pasting(daemon.folder, provider)
    assert get(daemon, provider)[0] == 200


@pytest.mark.slow
def test_the_commands_work_with_no_daemon_and_keep_a_rotated_token(provider, tmp_path):
    provider.rotates, provider.lifetime_s = True, -1
    write_settings(tmp_path, settings(provider))
    assert "acme       not connected" in cli("oauth", "status", folder=tmp_path).stdout
    sign_in_by_pasting(tmp_path, provider)
    (tmp_path / "get@v1.py").write_text(GET)
    args = json.dumps({"url": f"{provider.url}/userinfo"})
    for _ in range(2):
        done = cli("run", "get@v1.py", "--args", args, folder=tmp_path)
        assert "ada@example.com" in done.stdout, done.stderr
    assert "ok    oauth   acme: connected as" in cli("doctor", folder=tmp_path).stdout
    provider.revoke_all()
    assert "FAIL  oauth   acme: " in cli("doctor", folder=tmp_path).stdout
    assert cli("oauth", "disconnect", "acme", folder=tmp_path).stdout == "acme is disconnected\n"
