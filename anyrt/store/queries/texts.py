"""The text index. It follows writes in the background, and catches up before a search."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from anyrt.protocol.values import Json, Object, decode
from anyrt.store.data import catalog
from anyrt.store.data.declarations import CHAT, EDITOR
from anyrt.store.data.records import Session, Slot
from anyrt.store.engines.db import Row, Tx
from anyrt.store.engines.dialect import Terms, in_slot
from anyrt.store.sql.builder import Sql, delete_among

MAX_INDEXED_CHARS = 200_000  # of one record
AREA_SIZE = 2**40  # above any `ver`
ROWS_PER_TERM = 5000  # that a search looks at: the newest, in each scope
SCORED_ROWS = 200
STEP_CHARS = 400_000
_OVERHEAD_CHARS = 400  # what any record or slot costs, however short
_STEP_RECORDS = STEP_CHARS // _OVERHEAD_CHARS
# Values of `slots.searched` beside a `seq`. REINDEX also clears what was indexed before.
NEVER, REINDEX = 2**62, -1

_CHANGED = f"SELECT ver, seq FROM records r WHERE {in_slot('seq')} AND seq > ? ORDER BY seq LIMIT ?"
# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3041-\u3096\u30a1-\u30fa\u3400-\u9fff\U00020000-\U000323af"
_WORD = re.compile(rf"[^\W_{_UNSPACED}]{{1,100}}|[{_UNSPACED}]")
_ACCENTS = re.compile("[\u0300-\u036f]")
Reader = Callable[[Object], dict[str, str]]


def words(text: str) -> list[str]:
    """Both engines get their words from here, so that they agree on what a word is."""
    text = text.casefold()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return _WORD.findall(text)


def _joined(values: Iterable[Json]) -> str:
    items = (item for value in values for item in (value if type(value) is list else [value]))
    return "\n".join(item for item in items if type(item) is str and item)


def reader(session: Session, slot: Slot) -> Reader | None:
    """What gives a record's text in each scope; None if the slot's records are not searched."""
    if slot.host == slot.space:
        return _object_reader(session, slot.space) if slot.dataset == catalog.OBJECTS else None
    fields: tuple[str, ...]
    if slot.dataset in (CHAT, EDITOR):
        scope, fields = "chat" if slot.dataset == CHAT else "basic", ("text",)
    elif (rules := catalog.rules_of(session, slot.space, slot.dataset)) and rules.searched:
        scope, fields = rules.scope, rules.searched
    else:
        return None
    return lambda record: {scope: _joined(map(record.get, fields))}


def _object_reader(session: Session, space: str) -> Reader:
    @cache
    def scopes(type_id: str) -> dict[str, str]:
        properties = catalog.find_type(session, space, type_id)["properties"]
        return {prop["id"]: prop.get("meta", {}).get("index") or "props" for prop in properties}

    def read(row: Object) -> dict[str, str]:
        own = row.get("any", {})
        if own.get("type", catalog.TYPE_OF_TYPES) == catalog.TYPE_OF_TYPES:
            return {}
        found = defaultdict(list, basic=[own.get("name"), own.get("description")])
        for prop, value in row.get(own["type"], {}).items():
            found[scopes(own["type"])[prop]].append(value)
        return {scope: _joined(values) for scope, values in found.items() if scope != "none"}

    return read


def unfinished(tx: Tx, space: str | None = None, locking: str = "") -> Row | None:
    """The slot that is least behind, of one space or of any."""
    row: Row | None = tx.row(
        "SELECT id, space, host, dataset, searched, seq FROM slots WHERE searched < seq"
        f" AND space = coalesce(?, space) ORDER BY seq - searched LIMIT 1 {locking}",
        (space,),
    )
    return row


def reindex(tx: Tx, collection: str) -> None:
    tx.execute("UPDATE slots SET searched = ? WHERE dataset = ?", (REINDEX, collection))


def areas(tx: Tx, space: str) -> dict[str, int]:
    """For each scope in use, the number that its rows in `texts` count from."""
    return dict(tx.rows("SELECT scope, base FROM areas WHERE space = ?", (space,)))


def step(session: Session, space: str | None = None) -> bool:
    """Index a few of the records that changed. Returns False if it could do nothing.

    Every writer updates its slot's row, so a slot stays still once that row is locked. A step
    passes over those that writers hold, and so waits for none of them.
    """
    tx, room = session.tx, STEP_CHARS
    tx.lock("texts")
    while room > 0 and (row := unfinished(tx, space, tx.dialect.skip_locked)):
        slot, (searched, latest) = Slot(*row[:4]), row[4:]
        room -= _OVERHEAD_CHARS
        if searched == REINDEX:
            session.forget_texts(slot)
            reached = 0
        elif read := reader(session, slot):
            stopped_at, room = _index(session, slot, searched, read, room)
            reached = stopped_at or latest
        else:
            reached = NEVER
        tx.send("UPDATE slots SET searched = ? WHERE id = ?", (reached, slot.id))
    return room < STEP_CHARS


def _index(
    session: Session, slot: Slot, after: int, read: Reader, room: int
) -> tuple[int | None, int]:
    """Returns the `seq` at which the room ran out, if it did, and the room that is left."""
    tx = session.tx
    bases, stale, fresh, stopped_at = areas(tx, slot.space), [], [], None
    for ver, seq in tx.rows(_CHANGED, (slot.id, after, _STEP_RECORDS)):
        doc = tx.value("SELECT doc FROM records WHERE ver = ?", (ver,))
        if ver <= after:
            stale += [base + ver for base in bases.values()]
        for scope, text in read(decode(doc)).items():
            if found := " ".join(words(text[:MAX_INDEXED_CHARS]))[:MAX_INDEXED_CHARS]:
                if scope not in bases:
                    bases[scope] = tx.value("SELECT coalesce(max(base), 0) FROM areas") + AREA_SIZE
                    tx.insert("areas", [(bases[scope], slot.space, scope)])
                fresh.append((bases[scope] + ver, found))
        if (room := room - len(doc) - _OVERHEAD_CHARS) <= 0:
            stopped_at = seq
            break
    delete_among(tx, "texts", "rowid", stale)
    tx.insert("texts (rowid, words)", sorted(fresh))
    return stopped_at, room


def ranked(
    session: Session, terms: Terms, bases: list[int], hosts: list[str] | None
) -> list[tuple[int, float]]:
    """Row ids with their scores, best first, from the given areas and, if any are given, objects.

    Finding the rows that hold a word is cheap, and scoring one is not. So rows are first compared
    by how rare their words are, and the engine scores only the best of them, for how often they
    hold those words and how short they are.
    """
    weights: defaultdict[int, float] = defaultdict(float)
    changes = session.tx.last_number()
    for term in terms.wanted:
        alone = terms._replace(wanted=[term])
        rows = [row for base in bases for row in _holding(session, alone, base, hosts)]
        rarity = math.log(1 + changes / (len(rows) or 1))
        for row in rows:
            weights[row] += rarity
    if not weights:
        return []
    # The sort is stable, so among equals the newest come first.
    best = sorted(weights, key=weights.__getitem__, reverse=True)[:SCORED_ROWS]
    sql = Sql(session.tx.dialect)
    matches, score = sql.dialect.text_search(terms, sql.bind)
    scores = session.tx.rows(
        f"SELECT rowid, {score} FROM texts WHERE {matches}"
        f" AND rowid BETWEEN {min(best)} AND {max(best)}"
        # With the plus, FTS5 runs the search once and not for each row.
        f" AND {sql.among('(+rowid)', best)}",
        sql.params,
    )
    weighted = sorted(((score * weights[row], row) for row, score in scores), reverse=True)
    return [(row, score) for score, row in weighted]


def _holding(session: Session, terms: Terms, base: int, hosts: list[str] | None) -> list[int]:
    sql = Sql(session.tx.dialect)
    dialect = sql.dialect
    source, where = "texts", [dialect.text_search(terms, sql.bind)[0]]
    where.append(f"texts.rowid BETWEEN {sql.bind(base)} AND {sql.bind(base + AREA_SIZE - 1)}")
    if hosts is not None:
        source += " " + dialect.join("records", "r", "ver", f"texts.rowid - {sql.bind(base)}")
        source += " " + dialect.join("slots", "s", "id", "r.slot")
        host = f"CASE WHEN s.dataset = '{catalog.OBJECTS}' THEN r.id ELSE s.host END"
        where.append(sql.among(host, hosts))
    rows = session.tx.rows(
        f"SELECT texts.rowid FROM {source} WHERE {' AND '.join(where)}"
        f" ORDER BY texts.rowid DESC LIMIT {ROWS_PER_TERM}",
        sql.params,
    )
    return [row for (row,) in rows]
