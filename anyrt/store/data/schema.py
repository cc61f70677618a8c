"""The store's tables, and the checks made on opening them."""

import re
from pathlib import Path
from typing import NamedTuple

from anyrt.protocol.errors import AnyrtError
from anyrt.store.data.sealing import Key, load_key
from anyrt.store.engines.db import Database, Tx, Unavailable
from anyrt.store.values import new_id

VERSION = 1

_IF_LOST = (
    "Put the store's key file there, or name it in store.key_file. "
    "If it is lost, `anyrt rekey` gets back everything but the secrets"
)

_TABLES = """
-- A column `peer` holds a device id.

-- One row. `seq` counts the changes to records, in commit order.
CREATE TABLE anyrt (version BIGINT NOT NULL, account TEXT NOT NULL, fingerprint TEXT NOT NULL,
    seq BIGINT NOT NULL);

-- One dataset of one host. `searched` is the `seq` that the text index has reached.
CREATE TABLE slots (id {row_key}, space TEXT NOT NULL, host TEXT NOT NULL, dataset TEXT NOT NULL,
    seq BIGINT NOT NULL, size BIGINT NOT NULL, searched BIGINT NOT NULL DEFAULT 0);
CREATE INDEX slots_by_dataset ON slots (dataset, seq);
CREATE INDEX slots_by_host ON slots (host);
CREATE INDEX slots_unsearched ON slots (id) WHERE searched < seq;

-- `ver` is the `seq` of the record's creation. Sealed fields are never part of `doc`.
-- `dialect.in_slot` explains the three spellings of `slot`.
CREATE TABLE records (ver {record_key}, slot BIGINT NOT NULL, id {text} NOT NULL,
    seq BIGINT NOT NULL, deleted SMALLINT NOT NULL DEFAULT 0, sealed {blob}, doc TEXT NOT NULL);
CREATE UNIQUE INDEX records_by_id ON records (slot, id);
CREATE INDEX records_by_ver ON records ((-slot), ver);
CREATE INDEX records_by_seq ON records ((~slot), seq);

-- Indexes made on demand. Records with a `seq` up to `pending` have no entries yet.
CREATE TABLE indexes (id {row_key}, slot BIGINT NOT NULL, spec TEXT NOT NULL,
    pending BIGINT NOT NULL, arrays SMALLINT NOT NULL, used DOUBLE PRECISION NOT NULL);
CREATE INDEX indexes_by_slot ON indexes (slot);
CREATE TABLE entries (idx BIGINT NOT NULL, equal {blob} NOT NULL, ordered {blob} NOT NULL,
    ver BIGINT NOT NULL, PRIMARY KEY (idx, equal, ordered, ver)) {clustered};
-- Negated, so that no query takes it for a way to have `ver` in order.
CREATE INDEX entries_by_ver ON entries ((-ver));

-- A search scope of a space. Its rows in `texts` are numbered `base` plus the record's `ver`.
CREATE TABLE areas (base {row_key}, space TEXT NOT NULL, scope TEXT NOT NULL);
CREATE INDEX areas_by_space ON areas (space);

CREATE TABLE replies (once TEXT PRIMARY KEY, at DOUBLE PRECISION NOT NULL,
    status BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX replies_by_age ON replies (at);

CREATE TABLE events (seq {row_key}, at DOUBLE PRECISION NOT NULL, peer TEXT NOT NULL,
    doc TEXT NOT NULL);
CREATE TABLE processes (id TEXT PRIMARY KEY, peer TEXT NOT NULL, seen BIGINT NOT NULL,
    expires DOUBLE PRECISION NOT NULL, doc TEXT NOT NULL);

-- These two belong to `coordination`.
CREATE TABLE cursors (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE leases (peer TEXT PRIMARY KEY, epoch BIGINT NOT NULL,
    seen_at DOUBLE PRECISION NOT NULL)
"""


class Identity(NamedTuple):
    account: str
    key: Key


def check_version(version: int, of: str) -> None:
    if version > VERSION:
        raise AnyrtError(
            f"{of} has schema version {version}, and this anyrt knows {VERSION}: upgrade anyrt"
        )


def key_path(db: Database, key_file: Path | None) -> Path:
    if (path := key_file or db.default_key_file) is None:
        raise AnyrtError("a PostgreSQL store needs store.key_file, the same on every machine")
    return path


def stored_identity(tx: Tx, name: str) -> tuple[str, str] | None:
    """The account and the key's fingerprint; None if the database holds no store."""
    tables = {table for (table,) in tx.rows(tx.dialect.tables)}
    if "anyrt" not in tables:
        if taken := tables & {"texts", *re.findall(r"CREATE TABLE (\w+)", _TABLES)}:
            raise AnyrtError(f"{name} has a table {min(taken)} that is not anyrt's")
        return None
    check_version(tx.value("SELECT version FROM anyrt"), f"the store at {name}")
    account, fingerprint = tx.row("SELECT account, fingerprint FROM anyrt")
    return account, fingerprint


async def prepare(db: Database, key_file: Path | None, *, create: bool) -> Identity:
    """Check the store's version and key. With `create`, make both or check that it is writable."""
    path = key_path(db, key_file)

    def existing(tx: Tx) -> Identity | None:
        if (stored := stored_identity(tx, db.name)) is None:
            return None
        try:
            key = load_key(path)
        except AnyrtError as error:
            raise AnyrtError(f"{error}. {_IF_LOST}") from None
        if key.fingerprint != stored[1]:
            raise AnyrtError(f"{path} is not the key of the store at {db.name}. {_IF_LOST}")
        return Identity(stored[0], key)

    try:
        if identity := await db.read(existing):
            if create:
                await db.write(try_write, durable=False)
            return identity
        if not create:
            raise AnyrtError(
                f"there is no store at {db.name}; `anyrt init` or `anyrt serve` makes one"
            )
        fresh = Identity(new_id(), load_key(path, create=True))
        return await db.write(lambda tx: existing(tx) or _create(tx, fresh))
    except Unavailable as error:
        raise AnyrtError(error.message) from None
    except db.error as error:
        reason = str(error).partition("\n")[0]
        raise AnyrtError(f"cannot open the store at {db.name}: {reason}") from None


def try_write(tx: Tx) -> None:
    """Change a page and change it back. SQLite would not write a value that is the same."""
    for step in (1, -1):
        tx.execute("UPDATE anyrt SET seq = seq + ?", (step,))


def _create(tx: Tx, identity: Identity) -> Identity:
    dialect = tx.dialect
    for statement in (*_TABLES.format_map(dialect.ddl).split(";"), *dialect.schema):
        tx.execute(statement)
    row = (VERSION, identity.account, identity.key.fingerprint)
    tx.execute("INSERT INTO anyrt VALUES (?, ?, ?, 0)", row)
    return identity
