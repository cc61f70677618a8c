"""SQLite's SQL: JSON functions and FTS5, with a few Python functions for the rare cases.

A key is a native value, since SQLite orders numbers before text before blobs: null is minus
infinity, and all that sorts after strings is a blob led by a digit.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from anyrt.protocol.caching import cached
from anyrt.protocol.values import Json, decode, encode
from anyrt.query.values import Path, identity, kind_of, reach, regex
from anyrt.store.engines.dialect import SORTED_CHARS, Bind, Dialect, Node, Read, Terms

# Versions of SQLite disagree on how a JSON path spells these.
_UNSPELLABLE = re.compile(r'["\\\x00-\x1f]')


def _reach(doc: str, path: str, spread: int) -> str:
    found = list(reach(decode(doc), tuple(path.split("."))))
    if spread:
        found = [item for value in found for item in (value if type(value) is list else [value])]
    return encode(found).decode()


@cached(8)
def _identities(values: str) -> frozenset[object]:
    return frozenset(identity(decode(values)))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "any_reach": _reach,
    "any_same": lambda value, values: identity(decode(value)) in _identities(values),
    "any_regex": lambda pattern, text: regex(pattern).search(text) is not None,
}


def _json_path(path: Path) -> str:
    return "$" + "".join(f'."{_UNSPELLABLE.sub("?", segment)}"' for segment in path)


class SqliteDialect(Dialect):
    ddl: ClassVar = {
        "text": "TEXT",
        "blob": "BLOB",
        "row_key": "INTEGER PRIMARY KEY",
        "record_key": "INTEGER PRIMARY KEY",
        "clustered": "WITHOUT ROWID",
    }
    schema = ("CREATE VIRTUAL TABLE texts USING fts5(words, tokenize=porter)",)
    tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
    doc_bytes = "length(CAST(r.doc AS BLOB))"
    array_length = "json_array_length"
    total = "total"
    unlimited = "-1"

    def join(self, table: str, alias: str, column: str, value: str) -> str:
        return f"CROSS JOIN {table} {alias} ON {alias}.{column} = {value}"

    def at(self, path: Path, bind: Bind) -> Node:
        where = bind(_json_path(path))
        return Node(f"coalesce(json_type(r.doc, {where}), '')", f"json_extract(r.doc, {where})")

    def addressable(self, path: Path) -> bool:
        return super().addressable(path) and not _UNSPELLABLE.search("".join(path))

    def each(self, path: Path, bind: Bind, *, spread: bool) -> tuple[str, Node]:
        node, where = self.at(path, bind), bind(_json_path(path))
        # Given two paths, json_extract answers with an array, whatever they lead to.
        values = (
            f"CASE WHEN NOT {self.reachable(path, bind)}"
            f" THEN any_reach(r.doc, {bind('.'.join(path))}, {int(spread)})"
            f" WHEN {int(spread)} AND {node.kind} = 'array' THEN {node.value}"
            f" WHEN {node.kind} <> '' THEN json_extract(r.doc, {where}, {where}) ELSE '[]' END"
        )
        return f"json_each({values}) e", Node("e.type", "e.value")

    def key(self, node: Node, *, clipped: bool = False) -> str:
        kind, value = node
        text = f"substr({value}, 1, {SORTED_CHARS})" if clipped else value
        date = f"""json_extract({value}, '$."$date"')"""
        return (
            f"CASE {kind} WHEN 'text' THEN {text} WHEN 'integer' THEN {value}"
            f" WHEN 'real' THEN {value}"
            f" WHEN 'object' THEN CAST(coalesce('5' || {date}, '4') AS BLOB)"
            " WHEN 'false' THEN x'31' WHEN 'true' THEN x'32' WHEN 'array' THEN x'33'"
            " ELSE -9e999 END"
        )

    def boxed(self, path: Path, bind: Bind) -> str:
        where = bind(_json_path(path))
        twice = f"json_extract(r.doc, {where}, {where})"
        return f"CASE WHEN json_type(r.doc, {where}) <> '' THEN {twice} END"

    def number(self, node: Node) -> str:
        return f"CASE WHEN {node.kind} IN ('integer', 'real') THEN {node.value} END"

    def string(self, node: Node) -> str:
        return f"CASE WHEN {node.kind} = 'text' THEN {node.value} END"

    def literal(self, value: Json, bind: Bind) -> str:
        match kind_of(value):
            case "null":
                return bind(-math.inf)
            case "number":
                # SQLite's reading of a decimal can differ from Python's in the last bit.
                return f"json_extract({bind(encode(value).decode())}, '$')"
            case "string":
                return bind(value)
            case "boolean":
                return bind(b"2" if value else b"1")
            case "datetime":
                return bind(b"5" + value["$date"].encode())
            case kind:
                return bind(b"3" if kind == "array" else b"4")

    def elements(self, values: Sequence[Json], bind: Bind) -> tuple[str, Node]:
        return f"json_each({bind(encode(values).decode())}) g", Node("g.type", "g.value")

    def among(self, column: str, values: Sequence[str] | Sequence[int], bind: Bind) -> str:
        if len(values) == 1:
            return f"{column} = {bind(values[0])}"
        return f"{column} IN (SELECT g.value FROM {self.elements(values, bind)[0]})"

    def same(self, node: Node, containers: Sequence[Json], bind: Bind) -> str:
        return (
            f"CASE WHEN {node.kind} IN ('array', 'object')"
            f" THEN any_same({node.value}, {bind(encode(containers).decode())}) ELSE FALSE END"
        )

    def matches(self, read: Read, slot: int, seq: int, path: Path, pattern: str, bind: Bind) -> str:
        table, (kind, value) = self.each(path, bind, spread=True)
        found = f"CASE WHEN {kind} = 'text' THEN any_regex({bind(pattern)}, {value}) END"
        return f"EXISTS (SELECT 1 FROM {table} WHERE {found})"

    def text_search(self, terms: Terms, bind: Bind) -> tuple[str, str]:
        wanted, required, banned = (
            [f'"{" ".join(words)}"' + "*" * prefix for words, prefix in phrases]
            for phrases in terms
        )
        query = " AND ".join([f"({' OR '.join(wanted)})", *required])
        if banned:
            query = f"({query}) NOT ({' OR '.join(banned)})"
        return f"texts MATCH {bind(query)}", "-bm25(texts)"
