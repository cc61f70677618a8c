"""Export and import: a whole store as lines of JSON, the same from either engine.

The first line is a header, each one after it is `[table, row]`, and the last holds a digest of
the others. A row is an array, or for the tables of the run queue an object. Sealed values stay
encrypted. The bytes of files come last, as rows of `file_parts`. Indexes are left out, and rebuilt
as they are needed.
"""

import base64
import hashlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

import msgspec

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import decode, encode
from anyrt.store.data import keeping, records, replies, schema
from anyrt.store.data.sealing import Key, load_key
from anyrt.store.engines.db import BATCH_ROWS, Database, Tx
from anyrt.store.files.parts import PART_BYTES, Parts, parts_of
from anyrt.store.maintenance.rekeying import holds_sealed, reseal

# Leases, events and process rows mean nothing outside the moment.
_TABLES: dict[str, tuple[str, Any]] = {
    "slots": ("id, space, host, dataset, seq, size", tuple[int, str, str, str, int, int]),
    "records": (
        "ver, slot, id, seq, deleted, sealed, doc",
        tuple[int, int, str, int, int, bytes | None, str],
    ),
    "undo_records": (
        keeping.COLUMNS,
        tuple[int, str, int, str, str | None, bytes | None, str | None, str | None],
    ),
    "undo_runs": (
        "run, program, parent, tree, trigger_id, at, writes, size, undone",
        tuple[str, str, str | None, str, str | None, float, int, int, int],
    ),
    "cursors": ("name, value", tuple[str, str]),
    "replies": (", ".join(replies.Row._fields), replies.Row),
    "file_links": ("id, slot, content, original", tuple[str, int, str, str | None]),
    "file_contents": ("id, hash, size, held_until", tuple[str, str | None, int, float]),
}
_FILE_PARTS = "file_parts"
_QUEUE = schema.queue_columns()
_PARTS_AT_ONCE = 8  # rows that hold bytes, which may be megabytes


class _Header(msgspec.Struct, frozen=True):
    format: Literal["anyrt-store"]
    version: int
    account: str
    fingerprint: str
    seq: int


async def export_store(db: Database, out: BinaryIO) -> int:
    """Write one consistent snapshot to a seekable file. Returns the number of records."""
    parts = parts_of(db)

    def write(tx: Tx) -> int:
        tx.lift_timeouts()
        out.seek(0)
        out.truncate()
        version, account, fingerprint = tx.row("SELECT version, account, fingerprint FROM anyrt")
        meta = _Header("anyrt-store", version, account, fingerprint, tx.last_number())
        out.write(header := encode(meta) + b"\n")
        digest, count = hashlib.sha256(header), 0
        for table, rows in itertools.chain(_contents(tx), _file_parts(tx, parts)):
            out.write(lines := b"".join([encode((table, row)) + b"\n" for row in rows]))
            digest.update(lines)
            count += len(rows) * (table == "records")
        out.write(_trailer(digest.hexdigest()))
        return count

    with parts.kept():
        return await db.read(write)


async def import_store(
    db: Database,
    own: Key,
    source: BinaryIO,
    *,
    source_key: Path | None = None,
    keyless: bool = False,
    with_runs: Callable[[Tx], None] | None = None,
) -> int:
    """Fill an empty store, wholly or not at all, from a file that has passed `check_export`.

    Returns the number of records.

    Sealed values are encrypted anew if they were made with `source_key` and not the store's `own`.
    With neither key they are refused, or if `keyless` set aside as by `rekeying`.
    Runs that had not ended are refused, unless `with_runs` is there to decide what becomes of them.
    The store takes the export's account, so it must be opened again before it is used.
    """
    older = [load_key(source_key)] if source_key else []
    parts = parts_of(db)
    stored: set[str] = set()  # contents, which a rollback leaves in a folder

    def load(tx: Tx) -> int:
        tx.lift_timeouts()
        if tx.value("SELECT 1 FROM slots LIMIT 1"):
            raise AnyrtError(f"the store at {db.name} is not empty; import needs a new one")
        source.seek(0)
        header = _header(source.readline(4096))
        for table, pairs in itertools.groupby(_rows(source), key=lambda pair: pair[0]):
            if table == _FILE_PARTS:
                _load_parts(tx, parts, (row for _, row in pairs), stored)
            else:
                _load(tx, table, (row for _, row in pairs))
        if with_runs:
            with_runs(tx)
        elif unended := tx.value("SELECT count(*) FROM runs WHERE state <> 'ended'"):
            raise AnyrtError(
                f"runs that had not ended at the time of the export: {unended}. If no daemon has "
                "used the exported store since, `--runs resume` lets them go on. If one has, they "
                "would repeat what they did there, and `--runs stop` ends them instead"
            )
        has_key = header.fingerprint in [key.fingerprint for key in (own, *older)]
        if not (has_key or keyless) and holds_sealed(tx, header.fingerprint):
            raise AnyrtError(
                "the export holds secrets under another key; pass the key file of the store that "
                "it came from as --source-key. If that is lost, `anyrt import --without-secrets` "
                "gets back everything else"
            )
        if header.fingerprint != own.fingerprint:
            reseal(tx, header.fingerprint, own, older)
        tx.execute("UPDATE anyrt SET account = ?", (header.account,))
        tx.set_last_number(header.seq)
        tx.notify(records.TOPIC)
        return int(tx.value("SELECT count(*) FROM records"))

    try:
        return await db.write(load)
    except AnyrtError:
        for content in stored:
            await parts.remove(content)
        raise


