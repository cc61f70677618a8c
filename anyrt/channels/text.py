"""Formatted text as a flat row of spans, which can be cut anywhere and stay whole. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

Style = Literal["bold", "italic", "strikethrough", "code", "pre", "quote"]


@dataclass(frozen=True, slots=True)
class Span:
    text: str
    styles: frozenset[Style] = frozenset()
    link: str = ""
    language: str = ""  # of a `pre`

    @property
    def marks(self) -> int:
        return len(self.styles) + bool(self.link)


Text = tuple[Span, ...]


@dataclass(frozen=True, kw_only=True)
class Room:
    units: int  # of UTF-16, in the text and its links' addresses together
    marks: int  # styles and links


def span(text: str, *styles: Style) -> Span:
    return Span(text, frozenset(styles))


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def joined(spans: Iterable[Span]) -> Text:
    """With neighbours of one format as one span, and no empty ones."""
    alike = groupby((each for each in spans if each.text), lambda each: replace(each, text=""))
    return tuple(replace(form, text="".join(s.text for s in group)) for form, group in alike)


def plain(text: Text) -> str:
    """Without formatting. A link's address follows its label."""
    return "".join(
        f"{each.text} ({each.link})" if each.link not in ("", each.text) else each.text
        for each in text
    )


def split(text: Text, room: Room) -> list[Text]:
    """Pieces that fit, cut at a paragraph, a line or a word where there is one. None is blank."""
    whole, pieces = "".join(each.text for each in text), []
    start = 0
    while start < len(whole):
        end = start + _fitting(_between(text, start, start + room.units), room)
        if end < len(whole):
            gaps = (whole.rfind(gap, (start + end) // 2, end) for gap in ("\n\n", "\n", " "))
            end = next((at + 1 for at in gaps if at >= 0), end)
        if (piece := whole[start:end]).strip():
            first = start + len(piece) - len(piece.lstrip("\n"))
            pieces.append(tuple(_between(text, first, start + len(piece.rstrip()))))
        start = end
    return pieces


def _between(text: Text, start: int, end: int) -> Iterator[Span]:
    at = 0
    for each in text:
        if at >= end:
            return
        if at + len(each.text) > start:
            yield replace(each, text=each.text[max(start - at, 0) : end - at])
        at += len(each.text)


def _fitting(spans: Iterable[Span], room: Room) -> int:
    """How many of the characters fit; at least one."""
    count, units_left, marks_left = 0, room.units, room.marks
    for each in spans:
        units_left -= units(each.link)
        if (marks_left := marks_left - each.marks) < 0 or units_left <= 0:
            break
        head = each.text.encode("utf-16-le")[: 2 * units_left].decode("utf-16-le", "ignore")
        count, units_left = count + len(head), units_left - units(head)
        if head != each.text:
            break
    return max(count, 1)
