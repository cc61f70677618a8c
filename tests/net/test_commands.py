"""`anyrt secret`, `config`, `init` and `doctor`, as a user types them."""

import json
import os
import pty
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

from anyrt.agent_space.manifest import shipped_manifest
from anyrt.daemon.model_choice import Choice, write_choice
from anyrt.effects.http.url import parse_url
from anyrt.settings.load import load_settings
from tests.support.daemon import ANYRT, cli, write_settings
from tests.support.provider import Provider, cell, say, status

KEY = "sk-test-0aa7731c"


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_secrets_are_set_listed_bound_and_removed(daemon):
    def listed():
        rows = json.loads(succeeds(daemon.cli("secret", "list", "--json")))
        return next((row["status"], row["hosts"]) for row in rows if row["ref"] == "a.key")

    succeeds(daemon.cli("secret", "set", "a.key", input=f"\ufeff{KEY}\r\n"))
    assert daemon.records("agent_secrets", filter={"id": "a.key"})[0]["value"] == KEY
    succeeds(daemon.cli("secret", "bind", "a.key", "https://API.example.com/", "http://nas:81"))
    assert listed() == ("set", ["api.example.com", "http://nas:81"])
    assert succeeds(daemon.cli("secret", "list")).split()[:2] == ["a.key", "set"]
    succeeds(daemon.cli("secret", "remove", "a.key"))
    assert listed() == ("missing", [])


@pytest.mark.parametrize(
    ("args", "typed", "cause"),
    [
        (["set", "b.key", KEY], "", "never an argument"),
        (["set", f"b.key={KEY}"], "", "never an argument"),
        (["set", "b.key"], f"{KEY}\nmore", "one line"),
        (["bind", "b.key", "*.example.com"], "", "not a host"),
        (["remove", "b.key"], "", "no secret b.key"),
    ],
)
def test_a_mistake_is_named_and_the_value_is_not(daemon, args, typed, cause):
    done = daemon.cli("secret", *args, input=typed)
    assert done.returncode
    assert cause in done.stderr
    assert KEY not in done.stderr


def test_at_a_terminal_hosts_are_confirmed_and_the_value_is_not_echoed(daemon):
    daemon.put("agent_secrets", "t.key", {"hosts": ["t.example"], "meta": {"hostsFrozen": True}})
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [ANYRT, "secret", "set", "t.key"],
        cwd=daemon.folder,
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
    )
    shown = b""
    for prompt, typed in [
        (b"t.example. Allow", "y\n"),
        (b"Value of", f"{KEY}\n"),
        (b"only to", ""),
    ]:
        while prompt not in shown:
            shown += os.read(screen, 1000)
        os.write(screen, typed.encode())
    assert process.wait(60) == 0
    os.close(screen)
    os.close(terminal)
    assert KEY.encode() not in shown
    (row,) = daemon.records("agent_secrets", filter={"id": "t.key"})
    assert (row["value"], row["hosts"]) == (KEY, ["t.example"])


def test_config_is_set_for_the_running_daemon(daemon):
    succeeds(daemon.cli("config", "set", "my.list", '[1, "é"]'))
    succeeds(daemon.cli("config", "set", "my.word", "plain text"))
    assert succeeds(daemon.cli("config", "get", "my.word")) == '"plain text"\n'
    assert 'my.list = [1,"é"]\n' in succeeds(daemon.cli("config", "list"))
    read = "def main(args): return effect('config.get', {'key': 'my.list'})"
    assert daemon.value(read) == {"value": [1, "é"]}
    assert "not valid JSON" in daemon.cli("config", "set", "my.bad", "{a: 1}").stderr
    assert "anyrt secret set" in daemon.cli("config", "set", "llm.key.x", "v").stderr


EXAMPLE = (Path(__file__).parents[2] / "anybao.toml.example").read_text()


