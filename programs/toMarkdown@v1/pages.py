"""HTML as Markdown."""

import re
from typing import Any

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

_MAX_DEPTH = 100  # markdownify recurses, so what lies deeper becomes its text
_MAX_SPAN = 200
_UNSEEN = {"title", "script", "style", "template", "noscript", "svg", "iframe", "object"}
_HIDING = re.compile(r"(?i)(^|;)\s*(display\s*:\s*none|visibility\s*:\s*hidden)")
_PARTS = {"thead", "tbody", "tfoot", "tr", "td", "th", "caption"}
_OF_LAYOUT = ["table", "h1", "h2", "h3"]  # in a cell
# For each tag, the open ones that it ends, since a page may leave out their end tags.
_ENDS = {
    **dict.fromkeys(("td", "th"), ("td", "th", "p")),
    **dict.fromkeys(("tr", "tbody", "tfoot"), ("td", "th", "p", "tr")),
    **dict.fromkeys(("dt", "dd"), ("dt", "dd", "p")),
    **dict.fromkeys(("p", "div", "table", "ul", "ol", "h1", "h2", "h3", "h4"), ("p",)),
    "li": ("li", "p"),
}


class _Page(BeautifulSoup):
    def handle_starttag(self, name: str, *rest: Any, **options: Any) -> Tag | None:
        while self.currentTag is not None and self.currentTag.name in _ENDS.get(name, ()):
            self.handle_endtag(self.currentTag.name)
        return super().handle_starttag(name, *rest, **options)


class _Converter(MarkdownConverter):
    def escape(self, text: str, parent_tags: set[str]) -> str:
        escaped: str = super().escape(text, parent_tags)  # type: ignore[misc]
        return escaped.replace("|", "\\|") if parent_tags & {"td", "th"} else escaped


def markdown_of(page: str | bytes) -> str:
    soup = _Page(page, "html.parser")
    _prune(soup)
    for table in soup.find_all("table"):
        _fill_row_spans(soup, table)
    options: dict[str, Any] = {"heading_style": "atx", "bullets": "-", "table_infer_header": True}
    text = _Converter(escape_underscores=False, sup_symbol="<sup>", **options).convert_soup(soup)
    return re.sub(r"\n\s*\n", "\n\n", text).strip()


def _prune(soup: Tag) -> None:
    """Remove what nobody sees, and turn the tables that only lay out a page into plain blocks."""
    # Each element with its depth, whether it is in a layout table, and the list for its text.
    pending: list[tuple[Any, int, bool, list[str] | None]] = [(soup, 0, False, None)]
    too_deep: list[tuple[Tag, list[str]]] = []
    while pending:
        tag, depth, in_layout, words = pending.pop()
        if not isinstance(tag, Tag):
            if words is not None:
                words.append(tag.get_text())
            continue
        if _is_hidden(tag):
            if words is None:
                tag.decompose()
            continue
        if depth == _MAX_DEPTH:
            too_deep.append((tag, words := []))
        elif words is None:
            in_layout = _is_layout(tag) if tag.name == "table" else in_layout
            if in_layout and (tag.name == "table" or tag.name in _PARTS):
                tag.name = "div"
            elif tag.name == "img" and str(tag.get("src")).startswith("data:"):
                tag["src"] = ""
        pending += [(child, depth + 1, in_layout, words) for child in reversed(tag.contents)]
    for tag, words in too_deep:
        tag.string = " ".join(words)


def _fill_row_spans(soup: BeautifulSoup, table: Tag) -> None:
    """Markdown has none, so the rows below get an empty cell there."""
    covered: dict[int, int] = {}  # by column, the last row that a cell reaches
    for number, row in enumerate(table.find_all("tr")):
        column = 0
        for cell in row.find_all(["td", "th"], recursive=False):
            while covered.get(column, -1) >= number:
                cell.insert_before(soup.new_tag("td"))
                column += 1
            width, height = (_span(cell, name) for name in ("colspan", "rowspan"))
            covered |= dict.fromkeys(range(column, column + width), number + height - 1)
            column += width


def _span(cell: Tag, name: str) -> int:
    text = str(cell.get(name, "")).strip()
    return min(max(int(text), 1), _MAX_SPAN) if text.isdecimal() and len(text) < 9 else 1


def _is_hidden(tag: Tag) -> bool:
    hides = tag.has_attr("hidden") or _HIDING.search(str(tag.get("style", "")))
    return tag.name in _UNSEEN or bool(hides)


def _is_layout(table: Tag) -> bool:
    if table.get("role") in ("presentation", "none") or table.find(_OF_LAYOUT):
        return True
    rows = table.find_all("tr")
    is_grid = len(rows) > 1 and any(len(row.find_all(["td", "th"])) > 1 for row in rows)
    return not (is_grid or table.find("th"))
