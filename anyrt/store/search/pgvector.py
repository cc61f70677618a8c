"""Comparing vectors in PostgreSQL, where it has pgvector 0.7 or later.

`vector_index` has a copy of each row of `vectors`, and an HNSW index for each area: with one
index for all, a small area's rows would be crowded out before its filter was applied.
"""

from array import array
from collections.abc import Sequence

from anyrt.protocol.embedding import Nearest
from anyrt.store.engines.db import Tx
from anyrt.store.queries.texts import AREA_SIZE

_MAX_DIMENSIONS = 4000  # of an indexed halfvec
_MAY_INSTALL = (
    "SELECT 1 FROM pg_available_extensions, pg_roles WHERE name = 'vector'"
    " AND installed_version IS NULL AND rolname = current_user AND rolsuper"
)
_COSINE = "SELECT id, 1 - (numbers <=> CAST(:query AS halfvec)) FROM vector_index"


def enable(tx: Tx, dimensions: int) -> bool:
    """Whether it can be used. Only a superuser may install it in a database."""
    if not tx.dialect.extensions or dimensions > _MAX_DIMENSIONS:
        return False
    if tx.value(_MAY_INSTALL):
        tx.execute("CREATE EXTENSION vector")
    return bool(tx.value("SELECT to_regtype('halfvec') IS NOT NULL"))


def start_over(tx: Tx, dimensions: int | None) -> None:
    tx.execute("DROP TABLE IF EXISTS vector_index")
    if dimensions:
        tx.execute(
            "CREATE TABLE vector_index (id BIGINT PRIMARY KEY REFERENCES vectors ON DELETE CASCADE,"
            f" base BIGINT NOT NULL, numbers halfvec({dimensions}) NOT NULL)"
        )


def add(tx: Tx, vectors: Sequence[tuple[int, bytes]]) -> None:
    rows = [(id_, id_ - id_ % AREA_SIZE, _text(numbers)) for id_, numbers in vectors]
    for base in {row[1] for row in rows}:
        if not tx.value("SELECT to_regclass(?) IS NOT NULL", (f"vector_index_{base}",)):
            tx.lift_timeouts()
            tx.execute(
                f"CREATE INDEX vector_index_{base} ON vector_index"
                f" USING hnsw (numbers halfvec_cosine_ops) WHERE base = {base}"
            )
    for row in rows:
        tx.send("INSERT INTO vector_index VALUES (?, ?, CAST(? AS halfvec))", row)


def search(tx: Tx, base: int, asked: Nearest) -> dict[int, float]:
    query = {"query": _text(asked.query)}
    rows = []
    if asked.also:
        rows += tx.rows(f"{_COSINE} WHERE id = ANY(:also)", query | {"also": asked.also})
    if asked.most:
        tx.execute(f"SET LOCAL hnsw.ef_search = {min(2 * asked.most, 1000)}")
        tx.execute("SET LOCAL enable_sort = off")  # or a guess at its size has the whole area read
        order = f"ORDER BY numbers <=> CAST(:query AS halfvec) LIMIT {asked.most}"
        rows += tx.rows(f"{_COSINE} WHERE base = {base} {order}", query)
    return {id_: cosine for id_, cosine in rows if cosine == cosine}  # NaN for a vector of zeros


def _text(numbers: bytes) -> str:
    return str(array("b", numbers).tolist())
