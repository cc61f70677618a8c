"""PostgreSQL's SQL: jsonb, tsvector, and a few functions that the schema installs.

A key is a bytea: a byte for the kind, then bytes that order as the value does.
"""

from collections.abc import Sequence
from typing import ClassVar

from anyrt.protocol.values import Json, encode
from anyrt.query.values import Path, regex
from anyrt.store.engines.dialect import SORTED_CHARS, Bind, Dialect, Node, Read, Terms, in_slot

_NUMBER_KEY = r"""
CREATE FUNCTION any_number_key(n float8) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN n >= 0 THEN '\x0101'::bytea || float8send(abs(n))
    ELSE '\x0100'::bytea || int8send(~(('x' || encode(float8send(n), 'hex'))::bit(64)::bigint)) END
$$"""

# STABLE, as convert_to is: only so can the planner inline it.
_KEY = r"""
CREATE FUNCTION any_key(v jsonb, chars int) RETURNS bytea LANGUAGE sql STABLE AS $$
    SELECT CASE jsonb_typeof(v)
        WHEN 'string' THEN '\x02'::bytea || convert_to(left(v #>> '{}', chars), 'UTF8')
        WHEN 'number' THEN any_number_key(v::float8)
        WHEN 'boolean' THEN CASE WHEN v = 'true' THEN '\x04'::bytea ELSE '\x03'::bytea END
        WHEN 'array' THEN '\x05'::bytea
        WHEN 'object' THEN coalesce('\x07'::bytea || convert_to(v ->> '$date', 'UTF8'), '\x06')
        ELSE '\x00'::bytea END
$$"""

_REACH = """
CREATE FUNCTION any_reach(v jsonb, path text[], spread boolean) RETURNS SETOF jsonb
LANGUAGE plpgsql IMMUTABLE STRICT ROWS 2 AS $$
BEGIN
    WHILE cardinality(path) > 0 LOOP
        IF jsonb_typeof(v) = 'object' THEN
            v := v -> path[1];
        ELSIF jsonb_typeof(v) IS DISTINCT FROM 'array' THEN
            RETURN;
        ELSIF path[1] ~ '^[0-9]{1,9}$' THEN
            v := v -> path[1]::int;
        ELSE
            RETURN QUERY SELECT leaf
                FROM jsonb_array_elements(v) item, any_reach(item, path, spread) leaf
                WHERE jsonb_typeof(item) = 'object';
            RETURN;
        END IF;
        path := path[2:];
    END LOOP;
    IF spread AND jsonb_typeof(v) = 'array' THEN
        RETURN QUERY SELECT jsonb_array_elements(v);
    ELSIF v IS NOT NULL THEN
        RETURN NEXT v;
    END IF;
END $$"""

_WHOLE = 2**30
_STRINGS_AT_ONCE = 500


def _node(value: str) -> Node:
    return Node(f"coalesce(jsonb_typeof({value}), '')", value)


def _jsonb(value: Json, bind: Bind) -> str:
    return f"CAST({bind(encode(value).decode())} AS jsonb)"


