"""`anyrt mcp add`, `import`, `list`, `remove` and `test`, and what `anyrt doctor` says."""

import json
import sys
import tomllib

import pytest

from anyrt.cli.mcp_entries import imported
from anyrt.effects.mcp.keys import written_out
from anyrt.protocol.errors import AnyrtError
from anyrt.settings.load import parse_settings
from anyrt.settings.mcp import McpServer
from tests.mcp.support import KEY, UNRULY, toml_of
from tests.support.daemon import cli, write_settings

EDITOR_FILE = """{
  // As VS Code keeps it.
  "servers": {
    "My Tracker": %s,
    "docs": {"type": "http", "url": "https://example.com/mcp",
             "headers": {"Authorization": "Bearer ${input:token}"}},
    "old": {"type": "sse", "url": "https://example.com/sse"},
  },
}"""


def test_import_test_and_remove(tmp_path):
    settings = tmp_path / "anybao.toml"
    settings.write_bytes(b"# Mine.\r\n[agent]\r\nname = 'ada'\r\n")
    tracker = json.dumps(UNRULY | {"env": {"TOKEN": KEY, "REGION": "eu"}})
    (tmp_path / "mcp.json").write_text(EDITOR_FILE % tracker, encoding="utf-8-sig", newline="\r\n")
    done = cli("mcp", "import", "mcp.json", folder=tmp_path)
    assert "first run `anyrt secret set mcp.key.docs`" in done.stdout
    assert "skipped old: it uses the old SSE transport" in done.stderr
    text = settings.read_bytes().decode()
    assert text.startswith("# Mine.\r\n")
    assert tomllib.loads(text)["mcp"]["servers"] == {
        "my-tracker": UNRULY
        | {"env": {"TOKEN": {"ref": "mcp.key.my-tracker.TOKEN"}, "REGION": "eu"}},
        "docs": {"url": "https://example.com/mcp", "api_key_ref": "mcp.key.docs"},
    }
    called = cli("mcp", "test", "my-tracker", "env", folder=tmp_path)
    assert json.loads(called.stdout)["structuredContent"]["TOKEN"] == "[secret]"
    assert cli("mcp", "remove", "my-tracker", folder=tmp_path).returncode == 0
    listed = json.loads(cli("mcp", "list", "--json", folder=tmp_path).stdout)
    assert [row["id"] for row in listed] == ["docs"]
    secrets = json.loads(cli("secret", "list", "--json", folder=tmp_path).stdout)
    assert "set" not in [row["status"] for row in secrets]


@pytest.mark.slow
def test_doctor_checks_each_server(tmp_path):
    write_settings(tmp_path, toml_of({"good": UNRULY, "bad": {"command": "no-such-command"}}))
    printed = cli("doctor", folder=tmp_path).stdout
    assert "FAIL  mcp     MCP server bad: cannot start no-such-command" in printed
    assert "ok    mcp     good answers, with 517 tools" in printed


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("GITHUB_PERSONAL_ACCESS_TOKEN", "x", True),
        ("apiKey", "x", True),
        ("DATABASE_URL", "postgresql://ada:pw@db/app", True),
        ("ANYTHING", "sk-abcdefgh12345678", True),
        ("OPENAPI_MCP_HEADERS", '{"Authorization": "Bearer ntn/1"}', True),
        ("AWS_SECRET_ACCESS_KEY", "/k3Jd/wJalrXUtnFEMI", True),
        ("SLACK_WEBHOOK_URL", "https://hooks.example.com/T0/B0", True),
        ("JIRA_PROJECT_KEY", "PLATFORM2", False),
        ("SSH_KEY", "/home/ada/.ssh/id_ed25519", False),
        ("USE_AUTH", "true", False),
        ("KEYBOARD", "us", False),
        ("MAX_TOKENS", "4096", False),
        ("PATH", "/usr/bin", False),
        ("TOKEN_FILE", "/run/token", False),
    ],
)
def test_which_variables_are_keys(name, value, is_secret):
    draft = imported("s", {"command": "x", "env": {name: value}}, {})
    assert list(draft.secrets.values()) == [value] * is_secret


@pytest.mark.parametrize(
    ("args", "key", "prefix"),
    [
        (["postgresql://ada:pw@db/app"], "postgresql://ada:pw@db/app", None),
        (["--header", "Authorization: Bearer abc"], "abc", "Authorization: Bearer "),
        (["--token=abc"], "abc", "--token="),
        (["--api-key", "abc"], "abc", None),
        (["-y", "@scope/server@1.2", "--auth", "--port", "80", "https://a.test/mcp"], None, None),
    ],
)
def test_which_arguments_are_keys(args, key, prefix):
    draft = imported("s", {"command": {"path": "x", "args": args}}, {})
    assert list(draft.secrets.values()) == [key] * bool(key)
    assert not key or draft.entry["args"][-1].get("prefix") == prefix


def test_a_key_in_the_arguments_is_given_and_not_shown_and_a_new_import_keeps_keys(tmp_path):
    dying = ["-c", "import sys; sys.exit(sys.argv[1])", f"--token={KEY}"]
    entry = {"command": sys.executable, "args": dying, "env": {"TOKEN": "${input:token}"}}
    (tmp_path / "mcp.json").write_text(json.dumps({"servers": {"a": entry}}))
    cli("mcp", "import", "mcp.json", folder=tmp_path)
    cli("secret", "set", "mcp.key.a.TOKEN", folder=tmp_path, input="typed")
    again = cli("mcp", "import", "mcp.json", "--replace", folder=tmp_path)
    assert "kept mcp.key.a.TOKEN" in again.stdout
    assert KEY not in (tmp_path / "anybao.toml").read_text()
    assert "--token=[secret]" in cli("mcp", "test", "a", folder=tmp_path).stderr


def test_a_key_that_is_written_out_is_masked_too():
    assert written_out(McpServer(url=f"https://a.test/mcp?key={KEY}&team=blue")) == {KEY}
    assert written_out(McpServer(command="x", args=("db://ada:hunter2@db/app",))) == {"hunter2"}


def test_an_editors_variables_are_filled_in():
    given = {"command": "x", "args": ["${env:A}/${B:-b}", 8], "env": {"KEY": "${A}"}}
    draft = imported("7 Up!", given, {"A": "a"})
    assert (draft.id, draft.entry["args"]) == ("server-7-up", ["a/b", "8"])
    assert draft.secrets == {"mcp.key.server-7-up.KEY": "a"}
    with pytest.raises(AnyrtError, match=r"it needs \$\{env:A\}"):
        imported("s", given, {})


@pytest.mark.parametrize(
    ("servers", "told"),
    [
        ({"Git Hub": {"command": "x"}}, "a server's id is"),
        ({"a": {}}, "mcp.servers.a: give either command or url"),
        ({"a": {"comand": "x"}}, "did you mean mcp.servers.a.command?"),
        ({"a": {"command": "x", "api_key_ref": "k"}}, "only for a server that has a url"),
        ({"a": {"url": "example.com"}}, "url must be like"),
        ({"a": {"command": "x", "env": {"PORT": 80}}}, "mcp.servers.a.env"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, servers, told):
    with pytest.raises(ValueError, match=told):
        parse_settings(toml_of(servers), tmp_path / "anybao.toml")