@pytest.mark.parametrize(
    "text",
    [
        EXAMPLE,
        "\ufeff" + EXAMPLE.replace("\n", "\r\n"),
        '# mine\nhttp.allow = ["a:1"] # mine too\nconfig.x = 1\n[agent]\nname = "b"',
        "# mine\nhttp = {}\nconfig = {x = 1}\nsecret_hosts = {}\n",
        '# mine\n[config."llm.tier.codegen"]\nmodel = "old"\n[agent]\n[config.other]\nx = 1\n',
    ],
    ids=["example", "windows", "dotted", "inline", "subtables"],
)
def test_init_keeps_the_rest_of_the_file(tmp_path, text):
    (path := tmp_path / "anybao.toml").write_bytes(text.encode())
    before = load_settings(path)
    choice = Choice("openai-compat", parse_url("http://nas.lan:8080/v1"), "m")
    write_choice(path, choice, "nas.lan:8080")
    after, written = load_settings(path), path.read_bytes().decode()
    assert after.config == before.config | {"llm.tier.codegen": choice.row}
    assert after.http.allow == (*before.http.allow, "nas.lan:8080")
    assert after.secret_hosts == {"llm.key.nas.lan": ("http://nas.lan:8080",)}
    assert after.agent == before.agent
    assert written.count("#") == text.count("#")
    assert written.count("\r\n") == (written.count("\n") if "\r" in text else 0)


def test_a_well_known_provider_needs_no_binding():
    claude = Choice("anthropic", parse_url("https://api.anthropic.com"), "claude-sonnet-5")
    assert claude.row == shipped_manifest().config["llm.tier.codegen"]
    router = Choice("openai-compat", parse_url("https://openrouter.ai/api/v1"), "m")
    assert (router.ref, router.binding) == ("llm.key.openrouter", [])


def test_init_in_an_empty_folder_asks_stores_and_tests(tmp_path, provider):
    answers = f"openai-compat\nhttp://{provider.host}/codegen/v1/\nsmall\n{KEY}\n"
    assert "small answered" in succeeds(cli("init", folder=tmp_path, input=answers))
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    text = (tmp_path / "anybao.toml").read_text()
    assert KEY not in text
    assert tomllib.loads(text)["http"] == {"allow": [provider.host]}

    provider.script(status(401, "bad key"))
    again = cli("init", folder=tmp_path, input=answers.replace(KEY, ""))
    assert again.returncode == 1
    assert "anyrt secret set llm.key.127.0.0.1" in again.stderr
    assert (tmp_path / "anybao.toml").read_text() == text


def test_init_reaches_a_running_daemon(start_daemon, provider):
    daemon = start_daemon(f'http.allow = ["{provider.host}"]')
    provider.default = lambda request: say("42") if request.results else cell("6 * 7")
    options = ["--provider", "anthropic", "--base-url", f"http://{provider.host}/codegen"]
    assert "already uses" in succeeds(daemon.cli("init", *options, input=KEY))
    provider.script(say("Hello."))
    assert daemon.ask("hi")["text"] == "Hello."
    assert provider.requests[-1].headers["x-api-key"] == KEY
    report = succeeds(daemon.cli("doctor"))
    checks = ["config", "ports", "store", "jail", "import", "model", "search"]
    assert verdicts(report) == dict.fromkeys(checks, "ok")


def test_init_says_when_the_daemon_must_restart(start_daemon, provider):
    options = ["--provider", "local", "--base-url", f"http://{provider.host}/codegen/v1"]
    assert "restart" in succeeds(start_daemon().cli("init", *options, "--model", "m"))
    assert "authorization" not in provider.requests[0].headers


def verdicts(report):
    return {line.split()[1]: line.split()[0] for line in report.splitlines() if line[0] != " "}


def test_doctor_names_a_taken_port_and_a_missing_key_and_creates_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        write_settings(tmp_path, f"agent.control_port = {taken.getsockname()[1]}")
        done = cli("doctor", folder=tmp_path)
    assert done.returncode == 1
    failed = {name for name, verdict in verdicts(done.stdout).items() if verdict != "ok"}
    assert failed == {"ports", "model"}
    assert "agent.control_port" in done.stdout
    assert "anyrt init" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["anybao.toml"]


@pytest.mark.parametrize(
    ("toml", "cause"),
    [("adr = 1", "did you mean addr"), ('http.allow = ["localhost"]', "needs a port")],
)
def test_doctor_names_a_bad_setting(tmp_path, toml, cause):
    write_settings(tmp_path, toml)
    done = cli("doctor", folder=tmp_path)
    assert (done.returncode, verdicts(done.stdout)["config"]) == (1, "FAIL")
    assert cause in done.stdout


def test_doctor_names_a_damaged_store(tmp_path):
    write_settings(tmp_path)
    (tmp_path / ".anyrt").mkdir()
    (tmp_path / ".anyrt/store.db").write_text("not a database" * 100)
    found = verdicts(cli("doctor", folder=tmp_path).stdout)
    assert (found["store"], found["model"]) == ("FAIL", "skip")
