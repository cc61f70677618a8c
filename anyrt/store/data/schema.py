"""The store's tables, and the checks made on opening them."""

import re
from pathlib import Path
from typing import NamedTuple

from anyrt.protocol.errors import AnyrtError
from anyrt.store.data.sealing import Key, load_key
from anyrt.store.engines.db import Database, Tx, Unavailable
from anyrt.store.ids import new_id

VERSION = 3

_IF_LOST = (
    "Put the store's key file there, or name it in store.key_file. "
    "If it is lost, `anyrt rekey` gets back everything but the secrets"
)

_TABLES = """
-- A column `peer` holds a device id.

-- One row. `seq` counts the changes to records. PostgreSQL has the sequence `changes` instead.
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

# These belong to `anyrt.run_queue`, whose module `entries` explains the columns of `runs`.
_QUEUE_TABLES = """
CREATE TABLE runs (id TEXT PRIMARY KEY, space TEXT NOT NULL, state TEXT NOT NULL,
    origin TEXT NOT NULL,
    program TEXT NOT NULL, title TEXT, trigger_id TEXT, created_at DOUBLE PRECISION NOT NULL,
    key TEXT, digest TEXT, pin TEXT, device TEXT, token TEXT, saved BIGINT NOT NULL DEFAULT 0,
    wake_at DOUBLE PRECISION, awaits TEXT, waits_for TEXT, stop TEXT, watched SMALLINT,
    root TEXT NOT NULL, parent TEXT, depth BIGINT NOT NULL, descendants BIGINT NOT NULL DEFAULT 0,
    batch TEXT, place BIGINT, ended_at DOUBLE PRECISION, status TEXT);
CREATE INDEX runs_by_state ON runs (state, origin, wake_at);
CREATE INDEX runs_by_age ON runs (state, created_at);
CREATE UNIQUE INDEX runs_by_key ON runs (key) WHERE key IS NOT NULL;
CREATE INDEX runs_by_awaits ON runs (awaits) WHERE awaits IS NOT NULL;
CREATE INDEX runs_by_parent ON runs (parent, created_at) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_batch ON runs (batch, state, place) WHERE batch IS NOT NULL;
CREATE INDEX runs_by_trigger ON runs (trigger_id, state, created_at)
    WHERE trigger_id IS NOT NULL AND state <> 'ended';
CREATE INDEX runs_by_end ON runs (ended_at, id) WHERE ended_at IS NOT NULL;
CREATE INDEX runs_watched ON runs (ended_at) WHERE watched IS NOT NULL;

-- A run's request, trace, spills, envelope and outcome, each in parts that begin at byte `start`.
CREATE TABLE run_files (run TEXT NOT NULL, name TEXT NOT NULL, start BIGINT NOT NULL,
    data {blob} NOT NULL, PRIMARY KEY (run, name, start));

-- A blob is whole once it has a row in `blobs`. `run_blobs` says which runs need it.
CREATE TABLE blobs (hash TEXT PRIMARY KEY, size BIGINT NOT NULL, used_at DOUBLE PRECISION NOT NULL);
CREATE TABLE blob_parts (hash TEXT NOT NULL, start BIGINT NOT NULL, data {blob} NOT NULL,
    PRIMARY KEY (hash, start));
CREATE TABLE run_blobs (run TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (run, hash)) {clustered};
CREATE INDEX run_blobs_by_hash ON run_blobs (hash);

-- `place` numbers a run's signals. `taken` is the number of the record that received one, or 0.
CREATE TABLE signals (run TEXT NOT NULL, place BIGINT NOT NULL, name TEXT NOT NULL, once TEXT,
    taken BIGINT NOT NULL DEFAULT 0, payload TEXT NOT NULL, PRIMARY KEY (run, place));
CREATE INDEX signals_by_name ON signals (run, taken, name, place);
CREATE INDEX signals_by_once ON signals (run, once) WHERE once IS NOT NULL;

-- What model calls have cost in one day, or in one tree of runs, and the calls under way.
CREATE TABLE spend (account TEXT PRIMARY KEY, usd DOUBLE PRECISION NOT NULL,
    estimated DOUBLE PRECISION NOT NULL, at DOUBLE PRECISION NOT NULL,
    limit_usd DOUBLE PRECISION, limit_at DOUBLE PRECISION);
CREATE TABLE spend_holds (id TEXT PRIMARY KEY, run TEXT NOT NULL, token TEXT NOT NULL,
    day TEXT NOT NULL, tree TEXT,
    most DOUBLE PRECISION NOT NULL, estimate DOUBLE PRECISION NOT NULL,
    expires DOUBLE PRECISION NOT NULL);

-- `state` is open, answered or closed. `doc` has what is asked, and `answer` is JSON too.
-- The chat's message `message_id` has it in the state `shown`.
-- `asker` and `terms` belong to `host_questions`.
CREATE TABLE questions (id TEXT PRIMARY KEY, run TEXT NOT NULL, state TEXT NOT NULL,
    asked_at DOUBLE PRECISION NOT NULL, closed_at DOUBLE PRECISION, answer TEXT, doc TEXT NOT NULL,
    message_id TEXT, shown TEXT NOT NULL DEFAULT '', asker TEXT, terms TEXT);