def check_export(source: BinaryIO) -> None:
    """Raise AnyrtError unless the file is a whole export that this code can read."""
    first = source.readline(4096)
    _header(first)
    digest, last = hashlib.sha256(), first
    for line in source:
        digest.update(last.rstrip(b"\r\n") + b"\n")
        last = line
    if last.strip() != _trailer(digest.hexdigest()).strip():
        raise AnyrtError("the export was cut short or changed: its digest does not match")
    source.seek(0)


def _contents(tx: Tx) -> Iterator[tuple[str, list[Any]]]:
    for table, (columns, _) in _TABLES.items():
        for rows in tx.batches(f"SELECT {columns} FROM {table} ORDER BY 1", (), BATCH_ROWS):
            yield table, rows
    for table, names in _QUEUE.items():
        size = _PARTS_AT_ONCE if any(names.values()) else BATCH_ROWS
        for rows in tx.batches(f"SELECT {', '.join(names)} FROM {table} ORDER BY 1", (), size):
            yield table, [dict(zip(names, row, strict=True)) for row in rows]


def _file_parts(tx: Tx, parts: Parts) -> Iterator[tuple[str, list[Any]]]:
    sql = "SELECT id, size FROM file_contents WHERE hash IS NOT NULL ORDER BY id"
    for content, size in tx.rows(sql):
        if parts.size(tx, content) != size:
            sql = "SELECT min(id) FROM file_links WHERE content = ?"
            if file := tx.value(sql, (content,)):
                raise AnyrtError(
                    f"the store has lost the bytes of the file {file}; "
                    "restore them, attach them again or delete the file"
                )
        for start in range(0, size, PART_BYTES):
            yield _FILE_PARTS, [(content, start, parts.get(tx, content, start))]


def _load_parts(tx: Tx, parts: Parts, rows: Iterator[msgspec.Raw], stored: set[str]) -> None:
    for content, start, data in map(msgspec.json.Decoder(tuple[str, int, bytes]).decode, rows):
        stored.add(content)
        parts.put(tx, content, start, data)
    for content in stored:
        parts.sync(content)


def _load(tx: Tx, table: str, rows: Iterator[msgspec.Raw]) -> None:
    if table in _TABLES:
        columns, shape = _TABLES[table]
        tx.insert(f"{table} ({columns})", map(msgspec.json.Decoder(shape).decode, rows))
        return
    names = _QUEUE[table]
    for row in map(decode, rows):
        values = (base64.b64decode(row[name]) if raw else row[name] for name, raw in names.items())
        tx.insert(f"{table} ({', '.join(names)})", [tuple(values)])


def _trailer(digest: str) -> bytes:
    return encode({"sha256": digest}) + b"\n"


def _header(line: bytes) -> _Header:
    try:
        header = msgspec.json.decode(line, type=_Header)
    except (msgspec.DecodeError, UnicodeError):
        raise AnyrtError("this is not a file that `anyrt export` wrote") from None
    schema.check_version(header.version, "the export")
    return header


def _rows(source: BinaryIO) -> Iterator[tuple[str, msgspec.Raw]]:
    for line in source:
        if line.startswith(b"["):
            yield msgspec.json.decode(line, type=tuple[str, msgspec.Raw])
