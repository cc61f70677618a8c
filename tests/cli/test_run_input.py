"""`anyrt run` has the config and the keys that the daemon would give, and drops no option."""

import json
import os
import subprocess

import pytest

from tests.support.daemon import ANYRT, cli
from tests.support.provider import say

KEY = "sk-test-0aa7731c"
ASK = """
def main(args):
    llm = use("agent:llm@v1")
    return llm.text_of(llm.chat([{"role": "user", "parts": [{"type": "text", "text": "Hi"}]}]))
"""
READ = 'def main(args):\n    return [effect("config.get", {"key": k})["value"] for k in args]\n'


def value(folder, source, *args):
    (folder / "p@v1.py").write_text(source)
    done = cli("run", "p@v1.py", *args, folder=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["value"]


def test_run_uses_the_model_and_key_of_init_and_then_the_newest_config(tmp_path, provider):
    url = f"http://{provider.host}/codegen/v1"
    options = "--provider", "openai-compat", "--base-url", url, "--model", "small"
    assert cli("init", *options, folder=tmp_path, input=KEY).returncode == 0
    provider.script(say("Hello."))
    assert value(tmp_path, ASK) == "Hello."
    assert provider.requests[-1].headers["authorization"] == f"Bearer {KEY}"

    settings = tmp_path / "anybao.toml"
    settings.write_text(settings.read_text() + "tone = 'file'\nmood = 'file'\n")
    assert cli("config", "set", "tone", "set", folder=tmp_path).returncode == 0
    assert value(tmp_path, READ, "--args", '\ufeff["tone", "mood"]') == ["set", "file"]
    settings.write_text(settings.read_text().replace("'file'", "'edited'"))
    assert value(tmp_path, READ, "--args", '["tone"]') == ["edited"]


@pytest.mark.parametrize(
    ("args", "says"),
    [
        ("run a@v1 --from-space bao --programs .", "--programs and --from-space"),
        ("run a@v1 --from-space bao --space Work", "--space and --from-space"),
        ("run a@v1 --config c.json", 'set the key "llm.tier.judge"'),
        ("serve --addr http://127.0.0.1:1 --store-port 5 --config absent", "--store-port is for"),
        ("run a@v1 --config twice.json", 'the key "a" twice'),
        ("deploy --source . --source ..", "give it once"),
        ("chat send s c hi --space Work", "leave --space out"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tmp_path, args, says):
    (tmp_path / "c.json").write_text('{"llm.tier.judge.model": "m"}')
    (tmp_path / "twice.json").write_text('{"a": 1, "a": 2}')
    assert says in cli(*args.split(), folder=tmp_path).stderr


def test_run_prunes_its_own_folder_and_names_a_pattern_that_matched_nothing(tmp_path):
    value(tmp_path, "def main(args): return 1")
    (old,) = tmp_path.glob("traces/*.jsonl")
    for path in tmp_path.glob("traces/**/*"):
        os.utime(path, (0, 0))
    done = cli("run", "p@v1.py", "--mock", old.stem, "--mock-only", "htp.*", folder=tmp_path)
    assert "htp.* matched no effect" in done.stderr
    assert [path.stem for path in tmp_path.glob("traces/*.jsonl")] == [
        json.loads(done.stdout)["traceRef"]
    ]


@pytest.mark.parametrize("closed", ["<&-", ">&- 2>&-"])
def test_a_command_works_with_a_standard_stream_closed(tmp_path, closed):
    (tmp_path / "size@v1.py").write_text("main = len")
    command = ["sh", "-c", f'"$0" run size@v1.py {closed}', ANYRT]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0
