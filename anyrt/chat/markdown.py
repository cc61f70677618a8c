"""How the Markdown of a message is read, wherever it is shown. Raw HTML is text."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock
    from markdown_it.token import Token


class _TooManyTokens(Exception):
    """A wide table's short rows are padded with cells, so a small text can give a huge tree."""


def parse(text: str) -> "list[Token] | None":
    """None if it would be too large, and is to be shown as it was written."""
    try:
        blocks = parser().parse(text)
        _check_growth(text, blocks)
    except _TooManyTokens:
        return None
    return blocks


def _check_growth(text: str, blocks: "list[Token]") -> None:
    if len(blocks) > 4 * len(text) + 1000:
        raise _TooManyTokens


def _before_block(state: "StateBlock", start: int, end: int, silent: bool) -> bool:
    _check_growth(state.src, state.tokens)
    return False


@cache
def parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    options = {"html": False, "breaks": True, "linkify": True, "maxNesting": 20}
    markdown = MarkdownIt("js-default", options)
    markdown.block.ruler.before("table", "growth", _before_block)
    assert markdown.linkify
    markdown.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # main.py is not a host
    return markdown
