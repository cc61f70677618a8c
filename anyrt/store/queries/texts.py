"""The text index. It follows writes in the background, and catches up before a search."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from anyrt.protocol.values import Json, Object, decode
from anyrt.store.data import catalog
from anyrt.store.data.declarations import CHAT, EDITOR
from anyrt.store.data.records import Session, Slot
from anyrt.store.engines.db import Row, Tx
from anyrt.store.engines.dialect import Terms, in_slot
from anyrt.store.queries.words import token, words
from anyrt.store.sql.builder import Sql, delete_among

MAX_INDEXED_CHARS = 200_000  # of one record
AREA_SIZE = 2**40  # above any `ver`
ROWS_PER_TERM = 5000  # that a search looks at: the newest, in each scope
SCORED_ROWS = 200
STEP_CHARS = 400_000
UNEMBEDDED = "unembedded"  # the topic of texts that wait for their vectors
_MAX_TOKEN_CHARS = 400_000
_OVERHEAD_CHARS = 400  # what any record or slot costs, however short
_STEP_RECORDS = STEP_CHARS // _OVERHEAD_CHARS
# Values of `slots.searched` beside a `seq`. REINDEX also clears what was indexed before.
NEVER, REINDEX = 2**62, -1

_CHANGED = f"SELECT ver, seq FROM records r WHERE {in_slot('seq')} AND seq > ? ORDER BY seq LIMIT ?"
Reader = Callable[[Object], dict[str, str]]


class Located(NamedTuple):
    slot: Slot
    record: Object
    text: str


def _joined(values: Iterable[Json]) -> str:
    """A text that begins with the one before it, as a turn's does, has that part only once."""
    parts: list[str] = []
    for item in (item for value in values for item in (value if type(value) is list else [value])):
        if type(item) is str and (rest := item.removeprefix(f"{parts[-1]} ") if parts else item):
            parts.append(rest)
    return "\n".join(parts)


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
    bases, stale, fresh, stopped_at = areas(tx, slot.space), [], {}, None
    added: Counter[int] = Counter()
    for ver, seq in tx.rows(_CHANGED, (slot.id, after, _STEP_RECORDS)):
        doc = tx.value("SELECT doc FROM records WHERE ver = ?", (ver,))
        if ver <= after:
            stale += [base + ver for base in bases.values()]
        for scope, text in read(decode(doc)).items():
            if found := " ".join(map(token, words(text[:MAX_INDEXED_CHARS]))):
                if scope not in bases:
                    bases[scope] = tx.value("SELECT coalesce(max(base), 0) FROM areas") + AREA_SIZE
                    tx.insert("areas (base, space, scope)", [(bases[scope], slot.space, scope)])
                fresh[bases[scope] + ver] = _clipped(found)
                added[bases[scope]] += ver > after
        if (room := room - len(doc) - _OVERHEAD_CHARS) <= 0:
            stopped_at = seq
            break
    delete_among(tx, "texts", "rowid", stale)
    tx.insert("texts (rowid, words)", sorted(fresh.items()))
    for base, count in (+added).items():
        tx.send("UPDATE areas SET size = size + ? WHERE base = ?", (count, base))
    if tx.value("SELECT 1 FROM embedder"):
        delete_among(tx, "vectors", "text_row", [row for row in stale if row not in fresh])
        tx.insert("unembedded", [(row,) for row in fresh], "ON CONFLICT DO NOTHING")
        tx.notify(UNEMBEDDED)
    return stopped_at, room


def _clipped(tokens: str) -> str:
    """PostgreSQL takes 1 MB of distinct words from one text."""
    if len(tokens) <= _MAX_TOKEN_CHARS:
        return tokens
    return " ".join(dict.fromkeys(tokens.split()))[:_MAX_TOKEN_CHARS]


def locate(session: Session, row: int, scope: str) -> Located | None:
    """The record that a row stands for; None if the index is behind and its text is gone."""
    found = session.tx.row(
        "SELECT s.id, s.space, s.host, s.dataset, r.doc FROM records r"
        f" {session.tx.dialect.join('slots', 's', 'id', 'r.slot')} WHERE r.ver = ?",
        (row % AREA_SIZE,),
    )
    if not found or not (read := reader(session, slot := Slot(*found[:4]))):
        return None
    text = read(record := decode(found[4])).get(scope)
    return Located(slot, record, text) if text else None


def ranked(
    session: Session, terms: Terms, bases: list[int], hosts: list[str] | None
) -> dict[int, float]:
    """The best rows of the given areas and, if any are given, objects, with scores up to 1.

    A score is the share of the query that a row holds, with rare words counting for more. Finding
    the rows that hold a word is cheap, and asking the engine how often they hold it and how short
    they are is not. So only the best are asked about, and the answer counts for a quarter.
    """
    weights: defaultdict[int, float] = defaultdict(float)
    sql, whole = Sql(session.tx.dialect), 0.0
    counted = f"SELECT sum(size) FROM areas WHERE {sql.among('base', bases)}"
    size = int(session.tx.value(counted, sql.params))
    for term in terms.wanted:
        alone = terms._replace(wanted=[term])
        rows = [row for base in bases for row in holding(session, alone, base, hosts)]
        rarity = math.log(1 + (max(size - len(rows), 0) + 0.5) / (max(len(rows), 1) + 0.5))
        whole += rarity
        for row in rows:
            weights[row] += rarity
    if not weights:
        return {}
    # Among equals the newest come first.
    best = heapq.nlargest(SCORED_ROWS, weights, key=weights.__getitem__)
    sql = Sql(session.tx.dialect)
    matches, score = sql.dialect.text_search(terms, sql.bind)
    scores = session.tx.rows(
        f"SELECT rowid, {score} FROM texts WHERE {matches}"
        f" AND rowid BETWEEN {min(best)} AND {max(best)}"
        # With the plus, FTS5 runs the search once and not for each row.
        f" AND {sql.among('(+rowid)', best)}",
        sql.params,
    )
    most = max(score for _, score in scores) or 1
    return {row: weights[row] / whole * (0.75 + 0.25 * score / most) for row, score in scores}


def holding(session: Session, terms: Terms | None, base: int, hosts: list[str] | None) -> list[int]:
    """The newest rows of an area that match."""
    sql = Sql(session.tx.dialect)
    dialect = sql.dialect
    source, where = "texts", [dialect.text_search(terms, sql.bind)[0]] if terms else []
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
