"""Files of objects. Their bytes go between the store and Blobs on the host."""

import io
import json
import re
from typing import TYPE_CHECKING, Any

from .client import Record, exchange, request, space_id, without_none

if TYPE_CHECKING:
    from anyrt.guest.api import Blob, blob

_URI = "any://f/"


def attach_file(
    sc: Any, object_id: str, name: str, data: Any = None, mime: str | None = None
) -> Record:
    """Store a file on an object: {fileId, uri, name, mime, size}. The store can tell the `mime`.

    `data` is a Blob, bytes, text, or a BytesIO or StringIO. Leave it out for what a library has
    saved under `name`, as with plt.savefig(name). Link to the file as `[name](uri)`.
    """
    if not isinstance(name, str):
        raise TypeError(f"name is text, such as 'report.csv', not {type(name).__name__}")
    if data is None or _is_path(data, name):
        data = blob.from_path(str(data or name))
    space, name = space_id(sc), name.rpartition("/")[2]
    options: Record = {"params": {"name": name}, "body": _as_blob(data)}
    if mime:
        options["headers"] = {"content-type": mime}
    reply = exchange("post", ("spaces", space, "objects", object_id, "files"), options)
    return _with_uri(space, json.loads(reply))


def list_files(sc: Any, object_id: str | None = None, limit: int | None = None) -> list[Record]:
    """The files of an object or the whole space: [{fileId, uri, objectId, name, mime, size}]."""
    space, params = space_id(sc), without_none({"objectId": object_id, "limit": limit})
    reply = json.loads(exchange("get", ("spaces", space, "files"), {"params": params}))
    return [_with_uri(space, row) for row in reply.get("files") or []]


def get_file(sc: Any, file: str) -> Record:
    """A file's row, without its bytes. `file` is its any://f/ URI or its id."""
    space, file_id = _address(sc, file)
    return _with_uri(space, request("get", "spaces", space, "files", file_id))


def file_content(sc: Any, file: str) -> Record:
    """{fileId, name, mime, size, blob} of an any://f/ URI or a file's id.

    Read the Blob as a file, or with `bytes(blob)` or `blob.text()`.
    """
    row, (space, file_id) = get_file(sc, file), _address(sc, file)
    content = Blob.from_ref(exchange("get", ("spaces", space, "files", file_id, "content"), {}))
    found = {"fileId": file_id, "name": row.get("name", "")}
    return found | {"mime": content.mime, "size": content.size, "blob": content}


def delete_file(sc: Any, file: str) -> Record:
    """Delete a file, given its any://f/ URI or its id."""
    space, file_id = _address(sc, file)
    return request("delete", "spaces", space, "files", file_id)


def _is_path(data: Any, name: str) -> bool:
    """Nobody means the text "/tmp/a.png" as the content of a PNG file."""
    if not isinstance(data, str):
        return hasattr(data, "with_suffix")
    _, dot, suffix = name.rpartition(".")
    return (
        bool(dot) and data.endswith(dot + suffix) and bool(re.fullmatch(r"[\w ./-]{1,200}", data))
    )


def _address(sc: Any, file: str) -> tuple[str, str]:
    """A URI names its own space."""
    if not isinstance(file, str):
        raise TypeError(f"a file is its URI or its id, not {type(file).__name__}")
    if "://" not in file:
        return space_id(sc), file
    space, _, file_id = file.strip().removeprefix(_URI).partition("/")
    if not (file.strip().startswith(_URI) and space and file_id) or "/" in file_id:
        raise ValueError(f"a file's URI is {_URI}<spaceId>/<fileId>, not {file[:200]!r}")
    return space, file_id


def _with_uri(space: str, row: Record) -> Record:
    return row | {"uri": f"{_URI}{space}/{row['fileId']}"}


def _as_blob(data: Any) -> Any:
    if isinstance(data, io.BytesIO | io.StringIO) and hasattr(data, "blob"):  # of `blob.open`
        data.close()
        return data.blob
    if isinstance(data, io.BytesIO | io.StringIO):
        data = data.getvalue()
    if isinstance(data, Blob | bytes | bytearray | memoryview | str) or blob.is_ref(data):
        return blob.of(data)
    raise TypeError(f"data is a Blob, bytes, text or a BytesIO, not {type(data).__name__}")
