"""A message's Markdown as formatted text. No I/O.

Only an http or https address becomes a link, an image becomes a link to it, and HTML stays text.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest

from markdown_it.tree import SyntaxTreeNode as Node

from anyrt.channels.text import Span, Style, Text, joined, plain, span
from anyrt.chat.markdown import parse

MAX_LINK_CHARS = 2000
MAX_TABLE_COLUMNS = 48  # of characters; a wider table would wrap on a phone

_STYLES: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_WEB = re.compile(r"https?://[^/?#\s]", re.IGNORECASE)
_LINKED_PER_CHAR = 12  # one long reference can be used thousands of times


def from_markdown(source: str) -> Text:
    if (tokens := parse(source)) is not None:
        text = joined(_blocks(Node(tokens).children, "\n\n"))
        if sum(len(each.link) for each in text) <= _LINKED_PER_CHAR * len(source):
            return text
    return (span(source),)


def quoted(spans: Iterable[Span]) -> Iterator[Span]:
    return _styled(spans, "quote")


def _blocks(nodes: Iterable[Node], gap: str, depth: int = 0) -> Iterator[Span]:
    for number, node in enumerate(nodes):
        yield span(gap if number else "")
        yield from _block(node, depth)


def _block(node: Node, depth: int) -> Iterator[Span]:
    match node.type:
        case "heading":
            yield from _styled(_inline(node), "bold")
        case "blockquote":
            yield from quoted(_blocks(node.children, "\n\n", depth))
        case "fence" | "code_block":
            language = re.match(r"[\w+#-]{0,32}", node.info.strip(), re.ASCII)
            code = span(node.content.rstrip("\n"), "pre")
            yield replace(code, language=language[0] if language else "")
        case "bullet_list" | "ordered_list":
            first = int(node.attrs.get("start", 1))
            for index, item in enumerate(node.children):
                bullet = "•" if node.type == "bullet_list" else f"{first + index}."
                yield span("\n" * bool(index) + "    " * depth + f"{bullet} ")
                yield from _blocks(item.children, "\n", depth + 1)
        case "table":
            rows = [row for part in node.children for row in part.children]
            yield from _table([[joined(_inline(cell)) for cell in row.children] for row in rows])
        case "hr":
            yield span("———")
        case _:
            yield from _inline(node)


def _inline(parent: Node) -> Iterator[Span]:
    for node in parent.children:
        if node.type in _STYLES:
            yield from _styled(_inline(node), _STYLES[node.type])
        elif node.type == "link":
            yield from _linked(joined(_inline(node)), str(node.attrs["href"]))
        elif node.type == "image":
            label = f"[image: {node.content}]" if node.content else "[image]"
            yield from _linked((span(label),), str(node.attrs["src"]))
        elif node.type == "code_inline":
            yield span(node.content, "code")
        elif node.type in ("softbreak", "hardbreak"):
            yield span("\n")
        else:
            yield from _inline(node) if node.children else [span(node.content)]


def _linked(label: Text, address: str) -> Iterable[Span]:
    if _WEB.match(address) and len(address) <= MAX_LINK_CHARS:
        return [replace(each, link=address) for each in label or [span(address)]]
    email = address.removeprefix("mailto:")[:254]
    is_hidden = address.startswith("mailto:") and email != plain(label)
    return [*label, span(f" ({email})" * is_hidden)]


def _table(rows: list[list[Text]]) -> Iterator[Span]:
    """In columns if it is narrow. Else each row is a paragraph of "heading: cell" lines."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    if sum(widths) + 2 * len(widths) <= MAX_TABLE_COLUMNS or len(rows) == 1:
        lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
        yield span("\n".join("  ".join(map(str.ljust, c, widths)).rstrip() for c in lines), "pre")
        return
    for row in rows[1:]:
        yield span("\n" * (row is not rows[1]))
        for heading, cell in zip(cells[0], row, strict=False):
            if cell:
                yield span(heading and f"{heading[:MAX_TABLE_COLUMNS]}: ", "bold")
                yield from (*cell, span("\n"))


def _styled(spans: Iterable[Span], style: Style) -> Iterator[Span]:
    return (replace(each, styles=each.styles | {style}) for each in spans)
