"""Which rows of the text index answer a search, best first.

Finding the rows that hold a word is cheap, and scoring one is not. So rows are first compared by
how rare the words are that they hold, and the engine scores only the best of them, for how
often they hold those words and how short they are.
"""

import math
from collections import defaultdict

from anyrt.store.data.catalog import OBJECTS
from anyrt.store.data.records import Session
from anyrt.store.engines.dialect import Terms
from anyrt.store.queries.texts import AREA_SIZE
from anyrt.store.sql.builder import Sql

ROWS_PER_TERM = 5000  # the newest, in each scope
SCORED_ROWS = 200


def ranked(
    session: Session, terms: Terms, bases: list[int], hosts: list[str] | None
) -> list[tuple[int, float]]:
    """Row ids with their scores, from the given areas and, if any are given, objects."""
    weights: defaultdict[int, float] = defaultdict(float)
    for term in terms.wanted:
        alone = terms._replace(wanted=[term])
        rows = [row for base in bases for row in _holding(session, alone, base, hosts)]
        rarity = math.log(1 + session.seq / (len(rows) or 1))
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
        host = f"CASE WHEN s.dataset = '{OBJECTS}' THEN r.id ELSE s.host END"
        where.append(sql.among(host, hosts))
    rows = session.tx.rows(
        f"SELECT texts.rowid FROM {source} WHERE {' AND '.join(where)}"
        f" ORDER BY texts.rowid DESC LIMIT {ROWS_PER_TERM}",
        sql.params,
    )
    return [row for (row,) in rows]
