"""A long text as passages, and the part of it that a hit shows. No I/O."""

import re
from typing import NamedTuple

from anyrt.protocol.values import Object
from anyrt.store.engines.dialect import Phrase
from anyrt.store.queries.texts import MAX_INDEXED_CHARS
from anyrt.store.queries.words import fold

PASSAGE_BYTES = 480  # in UTF-8, which in most scripts is near the 128 tokens that small models read

# Where to cut, best first: after a line, a sentence, a word.
_CUTS = [re.compile(rf"(?s).*{end}") for end in (r"\n", r"(?:[.!?]\s|[。！？।])", r"\s")]


class Passage(NamedTuple):
    start: int
    text: str


def split(text: str) -> list[Passage]:
    passages, start, end = [], 0, min(len(text), MAX_INDEXED_CHARS)
    while start < end:
        piece = text[start : start + PASSAGE_BYTES].encode()[:PASSAGE_BYTES].decode(errors="ignore")
        if start + len(piece) < end:
            cuts = (cut.match(piece, len(piece) // 4) for cut in _CUTS)
            piece = piece[: next((found.end() for found in cuts if found), None)]
        if not piece.isspace():
            passages.append(Passage(start, piece))
        start += len(piece)
    return passages


def stems(wanted: list[Phrase]) -> list[str]:
    """What a folded text holds if it has a term, near enough to choose among its passages."""
    return [
        "".join(words) if len(words[0]) == 1 else words[0][: max(4, len(words[0]) - 3)]
        for words, _ in wanted
    ]


def shares(passages: list[Passage], wanted: list[str]) -> list[float]:
    """How much each passage holds of the stems that the text holds. A rare one counts for more."""
    folded = [fold(passage.text) for passage in passages]
    scores, whole = [0.0] * len(passages), 0.0
    for stem in wanted:
        if holding := [number for number, text in enumerate(folded) if stem in text]:
            whole += (weight := len(holding) ** -0.25)
            for number in holding:
                scores[number] += weight
    return [score / whole for score in scores] if whole else scores


def excerpt(text: str, passage: Passage, wanted: list[str], length: int) -> Object:
    """At most `length` characters: from the passage's start, or just before its first match."""
    if length < 0 or len(text) <= length:
        return {"data": text, "dataTotal": len(text)}
    start, folded = passage.start, fold(passage.text)
    if length < len(passage.text) and (found := [folded.find(s) for s in wanted if s in folded]):
        start += max(0, min(found) * len(passage.text) // len(folded) - length // 4)
    start = min(start, len(text) - length)
    offset = {"dataOffset": start} if start else {}
    return {"data": text[start : start + length], "dataTotal": len(text), **offset}
