"""The text of a question of permission, in which nothing that a program wrote can hide or pose.

Such text has its invisible characters spelled out, and stands on one line or behind a margin.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice

from anyrt.permissions.needs import CHAT, PROGRAM, Need

MAX_BLOCK_CHARS = 16_000
MAX_QUESTION_CHARS = 200_000
MARGIN = "  │ "
CUT = "NOT SHOWN:"
_CONTINUED = "  ┆ "
MARGINS = (MARGIN, _CONTINUED)
_COLUMNS, _MAX_ROWS = 76, 500

# Printable to Python, and yet blank: fillers, variation selectors and the like. Also the
# bracket with which those are spelled out.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef⟨]"
)
_MAX_MARKS = 3  # on one letter; a taller pile covers the lines around it


def line(text: str) -> str:
    """The text on one line, with each character that would not show as `⟨U+202E⟩`."""
    if text.isascii() and text.isprintable():
        return text
    chars = set(text)
    hidden = (char for char in chars if not char.isprintable() or _BLANK.match(char))
    text = text.translate({ord(char): _spelled(char) for char in hidden})
    if marks := "".join(char for char in chars if unicodedata.category(char) in ("Mn", "Me")):
        text = re.sub(f"(?<=[{marks}]{{{_MAX_MARKS}}})[{marks}]", lambda m: _spelled(m[0]), text)
    return text


def _spelled(char: str) -> str:
    return f"⟨U+{ord(char):04X}⟩"


def block(text: str) -> str:
    """The text behind a margin. If it is too long, a last line says so."""
    rows = list(islice(_rows(text[:MAX_BLOCK_CHARS]), _MAX_ROWS + 1))
    if len(rows) > _MAX_ROWS or len(text) > MAX_BLOCK_CHARS:
        rows[_MAX_ROWS:] = [f"{CUT} the rest, of {len(text):,} characters in all."]
    return "\n".join(rows)


def _rows(text: str) -> Iterator[str]:
    """Long lines are broken here: one that a terminal wrapped would go on with no margin."""
    for row in map(line, text.replace("\t", "    ").split("\n")):
        is_wide = not row.isascii() and any(unicodedata.east_asian_width(c) in "WF" for c in row)
        width = _COLUMNS // 2 if is_wide else _COLUMNS
        for start in range(0, len(row) or 1, width):
            yield (_CONTINUED if start else MARGIN) + row[start : start + width]


def name_of(holder: str) -> str:
    return "the chat agent" if holder == CHAT else line(holder.removeprefix(PROGRAM)[:200])


def choices(need: Need, holder: str | None, count: int) -> dict[str, str]:
    """What each answer does. With no `holder`, nothing can be granted for good."""
    rules = ", ".join(f'"{rule}"' for rule in need.rules)
    does = {"once": "allow only this" if count == 1 else f"allow only these {count}"}
    if not need.holder:
        does["run"] = f"allow this run and its children to {need.what}, until they end"
    if rules and holder:
        changer = "another run" if need.replaces is not None else "the agent"
        until = "you revoke it" + f" or {changer} changes the program" * (holder != CHAT)
        does["always"] = f"grant {rules} to {name_of(holder)}, until {until}"
    return does | {"deny": "refuse, and do not be asked again by this run"}


def question(asker: str, needs: Sequence[Need], does: dict[str, str]) -> str:
    parts: list[str] = []
    room = MAX_QUESTION_CHARS
    for number, need in enumerate(needs, 1):
        if parts and len(need.shown) > room:
            parts.append(f"{CUT} {len(needs) - len(parts):,} more.")
            break
        room -= len(need.shown)
        parts.append(f"{number} of {len(needs)}: " * (len(needs) > 1) + need.shown)
    details = "\n\n".join(parts)
    head = f"Allow {asker} to {needs[0].what}?"
    if f"\n{CUT}" in details:
        head += "\nNot all of it can be shown, and the rest could be anything."
    answers = "\n".join(f"{choice:<6}  {meaning}" for choice, meaning in does.items())
    return f"{head}\n\n{details}\n\n{answers}"
