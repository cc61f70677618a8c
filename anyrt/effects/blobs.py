"""`blob.put` and `blob.read`: bytes that stay on the host's disk and travel as refs."""

import asyncio
import base64
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from anyrt.effects.base import Call, Effect, EffectError, parse
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.traces.blobs import Blobs

MAX_READ_BYTES = 8 * 2**20

Size = Annotated[int, Meta(ge=0)]


class _Put(Struct, frozen=True):
    data: bytes  # base64 in the payload
    mime: Annotated[str, Meta(max_length=256)] = "application/octet-stream"


class _Read(Struct, frozen=True):
    hash: str
    offset: Size | None = None
    length: Size | None = None


def read_blob(blobs: Blobs, hash_: str, offset: int = 0, length: int | None = None) -> bytes:
    try:
        return blobs.read(hash_, offset, length)
    except (KeyError, FileNotFoundError):
        raise EffectError("blob_missing", f"no blob {hash_[:80]} on this device") from None
    except OSError as error:
        raise EffectError("IOError", f"cannot read blob {hash_}: {error.strerror}") from None


async def fetch_blobs(blobs: Blobs, hashes: Iterable[str]) -> None:
    """Call it before reading blobs that another device may have made."""
    try:
        await blobs.fetch(hashes)
    except OSError as error:
        raise EffectError("IOError", f"cannot store a blob: {error.strerror}") from None
    except WireError as error:
        raise EffectError("unavailable", f"cannot fetch a blob: {error.message}") from None


def put_blob(blobs: Blobs, data: bytes, mime: str) -> Object:
    try:
        return blobs.put(data, mime)
    except OSError as error:
        raise EffectError("IOError", f"cannot store a blob: {error.strerror}") from None


async def _put(call: Call) -> Object:
    put = parse(call.payload, _Put)
    return await asyncio.to_thread(put_blob, call.scope.blobs, put.data, put.mime)


async def _read(call: Call) -> Object:
    read = parse(call.payload, _Read)
    await fetch_blobs(call.scope.blobs, [read.hash])
    length = MAX_READ_BYTES + 1 if read.length is None else min(read.length, MAX_READ_BYTES + 1)
    data = await asyncio.to_thread(read_blob, call.scope.blobs, read.hash, read.offset or 0, length)
    if len(data) > MAX_READ_BYTES:
        raise EffectError("too_large", f"read at most {MAX_READ_BYTES} bytes of a blob at a time")
    return {"bytes": len(data), "data": base64.b64encode(data).decode()}


EFFECTS = {"blob.put": Effect(_put), "blob.read": Effect(_read)}
