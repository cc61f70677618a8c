import json

import pytest

from anyrt.agent_space.manifest import SHIPPED
from anyrt.deploy.repo import Program
from tests.support.daemon import cli, ok, write_settings

TOOL = '''"""Says hello."""
__any_tool__ = True
@span(kind="getter")
def hello():
    """Greet."""
    return "hello"
'''


def returning(value):
    return f"def main(args):\n    return {value!r}\n"


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def report(done):
    assert done.returncode == 0, done.stderr
    lines = dict(line.split(" → ") for line in done.stdout.splitlines())
    return {k: v if k == "readme" else json.loads(v) for k, v in lines.items()}


def test_a_deploy_writes_only_what_changed_and_shows_at_once(each_daemon, tmp_path):
    def deploy(*args):
        return report(each_daemon.cli("deploy", *(args or ("--source", tmp_path))))

    files = {
        "programs/one@v1.py": returning(1),
        "programs/two@v1/program.py": 'def main(args):\n    return use("one@v1").main({}) + 10\n',
        "programs/two@v1/manifest.json": '{"a": 1}',
        "programs/notes.txt": "skipped",
        "skills/tea.md": "# Tea\n- boil\n- steep\n",
        "README.md": "Mine\n",
    }
    write(tmp_path, files)
    assert deploy() == {
        "deploy": {"one@v1": "created", "two@v1": "created"},
        "skills": {"tea": "created"},
        "readme": "created",
    }
    assert each_daemon.value(program="two@v1") == 11

    write(tmp_path, {"programs/one@v1.py": returning(2)})
    expected = {
        "deploy": {"one@v1": "updated", "two@v1": "unchanged"},
        "skills": {"tea": "unchanged"},
        "readme": "unchanged",
    }
    assert deploy("--source", tmp_path, "--dry-run") == expected
    assert each_daemon.value(program="two@v1") == 11
    assert deploy() == expected
    assert each_daemon.value(program="two@v1") == 12

    (tmp_path / "programs/two@v1/manifest.json").unlink()
    assert deploy()["deploy"] == {"one@v1": "unchanged", "two@v1": "updated"}
    removed = deploy("--remove", "one@v1", "--remove", "tea")
    assert removed == {"deploy": {"one@v1": "removed"}, "skills": {"tea": "removed"}}
    assert "program not found: one@v1" in each_daemon.run(program="two@v1")["error"]["message"]


def test_one_bad_program_stops_the_whole_deploy(daemon, tmp_path):
    files = {
        "programs/good@v1.py": returning(1),
        "programs/broken@v1.py": "x = 1\ndef main(:\n",
        "programs/socket@v1.py": "import socket\n",
        "programs/mute@v1.py": TOOL.partition("\n")[2],
        "programs/keyed@v1.py": '__any_credentials__ = [{"ref": "connector.key.x", "about": {}}]',
        "programs/greet.py": returning(1),
    }
    write(tmp_path, files)
    for command in (("deploy", "--source", tmp_path), ("check", tmp_path)):
        done = daemon.cli(*command)
        assert done.returncode == 1
        for problem in ("broken@v1.py:2:", "socket@v1.py:1:", "docstring", "host", "Skipped"):
            assert problem in done.stderr
    assert daemon.run(program="good@v1")["status"] == "error"


def test_a_file_saved_on_windows_is_the_same_program(daemon, tmp_path):
    path = "programs/hello@v1.py"
    report(daemon.cli("deploy", "--source", write(tmp_path, {path: TOOL})))
    write(tmp_path, {path: b"\xef\xbb\xbf" + TOOL.replace("\n", "\r\n").encode()})
    assert report(daemon.cli("deploy", "--source", tmp_path))["deploy"] == {"hello@v1": "unchanged"}


def test_a_boot_keeps_the_users_version_until_it_is_reset(start_daemon, tmp_path):
    first = start_daemon()
    assert first.stop() == 0
    repo = write(tmp_path / "r", {"programs/ui@v1.py": returning("mine"), "skills/_soul.md": "Me."})
    changed = {"deploy": {"ui@v1": "updated"}, "skills": {"_soul": "updated"}}
    assert report(first.cli("deploy", "--source", repo, "--target", "agent")) == changed

    daemon = start_daemon(folder=first.folder)
    assert daemon.value(program="agent:ui@v1") == "mine"
    assert report(daemon.cli("deploy", "--reset", "ui@v1", "--reset", "_soul")) == changed
    assert daemon.value(program="agent:ui@v1")["ok"] is False
    everything = report(daemon.cli("deploy", "--reset"))
    assert {*everything["deploy"].values(), *everything["skills"].values()} == {"unchanged"}


