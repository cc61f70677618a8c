"""Programs that are folders of modules."""

import json

import pytest

from tests.spaces.test_deploy import report, write
from tests.support.daemon import cli

SHOP = {
    "program.py": '''"""Sells tea."""
from typing import TYPE_CHECKING
from . import prices
from .text.lines import line

if TYPE_CHECKING:
    from .unused import Never

CURRENCY = "EUR"

def main(args):
    if args.get("fail"):
        from .text import broken
    return line("tea", prices.of("tea"))
''',
    "prices.py": "def of(item):\n    return 3\n",
    "text/lines.py": """from .. import prices, program

def line(item, price):
    return f"{item}: {price} {program.CURRENCY}"
""",
    "text/broken.py": "x = 1\nraise ValueError('spilt')\n",
    "unused.py": "Never = 'a text that no run reads'\n",
}


def package(folder, files, spec="shop@v1"):
    write(folder / "programs" / spec, files)
    return folder


@pytest.fixture
def run(anyrt, tmp_path):
    anyrt.programs = tmp_path / "programs"

    def run(files, args=None, spec="shop@v1", **options):
        package(tmp_path, files, spec)
        return anyrt.run(spec, args, **options)

    return run


def test_only_what_is_imported_is_recorded_and_the_trace_alone_replays(run, anyrt, tmp_path):
    ran = run(SHOP)
    assert ran.value == "tea: 3 EUR"
    files = [call.get("file") for call in ran.calls("module.resolve")]
    assert files == [None, "prices.py", "text/lines.py"]
    assert "no run reads" not in json.dumps(ran.records)

    moved = tmp_path / "elsewhere" / ran.trace.path.name
    write(moved.parent, {moved.name: ran.trace.path.read_bytes()})
    package(tmp_path, {"prices.py": "def of(item):\n    return 4\n"})
    again = anyrt.replay(moved)
    assert (again.value, again.result.fuel_used) == ("tea: 3 EUR", ran.result.fuel_used)


def test_a_traceback_names_the_module_and_shows_its_line(run):
    traceback = run(SHOP, {"fail": True}).error["traceback"]
    assert 'File "<shop@v1/text/broken.py>", line 2' in traceback
    assert "raise ValueError('spilt')" in traceback
    assert "from .text import broken" in traceback


def test_a_package_is_deployed_and_updated_as_one(each_daemon, tmp_path):
    def deploy():
        return report(each_daemon.cli("deploy", "--source", tmp_path))["deploy"]["shop@v1"]

    folder = package(tmp_path, SHOP) / "programs/shop@v1"
    assert deploy() == "created"
    assert each_daemon.value(program="shop@v1") == "tea: 3 EUR"
    windows = b"\xef\xbb\xbf" + SHOP["prices.py"].replace("\n", "\r\n").encode()
    write(folder, {"prices.py": windows, "__pycache__/a.py": "(", ".a.py": "(", ".git/a.py": "("})
    assert deploy() == "unchanged"
    write(folder, {"prices.py": "def of(item):\n    return 4\n"})
    assert deploy() == "updated"
    assert each_daemon.value(program="shop@v1") == "tea: 4 EUR"

    write(tmp_path, {"programs/shop@v1.py": "def main(args):\n    return 'one file'\n"})
    assert deploy() == "updated"
    resolved = each_daemon.value(
        'def main(args):\n    return effect("module.resolve", {"spec": "shop@v1"})'
    )
    assert "files" not in resolved


@pytest.mark.parametrize("name", ["shop@v1", "programs/shop@v1/", "programs/shop@v1/program.py"])
def test_run_takes_a_package_by_spec_folder_or_file(tmp_path, name):
    done = cli("run", name, folder=package(tmp_path, SHOP))
    assert json.loads(done.stdout)["value"] == "tea: 3 EUR"
