"""Full-text search."""

import re
from typing import Annotated, Any

from msgspec import Meta

from anyrt.protocol.values import Object, decode
from anyrt.query.filters import parse_filter
from anyrt.store.bodies import Body, invalid, parse, refusal, require
from anyrt.store.data.catalog import OBJECTS, objects_of
from anyrt.store.data.declarations import SCOPE
from anyrt.store.data.records import Session, Slot
from anyrt.store.engines.dialect import Phrase, Terms
from anyrt.store.queries import texts
from anyrt.store.queries.query import Query, Selection, TooLarge
from anyrt.store.router import SPACE, Call, route

MAX_HITS = 100
MAX_WORDS = 200  # of a query; the rest are left out

_TERM = re.compile(r'"([^"]*)"(\*?)|(\S+)')
_STOP_WORDS = frozenset(
    "a about above after again against all am an and any are as at be because been before being"  # noqa: SIM905
    " below between both but by can did do does doing don down during each few for from further"
    " had has have having he her here hers herself him himself his how i if in into is it its"
    " itself just me more most my myself no nor not now of off on once only or other our ours"
    " ourselves out over own s same she should so some such t than that the their theirs them"
    " themselves then there these they this those through to too under until up very was we were"
    " what when where which while who whom why will with you your yours yourself yourselves".split()
)


class Search(Body, frozen=True):
    query: str = ""
    scopes: tuple[str, ...] = ()
    limit: Annotated[int, Meta(ge=0)] = 0
    mode: str = ""
    require: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    max_data: Annotated[int, Meta(ge=-1)] = 0
    passages: Annotated[int, Meta(ge=0)] = 0  # accepted; a record here is one chunk
    filter: Any = None


def phrases(query: str) -> list[Phrase]:
    """Words, `"quoted phrases"` and `prefixes*`. Nothing else in a query has a meaning."""
    found: dict[Phrase, None] = {}
    room = MAX_WORDS
    for quoted, star, bare in _TERM.findall(query):
        words = texts.words(quoted or bare)
        terms: list[Phrase]
        if bare:
            starred = [bare.endswith("*") and n == len(words) for n in range(1, len(words) + 1)]
            terms = [((word,), prefix) for word, prefix in zip(words, starred, strict=True)]
            terms = [term for term in terms if term[1] or term[0][0] not in _STOP_WORDS]
        else:
            terms = [(tuple(words[:MAX_WORDS]), bool(star))] if words else []
        for term in terms:
            if room > 0 and term not in found:
                found[term] = None
                room -= len(term[0])
    return list(found)


def _terms(name: str, terms: tuple[str, ...]) -> list[Phrase]:
    found = [(tuple(texts.words(term)), term.endswith("*")) for term in terms]
    if sum(len(words) for words, _ in found) > MAX_WORDS:
        raise invalid(f"{name} holds at most {MAX_WORDS} words")
    return [term for term in found if term[0]]


def excerpt(text: str, wanted: list[Phrase], length: int) -> Object:
    """At most `length` characters, from a little before the first word that looks like a match."""
    if length < 0 or len(text) <= length:
        return {"data": text, "dataTotal": len(text)}
    stems = "|".join(words[0][: max(4, len(words[0]) - 3)] for words, _ in wanted)
    found = re.search(rf"\b(?:{stems})", text, re.IGNORECASE)
    start = max(0, min(found.start() - length // 4, len(text) - length)) if found else 0
    offset = {"dataOffset": start} if start else {}
    return {"data": text[start : start + length], "dataTotal": len(text), **offset}


@route(f"POST {SPACE}/search", reads=True)
def search(call: Call, space: str) -> Object:
    body = parse(call.body, Search, bad_date="filter.invalid")
    require(query=body.query.strip())
    if body.mode == "vector":
        raise refusal("index.no_embedder", "the embedded store searches full text only")
    if body.mode not in ("", "hybrid", "fts"):
        raise refusal("search.bad_mode", "mode must be hybrid, fts or vector")
    if not all(map(SCOPE.fullmatch, body.scopes)):
        raise refusal("search.bad_scope", f"a scope must match {SCOPE.pattern}")
    hits = _hits(call.session, space, body)
    status = "skipped" if body.mode == "fts" else "disabled"
    behind = {"truncated": True} if texts.unfinished(call.session.tx, space) else {}
    return {"hits": hits, "mode": "fts", "vectorStatus": status, **behind}


def _hits(session: Session, space: str, body: Search) -> list[Object]:
    conditions = parse_filter(body.filter)
    required, banned = _terms("require", body.require), _terms("exclude", body.exclude)
    if not (wanted := phrases(body.query)):
        return []
    scopes = {
        base: scope
        for scope, base in texts.areas(session.tx, space).items()
        if scope in body.scopes or not body.scopes
    }
    hosts = None
    if conditions:
        rows = Selection(session, objects_of(space), Query(conditions)).rows("r.id")
        hosts = [row[0] for row in rows]
    hits: dict[int, Object] = {}  # an object may match in several scopes
    room = session.reply_bytes
    for rowid, score in texts.ranked(session, Terms(wanted, required, banned), [*scopes], hosts):
        ver = rowid % texts.AREA_SIZE
        if ver not in hits and (found := _locate(session, ver, scopes[rowid - ver])):
            hit, text = found
            hits[ver] = hit | {"score": score} | excerpt(text, wanted, body.max_data or 512)
            if (room := room - len(hits[ver]["data"])) < 0:
                raise TooLarge(session.reply_bytes, len(hits) - 1)
            if len(hits) == min(body.limit or 10, MAX_HITS):
                break
    return list(hits.values())


def _locate(session: Session, ver: int, scope: str) -> tuple[Object, str] | None:
    """Where a record is, and its text; None if the index is behind and that text is gone."""
    tx = session.tx
    slot_id, doc = tx.row("SELECT slot, doc FROM records WHERE ver = ?", (ver,))
    sql = "SELECT id, space, host, dataset FROM slots WHERE id = ?"
    slot, record = Slot._make(tx.row(sql, (slot_id,))), decode(doc)
    read = texts.reader(session, slot)
    if not read or not (text := read(record).get(scope)):
        return None
    host, dataset = (record["id"], "prop") if slot.dataset == OBJECTS else (slot.host, slot.dataset)
    return {"scope": scope, "objectId": host, "dataset": dataset, "recordId": record["id"]}, text
