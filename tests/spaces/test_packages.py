"""Programs that are folders of modules."""

import importlib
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


LOG = {"log.py": "lines = []\n"}
NOTE = "from {}log import lines\nlines.append({!r})\n"
IMPORTS = {
    "a module runs once, when first imported": {
        "program.py": "from .log import lines\n"
        "def main(args):\n"
        "    lines.append('main')\n"
        "    from . import a\n"
        "    from .a import lines as same\n"
        "    return same",
        "a.py": NOTE.format(".", "a"),
        "b.py": NOTE.format(".", "b"),
    },
    "folders run before what is in them": {
        "program.py": "from .x.y import z\nfrom . import x\n"
        "def main(args): return [z.lines, x.y.z is z, x.NAME, z.__name__]",
        "x/__init__.py": NOTE.format("..", "x") + "NAME = __name__",
        "x/y/z.py": NOTE.format("...", "z"),
    },
    "a cycle of modules": {
        "program.py": "from . import a\ndef main(args): return a.b.saw, a.b.a is a",
        "a.py": "early = 1\nfrom . import b\nlate = 2",
        "b.py": "from . import a\nsaw = [hasattr(a, 'early'), hasattr(a, 'late')]",
    },
    "a cycle of names": {
        "program.py": "def main(args):\n    from .a import x",
        "a.py": "from .b import y\nx = 1",
        "b.py": "from .a import x\ny = 1",
    },
    "a module that failed runs again": {
        "program.py": "from .log import lines\n"
        "def main(args):\n"
        "    for _ in 'ab':\n"
        "        try:\n"
        "            from . import a\n"
        "        except ZeroDivisionError:\n"
        "            pass\n"
        "    return lines",
        "a.py": NOTE.format(".", "a") + "1 / 0",
    },
    "a star": {
        "program.py": "_b = 0\nfrom .a import *\nfrom .x import *\n"
        "def main(args): return a, _b, y.c",
        "a.py": "a, _b = 1, 2",
        "x/__init__.py": "__all__ = ['y']",
        "x/y.py": "c = 3",
    },
    "a function named as a module": {
        "program.py": "def a():\n    from . import a\n    return a.x\n"
        "def main(args): return a(), a()",
        "a.py": "x = 1",
    },
    "a module named as a library": {
        "program.py": "import json\nfrom . import json as mine\n"
        "def main(args): return json.dumps(mine.x)",
        "json.py": "x = 1",
    },
    "a dataclass with a quoted annotation": {
        "program.py": "from .a import P\ndef main(args): return repr(P(1))",
        "a.py": "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: 'int'",
    },
    "a missing module": {"program.py": "def main(args):\n    from .a import x"},
    "a module is no folder": {"program.py": "def main(args):\n    from .log.lines import x"},
    "above the folder": {"program.py": "def main(args):\n    from .. import log"},
}


@pytest.mark.parametrize("case", IMPORTS)
def test_imports_behave_as_on_cpython(run, tmp_path, monkeypatch, case):
    files = LOG | IMPORTS[case]
    name = f"cpython_{list(IMPORTS).index(case)}"
    monkeypatch.syspath_prepend(write(tmp_path / name, files).parent)
    ran = run(files, spec=f"{name}@v1")
    try:
        expected = importlib.import_module(f"{name}.program").main({})
    except ImportError as error:
        assert ran.error["type"] == type(error).__name__
    else:
        assert ran.value == json.loads(json.dumps(expected))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("from . import path", "there is no path.py"),
        ("from .program import path", "cannot import name 'path' from program.py"),
        ("from .. import llm", "cannot leave the program's folder"),
        ("from . import net", "module 'socket' cannot be imported"),
        ("from . import deep", "__globals__ is not allowed"),
    ],
)
def test_a_package_named_as_a_library_gets_only_its_own_modules_under_the_policy(
    run, line, message
):
    files = {"program.py": line, "net.py": "import socket", "deep.py": "print.__globals__"}
    assert message in run(files, spec="os@v1").error["message"]


