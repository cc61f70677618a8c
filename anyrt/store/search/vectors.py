"""The tables of vectors.

`embedder` has one row once a model has been used: its centre, and the count of vectors so far.
`unembedded` lists the rows of `texts` that are new or changed. `vectors` has one row for each
passage, whose id is its area's base plus that count, so ids rise and are never used again.
All writers hold the lock of the text index.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anyrt.protocol.embedding import Vector
from anyrt.protocol.values import decode, encode
from anyrt.store.data.records import Session
from anyrt.store.engines.db import Tx
from anyrt.store.queries import texts
from anyrt.store.queries.texts import AREA_SIZE
from anyrt.store.search import pgvector
from anyrt.store.search.centring import same_model
from anyrt.store.search.passages import split
from anyrt.store.sql.builder import Sql, delete_among

_IN_AREA = f"BETWEEN ? AND CAST(? AS BIGINT) + {AREA_SIZE - 1}"


class Model(NamedTuple):
    centre: Vector
    pgvector: bool


class Work(NamedTuple):
    rows: dict[int, str]  # of `unembedded`, with their scopes
    passages: list[str]  # some that those rows have no vector for


class Place(NamedTuple):
    row: int
    start: int


def model(tx: Tx) -> Model | None:
    row = tx.row("SELECT centre, pgvector FROM embedder")
    return Model(decode(row[0]), bool(row[1])) if row else None


def adopt(tx: Tx, centre: Vector) -> Model:
    """Make a model the store's. Unless it was, every text then waits for new vectors."""
    tx.lock("texts")
    known, native = model(tx), pgvector.enable(tx, len(centre))
    if known and same_model(known.centre, centre) and known.pgvector == native:
        return known
    tx.lift_timeouts()
    last_id = tx.value("SELECT last_id FROM embedder") or 0
    if native or (known and known.pgvector):
        pgvector.start_over(tx, len(centre) if native else None)
    for table in ("embedder", "vectors", "unembedded"):
        tx.execute(f"DELETE FROM {table}")
    tx.insert("embedder", [(encode(centre).decode(), last_id, int(native))])
    tx.execute("INSERT INTO unembedded SELECT rowid FROM texts")
    tx.notify(texts.UNEMBEDDED)
    return Model(centre, native)


def waiting(tx: Tx, most: int, base: int | None = None) -> int:
    """How many texts have no vectors yet, in one area or in all, counted up to `most`."""
    where, params = ("TRUE", ()) if base is None else (f"text_row {_IN_AREA}", (base, base))
    some = f"SELECT 1 FROM unembedded WHERE {where} LIMIT {most}"
    return int(tx.value(f"SELECT count(*) FROM ({some}) AS some_texts", params))


def behind(tx: Tx) -> list[int]:
    """The areas that have texts without vectors."""
    return [base for (base,) in tx.rows("SELECT base FROM areas") if waiting(tx, 1, base)]


def next_work(session: Session, base: int, most: int) -> Work:
    """Of the newest texts that wait in an area, at most `most` passages."""
    tx, work = session.tx, Work({}, [])
    scope = tx.value("SELECT scope FROM areas WHERE base = ?", (base,))
    newest = f"SELECT text_row FROM unembedded WHERE text_row {_IN_AREA} ORDER BY 1 DESC LIMIT ?"
    for (row,) in tx.rows(newest, (base, base, most)):
        if len(work.passages) < most:
            work.rows[row] = scope
            work.passages.extend(_compared(session, row, scope)[0].values())
    return work._replace(passages=list(dict.fromkeys(work.passages))[:most])


def save(session: Session, used: Model, work: Work, made: Mapping[str, bytes]) -> bool:
    """Store the vectors of passages that their texts still have. False if the model has changed."""
    tx = session.tx
    tx.lock("texts")
    if model(tx) != used:
        return False
    last_id, added, outdated, done = tx.value("SELECT last_id FROM embedder"), [], [], []
    for row, scope in work.rows.items():
        missing, unused = _compared(session, row, scope)
        outdated += unused
        for start, text in missing.items():
            if text in made:
                last_id += 1
                vector_id = row - row % AREA_SIZE + last_id
                added.append((vector_id, row, start, _digest(text), made[text]))
        if all(text in made for text in missing.values()):
            done.append(row)
    delete_among(tx, "vectors", "id", outdated)
    delete_among(tx, "unembedded", "text_row", done)
    tx.insert("vectors", added)
    if used.pgvector:
        pgvector.add(tx, [(each[0], each[-1]) for each in added])
    tx.send("UPDATE embedder SET last_id = ?", (last_id,))
    return True


def _compared(session: Session, row: int, scope: str) -> tuple[dict[int, str], list[int]]:
    """A text's passages that lack a vector, by their start, and the ids of its unused vectors."""
    found = texts.locate(session, row, scope)
    missing, unused = dict(split(found.text) if found else ()), []
    stored = session.tx.rows("SELECT id, start, digest FROM vectors WHERE text_row = ?", (row,))
    for vector_id, start, digest in stored:
        if start in missing and _digest(missing[start]) == digest:
            del missing[start]
        else:
            unused.append(vector_id)
    return missing, unused


def _digest(text: str) -> int:
    return zlib.crc32(text.encode())


def after(tx: Tx, base: int, last_id: int, most: int) -> list[tuple[int, bytes]]:
    sql = "SELECT id, numbers FROM vectors WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
    return tx.rows(sql, (last_id, base + AREA_SIZE, most))


def places(tx: Tx, column: str, values: Sequence[int]) -> dict[int, Place]:
    """The vectors with these ids, or of these text rows."""
    sql = Sql(tx.dialect)
    which = sql.among(column, values) if values else "FALSE"
    rows = tx.rows(f"SELECT id, text_row, start FROM vectors WHERE {which}", sql.params)
    return {vector_id: Place(row, start) for vector_id, row, start in rows}
