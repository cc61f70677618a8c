"""What a live query has shown, and the frames that tell its subscribers of a difference."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec import Raw

from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import Frame
from anyrt.query.values import same
from anyrt.store.data import catalog
from anyrt.store.data.records import version_id

_WHOLE_BYTES = 512
_VALUE_BYTES = 32
_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def id_of(doc: bytes) -> str:
    return str(decode(_fields(doc)["id"]))


def outline(doc: bytes) -> bytes:
    """Enough of a record to tell later which fields changed: its long values become hashes."""
    if len(doc) <= _WHOLE_BYTES:
        return doc
    return encode(
        {
            name: value if len(value) <= _VALUE_BYTES else {"$hash": hash(bytes(value))}
            for name, value in _fields(doc).items()
        }
    )


def _ops(old: Object, new: Object, record: Object) -> list[Object]:
    """`old` and `new` are outlines."""
    names = [name for name in new | old if name != "id" and name[:1] != "_"]
    return [
        {"type": "$set", "path": [name], "payload": record[name]}
        if name in new
        else {"type": "$unset", "path": [name]}
        for name in names
        if name not in old or name not in new or not same(old[name], new[name])
    ]


def difference(
    seq: int,
    held: Mapping[str, bytes],
    docs: Mapping[str, bytes],
    written: Collection[str],
    left: Mapping[str, str],
) -> tuple[dict[str, bytes], Frame | None]:
    """The outlines of `docs`, and the frame for a subscriber who has seen the outlines `held`.

    Of `docs`, those not `written` only slid into view. `left` gives the reason for each that went.
    """
    outlines = {key: outline(doc) for key, doc in docs.items()}
    added, updated = [], []
    for key, doc in docs.items():
        entry: Object = {"id": key, "doc": Raw(doc)}
        if (old := held.get(key)) is None:
            if key in written:
                fields = catalog.public(decode(doc), "id")
                entry["ops"] = [{"type": "$set", "path": [], "payload": fields}]
            added.append(entry)
        elif old != outlines[key]:
            updated.append(entry | {"ops": _ops(decode(old), decode(outlines[key]), decode(doc))})
    removed = [{"id": key, "reason": reason} for key, reason in left.items()]
    change = {"added": added, "updated": updated, "removed": removed}
    if not (lists := {name: entries for name, entries in change.items() if entries}):
        return outlines, None
    return outlines, Frame("changes", encode([{"versionId": version_id(seq), **lists}]))
