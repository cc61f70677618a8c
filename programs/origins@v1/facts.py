"""Knowing a fact by the checksums of its words, and taking it out of what was said."""

import re
import zlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from anyrt.guest.api import ts_s, use

Record = dict[str, Any]

GONE = "[forgotten]"

_SHARE = 0.6  # of a fact's words, that a text must have to tell it
_TEXTS = ("userText", "replies", "summary", "text", "think", "searchText", "effects", "data")
_BODY_CHARS = 2000
_words = use("words@v1")


class Fact(NamedTuple):
    words: frozenset[int]
    own: frozenset[int]  # the words and names that set it apart from what is still true
    names: frozenset[int]  # of `own`
    turns: frozenset[str]
    until: float  # what is said after this counts as said anew

    def is_told_by(self, marks: set[int], by_user: set[int]) -> bool:
        """A name is enough, unless the user brought it up, who may mean something else by it."""
        shared = len(self.words & marks)
        if not self.own:
            return 0 < shared == len(self.words)
        enough = shared >= max(_SHARE * len(self.words), min(len(self.words), 2), 1)
        return (enough and bool(self.own & marks)) or bool(self.names & marks - by_user)


def facts_in(wording: Record, own: Iterable[int], turns: Iterable[str], until: float) -> list[Fact]:
    """One for a memory's line, and one for its body."""
    apart = marks_in(wording).intersection(own)
    line = Fact(
        frozenset(wording["words"]), apart, apart & {*wording["names"]}, frozenset(turns), until
    )
    return [line, line._replace(words=frozenset(wording["body"]))] if wording["body"] else [line]


def wording_of(item: Record) -> Record:
    context, body = item["context"], (item.get("body") or "")[:_BODY_CHARS]
    return {
        "digest": digest_of(item),
        "words": sorted(marks_of(context)),
        "body": sorted(marks_of(body)),
        "names": sorted(_checksums(_words.names(f"{context}\n{body}"))),
    }


def digest_of(item: Record) -> int:
    return zlib.crc32(f"{item['context']}\n{item.get('body') or ''}".encode(errors="replace"))


def marks_in(wording: Record) -> frozenset[int]:
    return frozenset((*wording["words"], *wording["body"], *wording["names"]))


def marks_of(text: str) -> set[int]:
    return _checksums(_words.telling(text, numbers=True))


def _checksums(stems: set[str]) -> set[int]:
    return set(map(zlib.crc32, map(str.encode, stems)))


def said_at(record: Record) -> float:
    """When a turn began, or what a summary tells of."""
    started = (record.get("llm") or {}).get("startedAt")
    if type(started) in (int, float):
        return float(started)  # type: ignore[arg-type]
    return ts_s(record.get("periodStart") or record.get("createdAt")) or 0


class Facts:
    def __init__(
        self, facts: list[Fact], ids: Iterable[str] = (), unknown_until: float = 0
    ) -> None:
        self.unknown_until = unknown_until  # when a memory that had no row was last deleted
        self.ids = frozenset(ids)  # of their memories
        self._latest = max((each.until for each in facts), default=0)
        self._by_key: dict[int | str, list[Fact]] = {}
        for each in facts:
            keys: list[int | str] = [*(each.own or each.words), *each.turns]
            for key in keys:
                self._by_key.setdefault(key, []).append(each)

    def told_by(self, text: str, said: float, by_user: str = "") -> set[Fact]:
        marks = marks_of(text) if said <= self._latest else set()
        suspects = self._under(marks & self._by_key.keys(), said)
        brought_up = marks_of(by_user) if suspects else set()
        return {each for each in suspects if each.is_told_by(marks, brought_up)}

    def hides(self, item: Record) -> bool:
        """Whether a memory was drawn from a deleted one, or is an outdated wording of one."""
        if item.get("source") == "reflection":
            return bool(self.ids & {edge["to"] for edge in item.get("edges", ())})
        is_outdated = "superseded" in item.get("tags", ())
        return is_outdated and bool(self.told_by(item["context"], 0, item["context"]))

    def redacted(self, record: Record, log: str) -> Record:
        """The turn in which a fact was said goes whole, for it may be there in any words."""
        if (said := said_at(record)) > self._latest:
            return record
        texts = {key: record[key] for key in _TEXTS if record.get(key)}
        by_user = record.get("userText") or ("" if "agent" in record else record.get("text", ""))
        told = self.told_by("\n".join(_strings(texts.values())), said, by_user)
        sources = self._under(_turns(record, log), said)
        told |= sources | self._under([f"forgotten in {record.get('traceRef')}"], said)
        if not told:
            return record
        marks = frozenset().union(*(each.own or each.words for each in told))
        goes_whole = bool(sources) and "level" not in record

        def without(value: Any) -> Any:
            if not isinstance(value, str):
                return [without(each) for each in value] if isinstance(value, list) else value
            if goes_whole:
                return GONE
            kept = (f" {GONE} " if marks & marks_of(s) else s for s in _words.sentences(value))
            return re.sub(rf"(?: *{re.escape(GONE)} *)+", f" {GONE} ", "".join(kept)).strip()

        return record | {key: without(value) for key, value in texts.items()}

    def _under(self, keys: Iterable[int | str], said: float) -> set[Fact]:
        return {each for key in keys for each in self._by_key.get(key, ()) if said <= each.until}


def _turns(record: Record, log: str) -> list[str]:
    """The names of the turns that a record is, sums up, or is a message of."""
    if link := (record.get("agent") or {}).get("debugLink"):
        return [link.rpartition("/")[2].partition("#")[0]]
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
