import json
import os
import pty
import select
import subprocess

import pytest

from anyrt import __version__
from anyrt.cli import COMMANDS, main
from tests.support.daemon import ANYRT, cli
from tests.support.provider import cell, half_written, hang, say, status

CONFIG = 'def main(args):\n    return effect("config.get", args)["value"]\n'


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "programs").mkdir()
    (tmp_path / "programs/add@v1.py").write_text("def main(args):\n    return args['a'] + 1\n")
    (tmp_path / "programs/read@v1.py").write_text(CONFIG)
    return tmp_path


def test_version_and_help(tmp_path):
    assert cli("--version", folder=tmp_path).stdout == f"anyrt {__version__}\n"
    assert set(COMMANDS) <= set(cli("--help", folder=tmp_path).stdout.split())
    assert all(main.get_command(None, name).help for name in COMMANDS)
    assert cli("serv", folder=tmp_path).returncode == 2
    assert "Try 'anyrt chat --help'" in cli("chat", "--bad", folder=tmp_path).stderr


def test_completion_offers_commands_and_options(tmp_path):
    assert "_ANYRT_COMPLETE" in cli("completion", "bash", folder=tmp_path).stdout
    env = {"_ANYRT_COMPLETE": "bash_complete", "COMP_WORDS": "anyrt deploy --dr", "COMP_CWORD": "2"}
    assert cli(folder=tmp_path, env=env).stdout == "plain,--dry-run\n"


def test_run_needs_no_daemon_and_no_store(folder):
    done = cli("run", "add@v1", "--args", '{"a": 41}', folder=folder)
    envelope = json.loads(done.stdout)
    assert (done.returncode, envelope["value"], done.stderr) == (0, 42, "")
    assert (folder / "traces" / f"{envelope['traceRef']}.jsonl").exists()
    assert not (folder / ".anyrt").exists()

    failed = cli("run", "programs/add@v1.py", folder=folder)
    assert (failed.returncode, json.loads(failed.stdout)["error"]["type"]) == (1, "KeyError")


def test_a_set_up_failure_prints_no_json(folder):
    done = cli("run", "add@v1", "--args", "{a: 1}", folder=folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--args is not valid JSON" in done.stderr


def test_run_reads_config_from_a_file_and_reaches_shipped_programs(folder):
    (folder / "c.json").write_bytes(b'\xef\xbb\xbf{"greeting": "hi"}')
    args = ("--args", '{"key": "greeting"}', "--config", "c.json")
    assert json.loads(cli("run", "read@v1", *args, folder=folder).stdout)["value"] == "hi"
    assert json.loads(cli("run", "agent:ui@v1", folder=folder).stdout)["value"]["ok"] is False


def test_run_from_a_space_uses_its_programs_and_its_store(daemon):
    count = 'def main(args):\n    return len(use("agent:any@v1").list_spaces())\n'
    daemon.deploy({"count@v1": count})
    done = daemon.cli("run", "count@v1", "--from-space", "bao")
    assert json.loads(done.stdout)["value"] == daemon.value(program="count@v1")
    assert "no space" in daemon.cli("run", "count@v1", "--from-space", "absent").stderr


def test_chat_prints_only_the_answer_and_fails_with_the_run(daemon, provider):
    provider.script(cell("1", text="Thinking."), say("It is \x1b[31m**4**."), status(400))
    done = daemon.cli("chat", "what is", "2+2?")
    assert (done.returncode, done.stdout) == (0, "It is \\x1b[31m**4**.\n")
    assert "Thinking." in done.stderr
    assert daemon.cli("chat", input="piped").returncode == 1


def test_a_conversation_on_a_terminal(daemon, provider):
    def expect(text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([terminal], [], [], 60)[0], f"no {text!r} in {seen!r}"
            seen += os.read(terminal, 65536)
        return seen

    bar = 'use("agent:progress@v1").start(baoSpaceConfig, "j", "Copying", total=8, current=3)'
    provider.script(say("**Bold** answer."), cell(bar), hang(), half_written(say("Slowly " * 99)))
    terminal, line = pty.openpty()
    chat = subprocess.Popen(
        ["setsid", "--ctty", ANYRT, "chat"],
        cwd=daemon.folder,
        env={"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), line),
    )
    os.close(line)
    expect("›")
    os.write(terminal, b"hello\r")
    assert b"\x1b[1mBold\x1b[0m answer." in expect("answer.")
    expect("\x1b[?2004h")
    os.write(terminal, b"copy\r")
    expect("3/8")
    provider.wait(3)
    os.write(terminal, b"\x03")
    expect("wrapping up")
    os.write(terminal, b"\x03")
    expect("Stopped.")
    expect("\x1b[?2004h")
    os.write(terminal, b"write\r")
    expect("Slowly Slowly")
    os.write(terminal, b"\x03")
    expect("Stopped.")
    expect("\x1b[?2004h")
    os.write(terminal, b"\x04")
    assert chat.wait(60) == 0
    os.close(terminal)