class PostgresDialect(Dialect):
    # `ver` alone gets a hash index, lest the planner walk every slot to have it in order.
    ddl: ClassVar = {
        "text": 'TEXT COLLATE "C"',
        "blob": "BYTEA",
        "row_key": "BIGINT PRIMARY KEY",
        "record_key": "BIGINT NOT NULL",
        "clustered": "",
    }
    schema = (
        "CREATE INDEX records_by_ver_alone ON records USING hash (ver)",
        # `doc` stays, since jsonb would reorder a record's fields.
        "ALTER TABLE records ADD parsed jsonb GENERATED ALWAYS AS (doc::jsonb) STORED",
        _NUMBER_KEY,
        _KEY,
        _REACH,
        # The stock configuration drops stop words, and a phrase needs them.
        "CREATE TEXT SEARCH DICTIONARY any_stem (TEMPLATE = snowball, LANGUAGE = english)",
        "CREATE TEXT SEARCH CONFIGURATION any_words (COPY = english)",
        "ALTER TEXT SEARCH CONFIGURATION any_words"
        " ALTER MAPPING REPLACE english_stem WITH any_stem",
        "CREATE TABLE texts (rowid BIGINT NOT NULL, words TEXT NOT NULL,"
        " stems tsvector GENERATED ALWAYS AS (to_tsvector('any_words', words)) STORED)",
        "CREATE INDEX texts_by_rowid ON texts USING hash (rowid)",
        "CREATE INDEX texts_by_word ON texts USING gin (stems) WITH (gin_pending_list_limit = 256)",
    )
    migrations: ClassVar = {
        1: (
            "CREATE SEQUENCE changes MINVALUE 0",
            "SELECT setval('changes', seq) FROM anyrt",
            # An older daemon that is still running then fails, and gives out no number twice.
            "ALTER TABLE anyrt DROP COLUMN seq",
            "CREATE TABLE file_parts (content TEXT NOT NULL, start BIGINT NOT NULL,"
            " data BYTEA NOT NULL, PRIMARY KEY (content, start))",
            "ALTER TABLE file_parts ALTER data SET STORAGE EXTERNAL",  # so not compressed
        )
    }
    tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema()"
    doc_bytes = "octet_length(r.doc)"
    parallel = extensions = True
    array_length = "jsonb_array_length"
    total = "sum"
    unlimited = "ALL"
    for_update, skip_locked = "FOR UPDATE", "FOR UPDATE SKIP LOCKED"

    def join(self, table: str, alias: str, column: str, value: str) -> str:
        # OFFSET keeps the planner from flattening the subquery.
        return (
            f"CROSS JOIN LATERAL (SELECT * FROM {table} WHERE {column} = {value} OFFSET 0) {alias}"
        )

    def at(self, path: Path, bind: Bind) -> Node:
        return _node(f"(r.parsed #> CAST({bind(list(path))} AS text[]))")

    def each(self, path: Path, bind: Bind, *, spread: bool) -> tuple[str, Node]:
        return f"any_reach(r.parsed, {bind(list(path))}, {spread}) e", _node("e")

    def key(self, node: Node, *, clipped: bool = False) -> str:
        return f"any_key({node.value}, {SORTED_CHARS if clipped else _WHOLE})"

    def boxed(self, path: Path, bind: Bind) -> str:
        return f"""('[' || CAST({self.at(path, bind).value} AS text) || ']') COLLATE "C" """

    def number(self, node: Node) -> str:
        return f"CASE WHEN {node.kind} = 'number' THEN CAST({node.value} AS numeric) END"

    def string(self, node: Node) -> str:
        return f"""CASE WHEN {node.kind} = 'string' THEN {node.value} #>> '{{}}' END COLLATE "C" """

    def literal(self, value: Json, bind: Bind) -> str:
        # As a subquery it is worked out once, and not for every row.
        return f"(SELECT {self.key(_node(_jsonb(value, bind)))})"

    def elements(self, values: Sequence[Json], bind: Bind) -> tuple[str, Node]:
        return f"jsonb_array_elements({_jsonb(values, bind)}) g", _node("g")

    def among(self, column: str, values: Sequence[str] | Sequence[int], bind: Bind) -> str:
        if len(values) == 1:
            return f"{column} = {bind(values[0])}"
        return f"{column} = ANY({bind(list(values))})"

    def same(self, node: Node, containers: Sequence[Json], bind: Bind) -> str:
        table, element = self.elements(containers, bind)
        return f"coalesce({node.value} IN (SELECT {element.value} FROM {table}), FALSE)"

    def matches(self, read: Read, slot: int, seq: int, path: Path, pattern: str, bind: Bind) -> str:
        """PostgreSQL's own patterns mean other things, so the strings come here to be matched."""
        batches = read(
            "SELECT r.ver, e #>> '{}' FROM records r, any_reach(r.parsed, ?, TRUE) e"
            f" WHERE {in_slot('seq')} AND r.seq > ? AND jsonb_typeof(e) = 'string'",
            (list(path), slot, seq),
            _STRINGS_AT_ONCE,
        )
        search = regex(pattern).search
        return self.among(
            "r.ver", [v for rows in batches for v, text in rows if search(text)], bind
        )

    def text_search(self, terms: Terms, bind: Bind) -> tuple[str, str]:
        wanted, required, banned = (
            [f"({' <-> '.join(words)}{':*' * prefix})" for words, prefix in phrases]
            for phrases in terms
        )
        any_of = f"({' | '.join(wanted)})"
        whole = " & ".join([any_of, *required, *(f"!{p}" for p in banned)])
        return (
            f"texts.stems @@ to_tsquery('any_words', {bind(whole)})",
            f"ts_rank(texts.stems, to_tsquery('any_words', {bind(any_of)}), 1)",
        )
