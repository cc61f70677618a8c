"""The `any` wire's paths and replies, as the embedded store and its clients both know them."""

import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode

MAX_BODY_BYTES = 2**20
MAX_FILE_BYTES = 2 * 2**30
NO_TYPE = "application/octet-stream"  # of a file; the store then tells its type
OTHER_WRITE = 412  # the status of a `RunCall` whose number was used for another request

_UPLOAD = re.compile(r"/v1/spaces/[^/?]+/objects/[^/?]+/files(\?.*)?")
_DOWNLOAD = re.compile(r"/v1/spaces/[^/?]+/files/[^/?]+/content(\?.*)?")


class RunCall(NamedTuple):
    """A `once` key for a call of a run. It holds for as long as the run might make it again."""

    run: str
    seq: int
    digest: str  # of what the program asked for


Once = str | RunCall


class Capabilities(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What a store can do that an `any` server cannot."""

    sealed_fields: bool = False  # encrypt the fields that a dataset declares `sealed`
    order_versions: bool = False  # number all changes in one sequence, in the order they commit
    write_once: bool = False  # apply a write only once for each `once` key
    purge: bool = False  # remove records and tombstones for good, which frees their ids
    coordinate: bool = False  # keep leases and compare-and-swap cursors for the devices


# What anyrt's store states in its health reply. The rest needs the store in one's own process.
OVER_HTTP = Capabilities(sealed_fields=True, order_versions=True)


class Frame(NamedTuple):
    """One server-sent event."""

    event: str
    data: bytes  # JSON text

    def sse(self) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (self.event.encode(), self.data)


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: bytes = b""  # JSON text; empty for 204 and for a stream
    # A subscription. It holds nothing until first iterated; after that, close it.
    frames: AsyncGenerator[Frame, None] | None = None
    # A file's bytes. Close it. It raises `WireError` if they are cut short.
    chunks: AsyncGenerator[bytes, None] | None = None
    headers: Mapping[str, str] | None = None  # of a file, by lower-case name


class WireError(AnyrtError):
    """A request was refused. Branch on `code`."""

    def __init__(self, status: int, code: str, message: str, details: Object | None = None) -> None:
        super().__init__(f"{code}: {message}")
        self.status = status
        self.code = code
        self.message = message
        self.details = details

    def reply(self) -> Reply:
        error: Object = {"code": self.code, "message": self.message}
        if self.details:
            error["details"] = self.details
        return Reply(self.status, encode({"error": error}))


def is_upload(method: str, target: str) -> bool:
    """Whether the request's body is a file."""
    return method == "POST" and _UPLOAD.fullmatch(target) is not None


def is_download(method: str, target: str) -> bool:
    """Whether the reply's body is a file."""
    return method in ("GET", "HEAD") and _DOWNLOAD.fullmatch(target) is not None


def match_path(template: Sequence[str], segments: Sequence[str]) -> dict[str, str] | None:
    """The segments at the template's `:names`, in order, or None if the path does not fit it."""
    if len(template) != len(segments):
        return None
    found = {}
    for wanted, segment in zip(template, segments, strict=True):
        if segment and wanted[:1] == ":":
            found[wanted[1:]] = segment
        elif wanted != segment:
            return None
    return found
