"""The architecture page names files and packages that exist."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/architecture.md").read_text()


def test_every_path_exists():
    paths = re.findall(r"`([\w@.]+/[\w@./]*)`", PAGE)
    assert len(paths) > 50
    assert [p for p in paths if not ((ROOT / "anyrt" / p).exists() or (ROOT / p).exists())] == []


def test_the_table_of_packages_is_the_order_that_is_enforced():
    table = PAGE.partition("## Packages")[2].partition("\n## ")[0]
    shown = [set(re.findall(r"\w+", row)) for row in re.findall(r"^\| (`.*?) \|", table, re.M)]
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    assert shown == [set(re.findall(r"\w+", row)) for row in contracts["contracts"][0]["layers"]]
