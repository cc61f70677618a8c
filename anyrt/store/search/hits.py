"""The two reads of a search: the rows that have its words, and at the end its hits."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from anyrt.protocol.values import Object
from anyrt.store.data.catalog import OBJECTS, objects_of
from anyrt.store.data.records import Session
from anyrt.store.engines.dialect import Terms
from anyrt.store.queries import texts
from anyrt.store.queries.query import Query, Selection, TooLarge
from anyrt.store.queries.texts import AREA_SIZE
from anyrt.store.search import passages, ranking
from anyrt.store.search.request import Search
from anyrt.store.search.vectors import Place
from anyrt.store.sql.builder import Sql

_SPARE_HITS = 10  # that are read too, since a long text's score falls if its words are far apart


@dataclass(frozen=True, slots=True)
class Candidates:
    scopes: dict[int, str]  # by the area's base
    scores: dict[int, float]  # by words
    # With a filter or required words, the only rows that may be hits.
    allowed: list[int] | None = None

    def compared(self, base: int) -> list[int]:
        """The rows of an area whose meaning counts, whatever else is near."""
        return [row for row in {*self.scores, *(self.allowed or ())} if 0 < row - base < AREA_SIZE]


def by_words(session: Session, search: Search, *, with_allowed: bool) -> Candidates:
    scopes = {
        base: scope
        for scope, base in texts.areas(session.tx, search.space).items()
        if scope in search.scopes or not search.scopes
    }
    hosts = None
    if search.conditions:
        rows = Selection(session, objects_of(search.space), Query(search.conditions)).rows("r.id")
        hosts = [row[0] for row in rows]
    terms, scores, allowed = search.terms(), {}, None
    if scopes and terms.wanted and search.mode != "vector":
        scores = texts.ranked(session, terms, [*scopes], hosts)
    if with_allowed and (terms.required or hosts is not None):
        required = terms._replace(wanted=terms.required) if terms.required else None
        allowed = [row for base in scopes for row in texts.holding(session, required, base, hosts)]
    return Candidates(scopes, scores, allowed)


def best(
    session: Session, search: Search, found: Candidates, cosines: Mapping[Place, float]
) -> list[Object]:
    banned = _banned(session, search, [place.row for place in cosines])
    by_row: dict[int, dict[int, float]] = {}
    for (row, start), cosine in cosines.items():
        if row not in banned:
            by_row.setdefault(row, {})[start] = cosine
    scores = ranking.fused(found.scores, {row: max(of.values()) for row, of in by_row.items()})
    scope_of = {row: found.scopes[row - row % AREA_SIZE] for row in scores}
    spoken = [row for row in scores if scope_of[row] in ranking.CONVERSATIONS]
    scores = ranking.in_context(scores, _turns(session, spoken), search.query)

    hits: dict[int, Object] = {}  # an object may match in several scopes
    room, spare = session.reply_bytes, 0
    for score, row in sorted(((score, row) for row, score in scores.items()), reverse=True):
        if row % AREA_SIZE in hits or not (place := texts.locate(session, row, scope_of[row])):
            continue
        hit = _hit(search, place, score, found.scores.get(row, 0), by_row.get(row, {}))
        hits[row % AREA_SIZE] = {"scope": scope_of[row], **hit}
        if (room := room - sum(len(each["data"]) for each in (hit, *hit.get("passages", ())))) < 0:
            raise TooLarge(session.reply_bytes, len(hits) - 1)
        spare += hit["score"] < score
        if len(hits) >= search.limit + min(spare, _SPARE_HITS):
            break
    return sorted(hits.values(), key=lambda hit: -hit["score"])[: search.limit]


def _hit(
    search: Search, found: texts.Located, score: float, words: float, cosines: Mapping[int, float]
) -> Object:
    """`cosines` are by the start of a passage."""
    (slot, record, text), stems = found, passages.stems(search.wanted)
    host, dataset = (record["id"], "prop") if slot.dataset == OBJECTS else (slot.host, slot.dataset)
    hit = {"objectId": host, "dataset": dataset, "recordId": record["id"], "score": score}
    if cosines:
        hit["similarity"] = round(max(cosines.values()), 3)
    parts = passages.split(text) or [passages.Passage(0, text)]
    if len(parts) == 1:
        return hit | passages.excerpt(text, parts[0], stems, search.excerpt_chars)
    shares = passages.shares(parts, stems)
    if words and len(parts) > 2 and any(shares):
        hit["score"] = score - min(words, score) * (1 - max(shares)) / 2
    scores = ranking.fused(
        {number: words * share for number, share in enumerate(shares) if words * share},
        {number: cosines[part.start] for number, part in enumerate(parts) if part.start in cosines},
    )
    first, *others = (
        {"chunk": number, **passages.excerpt(text, parts[number], stems, search.excerpt_chars)}
        for number in sorted(scores, key=lambda n: (-scores[n], n))[: 1 + search.passages] or [0]
    )
    return hit | first | ({"passages": others} if others else {})


def _banned(session: Session, search: Search, rows: list[int]) -> set[int]:
    if not (search.banned and rows):
        return set()
    sql = Sql(session.tx.dialect)
    matches, _ = sql.dialect.text_search(Terms(search.terms().banned, [], []), sql.bind)
    statement = f"SELECT rowid FROM texts WHERE {matches} AND {sql.among('(+rowid)', rows)}"
    return {row for (row,) in session.tx.rows(statement, sql.params)}


def _turns(session: Session, rows: list[int]) -> dict[int, ranking.Turn]:
    if not rows:
        return {}
    sql, by_ver = Sql(session.tx.dialect), {row % AREA_SIZE: row for row in rows}
    # A summary is as old as what it tells of.
    times = (sql.dialect.at((field, "$date"), sql.bind) for field in ("periodEnd", "createdAt"))
    statement = (
        f"SELECT r.ver, r.slot, r.id, coalesce({', '.join(map(sql.dialect.string, times))})"
        f" FROM records r WHERE {sql.among('r.ver', [*by_ver])}"
    )
    turns = {}
    for ver, slot, record_id, written in session.tx.rows(statement, sql.params):
        number = int(record_id) if record_id.isdecimal() and len(record_id) < 20 else None
        at = datetime.fromisoformat(written) if written else None
        when = (at.timestamp(), at.date()) if at else (None, None)
        turns[by_ver[ver]] = ranking.Turn(slot, number, *when)
    return turns