def test_a_module_does_not_replace_the_library_module_of_its_name(run):
    files = {
        "program.py": "from . import policy as mine\nfrom email import policy\n"
        "def main(args): return repr(mine.Rule(policy.SMTP.linesep))",
        "policy.py": "from dataclasses import dataclass\n@dataclass\nclass Rule:\n    end: 'str'",
    }
    assert run(files, spec="email@v1").value == r"Rule(end='\r\n')"


def test_a_traceback_shows_a_module_whichever_spec_loaded_its_package(run, tmp_path):
    flaky = "import json\njson.first = not hasattr(json, 'first')\nassert not json.first\n"
    package(tmp_path, {"program.py": flaky + "from . import a", "a.py": "1 / 0"}, "flaky@v1")
    source = "try:\n    use('agent:flaky@v1')\nexcept AssertionError:\n    use('flaky@v1')"
    assert 'flaky@v1/a.py>", line 1' in run({"program.py": source}).error["traceback"]


def test_a_module_is_metered(run):
    files = {"program.py": "from . import spin", "spin.py": "while True: pass"}
    assert run(files, limits={"fuelPerRun": 10**7}).error["type"] == "FuelExhausted"


def test_help_lists_what_program_py_takes_from_its_modules(run):
    files = {
        "program.py": '"""Tea."""\nfrom json import dumps\nfrom .a import brew\n'
        "def main(args): return describe(use('shop@v1'))",
        "a.py": '@span(kind="getter")\ndef brew(cups):\n    """Make some."""\ndef other(): pass',
    }
    assert run(files).value == "Tea.\n\nMethods:\n  brew(cups) [getter] — Make some."


def test_check_reads_every_module(tmp_path):
    files = {
        "program.py": '"""Tea."""\n__any_tool__ = True\nfrom . import a, gone\nfrom .x.b import f',
        "a.py": "@span()\ndef brew(): use('none@v1')\nfrom .. import other",
        "x/b.py": "from ..a import *\nfrom .c import d\nf = brew",
        "x/keys.py": "__any_credentials__ = [{'ref': 'connector.key.x'}]\nundefined",
        "notes.txt": "",
    }
    package(tmp_path, files)
    (tmp_path / "programs/shop@v1/loop").symlink_to(".")
    write(tmp_path, {"programs/one@v1.py": "from . import a"})
    done = cli("check", folder=tmp_path)
    lines = done.stderr.replace("programs/shop@v1/", "").splitlines()
    starts = [
        "Skipped loop: a link to a folder is not followed",
        "Skipped notes.txt",
        "Error: 7 problems",
        "programs/one@v1.py:1: a relative import needs modules in a folder name@v1/",
        "program.py:3: there is no gone.py",
        "a.py:3: a relative import cannot leave",
        "x/b.py:2: there is no x/c.py",
        "x/keys.py:2: name 'undefined' is not defined",
        "x/keys.py: __any_credentials__ is a list",
        "a.py:2: program not found: none@v1",
    ]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


@pytest.mark.parametrize(
    ("folder", "message"),
    [
        (".", "Skipped programs/lib@v1: a program's folder needs a program.py"),
        ("programs", "Skipped programs/Manifest.toml: a repo's manifest is"),
        ("programs/shop@v1", "is one program; name the folder that it is in"),
    ],
)
def test_check_says_what_it_does_not_read(tmp_path, folder, message):
    files = ("lib@v1/__init__.py", "Manifest.toml", "shop@v1/program.py")
    write(tmp_path / "programs", dict.fromkeys(files, ""))
    assert message in cli("check", folder, folder=tmp_path).stderr


@pytest.mark.parametrize(
    ("count", "size", "message"),
    [(201, 0, "over 200 modules"), (2, 600_000, "shop@v1: over the store's limit")],
)
def test_a_package_past_a_limit_is_refused(tmp_path, count, size, message):
    files = {"program.py": ""} | {f"m{n}.py": "#" * size for n in range(count)}
    done = cli("check", folder=package(tmp_path, files))
    assert (done.returncode, message in done.stderr) == (1, True)
