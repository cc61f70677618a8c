"""A file's bytes on their way in and out, a part at a time."""

import asyncio
import hashlib
import re
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable
from contextlib import aclosing
from typing import NamedTuple
from urllib.parse import quote

from anyrt.protocol.wire import Reply, WireError
from anyrt.store.files.contents import Upload
from anyrt.store.files.parts import PART_BYTES, Parts
from anyrt.store.files.types import HEAD_BYTES, guessed_type

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII | re.IGNORECASE)


class Download(NamedTuple):
    """A handler's answer that means: send these bytes."""

    content: str
    size: int
    name: str
    mime: str


def check_limit(size: int, most: int) -> None:
    if size > most:
        message = f"a file is at most {most:,} bytes"
        raise WireError(413, "request.too_large", message, {"max_bytes": most})


async def receive(
    parts: Parts, content: str, chunks: AsyncIterable[bytes], *, name: str, mime: str, most: int
) -> Upload:
    """Store `chunks` durably. One part is hashed and written while the next arrives."""
    digest, size = hashlib.sha256(), 0
    storing: Awaitable[object] = asyncio.gather()
    try:
        async with aclosing(_in_parts(chunks)) as arriving:
            async for data in arriving:
                check_limit(size + len(data), most)
                mime = mime or await asyncio.to_thread(guessed_type, name, data[:HEAD_BYTES])
                await asyncio.shield(storing)
                hashing = asyncio.to_thread(digest.update, data)
                storing = asyncio.gather(hashing, parts.write(content, size, data))
                size += len(data)
    finally:
        await asyncio.shield(storing)  # or it could write after the upload was cleared away
    await asyncio.to_thread(parts.sync, content)
    return Upload(content, digest.hexdigest(), size, mime)


async def _in_parts(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """The last is short, and may be empty."""
    held: list[memoryview] = []
    room = PART_BYTES
    async for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= room:
            yield b"".join([*held, rest[:room]])
            held, rest, room = [], rest[room:], PART_BYTES
        held.append(rest)
        room -= len(rest)
    yield b"".join(held)


def wanted_bytes(header: str, size: int) -> range | None:
    """What a `Range` asks for. None for all: RFC 9110 lets a server ignore any other form."""
    if not (match := _RANGE.fullmatch(header.strip())) or not any(match.groups()):
        return None
    first, last = match.groups()
    if not first:
        return range(max(size - int(last), 0), size)
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


def send(parts: Parts, file: Download, byte_range: str) -> Reply:
    wanted = wanted_bytes(byte_range, file.size)
    if wanted is not None and not wanted:
        refusal = WireError(416, "request.bad_range", f"the file has {file.size} bytes").reply()
        return Reply(416, refusal.body, headers={"content-range": f"bytes */{file.size}"})
    span = wanted or range(file.size)
    headers = {
        "content-type": file.mime,
        "content-length": str(len(span)),
        "content-disposition": _disposition(file.name),
        "accept-ranges": "bytes",
    }
    if wanted:
        headers["content-range"] = f"bytes {span[0]}-{span[-1]}/{file.size}"
    return Reply(206 if wanted else 200, headers=headers, chunks=_read(parts, file.content, span))


def _disposition(name: str) -> str:
    """RFC 6266."""
    plain = re.sub(r"[^\w .,()+=@-]", "_", name, flags=re.ASCII)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'attachment; filename="{plain}"{exact}' if name else "attachment"


async def _read(parts: Parts, content: str, span: range) -> AsyncGenerator[bytes, None]:
    for start in range(span.start - span.start % PART_BYTES, span.stop, PART_BYTES):
        data = await parts.read(content, start)
        if len(data) < min(PART_BYTES, span.stop - start):
            raise WireError(404, "file.not_found", "the file was deleted while it was being read")
        yield data[max(span.start - start, 0) : span.stop - start]
