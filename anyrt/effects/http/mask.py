"""Takes a host's echoes of its own secrets out of what it sent back. No I/O.

A mask says "the secret stood here". That is harmless for a value that nobody can guess, but it
would point out a short one among a program's guesses, and garble text that holds it by chance.
So the shorter a value is, the plainer its echo must be.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from anyrt.effects.http.spellings import encoded, shaped_like, spelled

MASK = "[secret]"
UNGUESSABLE_CHARS = 20
DISTINCT_CHARS = 12  # from here on, other text does not hold a value by chance
SHORTEST_CHARS = 6  # the same, for a value that is neither words nor a number
# What the manuals of local model servers give as a key, and models repeat.
PLACEHOLDERS = frozenset({"no-key-required", "not-required", "sk-no-key-required", "token-abc123"})
MAX_GUESSES = 16
LEAD_CHARS = 24  # of the header's name or the prefix, just before a value
HEAD_CHARS = 256  # of a value; more would make too large a pattern

_WORDS = re.compile(r"[A-Z]?[a-z]+([ _-][A-Z]?[a-z]+)*|[A-Z]+([ _-][A-Z]+)*")
_WORDS_OR_NUMBER = re.compile(f"{_WORDS.pattern}|[0-9]+")

Span = tuple[int, int]


class KnownSecret(NamedTuple):
    """A value that a host may know, and what came before it in the request, if one carried it."""

    value: str
    header: str = ""
    prefix: str = ""


class Mask:
    def __init__(self, known: Collection[KnownSecret], program_sent: Callable[[], bytes]) -> None:
        # Longest first, so that a secret that contains another goes whole.
        self._known = sorted(known, key=lambda each: len(each.value), reverse=True)
        self._values = dict.fromkeys(each.value for each in self._known)
        self._program_sent = program_sent

    def data(self, data: bytes, *, about_request: bool) -> bytes:
        """`about_request`: this is a header or an error, not content that was asked for."""
        for value in self._values:
            if self._must_be_echo(value, data, about_request):
                data = _masked(data, _occurrences(value, data))
        for known in self._known:
            if known.header and len(known.value) < UNGUESSABLE_CHARS:
                data = _masked(data, _header_echoes(known, data))
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="replace"), about_request=True).decode(errors="replace")

    def _must_be_echo(self, value: str, data: bytes, about_request: bool) -> bool:
        """Whether the value, wherever it stands in `data`, can only be an echo of the secret."""
        if len(value) >= UNGUESSABLE_CHARS:
            return True
        ordinary = (_WORDS if about_request else _WORDS_OR_NUMBER).fullmatch(value)
        return (
            len(value) >= (DISTINCT_CHARS if ordinary else SHORTEST_CHARS)
            and value not in PLACEHOLDERS
            and any(_occurrences(value, data))
            and not any(_occurrences(value, self._program_sent()))
        )


def _occurrences(value: str, data: bytes) -> Iterator[Span]:
    for found in _value_pattern(value).finditer(data):
        start, end = found.span()
        for char in value[HEAD_CHARS:] if found.start(1) >= 0 else ():
            if not (step := _character_pattern(char).match(data, end)):
                break
            end = step.end()
        else:
            yield start, end


def _header_echoes(known: KnownSecret, data: bytes) -> Iterator[Span]:
    """Where the value follows its prefix or its header's name.

    Among many look-alikes in that place, which are a program's guesses, all of them are given.
    """
    pattern = _header_pattern(known)

    def candidates() -> Iterator[Span]:
        end = 0
        while found := pattern.search(data, end):
            start, end = found.span(1)
            yield start, end

    seen = set()
    for start, end in candidates():
        seen.add(data[start:end])
        if len(seen) > MAX_GUESSES:
            return candidates()
    echoes = set(filter(_value_pattern(known.value).fullmatch, seen))
    return (span for span in (candidates() if echoes else ()) if data[slice(*span)] in echoes)


def _masked(data: bytes, spans: Iterable[Span]) -> bytes:
    result, view, done = bytearray(), memoryview(data), 0
    for start, end in spans:
        if start >= done:
            echo = data[start:end].rstrip(b"\0")
            # In UTF-16 and UTF-32 the mask is as wide as the text around it.
            padding = "\0" * (len(echo[1:4]) - len(echo[1:4].lstrip(b"\0")))
            result += view[done:start]
            result += padding.join(MASK).encode()
            done = start + len(echo)
    return b"".join((result, view[done:])) if done else data


@lru_cache(maxsize=64)
def _value_pattern(value: str) -> Any:
    others = encoded(value) if len(value) >= DISTINCT_CHARS else []
    return _compile("|".join([f"({spelled(value[:HEAD_CHARS])})", *others]))


@lru_cache(maxsize=128)
def _character_pattern(char: str) -> Any:
    return _compile(spelled(char))


@lru_cache(maxsize=16)
def _header_pattern(known: KnownSecret) -> Any:
    def one_of(chars: str) -> str:
        return f"(?:{'|'.join(map(spelled, chars))})"

    if known.prefix:
        before = spelled(known.prefix)
    else:
        name = one_of("-_").join(map(spelled, known.header.split("-")))
        filler = one_of("\"' [") + "*"
        before = name + filler + one_of(":=,") + filler
    return _compile(rf"(?i:{before})({shaped_like(known.value)})(?:[^0-9A-Za-z\x00]|$)")


def _compile(pattern: str) -> Any:
    """RE2 takes linear time, whatever the reply holds."""
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 2**20 + 64 * len(pattern)
    options.log_errors = False  # they would quote the pattern
    return re2.compile(pattern.encode(), options)
