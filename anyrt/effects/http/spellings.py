"""RE2 patterns for the ways in which a reply can spell a text. No I/O."""

import base64
import string
from functools import cache
from html.entities import html5

# UTF-16 and UTF-32 pad each ASCII character with NULs.
PAD = r"\x00*"
_BASE64 = {"+": r"(?:[+-]|%2[Bb]|\\u002[Bb])", "/": r"(?:\\?/|_|%2[Ff])"}


def spelled(text: str) -> str:
    """`text` with any of its characters escaped as JSON, a URL, HTML or Python would, or twice."""
    return "".join(map(_character, text.encode()))


def encoded(text: str) -> list[str]:
    """`text` inside base64 or hex, and in the charsets that do not extend ASCII."""
    data = text.encode()
    whole = [text.encode(charset, "replace") for charset in ("cp037", "cp500", "utf-7")]
    patterns = ["".join(f"\\x{byte:02x}" for byte in form) for form in sorted(set(whole))]
    patterns.append(_word(data.hex()))
    for skip in range(3):  # only the groups of three bytes that lie within the text are known
        groups = data[skip : len(data) - (len(data) - skip) % 3]
        patterns.append("".join(_BASE64.get(c, c) for c in base64.b64encode(groups).decode()))
    return patterns


def _word(text: str) -> str:
    """In any letter case."""
    return "".join((f"[{c.lower()}{c.upper()}]" if c.isalpha() else c) + PAD for c in text)


def _any(text: str) -> str:
    return f"(?:{_word(text)})*"


_BACKSLASHES = rf"(?:\\{PAD})+"
_PERCENT = _word("%") + _any("25")
_AMPERSAND = _word("&") + f"(?:{_word('amp;')}|{_word('#38;')})*"
_SEMICOLON = f"(?:{_word(';')})?"
_HEX = f"(?:[0-9A-Fa-f]{PAD})"

_ESCAPE = (
    f"{_BACKSLASHES}(?:u{PAD}{_HEX}{{4}}|x{PAD}{_HEX}{{2}}|[[:punct:]]{PAD})|{_PERCENT}{_HEX}{{2}}"
    f"|{_AMPERSAND}(?:[#0-9A-Za-z]{PAD})+;{PAD}"
)


def shaped_like(text: str) -> str:
    """Any text of the same length and kind, however it is spelled."""
    kind = "[0-9]" if text.isdigit() else "[0-9A-Za-z]" if text.isalnum() else "[ -~]"
    return f"(?:{_ESCAPE}|{kind}{PAD}){{{len(text)}}}"


@cache
def _character(code: int) -> str:
    char, digits = chr(code), _word(f"{code:02x}")
    plain = f"\\x{code:02x}{PAD}"
    punctuation = char in string.punctuation
    escapes = [f"(?:{_word('u00')}|{_word('x')}){digits}", *[plain] * punctuation]
    entities = [
        f"#{PAD}(?:{_any('0')}{_word(str(code))}|{_word('x')}{_any('0')}{digits})",
        *sorted({_word(n.lower().rstrip(";")) for n, c in html5.items() if c == char}),
    ]
    # The plain one comes last, so that an escape that begins with it is taken whole.
    ways = [
        f"{_BACKSLASHES}(?:{'|'.join(escapes)})",
        _PERCENT + digits,
        f"{_AMPERSAND}(?:{'|'.join(entities)}){_SEMICOLON}",
        *[rf"\+{PAD}"] * (char == " "),
        plain,
    ]
    return f"(?:{'|'.join(ways)})"
