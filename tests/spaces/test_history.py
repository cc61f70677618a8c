"""`anyrt program`, and a deploy that meets the agent's edit."""

import json

import pytest
from click.testing import CliRunner

from anyrt.cli import main
from anyrt.deploy import history
from anyrt.deploy.history import Author, Version, surplus_of_one, surplus_of_runs
from tests.support.daemon import Daemon, ok

AGENT = """
subcell("", "confine")
c, p = use("agent:any@v1"), use("agent:programs@v1")
S = c.bao_space()
def skill(name): return next(r["objectId"] for r in c.list_skills(S) if r["name"] == name)
def main(args): return {}
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon"), 'permissions.allow = ["*"]') as daemon:
        yield daemon


@pytest.fixture
def command(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*args, fails=False):
        done = CliRunner().invoke(main, [*args, "--config-file", f"{daemon.folder}/anybao.toml"])
        assert done.exit_code == fails, done.output
        return done.output

    return command


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def authors(command, name):
    versions = json.loads(command("program", "history", name, "--json"))
    return [(each["author"]["kind"], each["confinedBy"] is not None) for each in versions]


def test_a_deploy_stops_at_the_agents_edit_until_it_is_pulled(daemon, command, tmp_path):
    files = {
        "programs/news@v1/program.py": "from .feeds import N\ndef main(args): return N\n",
        "programs/news@v1/feeds.py": "N = 1\n",
    }
    write(tmp_path, files)
    command("deploy")
    daemon.value(AGENT.format('p.update_program(S, "news@v1/feeds.py", "N = 2  # \\x1b[2J\\n")'))
    write(tmp_path, {"programs/added@v1.py": "def main(args): pass\n"})

    stopped = command("deploy", fails=True)
    assert "-N = 2  # ⟨U+001B⟩[2J\n+N = 1" in stopped
    assert "anyrt program pull news@v1" in stopped
    assert "added@v1" not in command("program", "list")
    assert "-N = 1\n+N = 2" in command("program", "diff", "news@v1")

    write(tmp_path, {"programs/news@v1/feeds.py": "N = 9\n"})
    assert "Read it first" in command("program", "pull", "news@v1")
    assert (tmp_path / "programs/news@v1/feeds.py").read_text().startswith("N = 2")
    assert [each.read_text() for each in tmp_path.rglob(".*.orig")] == ["N = 9\n"]
    write(tmp_path, {"programs/news@v1/feeds.py": "N = 3\n"})
    command("deploy")
    assert daemon.value(program="news@v1") == 3
    assert authors(command, "news@v1") == [("deploy", False), ("run", True), ("deploy", False)]


def test_a_rollback_stays_confined_unless_the_person_vouches(daemon, command):
    daemon.value(AGENT.format('p.create_program(S, {"name": "a", "source": "main = len"})'))
    daemon.value(AGENT.format('p.delete_program(S, "a@v1")'))
    assert "Runs that load it are confined" in command("program", "rollback", "a@v1")
    assert daemon.value(program="a@v1", args=[1]) == 1
    assert command("program", "history", "a@v1").split()[-1] == "confined"
    command("program", "rollback", "a@v1", "1", "--trust")
    assert authors(command, "a@v1")[-1] == ("rollback", False)
    assert "those kept are 1, 2" in command("program", "diff", "a@v1", "9", fails=True)


def test_a_skills_versions_name_each_author(daemon, command, tmp_path):
    write(tmp_path, {"skills/tea.md": "# Tea\nSteep.\n"})
    command("deploy")
    page = daemon.value(AGENT.format('(c.append_markdown(S, skill("tea"), "Stir."), skill("tea"))'))
    body = f"{daemon.base}/objects/{page[1]}/editor/editor_blocks/markdown"
    ok(daemon.store.post(f"{body}/append", json={"content": "Sip."}))
    assert "-Stir." in command("deploy", fails=True)
    command("deploy", "--force")
    assert [kind for kind, _ in authors(command, "tea")] == ["deploy", "run", "person", "deploy"]
    command("program", "rollback", "tea")
    assert ok(daemon.store.get(body))["content"].endswith("Stir.\n\nSip.")
    assert authors(command, "agent:_core") == [("release", False)]
    assert "did you mean agent:_core" in command("program", "history", "_core", fails=True)
    assert "did you mean agent:llm@v1" in command("program", "history", "llm", fails=True)


def test_a_flood_of_versions_leaves_the_operators(daemon, command, tmp_path):
    write(tmp_path, {"skills/flood.md": "Mine."})
    command("deploy")
    flood = f'[c.put_markdown(S, s, str(n)) for s in [skill("flood")] for n in range({history.KEPT_EACH + 3})]'  # noqa: E501
    daemon.value(AGENT.format(flood))
    kinds = [kind for kind, _ in authors(command, "flood")]
    assert kinds == ["deploy", *["run"] * history.KEPT_EACH]


def test_runs_share_one_budget_however_many_names_they_make_up():
    def version(n, kind, size=1):
        fields = {"space": "s", "name": str(n), "number": 1, "digest": "", "size": size}
        return Version(id=str(n), at=n, author=Author(kind), **fields)

    many = [version(0, "deploy"), *(version(n, "run") for n in range(1, history.RUNS_KEPT + 3))]
    assert surplus_of_runs(many) == ["2", "1"]
    large = [version(n, "run", history.RUNS_KEPT_BYTES // 2) for n in range(3)]
    assert surplus_of_runs(large) == ["0"]
    assert "0" not in surplus_of_one(many)
