import ast
import json
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from anyrt.deploy.repo import read_shipped

ROOT = Path(__file__).parents[1]
SERVE = """
import asyncio, json, anyrt
from anyrt.daemon.serve import open_daemon
from anyrt.runs import RunRequest
from anyrt.settings.load import load_settings

async def main():
    settings = load_settings(flags={"agent.control_port": 0, "store.port": 0})
    async with open_daemon(settings) as daemon:
        run = daemon.runner.start(RunRequest(program="agent:ui@v1", args={}, origin="api"))
        print(json.dumps([anyrt.__file__, (await run.result()).status]))
asyncio.run(main())
"""


def test_a_wheel_serves_outside_the_checkout_with_its_programs(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
        names = set(wheel.namelist())
    assert {f"anyrt/shipped/skills/{name}.md" for name in read_shipped().skills} <= names
    assert "anyrt/console/static/app.js" in names

    printed = subprocess.check_output([sys.executable, "-c", SERVE], cwd=tmp_path, text=True)
    (result,) = [line for line in printed.splitlines() if line.startswith('["')]
    assert json.loads(result) == [str(tmp_path / "anyrt/__init__.py"), "ok"]


def test_every_package_is_pinned_by_name_and_version_only():
    lines = (ROOT / "constraints.txt").read_text().splitlines()[1:]
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}

    seen, waiting = set(), [("anyrt", "dev")]
    while waiting:
        name, extra = waiting.pop()
        for needed in map(Requirement, metadata.requires(name) or ()):
            if needed.marker and not needed.marker.evaluate({"extra": extra}):
                continue
            if needed.name != "anyrt":
                assert pins.get(canonicalize_name(needed.name)) == metadata.version(needed.name), (
                    f"{needed.name}: run scripts/pin"
                )
            found = {(needed.name, each) for each in ("", *needed.extras)} - seen
            seen |= found
            waiting += found
    assert ("uvicorn", "") in seen


def test_a_wheel_asks_for_ranges():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    assert [needed for group in groups for needed in group if "==" in needed.split(";")[0]] == []


def test_no_private_part_of_a_library_is_imported():
    imported = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for path in (ROOT / "anyrt").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    assert "uvicorn" in imported
    # uvicorn exports four names, and documents none of its submodules.
    private = re.compile(r"(?!anyrt\.).*\._(?!_)|uvicorn\.")
    assert sorted(filter(private.match, imported)) == []
