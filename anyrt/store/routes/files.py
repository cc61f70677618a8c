"""Files of objects. `anyrt.store.files` says how they are stored."""

from typing import NamedTuple

from anyrt.protocol.values import Object, decode
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import check_size, invalid, refusal
from anyrt.store.data import catalog
from anyrt.store.data.declarations import FILES
from anyrt.store.data.records import Session, Slot, is_live, slot_of
from anyrt.store.engines.db import BATCH_ROWS
from anyrt.store.engines.dialect import in_slot
from anyrt.store.files import contents
from anyrt.store.files.transfers import Download
from anyrt.store.files.types import check_name
from anyrt.store.ids import new_id
from anyrt.store.queries.query import TooLarge
from anyrt.store.router import SPACE, Call, route
from anyrt.store.routes.objects import OBJECT

FILE = f"{SPACE}/files/:file"
INLINE_BYTES = 4096


class _File(NamedTuple):
    slot: Slot
    record: Object
    content: str


def _option(call: Call, name: str) -> str:
    value = call.match.query.get(name, [""])[0]
    if "\0" in value:
        raise refusal("request.bad", f"{name} holds a NUL character")
    return value


def _row(record: Object) -> Object:
    state = {"inline": record["size"] < INLINE_BYTES, "durable": True, "cached": True}
    return {"fileId": record["id"], **catalog.public(record, "id"), **state}


def _linked(session: Session, space: str, column: str, file_id: str) -> list[_File]:
    """The live files whose link has this value, oldest first."""
    rows = session.tx.rows(
        "SELECT s.host, r.doc, l.content FROM file_links l, slots s, records r"
        f" WHERE l.{column} = ? AND s.id = l.slot AND s.space = ?"
        " AND r.slot = l.slot AND r.id = l.id AND r.deleted = 0 ORDER BY r.ver",
        (file_id, space),
    )
    return [_File(slot_of(space, host, FILES), decode(doc), key) for host, doc, key in rows]


def _find(session: Session, space: str, file_id: str) -> _File:
    if not (found := _linked(session, space, "id", file_id)):
        raise WireError(404, "file.not_found", f"there is no file {file_id[:80]!r}")
    return found[0]


def described(call: Call, space: str, object_id: str) -> Object:
    """The fields that a request to attach gives. It is checked before its bytes come, too."""
    catalog.find_object(call.session, space, object_id)
    name, variant, original = (_option(call, each) for each in ("name", "variant", "variantOf"))
    check_name(name)
    if not (variant or original):
        return {"objectId": object_id, "name": name}
    check_size("variant", variant, 64, "file.variant_invalid")
    record = call.session.get(slot_of(space, object_id, FILES), original)
    if not (variant and record and is_live(record)) or "variantOf" in record:
        message = "variant needs variantOf, which names a file of this object that is no variant"
        raise refusal("file.variant_invalid", message)
    return {"objectId": object_id, "name": name, "variant": variant, "variantOf": original}


@route(f"POST {OBJECT}/files", 201)
def attach(call: Call, space: str, object_id: str) -> Object:
    session, upload = call.session, call.upload
    assert upload, "`Store.upload` answers this route"
    content = contents.settle(session.tx, call.parts, upload)
    target = catalog.target(session, catalog.find_object(session, space, object_id), FILES)
    record = {"id": new_id(), **described(call, space, object_id)}
    record |= {"size": upload.size, "mime": upload.mime, "createdAt": session.timestamp}
    link = (record["id"], target.slot.id, content, record.get("variantOf"))
    session.tx.insert("file_links (id, slot, content, original)", [link])
    if session.keeper and content == upload.content:
        session.keeper.count_written(upload.size)
    target.write([record], [record["id"]])
    return _row(record)


@route(f"GET {SPACE}/files")
def listing(call: Call, space: str) -> Object:
    """Newest first."""
    session, limit = call.session, _option(call, "limit") or "0"
    if not (limit.isascii() and limit.isdigit() and len(limit) < 10):
        raise invalid("limit must be a whole number")
    if object_id := _option(call, "objectId"):
        catalog.find_object(session, space, object_id)
    sql = (
        "SELECT r.doc FROM slots s, records r WHERE s.dataset = ? AND s.space = ?"
        f" AND ? IN ('', s.host) AND {in_slot('ver', 's.id')} AND r.deleted = 0"
        f" ORDER BY r.ver DESC LIMIT {int(limit) or session.tx.dialect.unlimited}"
    )
    files: list[Object] = []
    room = session.reply_bytes
    for rows in session.tx.batches(sql, (FILES, space, object_id), BATCH_ROWS):
        if (room := room - sum(len(doc) for (doc,) in rows)) < 0:
            raise TooLarge(session.reply_bytes, len(files))
        files += [_row(decode(doc)) for (doc,) in rows]
    return {"files": files}


@route(f"GET {FILE}")
def show(call: Call, space: str, file_id: str) -> Object:
    return _row(_find(call.session, space, file_id).record)


@route(f"GET {FILE}/content")
def content(call: Call, space: str, file_id: str) -> Download:
    session = call.session
    file = _find(session, space, file_id)
    if variant := _option(call, "variant"):
        variants = _linked(session, space, "original", file_id)
        if not (named := [each for each in variants if each.record["variant"] == variant]):
            raise WireError(404, "file.not_found", f"the file has no variant {variant[:80]!r}")
        file = named[-1]
    record = file.record
    if call.parts.size(session.tx, file.content) != record["size"]:
        message = "the store has lost this file's bytes; restore them, or attach them again"
        raise WireError(410, "file.lost", message)
    return Download(file.content, record["size"], record["name"], record["mime"])


@route(f"DELETE {FILE}")
def delete(call: Call, space: str, file_id: str) -> None:
    session = call.session
    host = catalog.find_object(session, space, _find(session, space, file_id).slot.host)
    target = catalog.target(session, host, FILES)
    files = [_find(session, space, file_id), *_linked(session, space, "original", file_id)]
    target.write([session.tombstone(file.record) for file in files], [file_id])
