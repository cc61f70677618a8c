"""The manual's examples work as typed. A block marked `title=sketch` needs an outside service."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from anyrt.settings.load import load_settings
from tests.support.daemon import ANYRT

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
HOW_TO = sorted(ROOT.glob("docs/how-to/*.md"))  # test_how_to.py runs their examples


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(language, *pages):
    return [
        pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")
        for page in [ROOT / name for name in pages] or PAGES
        for token in tokens(page)
        if token.type == "fence" and token.info == language
    ]


def aimed(text, daemon):
    return text.replace("http://127.0.0.1:7010", daemon.control_url).replace(
        "http://127.0.0.1:7001", daemon.store_url
    )


def shell(script, daemon):
    path = {"PATH": f"{Path(ANYRT).parent}:{os.environ['PATH']}"}
    command = ["bash", "-euo", "pipefail", "-c", aimed(script, daemon)]
    done = subprocess.run(
        command, cwd=daemon.folder, env=os.environ | path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def script_of(page, *, containing=""):
    return "".join(b.values[0] for b in blocks("sh", page) if containing in b.values[0])


def test_the_readmes_call_gives_what_it_shows(daemon):
    (shown,) = blocks("json", "README.md")
    varying = {"traceRef": None, "durationMs": None}
    got = json.loads(shell(script_of("README.md", containing="curl"), daemon))
    assert got | varying == json.loads(shown.values[0]) | varying


def test_the_quickstart(daemon):
    printed = shell(script_of("docs/quickstart.md"), daemon)
    assert printed.count('"status":"ok","value":"Hello, Ada.') == 4
    assert "greeting Ada" in printed


@pytest.mark.parametrize("page", ["triggers", "agent", "api", "waiting"])
def test_shell_examples(daemon, page):
    assert shell(script_of(f"docs/{page}.md"), daemon)


@pytest.mark.parametrize(
    "source", [b for b in blocks("python") if "\ndef main(" in f"\n{b.values[0]}"]
)
def test_programs(daemon, source):
    assert daemon.run(source)["error"] is None


@pytest.mark.parametrize("source", blocks("python", "docs/api.md", "docs/architecture.md"))
def test_host_side_python(daemon, source, tmp_path):
    assert subprocess.check_output([sys.executable, "-c", aimed(source, daemon)], cwd=tmp_path)


@pytest.mark.parametrize("text", blocks("toml"))
def test_config_examples_load(text, tmp_path):
    (tmp_path / "anybao.toml").write_text(text)
    assert load_settings(tmp_path / "anybao.toml").file.parent == tmp_path


@pytest.mark.parametrize("page", PAGES + HOW_TO, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    links = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    for link in (link for link in links if link and "://" not in link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
