"""A slip at the command line gets a message that names it, and changes nothing."""

import pytest

from anyrt.agent_space.config import AgentConfig
from anyrt.daemon.model_choice import Choice, write_choice
from anyrt.effects.http.url import parse_url
from anyrt.protocol.errors import AnyrtError
from anyrt.settings.data_folder import DataFolder
from anyrt.settings.load import load_settings
from tests.support.daemon import cli, ok, write_settings

PROGRAM = "def main(args):\n    return 1\n"


def refusal(done):
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_folder_that_cannot_be_used_is_named(tmp_path):
    write_settings(tmp_path, 'paths.traces = "anybao.toml"')
    assert "change it or paths.traces" in refusal(cli("serve", folder=tmp_path))
    write_settings(tmp_path)
    (tmp_path / ".anyrt/lock").mkdir(parents=True)
    assert f"cannot use {tmp_path}/.anyrt/lock" in refusal(cli("serve", folder=tmp_path))


def test_a_damaged_token_file_is_named(tmp_path):
    (tmp_path / "token").write_bytes(b"\xff")
    with pytest.raises(AnyrtError, match="token is empty or damaged"):
        DataFolder(tmp_path).token()


def test_doctor_with_a_token_examines_that_daemon(daemon, tmp_path):
    write_settings(tmp_path, f"agent.control_port = {daemon.control_url.rpartition(':')[2]}")
    token = DataFolder(daemon.folder / ".anyrt").token()
    report = cli("doctor", folder=tmp_path, env={"ANYRT_TOKEN": token}).stdout
    assert f"the daemon answers at {daemon.control_url}" in report
    assert daemon.space in report


def test_a_shared_folder_is_not_made_private(tmp_path):
    tmp_path.chmod(0o1777)
    with pytest.raises(AnyrtError, match="a folder of its own"):
        DataFolder(tmp_path).create()
    assert tmp_path.stat().st_mode & 0o777 == 0o777


def test_text_that_cannot_be_sent_is_refused(daemon):
    assert "not UTF-8" in refusal(daemon.cli("config", "set", "a", "\udcff"))
    assert "ANYRT_TOKEN" in refusal(daemon.cli("status", env={"ANYRT_TOKEN": "a…"}))


def test_a_token_does_not_silently_win_over_addr(daemon):
    done = daemon.cli("config", "list", "--addr", daemon.store_url, env={"ANYRT_TOKEN": "t"})
    assert "give one" in refusal(done)


def test_a_command_that_only_reads_makes_no_space(daemon):
    for command in (("config", "list"), ("secret", "list"), ("deploy", "--reset", "--dry-run")):
        assert "no space typo" in refusal(daemon.cli(*command, "--space", "typo"))
    assert "typo" not in [row["name"] for row in ok(daemon.store.get("/v1/spaces"))["spaces"]]
    done = daemon.cli("config", "set", "a", "two\nlines", "--space", "new")
    assert (done.stdout, "being made" in done.stderr) == ('a = "two\\nlines"\n', True)


@pytest.mark.parametrize(
    "values",
    [
        {"llm.tier.codegen.model": "m"},
        {"llm.tier": {"codegen": {}}},
        {"llm": {"tier": {"codegen": {}}}},
    ],
)
def test_a_tier_under_another_key_is_refused(values):
    AgentConfig(None).check({"llm": {"mine": 1}, "search": "x", "llm.tier.judge": {}})
    with pytest.raises(AnyrtError, match=r'set the key "llm\.tier\.codegen"'):
        AgentConfig(None).check(values)


@pytest.mark.parametrize(
    "text",
    [
        '[config]\nllm.tier.codegen = {model = "old"}\n',
        '[config.llm.tier.codegen]\nmodel = "old"\ntimeout = 1\n',
        '[config.llm.tier.vision]\nmodel = "a"\n[agent]\n[config.llm.tier.codegen]\nmodel = "b"\n',
    ],
)
def test_init_replaces_a_tier_written_without_quotes(tmp_path, text):
    (path := tmp_path / "anybao.toml").write_text(text)
    choice = Choice("local", parse_url("http://127.0.0.1:1/v1"), "new")
    write_choice(path, choice, None)
    assert load_settings(path).config["llm.tier.codegen"] == choice.row


@pytest.mark.parametrize("spec", ["ui@v1", "ui", "agent:ui", "agent:ui@1", "agent:ui@v2"])
def test_a_program_of_an_overlay_is_suggested(daemon, spec):
    error = daemon.run(f"def main(args): use({spec!r})")["error"]
    assert error["message"].endswith("did you mean agent:ui@v1?")


def test_a_deploy_names_what_it_skips_or_cannot_store(daemon, tmp_path):
    def deploy(name, text):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return daemon.cli("deploy", "--source", tmp_path)

    assert deploy("programs/a@v1.py", PROGRAM).returncode == 0
    assert "Skipped" in deploy("skills/tea/SKILL.md", "Boil.").stderr
    assert "a@v1: an integer" in refusal(
        deploy("programs/a@v1.manifest.json", '{"n": 9007199254740993}')
    )
    declared = '__any_credentials__ = [{"ref": "a.b", "about": {"hosts": ["*.example.com"]}}]'
    assert "is not a host" in refusal(deploy("programs/b@v1.py", declared))
    assert "tea.md holds a NUL" in refusal(deploy("skills/tea.md", "B\0o\0"))