CREATE INDEX questions_by_asker ON questions (asker) WHERE asker IS NOT NULL;
CREATE INDEX questions_unshown ON questions (asked_at) WHERE shown <> state;
CREATE INDEX questions_by_state ON questions (state, asked_at);
CREATE INDEX questions_by_run ON questions (run)
"""

# `keeping` explains these. `sealed_by` is the fingerprint of a key, and `at` the run's last write.
_UNDO_TABLES = """;
CREATE TABLE undo_records (slot BIGINT NOT NULL, id {text} NOT NULL, seq BIGINT NOT NULL,
    run TEXT NOT NULL, doc TEXT, sealed {blob}, sealed_by TEXT, digests TEXT,
    PRIMARY KEY (slot, id, seq));
CREATE INDEX undo_records_by_run ON undo_records (run);
CREATE TABLE undo_runs (run TEXT PRIMARY KEY, program TEXT NOT NULL, parent TEXT,
    tree TEXT NOT NULL, trigger_id TEXT, at DOUBLE PRECISION NOT NULL, writes BIGINT NOT NULL,
    size BIGINT NOT NULL, written BIGINT NOT NULL DEFAULT 0, undone SMALLINT NOT NULL DEFAULT 0);
CREATE INDEX undo_runs_by_age ON undo_runs (at);
CREATE INDEX undo_runs_by_parent ON undo_runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX undo_runs_by_tree ON undo_runs (tree)
"""

# `anyrt.store.files` explains these. A content has its `hash` while files may link to it. One that
# is still arriving stays until `held_until`. A variant's link names its `original`.
_FILE_TABLES = """;
CREATE TABLE file_links (id {text} PRIMARY KEY, slot BIGINT NOT NULL, content TEXT NOT NULL,
    original TEXT);
CREATE INDEX file_links_by_content ON file_links (content);
CREATE INDEX file_links_by_original ON file_links (original) WHERE original IS NOT NULL;
CREATE TABLE file_contents (id TEXT PRIMARY KEY, hash TEXT UNIQUE, size BIGINT NOT NULL,
    held_until DOUBLE PRECISION NOT NULL)
"""

_REPLY_COLUMNS = "; ALTER TABLE replies ADD run TEXT; ALTER TABLE replies ADD digest TEXT"

# `anyrt.store.search.vectors` explains the tables. An area's `size` counts the texts that it has
# ever held. Words are spelled differently from this version on, so all texts are indexed again.
_SEARCH_TABLES = """
CREATE TABLE embedder (centre TEXT NOT NULL, last_id BIGINT NOT NULL, pgvector SMALLINT NOT NULL);
CREATE TABLE vectors (id {row_key}, text_row BIGINT NOT NULL, start BIGINT NOT NULL,
    digest BIGINT NOT NULL, numbers {blob} NOT NULL);
CREATE INDEX vectors_by_text ON vectors (text_row);
CREATE TABLE unembedded (text_row {row_key});
ALTER TABLE areas ADD size BIGINT NOT NULL DEFAULT 0;
UPDATE slots SET searched = -1;
CREATE INDEX tombstones_by_ver ON records ((-slot), ver) WHERE deleted = 1
"""

# What leads from each version to the next.
_MIGRATIONS = {1: _QUEUE_TABLES + _UNDO_TABLES + _FILE_TABLES + _REPLY_COLUMNS, 2: _SEARCH_TABLES}


class Identity(NamedTuple):
    account: str
    key: Key


def check_version(version: int, of: str) -> None:
    if version > VERSION:
        raise AnyrtError(
            f"{of} has schema version {version}, and this anyrt knows {VERSION}: upgrade anyrt"
        )


def queue_columns() -> dict[str, dict[str, bool]]:
    """The columns of each of the queue's tables, and whether they hold bytes."""
    column = re.compile(r"(\w+)\s+(TEXT|BIGINT|SMALLINT|DOUBLE|\{blob)")
    return {
        table: {name: kind == "{blob" for name, kind in column.findall(body)}
        for table, body in re.findall(r"CREATE TABLE (\w+) ([^;]*)", _QUEUE_TABLES)
    }


def key_path(db: Database, key_file: Path | None) -> Path:
    if (path := key_file or db.default_key_file) is None:
        raise AnyrtError("a PostgreSQL store needs store.key_file, the same on every machine")
    return path


def stored_identity(tx: Tx, name: str) -> tuple[str, str] | None:
    """The account and the key's fingerprint; None if the database holds no store."""
    tables = {table for (table,) in tx.rows(tx.dialect.tables)}
    if "anyrt" not in tables:
        ours = re.findall(r"CREATE TABLE (\w+)", _TABLES + "".join(_MIGRATIONS.values()))
        if taken := tables & {"texts", *ours}:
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
            if await db.read(_version) < VERSION:
                await db.write(_migrate)
            elif create:
                await db.write(try_write, durable=False, exclusive=False)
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
        tx.execute("UPDATE anyrt SET version = version + ?", (step,))


def _create(tx: Tx, identity: Identity) -> Identity:
    _execute_all(tx, _TABLES)
    for statement in tx.dialect.schema:
        tx.execute(statement)
    row = (identity.account, identity.key.fingerprint)
    tx.execute("INSERT INTO anyrt VALUES (1, ?, ?, 0)", row)
    _migrate(tx)
    return identity


def _version(tx: Tx) -> int:
    return int(tx.value("SELECT version FROM anyrt"))


def _migrate(tx: Tx) -> None:
    tx.lift_timeouts()
    for version in range(_version(tx), VERSION):
        _execute_all(tx, _MIGRATIONS[version])
        for statement in tx.dialect.migrations.get(version, ()):
            tx.execute(statement)
    tx.execute("UPDATE anyrt SET version = ?", (VERSION,))


def _execute_all(tx: Tx, statements: str) -> None:
    for statement in statements.format_map(tx.dialect.ddl).split(";"):
        tx.execute(statement)
