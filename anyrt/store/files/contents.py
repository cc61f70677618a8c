"""The rows that tie files to their bytes, and removing the bytes that no file needs."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from anyrt.store.engines.db import Database, Tx, Unavailable
from anyrt.store.files.parts import Parts
from anyrt.store.sql.builder import delete_among

UPLOAD_S = 86400  # what a crash leaves of an upload is removed after this long
SWEEP_ROWS = 200

_DEAD_LINKS = f"""SELECT id FROM file_links l
    WHERE NOT EXISTS (SELECT 1 FROM records WHERE slot = l.slot AND id = l.id AND deleted = 0)
    AND NOT EXISTS (SELECT 1 FROM undo_records
        WHERE slot = l.slot AND id = l.id AND doc IS NOT NULL) LIMIT {SWEEP_ROWS}"""
_UNLINKED = "NOT EXISTS (SELECT 1 FROM file_links WHERE content = file_contents.id)"
_UNUSED = f"SELECT id FROM file_contents WHERE held_until < ? AND {_UNLINKED} LIMIT {SWEEP_ROWS}"


class Upload(NamedTuple):
    """Bytes that have all arrived, and belong to no file yet."""

    content: str
    hash: str
    size: int
    mime: str


def begin(tx: Tx, content: str) -> None:
    """Call it before the first byte is stored, so that no crash leaves bytes without a row."""
    tx.insert("file_contents (id, size, held_until)", [(content, 0, tx.now() + UPLOAD_S)])


def settle(tx: Tx, parts: Parts, upload: Upload) -> str:
    """The content that a new file must link to: an earlier one with these bytes, or the new."""
    tx.lock(f"content {upload.hash}")
    earlier: str | None = tx.value("SELECT id FROM file_contents WHERE hash = ?", (upload.hash,))
    if earlier and parts.size(tx, earlier) == upload.size:
        return earlier
    if earlier:  # its bytes were lost, and these mend it
        tx.execute("UPDATE file_contents SET hash = NULL WHERE id = ?", (earlier,))
        tx.execute("UPDATE file_links SET content = ? WHERE content = ?", (upload.content, earlier))
    sql = "UPDATE file_contents SET hash = ?, size = ?, held_until = 0 WHERE id = ?"
    held = tx.execute(sql + " AND held_until > 0", (upload.hash, upload.size, upload.content))
    if not held.rowcount or parts.size(tx, upload.content) != upload.size:
        raise Unavailable("parts of the upload were lost to a restart, or it took over a day")
    return upload.content


async def release(db: Database, parts: Parts, content: str) -> None:
    """End an upload: remove its bytes, unless a file has taken them."""
    sql = "UPDATE file_contents SET held_until = 0 WHERE id = ? AND held_until > 0"
    with suppress(Unavailable):  # a later sweep does it
        if await db.write(
            lambda tx: tx.execute(sql, (content,)).rowcount, durable=False, exclusive=False
        ):
            await _remove(db, parts, content)


async def sweep(db: Database, parts: Parts) -> None:
    """Remove the contents whose files are all deleted, and not kept for undo."""
    while await db.read(_has_work, quick=True):
        # Durably, or a power cut could bring back a file whose bytes are gone.
        for content in await db.write(_give_up):
            if not await _remove(db, parts, content):
                return


def _has_work(tx: Tx) -> bool:
    return bool(tx.rows(_DEAD_LINKS) or tx.rows(_UNUSED, (tx.now(),)))


def _give_up(tx: Tx) -> list[str]:
    """Without its hash, no new file can link to a content."""
    delete_among(tx, "file_links", "id", [file for (file,) in tx.rows(_DEAD_LINKS)])
    unused = [content for (content,) in tx.rows(_UNUSED, (tx.now(),))]
    for content in unused:
        tx.send("UPDATE file_contents SET hash = NULL, held_until = 0 WHERE id = ?", (content,))
    return unused


async def _remove(db: Database, parts: Parts, content: str) -> bool:
    if removed := await parts.remove(content):
        forget = partial(delete_among, table="file_contents", column="id", values=[content])
        await db.write(forget, durable=False, exclusive=False)
    return removed
