"""Markdown as HTML that a page may insert as it is: no raw HTML, no images, no odd links."""

import asyncio
import re
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt.api.http import ApiError, json_reply, read_json

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_CHARS = 200_000
_CACHED_CHARS = 8192
_FOLLOWABLE = re.compile(r"https?://|mailto:", re.IGNORECASE)


class MarkdownBody(Struct):
    texts: Annotated[list[str], Meta(max_length=1000)]


def routes() -> list[Route]:
    async def markdown(request: Request) -> Response:
        texts = (await read_json(request, MarkdownBody)).texts
        if sum(map(len, texts)) > MAX_CHARS:
            raise ApiError(413, f"the texts are over the limit of {MAX_CHARS:,} characters")
        return json_reply({"html": await asyncio.to_thread(lambda: list(map(render, texts)))})

    return [Route("/markdown", markdown, methods=["POST"])]


def render(text: str) -> str:
    return _remembered(text) if len(text) <= _CACHED_CHARS else _render(text)


def _render(text: str) -> str:
    parser = _parser()
    blocks = parser.parse(text)
    for block in blocks:
        # The console's policy forbids style attributes, which is how a table's cells are aligned.
        if style := block.attrs.pop("style", None):
            block.attrs["class"] = str(style).removeprefix("text-align:")
        if block.children:
            _disarm(block.children)
    html: str = parser.renderer.render(blocks, parser.options, {})
    return html


_remembered = lru_cache(maxsize=256)(_render)


def _disarm(inline: "list[Token]") -> None:
    """An image becomes a label, and a link that no browser should follow a span."""
    link_tag = "a"
    for token in inline:
        if token.type == "image":
            token.type = "text"
            token.content = f"[image: {token.content or token.attrs['src']}]"
        elif token.type == "link_open":
            target = str(token.attrs["href"])
            link_tag = token.tag = "a" if _FOLLOWABLE.match(target) else "span"
            followed = {"href": target, "target": "_blank", "rel": "noopener noreferrer"}
            token.attrs = {"title": target, **(followed if link_tag == "a" else {})}
        elif token.type == "link_close":
            token.tag = link_tag


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    options = {"html": False, "breaks": True, "linkify": True, "maxNesting": 20}
    parser = MarkdownIt("js-default", options)
    assert parser.linkify
    parser.linkify.set({"fuzzy_link": False, "fuzzy_email": False})  # main.py is not a host
    return parser
