"""Markdown as HTML that a page may insert as it is: no raw HTML, no images, no odd links."""

import asyncio
import html
import re
from functools import lru_cache
from typing import TYPE_CHECKING

from anyrt.api.http import ApiError
from anyrt.chat.markdown import parse, parser
from anyrt.client.replies import Rendered
from anyrt.client.requests import MarkdownBody

if TYPE_CHECKING:
    from markdown_it.token import Token

MAX_CHARS = 200_000
_CACHED_CHARS = 8192
_TARGET_CHARS_PER_CHAR = 12  # of the text; percent-encoding makes at most so many of one
_FOLLOWABLE = re.compile(r"https?://|mailto:", re.IGNORECASE)


async def render_texts(body: MarkdownBody) -> Rendered:
    if sum(map(len, body.texts)) > MAX_CHARS:
        raise ApiError(413, f"the texts are over the limit of {MAX_CHARS:,} characters")
    return Rendered(html=await asyncio.to_thread(lambda: list(map(render, body.texts))))


def render(text: str) -> str:
    return _render_cached(text) if len(text) <= _CACHED_CHARS else _render(text)


def _render(text: str) -> str:
    if (blocks := parse(text)) is None:
        return f"<pre>{html.escape(text)}</pre>\n"
    room = _TARGET_CHARS_PER_CHAR * len(text)
    for block in blocks:
        # The console's policy forbids style attributes, which is how a table's cells are aligned.
        if style := block.attrs.pop("style", None):
            block.attrs["class"] = str(style).removeprefix("text-align:")
        if block.children:
            room = _sanitize(block.children, room)
    rendered: str = parser().renderer.render(blocks, parser().options, {})
    return rendered


_render_cached = lru_cache(maxsize=256)(_render)


def _sanitize(inline: "list[Token]", room: int) -> int:
    """An image becomes a label, and a link that no browser should follow a span.

    One long reference can be used thousands of times, so targets are shown only while they fit
    in `room` characters. Returns what is left of those.
    """
    link_tag = "a"
    for token in inline:
        target = str(token.attrs.get("src", token.attrs.get("href", "")))
        if (room := room - len(target)) < 0:
            target = ""
        if token.type == "image":
            token.type = "text"
            is_attached = target.startswith("any://f/")  # a client shows it below the text
            token.content = token.content if is_attached else f"[image: {token.content or target}]"
        elif token.type == "link_open":
            link_tag = token.tag = "a" if _FOLLOWABLE.match(target) else "span"
            followed = {"href": target, "target": "_blank", "rel": "noopener noreferrer"}
            token.attrs = {"title": target, **(followed if link_tag == "a" else {})}
        elif token.type == "link_close":
            token.tag = link_tag
    return room
