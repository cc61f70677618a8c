"""Statements with their parameters written in, as one connection to PostgreSQL can run them.

Planning a small statement takes the server longer than running it, so those that come often are
prepared, and then sent as an EXECUTE.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from psycopg import abc

from anyrt.protocol.caching import cached
from anyrt.store.engines.db import Params

PREPARE_AT_USE = 4
MOST_PREPARED = 200
MOST_COUNTED = 2000
MOST_PARAMETERS = 32
MOST_CHARS = 4000

_NAMED = re.compile(r"(?<!:):(\w+)")
_PREPARABLE = (b"SELECT", b"INSERT", b"UPDATE", b"DELETE")
# Filters on JSON paths have lists among their parameters, and so are planned for their values.
_TYPES = {int: "bigint", float: "float8", bytes: "bytea", str: "text", type(None): "text"}


@cached(256)
def _template(sql: str, named: bool) -> tuple[bytes, tuple[str, ...]]:
    """The statement with a %b for each placeholder, and their names if they have any."""
    sql = sql.replace("%", "%%")
    if not named:
        return sql.replace("?", "%b").encode(), ()
    return _NAMED.sub("%b", sql).encode(), tuple(_NAMED.findall(sql))


class Statements:
    def __init__(self, adapters: abc.Transformer, run: Callable[[bytes], object]) -> None:
        self._adapters, self._run = adapters, run
        self._uses: Counter[tuple[object, ...]] = Counter()
        self._prepared: dict[tuple[object, ...], bytes] = {}

    def bound(self, sql: str, params: Params) -> bytes:
        """As ClientCursor would give, whose parsing slows bulk writes by a third."""
        if not params:
            return sql.encode()
        template, names = _template(sql, isinstance(params, Mapping))
        values = [params[name] for name in names] if isinstance(params, Mapping) else params
        if len(values) <= MOST_PARAMETERS and len(sql) <= MOST_CHARS:
            key = (template, *map(type, values))
            template = self._prepared.get(key) or self._count(key, template, values)
        return template % tuple(map(self._literal, values))

    def _count(self, key: tuple[object, ...], template: bytes, values: Sequence[object]) -> bytes:
        if len(self._uses) == MOST_COUNTED:
            self._uses.clear()
        self._uses[key] += 1
        if self._uses[key] != PREPARE_AT_USE or len(self._prepared) == MOST_PREPARED:
            return template
        types = [_TYPES.get(type(value), "") for value in values]
        if not (types and all(types) and template.startswith(_PREPARABLE)):
            return template
        name = b"statement%d" % len(self._prepared)
        # A null has no type of its own, so it is written in.
        marks = (b"NULL" if value is None else b"$%d" % n for n, value in enumerate(values, 1))
        numbered = template % tuple(marks)
        self._run(b"PREPARE %b (%b) AS %b" % (name, ", ".join(types).encode(), numbered))
        self._prepared[key] = b"EXECUTE %b (%b)" % (name, b", ".join([b"%b"] * len(values)))
        return self._prepared[key]

    def _literal(self, value: object) -> bytes:
        return b"NULL" if value is None else self._adapters.as_literal(value)
