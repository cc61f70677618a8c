"""Giving a store another key. Nothing is destroyed: values that no key opens are set aside.

A value that is set aside is a row of `cursors`, so exports carry it. It goes back into its record
when its key turns up, unless the record has been given another by then. A value that is kept for
undo stays where it is, with the fingerprint of its key.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from anyrt.protocol.errors import AnyrtError
from anyrt.store.data.schema import stored_identity
from anyrt.store.data.sealing import Key, load_key
from anyrt.store.engines.db import Database, Tx

RUNNING_S = 10  # a daemon renews its lease more often than this
_ASIDE = "sealed/"  # then the key's fingerprint, the slot and the record's id
_KEPT = "SELECT 1 FROM undo_records WHERE sealed_by = ? LIMIT 1"


class Rekeyed(NamedTuple):
    key_file: Path
    readable: int  # records whose sealed values the new key opens
    aside: int


async def rekey(db: Database, key_file: Path, *, old_key: Path | None, device_id: str) -> Rekeyed:
    """Make the key in `key_file`, or a new one if there is no such file, the store's key."""
    older = [load_key(old_key)] if old_key else []

    def change(tx: Tx) -> Rekeyed:
        tx.lift_timeouts()
        if (stored := stored_identity(tx, db.name)) is None:
            raise AnyrtError(f"there is no store at {db.name}")
        others = "SELECT peer FROM leases WHERE peer <> ? AND seen_at > ?"
        if device := tx.value(others, (device_id, tx.now() - RUNNING_S)):
            raise AnyrtError(
                f"device {device} is running with the store's key: "
                f"copy its key file to {key_file}, or stop it and wait {RUNNING_S} s"
            )
        if older and not _is_known(tx, older[0].fingerprint, stored[1]):
            raise AnyrtError(f"nothing in the store at {db.name} is sealed with {old_key}")
        key = load_key(key_file, create=True)
        if key.fingerprint == stored[1] and not older:
            raise AnyrtError(f"{key_file} is the store's key already, so nothing was changed")
        readable = reseal(tx, stored[1], key, older)
        tx.execute("UPDATE anyrt SET fingerprint = ?", (key.fingerprint,))
        return Rekeyed(key_file, readable, len(_aside(tx, "")))

    return await db.write(change)


def reseal(tx: Tx, fingerprint: str, key: Key, older: Sequence[Key]) -> int:
    """Put records that are sealed with the key `fingerprint` under `key`, or set them aside.

    Returns how many records have sealed values afterwards.
    """
    sealed = tx.rows("SELECT slot, id, sealed FROM records WHERE sealed IS NOT NULL")
    set_aside(tx, fingerprint, sealed)
    tx.execute("UPDATE records SET sealed = NULL WHERE sealed IS NOT NULL")
    readable = 0
    # The values that were in the records a moment ago are the newest, so they go back first.
    for old in sorted([key, *older], key=lambda each: each.fingerprint != fingerprint):
        for name, value in _aside(tx, old.fingerprint):
            _, _, slot, record_id = name.split("/", 3)
            at = int(slot), record_id
            readable += tx.execute(
                "UPDATE records SET sealed = ?"
                " WHERE slot = ? AND id = ? AND sealed IS NULL AND deleted = 0",
                (key.seal(old.unseal(bytes.fromhex(value), *at), *at), *at),
            ).rowcount
            tx.execute("DELETE FROM cursors WHERE name = ?", (name,))
        kept = "SELECT sealed, seq, slot, id FROM undo_records WHERE sealed_by = ?"
        for data, seq, *at in tx.rows(kept, (old.fingerprint,)):
            tx.send(
                "UPDATE undo_records SET sealed = ?, sealed_by = ?"
                " WHERE slot = ? AND id = ? AND seq = ?",
                (key.seal(old.unseal(data, *at), *at), key.fingerprint, *at, seq),
            )
    return readable


def holds_sealed(tx: Tx, fingerprint: str) -> bool:
    """Whether any value is sealed with the store's key, which has this fingerprint."""
    in_records = tx.value("SELECT 1 FROM records WHERE sealed IS NOT NULL")
    return bool(in_records or tx.value(_KEPT, (fingerprint,)))


def set_aside(tx: Tx, fingerprint: str, sealed: Iterable[tuple[int, str, bytes]]) -> None:
    """Each is a slot, a record's id and that record's sealed fields."""
    tx.insert(
        "cursors (name, value)",
        [(f"{_ASIDE}{fingerprint}/{slot}/{id_}", data.hex()) for slot, id_, data in sealed],
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
    )


def _is_known(tx: Tx, fingerprint: str, own: str) -> bool:
    return bool(fingerprint == own or _aside(tx, fingerprint) or tx.value(_KEPT, (fingerprint,)))


def _aside(tx: Tx, fingerprint: str) -> list[tuple[str, str]]:
    sql = "SELECT name, value FROM cursors WHERE name LIKE ?"
    return tx.rows(sql, (f"{_ASIDE}{fingerprint}%",))
