"""Packages that the operator installs and lists."""

import os
import shutil
from importlib.machinery import EXTENSION_SUFFIXES

import pytest

from anyrt.protocol import frames
from anyrt.sandbox import Sandbox
from anyrt.sandbox.library import Library
from tests.support.daemon import Daemon, cli, write_settings
from tests.support.guest import Host, main

SO = EXTENSION_SUFFIXES[0]
LISTED = ["Greeter", "native", "speedy", "client", "absent", "ns_part"]
GREETER = """
import importlib.metadata, importlib.resources, os, pathlib, pkgutil, helper
try:
    import unlisted
except ImportError:
    unlisted = None
here = pathlib.Path(__file__).parent
def facts():
    return [
        importlib.metadata.version("greeter"),
        importlib.resources.files("greeter").joinpath("data/hello.txt").read_text(),
        pkgutil.get_data("greeter", "data/hello.txt").decode(),
        open(os.path.join(os.path.dirname(__file__), "data", "hello.txt")).read(),
        [path.name for path in here.glob("data/*.txt")],
        helper.NAME,
        unlisted,
    ]
def read(path):
    with open(path) as file:
        return file.read()
def through_a_temporary_file(text):
    import tempfile
    descriptor, path = tempfile.mkstemp()
    with open(descriptor, "w") as file:
        file.write(text)
    os.chmod(path, 0o600)
    return read(path)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    site = tmp_path_factory.mktemp("python") / "site-packages"
    files = {"greeter/__init__.py": GREETER, "greeter/data/hello.txt": "hé", "../bin/greet": "x"}
    install(site, "greeter", files, requires=["helper>=1", "unlisted; extra == 'more'"])
    install(site, "helper", {"helper.py": "NAME = 'helper'"})
    install(site, "unlisted", {"unlisted.py": ""})
    install(site, "native", {"native/__init__.py": "from . import _core", f"native/_core{SO}": ""})
    optional = "try:\n    from ._fast import KIND\nexcept ImportError:\n    KIND = 'pure'"
    install(site, "speedy", {"speedy/__init__.py": optional, f"speedy/_fast{SO}": ""})
    client = "import requests\nfrom requests.exceptions import HTTPError\nget = requests.get"
    install(site, "client", {"client.py": client}, requires=["requests"])
    install(site, "ns_part", {"ns/part/__init__.py": "NAME = 'part'"})
    (site / "greeter" / "stray.txt").write_text("not in its record")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield site


@pytest.fixture(scope="module")
async def sandbox(site):
    async with Sandbox(packages=LISTED) as sandbox:
        yield sandbox


@pytest.fixture
async def host(sandbox):
    return Host(sandbox)


@pytest.mark.parametrize("first", ["", "import pathlib"])
async def test_a_package_finds_its_data_its_version_and_its_dependencies(host, first):
    facts = await host.value(main(f"{first}\nimport greeter\nreturn greeter.facts()"))
    assert facts == ["1.0", "hé", "hé", "hé", ["hello.txt"], "helper", None]


async def test_a_package_has_temporary_files(host):
    assert (
        await host.value(main("import greeter\nreturn greeter.through_a_temporary_file('a')"))
        == "a"
    )


async def test_optional_c_and_namespace_packages(host):
    source = main("import speedy, ns.part\nreturn speedy.KIND, ns.part.NAME")
    assert await host.value(source) == ["pure", "part"]


async def test_a_package_gets_the_programs_requests(host):
    host.effects["http.get"] = {"status": 200, "body": "ok"}
    source = main("import client\nreturn client.get('https://example.com/').text")
    assert await host.value(source) == "ok"


async def test_a_program_named_like_a_package_does_not_hide_it(host):
    host.programs["helper@v1"] = "NAME = 'program'"
    source = main("own = use('helper@v1')\nimport helper\nreturn own.NAME, helper.NAME")
    assert await host.value(source) == ["program", "helper"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("absent", "it is not installed. The operator can install"),
        ("unlisted", 'it is installed, but "unlisted" is not among [programs] packages'),
        ("native", "it needs native._core, which is written in C"),
    ],
)
async def test_a_run_and_a_check_say_why_an_import_fails(host, sandbox, name, text):
    error = await host.error(main(f"import {name}"))
    assert error["type"] == "ImportError"
    assert text in error["message"]
    checked = await sandbox.check(f"import greeter\nimport {name}", "a@v1.py")
    assert checked.problems == [(2, error["message"])]


async def test_nothing_outside_the_package_is_given(host, site):
    inside = ["unlisted.py", "greeter/stray.txt", "../bin/greet", "greeter/../unlisted.py"]
    source = main("import greeter\ngreeter.read(args['path'])")
    for path in [*(f"/packages/{each}" for each in inside), str(site / "helper.py")]:
        assert (await host.error(source, {"path": path}))["type"] == "FileNotFoundError"
    library = Library(LISTED)
    for path in [*inside, str(site / "helper.py")]:
        assert await library.answer(frames.FILE, path.encode()) == b""
    assert await library.answer(frames.LIBRARY, b"unlisted") == b""


def test_doctor_and_check_go_by_the_list(site, tmp_path):
    write_settings(tmp_path, f"[programs]\npackages = {LISTED}\n")
    (tmp_path / "programs").mkdir()
    (tmp_path / "programs" / "a@v1.py").write_text('"""A."""\nimport greeter\nimport unlisted\n')
    env = os.environ | {"PYTHONPATH": str(site)}
    checked = cli("check", folder=tmp_path, env=env)
    assert "1 problem\n" in checked.stderr
    assert "a@v1.py:3: module 'unlisted'" in checked.stderr
    report = cli("doctor", folder=tmp_path, env=env).stdout
    assert "native: module 'native' cannot be imported: it needs native._core" in report
    assert "absent is not installed" in report
    assert "reeter" not in report.replace(str(tmp_path), "")


def test_a_replay_under_another_version_says_so(tmp_path, install):
    site = tmp_path / "site-packages"
    env = os.environ | {"PYTHONPATH": str(site)}

    def upgrade(version, rate):
        shutil.rmtree(site, ignore_errors=True)
        install(site, "rates", {"rates.py": f"RATE = {rate}"}, version=version)

    def replayed():
        return cli("replay", first["traceRef"], folder=tmp_path, env=env)

    source = main("import rates\nreturn rates.RATE")
    upgrade("1.0", 7)
    with Daemon(tmp_path, '[programs]\npackages = ["rates"]\n', env=env) as daemon:
        first = daemon.run(source)
        upgrade("2.0", 19)
        assert (first["value"], daemon.value(source)) == (7, 19)
    assert "(recorded with rates 1.0; this is rates 2.0)" in replayed().stdout
    upgrade("1.1", 7)
    alike = replayed()
    assert alike.returncode == 0
    assert "recorded with rates 1.0; this is rates 1.1" in alike.stderr
    shutil.rmtree(site)
    assert "recorded with rates 1.0, which cannot be imported" in replayed().stdout