def test_a_program_in_another_space_finds_its_own_siblings(daemon):
    other = ok(daemon.store.post("/v1/spaces", json={"name": "other"}))["id"]
    outer = 'def main(args):\n    return use("inner@v1").main({})\n'
    daemon.deploy({"outer@v1": outer, "inner@v1": returning("there")}, "--target", "other")
    daemon.deploy({"inner@v1": returning("here")})
    assert daemon.value(program=f"{other}:outer@v1") == "there"
    assert daemon.value(outer) == "here"


def test_a_deploy_creates_no_store(tmp_path):
    write_settings(write(tmp_path, {"programs/a@v1.py": returning(1)}))
    done = cli("deploy", folder=tmp_path)
    assert (done.returncode, "no store at" in done.stderr) == (1, True)
    assert not (tmp_path / ".anyrt").exists()


def test_the_shipped_programs_pass_their_own_checks(tmp_path):
    done = cli("check", SHIPPED, folder=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("code", "summary", "problem"),
    [
        (TOOL, "Says hello.", None),
        (
            "#!/usr/bin/env python\n\n" + TOOL.replace('"""Says', 'r"""\n  Says'),
            "Says hello.",
            None,
        ),
        (TOOL.replace("Says hello.", "x" * 81), "x" * 81, "80 characters"),
        (TOOL.replace("Says hello.", "a" + "\nb" * 12), "a", "12 lines"),
        (TOOL.replace("def hello", "def _hello"), "Says hello.", "public function"),
        ("x = 1\n'''not a docstring'''", "", None),
    ],
)
def test_tools_are_checked_as_text(code, summary, problem):
    program = Program("a@v1", SHIPPED, code)
    assert program.summary == summary
    assert [problem in found for found in program.tool_problems()] == [True] * bool(problem)


def test_check_names_a_missing_program_and_every_file_that_it_skips(tmp_path):
    specs = "nolib@v1", "llm@v1", "agent:llm@v1", "b@v1", "b", "team:x@v1"
    skipped = [
        "c@v1.py",
        "programs/b@v1/my-helper.py",
        "programs/gone@v1.manifest.json",
        "programs/more/d@v1.py",
        "readme.md",
        "skills/tea.txt",
    ]
    files = dict.fromkeys([*skipped, "programs/b@v1/program.py"], "")
    files["programs/a@v1.py"] = "".join(f"use({spec!r})\n" for spec in specs) + "nothing\n"
    done = cli("check", folder=write(tmp_path, files))
    lines = done.stderr.splitlines()
    assert [line.split()[1][:-1] for line in lines if line.startswith("Skipped")] == skipped
    assert (done.returncode, lines[6].partition(", ")[0]) == (1, "programs/a@v1.py:6: not checked")
    assert lines[7:] == [
        "Error: 4 problems",
        "programs/a@v1.py:7: name 'nothing' is not defined",
        "programs/a@v1.py:1: program not found: nolib@v1 (not in this folder); did you mean b@v1?",
        "programs/a@v1.py:2: program not found: llm@v1 (not in this folder); "
        "did you mean agent:llm@v1?",
        "programs/a@v1.py:5: program not found: b (a spec is name@v1 or alias:name@v1); "
        "did you mean b@v1?",
    ]


def test_a_program_may_be_deployed_before_or_after_one_that_it_uses(daemon, tmp_path):
    early = write(tmp_path / "a", {"programs/early@v1.py": 'use("late@v1")\n'})
    done = daemon.cli("deploy", "--source", early)
    assert (done.returncode, "early@v1.py:1: program not found: late@v1" in done.stderr) == (
        0,
        True,
    )
    late = write(tmp_path / "b", {"programs/late@v1.py": 'use("early@v1")\n'})
    assert daemon.cli("check", late).stdout == "1 program, no problems\n"
