"""Knowing a fact by the checksums of its words, and taking it out of what was said."""

import re
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from anyrt.guest.api import ts_s, use

Record = dict[str, Any]

GONE = "[forgotten]"

_SHARE = 0.5  # of a fact's words, that a text must have to tell it
_TEXTS = ("userText", "replies", "summary", "text", "think", "searchText", "effects", "data")
_words = use("words@v1")


class Fact(NamedTuple):
    words: frozenset[int]
    own: frozenset[int]  # the words and names that set it apart from what is still true
    names: frozenset[int]  # of `own`
    turns: frozenset[str]
    until: float  # what is said after this counts as said anew

    def is_told_by(self, marks: set[int]) -> bool:
        shared = self.words & marks
        if self.own:
            enough = bool(self.own & marks) and len(shared) >= _SHARE * len(self.words)
            return enough or bool(self.names & marks)
        return bool(shared) and shared == self.words


def fact(wording: Record, own: Iterable[int], turns: Iterable[str], until: float) -> Fact:
    apart = marks_in(wording).intersection(own)
    names = apart.intersection(wording["names"])
    return Fact(frozenset(wording["words"]), apart, names, frozenset(turns), until)


def wording_of(item: Record) -> Record:
    context, body = item["context"], item.get("body") or ""
    return {
        "digest": digest_of(item),
        "words": sorted(marks_of(context)),
        "names": sorted(_checksums(_words.names(f"{context}\n{body[:2000]}"))),
    }


def digest_of(item: Record) -> int:
    return zlib.crc32(f"{item['context']}\n{item.get('body') or ''}".encode(errors="replace"))


def marks_in(wording: Record) -> frozenset[int]:
    return frozenset((*wording["words"], *wording["names"]))


def marks_of(text: str) -> set[int]:
    return _checksums(_words.telling(text))


def _checksums(stems: set[str]) -> set[int]:
    return {zlib.crc32(stem.encode(errors="replace")) for stem in stems}


def said_at(record: Record) -> float:
    """When a turn began, or what a summary tells of."""
    started = (record.get("llm") or {}).get("startedAt")
    if type(started) in (int, float):
        return float(started)  # type: ignore[arg-type]
    return ts_s(record.get("periodStart") or record.get("createdAt")) or 0


class Facts:
    def __init__(self, facts: list[Fact], ids: Iterable[str] = ()) -> None:
        self.ids = frozenset(ids)  # of their memories
        self._latest = max((each.until for each in facts), default=0)
        self._by_key: dict[int | str, list[Fact]] = {}
        for each in facts:
            keys: list[int | str] = [*(each.own or each.words), *each.turns]
            for key in keys:
                self._by_key.setdefault(key, []).append(each)

    def told_by(self, text: str, said: float) -> set[Fact]:
        marks = marks_of(text) if said <= self._latest else set()
        return {each for each in self._under(marks, said) if each.is_told_by(marks)}

    def redacted(self, record: Record, log: str) -> Record:
        """A turn in which a fact was said, in words that do not match, is taken out whole."""
        if (said := said_at(record)) > self._latest:
            return record
        texts = {key: record[key] for key in _TEXTS if record.get(key)}
        whole = "\n".join(_strings(texts.values()))
        told, sources = self.told_by(whole, said), self._under(_turns(record, log), said)
        told |= self._under([f"forgotten in {record.get('traceRef')}"], said)
        if not (told or sources):
            return record
        marks = frozenset().union(*(each.own or each.words for each in told | sources))
        present = marks_of(whole)
        unmatched = any(not (each.own or each.words) & present for each in sources)

        def without(value: Any) -> Any:
            if not isinstance(value, str):
                return [without(each) for each in value] if isinstance(value, list) else value
            if unmatched:
                return GONE
            kept = (f" {GONE} " if marks & marks_of(s) else s for s in _words.sentences(value))
            return re.sub(rf"(?: *{re.escape(GONE)} *)+", f" {GONE} ", "".join(kept)).strip()

        return record | {key: without(value) for key, value in texts.items()}

    def _under(self, keys: Iterable[int | str], said: float) -> set[Fact]:
        return {each for key in keys for each in self._by_key.get(key, ()) if said <= each.until}


def _turns(record: Record, log: str) -> list[str]:
    """The names of the turns that a record is, or sums up."""
    if record.get("level") == 1:
        first = int(record["fromSeq"])
        return [f"{log}:{seq}" for seq in range(first, int(record["toSeq"]) + 1)[:1000]]
    return [] if "level" in record else [f"{log}:{record.get('seq')}", record.get("traceRef", "")]


def _strings(values: Iterable[Any]) -> Iterable[str]:
    for value in values:
        if isinstance(value, list):
            yield from _strings(value)
        elif isinstance(value, str):
            yield value
