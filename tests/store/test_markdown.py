"""Appending to a body and editing it in place."""

import pytest

from anyrt.protocol.values import decode
from anyrt.store.routes import markdown
from tests.support.wire import Table, Wire


@pytest.fixture
async def page(store, space):
    path = f"/objects/{await space.new_object('page')}/editor/editor_blocks/markdown"
    return Wire(store, space.prefix + path)


def edits(*pairs, **options):
    return {"edits": [{"oldText": old, "newText": new, **options} for old, new in pairs]}


async def test_appends_and_edits_touch_only_their_blocks(page):
    first = (await page.post("/append", {"content": "\n# Plan\ntea\n\njam\n"}))["inserted"]
    assert (await page.post("/append", {"content": " \n"}))["inserted"] == []
    changed = await page.ok("PATCH", "", edits(("tea", "jam"), ("jam", "")))
    assert changed == {"inserted": [], "updated": [], "deleted": [first[1]], "unchanged": 2}
    await page.post("/append", {"content": "jam"})
    await page.ok("PATCH", "", edits(("jam", "bread"), replaceAll=True))
    assert await page.get() == {"content": "# Plan\n\nbread\n\nbread"}


async def test_a_refused_edit_says_which_and_changes_nothing(page):
    await page.ok("PUT", "", {"content": "one aaaaa two"})
    for body, code, details in [
        (edits(("one", ""), ("six", "")), "markdown.no_match", {"editIndex": 1}),
        (edits(("aa", "")), "markdown.ambiguous_match", {"editIndex": 0, "occurrences": 2}),
        (edits(("e a", ""), ("one", "")), "markdown.overlapping_edits", {"editIndices": [0, 1]}),
        (edits(("a", "x" * 900_000), replaceAll=True), "request.too_large", None),
        (edits(("", "x")), "request.missing_field", None),
    ]:
        error = decode((await page.raw("PATCH", "", body)).body)["error"]
        assert (error["code"], error.get("details")) == (code, details)
    assert (
        await page.refused("PATCH", "", edits(("a", ""), all=True)) == "400 request.unknown_field"
    )
    too_many = {"content": "x\n\n" * markdown.MAX_BLOCKS}
    assert await page.refused("POST", "/append", too_many) == "413 request.too_large"
    assert await page.get() == {"content": "one aaaaa two"}


async def test_appends_stop_at_the_limit_of_characters(page):
    part = {"content": "x" * (markdown.MAX_CHARS // 5 + 1)}
    for _ in range(4):
        await page.post("/append", part)
    assert await page.refused("POST", "/append", part) == "413 request.too_large"


async def test_a_page_that_is_rewritten_keeps_few_tombstones(space, page):
    for _ in range(5):
        for content in ("a" + "\n\nb" * (markdown.MAX_TOMBSTONES + 1), "a"):
            await page.ok("PUT", "", {"content": content})
    blocks = Table(space, page.prefix.split("/")[5], "editor_blocks")
    assert len(await blocks.ids(includeDeleted=True)) == markdown.MAX_TOMBSTONES + 2
