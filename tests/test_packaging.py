import json
import subprocess
import sys
import zipfile
from pathlib import Path

from anyrt.spaces.repo import read_shipped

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
