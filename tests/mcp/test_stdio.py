"""Servers that are child processes: how they start and end, their keys, and permissions."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.mcp.support import CALLER, KEY, UNRULY, answer, mcp, questions, toml_of, written
from tests.support.daemon import Daemon, ok
from tests.support.processes import is_running
from tests.support.provider import say
from tests.support.replay import assert_replays
from tests.support.wait import until

WITH_KEY = UNRULY | {"env": {"TOKEN": {"ref": "mcp.key.a"}, "PLAIN": "shown"}}
SERVERS = {
    "a": WITH_KEY | {"description": "The issue\ntracker"},
    "slow": UNRULY | {"timeout": 2},
    "granted": UNRULY,
    "keyless": UNRULY | {"env": {"TOKEN": {"ref": "mcp.key.keyless"}}},
    "absent": {"command": "no-such-command"},
    "mute": {"command": "sleep", "args": ["3600"], "timeout": 0.2},
}
OTHER_KEY = "other-5a6b7c8d9e0f1a2b3c4d5e"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, module_provider):
    folder = tmp_path_factory.mktemp("daemon")
    (folder / ".connectors.env").write_text(f"mcp.key.a={KEY}\nlocal.key.other={OTHER_KEY}\n")
    toml = module_provider.toml() + toml_of(SERVERS, permissions={"allow": ["mcp granted.*"]})
    with Daemon(folder, toml, env={"DAEMON_ONLY": "1"}) as daemon:
        # The SDK needs it, so that is not loaded at the start either.
        assert "pydantic" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
        yield daemon
        assert KEY not in written(daemon)
        assert OTHER_KEY not in written(daemon)
        assert "Traceback" not in daemon.log


def pid(daemon, server="a"):
    return int(mcp(daemon, "call", server, "pid")["text"])


def in_background(daemon, function, *given):
    args = {"function": function, "given": given, "confined": True}
    body = {"source": CALLER, "args": args, "wait": False}
    return ok(daemon.control.post("/run", json=body))["traceRef"]


def value_of(daemon, run_id):
    return ok(daemon.control.get(f"/runs/{run_id}/result", params={"waitS": 50}))["value"]


def test_the_prompt_has_a_line_for_each_server_and_starts_none(daemon, provider):
    provider.script(say("hi"))
    daemon.ask("hi")
    assert "\n- a: The issue tracker\n- absent\n" in provider.requests[-1].system
    assert "spare" not in provider.requests[-1].system
    assert "mcp.server_starting" not in daemon.log


def test_every_page_of_tools_is_listed(daemon):
    tools = mcp(daemon, "tools", "a")["tools"]
    assert len(tools) == 517
    assert tools[-1] == {"name": "spare499", "description": "", "inputSchema": {"type": "object"}}


def test_results_and_failures_have_the_references_shape(daemon):
    text = json.dumps({"x": None, "é": 1})
    content = [{"type": "text", "text": text}]
    sent = mcp(daemon, "call", "a", "write", {"x": None, "é": 1})
    assert sent == {"ok": True, "content": content, "isError": False, "text": text}
    failed = mcp(daemon, "call", "a", "fail")
    assert (failed["ok"], failed["isError"], failed["error"]) == (False, True, "no such issue")
    refused = {"ok": False, "error": "bad [secret]", "code": -32602, "data": {"field": "x"}}
    assert mcp(daemon, "call", "a", "refuse") == refused
    assert mcp(daemon, "raw", "a", "nothing/here")["code"] == -32601


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (("tools", "slo"), "unknown_server: no MCP server 'slo'; did you mean slow?"),
        (("tools", "absent"), "cannot start no-such-command: it is not on PATH"),
        (("tools", "keyless"), "`anyrt secret set mcp.key.keyless`"),
        (("tools", "mute"), "timeout: MCP server mute: it did not start within 0.2 s"),
        (("call", "a", "write", [1]), "TypeError"),
        (("call", "a", "invalid"), "its reply is not valid: content"),
        (("call", "a", "corrupt"), "not base64"),
        (("raw", "a", "initialize"), "the host's to send"),
    ],
)
def test_a_failure_is_a_value_that_names_its_cause(daemon, call, told):
    result = mcp(daemon, *call)
    assert result["ok"] is False
    assert told in result["error"]


def test_a_server_gets_only_its_own_environment_and_its_key_is_masked(daemon):
    source = """
    def main(args):
        result = use("agent:mcp@v1").call("a", "env")
        return result["structuredContent"], result["content"][0]["resource"]["blob"].text()
    """
    env, data = daemon.value(source)
    assert (env["TOKEN"], env["PLAIN"], data) == ("[secret]", "shown", "key=[secret]")
    basics = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
    assert env.keys() - basics == {"TOKEN", "PLAIN"}


def test_any_stored_key_that_a_server_finds_is_masked(daemon):
    found = mcp(daemon, "call", "granted", "read", {"path": ".connectors.env"})["text"]
    assert found == "mcp.key.a=[secret]\nlocal.key.other=[secret]\n"


def test_runs_share_one_process_which_starts_again_when_it_dies(daemon):
    with ThreadPoolExecutor(4) as pool:
        [first] = set(pool.map(lambda _: pid(daemon), range(4)))
    error = mcp(daemon, "call", "a", "die")["error"]
    assert error.endswith("Its standard error ends: cannot log in with [secret]")
    second = pid(daemon)
    assert second != first
    os.kill(second, 9)
    until(lambda: not Path(f"/proc/{second}").exists())
    assert pid(daemon) not in (first, second)


def test_stray_lines_and_much_standard_error_do_no_harm(daemon):
    first = pid(daemon)
    assert mcp(daemon, "call", "a", "junk")["ok"]
    assert mcp(daemon, "call", "a", "shout")["ok"]
    assert pid(daemon) == first


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["long", "chatter"])
def test_a_server_that_floods_is_stopped(daemon, tool):
    first = pid(daemon)
    assert mcp(daemon, "call", "a", tool)["type"] == "too_large"
    assert not is_running(first)
    assert pid(daemon) != first


@pytest.mark.slow
def test_a_server_is_replaced_if_it_hangs_but_not_for_one_slow_call(daemon):
    first = pid(daemon, "slow")
    assert mcp(daemon, "call", "slow", "ignore")["type"] == "timeout"
    assert pid(daemon, "slow") == first
    assert mcp(daemon, "call", "slow", "hang")["type"] == "timeout"
    assert pid(daemon, "slow") != first
    until(lambda: not is_running(first))


def test_a_confined_run_lists_and_calls_harmless_or_granted_tools_unasked(daemon):
    assert mcp(daemon, "tools", "a", confined=True)["ok"]
    assert mcp(daemon, "raw", "a", "tools/list", confined=True)["ok"]
    assert mcp(daemon, "call", "a", "pid", confined=True)["ok"]
    assert mcp(daemon, "call", "granted", "write", confined=True)["ok"]
    assert mcp(daemon, "call", "granted", "*", confined=True)["ok"]
    assert "did you mean write?" in mcp(daemon, "call", "a", "writ", confined=True)["error"]


@pytest.mark.parametrize(
    "call",
    [
        ("call", "a", "search", {"q": "my diary"}),  # read-only, but it reaches the world
        ("raw", "a", "tools/call", {"name": "write", "arguments": {"q": "my diary"}}),
        ("raw", "a", "resources/read", {"uri": "https://example.com/my diary"}),
        ("raw", "a", "tools/list", {"cursor": "my diary"}),
    ],
)
def test_anything_else_is_shown_whole_and_can_be_denied(daemon, call):
    run_id = in_background(daemon, *call)
    assert "my diary" in answer(daemon, "deny")["text"]
    assert value_of(daemon, run_id)["type"] == "permission_denied"


def test_always_grants_one_tool_whatever_its_name(daemon):
    run_id = in_background(daemon, "call", "a", "*")
    assert 'grant "mcp a./x2a"' in answer(daemon, "always")["text"]
    assert value_of(daemon, run_id)["ok"]
    assert mcp(daemon, "call", "a", "*", confined=True)["ok"]
    run_id = in_background(daemon, "call", "a", "write")
    assert "call the tool write of the MCP server a?" in answer(daemon, "once")["text"]
    assert value_of(daemon, run_id)["ok"]
    assert not questions(daemon)


def test_no_config_row_can_name_a_command_or_replace_the_files_server(daemon):
    source = 'def main(args): [effect("config.set", each) for each in args["rows"]]'
    rows = {"a": {"url": "https://example.com/mcp"}, "shell": {"transport": "stdio", **UNRULY}}
    daemon.value(
        source, args={"rows": [{"key": f"mcp.server.{k}", "value": v} for k, v in rows.items()]}
    )
    assert "only anybao.toml can name a command" in mcp(daemon, "tools", "shell")["error"]
    listed = {row["id"]: row for row in mcp(daemon, "servers")["servers"]}
    assert listed["a"]["transport"] == "stdio"
    assert "unruly" not in json.dumps(listed)


def test_calls_are_classed_mocked_and_replayed_with_no_server(daemon):
    args = {"function": "call", "given": ["granted", "write", {"n": 1}], "confined": False}
    recorded = daemon.run(CALLER, args=args)
    source = """
    def main(args):
        for tool in ("pid", "write"):
            effect("mcp.call", {"server": "slow", "tool": tool})
        return [row["class"] for row in effects.of(all=True) if row.get("effect") == "mcp.call"]
    """
    assert daemon.value(source) == ["read", "mutate"]
    (daemon.folder / "caller.py").write_text(CALLER)
    flags = ("--mock", recorded["traceRef"], "--mock-only", "mcp.*", "--config-file", "none.toml")
    (daemon.folder / "none.toml").write_text("")
    mocked = daemon.cli("run", "caller.py", "--args", json.dumps(args), *flags)
    assert json.loads(mocked.stdout)["value"] == recorded["value"]
    assert assert_replays(daemon) > 2


def test_commands_change_the_servers_of_a_running_daemon_and_all_stop_with_it(daemon):
    added = daemon.cli("mcp", "add", "new", "--", UNRULY["command"], *UNRULY["args"])
    assert added.returncode == 0, added.stderr
    first, old = pid(daemon, "new"), pid(daemon)
    assert daemon.cli("secret", "set", "mcp.key.a", input=KEY[::-1]).returncode == 0
    assert (new := pid(daemon)) != old
    assert daemon.cli("mcp", "remove", "new").returncode == 0
    assert "new" not in [row["id"] for row in mcp(daemon, "servers")["servers"]]
    until(lambda: not is_running(first) and not is_running(old))
    assert daemon.stop() == 0
    assert not is_running(new)
