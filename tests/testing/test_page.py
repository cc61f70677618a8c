import re
import subprocess
import sys
from pathlib import Path


def test_the_example_project_passes(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "testing.md").read_text()
    for name, text in re.findall(r"^`(\S+)`\n\n```python.*?\n(.*?)```", page, re.M | re.S):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "5 passed" in done.stdout
