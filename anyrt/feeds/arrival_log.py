"""The order in which this device first saw the records of a dataset, kept in a SQLite file.

Each record gets a position above all earlier ones. That is its version if it can be. If not, it is
`<the highest version>␟<a count>␟<anchor>`, where the anchor is the id of the record that the
server sorts last. Another device has other versions, but can find the anchor in its own log.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from anyrt.protocol.values import encode
from anyrt.protocol.wire import WireError

_SEPARATOR = "\x1f"  # sorts before any character of a version
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS arrivals (
    source TEXT NOT NULL, position TEXT NOT NULL, id TEXT NOT NULL,
    PRIMARY KEY (source, position), UNIQUE (source, id)
) WITHOUT ROWID;
"""
_AMONG = "id IN (SELECT value FROM json_each(?))"


class Arrival(NamedTuple):
    position: str
    id: str


def next_position(last: Arrival | None, version: str, record_id: str) -> str:
    """Records that share a version must be given in the order of their ids."""
    if last is None or version > last.position:
        return version
    highest, *rest = last.position.split(_SEPARATOR)
    count, anchor = rest or ("0", last.id)
    anchor = record_id if version == highest else anchor
    return _SEPARATOR.join((highest, f"{int(count) + 1:012}", anchor))


def anchor_of(position: str) -> str | None:
    return position.rpartition(_SEPARATOR)[2] if _SEPARATOR in position else None


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise WireError(503, "server.unavailable", f"arrivals.db in paths.data: {error}") from None


def open_database(path: Path) -> sqlite3.Connection:
    with _as_outage():
        database = sqlite3.connect(path)
        database.executescript(_SCHEMA)
    return database


class ArrivalLog:
    """Methods raise `WireError`, as for an outage, if the file cannot be used."""

    def __init__(self, database: sqlite3.Connection, source: str) -> None:
        self._database = database
        self._source = source

    def last(self) -> Arrival | None:
        return next(iter(self._select("ORDER BY position DESC LIMIT 1")), None)

    def at_or_before(self, position: str) -> Arrival | None:
        found = self._select("AND position <= ? ORDER BY position DESC LIMIT 1", position)
        return next(iter(found), None)

    def between(self, after: str, through: str, limit: int) -> list[Arrival]:
        clause = "AND position > ? AND position <= ? ORDER BY position LIMIT ?"
        return self._select(clause, after, through, limit)

    def positions(self, ids: Iterable[str]) -> dict[str, str]:
        """By id, of those that are in the log."""
        return {row.id: row.position for row in self._select(f"AND {_AMONG}", _array(ids))}

    def count(self) -> int:
        return int(self._run("SELECT count(*) FROM arrivals WHERE source = ?")[0][0])

    def add(self, records: Sequence[tuple[str, str]]) -> None:
        """Take (version, id) pairs, and append those that are new."""
        known, last, rows = self.positions(name for _, name in records), self.last(), []
        for version, record_id in sorted(records):
            if record_id not in known:
                last = Arrival(next_position(last, version, record_id), record_id)
                rows.append((self._source, *last))
        with _as_outage(), self._database:
            self._database.executemany("INSERT INTO arrivals VALUES (?, ?, ?)", rows)

    def remove(self, ids: Iterable[str]) -> None:
        self._run(f"DELETE FROM arrivals WHERE source = ? AND {_AMONG}", _array(ids))

    def _select(self, clause: str, *values: object) -> list[Arrival]:
        sql = f"SELECT position, id FROM arrivals WHERE source = ? {clause}"
        return [Arrival(*row) for row in self._run(sql, *values)]

    def _run(self, sql: str, *values: object) -> list[Any]:
        with _as_outage(), self._database:
            return self._database.execute(sql, (self._source, *values)).fetchall()


def _array(ids: Iterable[str]) -> str:
    return encode(list(ids)).decode()
