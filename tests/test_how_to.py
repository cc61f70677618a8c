"""Every page of docs/how-to/ works as typed. tests/support/how_to.py says how to write one."""

from pathlib import Path

import pytest

from tests.support.how_to import Reader

PAGES = sorted((Path(__file__).parents[1] / "docs/how-to").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path):
    Reader(tmp_path).follow(page.read_text())


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\necho 1\n```\n```text\n2\n```", "the page shows"),
        ("```sh\nfalse\ntrue\n```", "line 1"),
        ("```sh fails\ntrue\n```", "line 1"),
        ("```python\nprint(1)\n```", "would not be run"),
        ("Save this:\n```python title=a.py\n```", "tell the reader"),
    ],
)
def test_a_wrong_page_fails(page, complaint, tmp_path):
    with pytest.raises(AssertionError, match=complaint):
        Reader(tmp_path).follow(page)
