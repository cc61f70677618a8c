"""The files of a space, streamed both ways, and the files of a chat message."""

import asyncio
import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode

from anyrt.protocol.retry import backoff_s
from anyrt.protocol.values import Object
from anyrt.protocol.wire import Reply
from anyrt.wire.client import Client, Transport, read_reply, refusal_in, route

CHUNK_BYTES = 2**20
SYNC_WAIT_S = 30  # for bytes that have not reached an `any` server yet

_LINK = re.compile(r"any://f/([\w.-]+)/([\w.-]+)", re.ASCII)


@dataclass(frozen=True)
class OnDisk:
    """A file's bytes, which can be gone through more than once. Raises `OSError`."""

    path: Path

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with await asyncio.to_thread(self.path.open, "rb") as file:
            while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
                yield chunk


@dataclass(frozen=True)
class InMemory:
    data: bytes

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.data


@dataclass(frozen=True)
class Files:
    """Calls raise `WireError`."""

    client: Client
    space: str

    async def attach(
        self,
        object_id: str,
        name: str,
        content: bytes | AsyncIterable[bytes],
        *,
        mime: str = "",
        once: str | None = None,
    ) -> Object:
        """Returns the file's row. Without `mime`, the store tells the type."""
        path = route("spaces", self.space, "objects", object_id, "files")
        target = f"{path}?{urlencode({'name': name}, quote_via=quote, errors='replace')}"
        chunks = InMemory(content) if isinstance(content, bytes) else content
        reply = await self.client.transport.upload(target, chunks, mime=mime, once=once)
        row: Object = read_reply(reply)
        return row

    async def get(self, file_id: str) -> Object:
        row: Object = await self.client.get(self._route(file_id))
        return row

    async def delete(self, file_id: str) -> None:
        await self.client.call("DELETE", self._route(file_id))

    @asynccontextmanager
    async def open(self, file_id: str) -> AsyncIterator[AsyncIterator[bytes]]:
        reply = await download_when_synced(self.client.transport, self._route(file_id, "content"))
        if reply.chunks is None:
            raise refusal_in(reply)
        async with aclosing(reply.chunks) as chunks:
            yield chunks

    def _route(self, *rest: str) -> str:
        return route("spaces", self.space, "files", *rest)


async def download_when_synced(transport: Transport, target: str, byte_range: str = "") -> Reply:
    delays, waited_s = backoff_s(), 0.0
    while True:
        reply = await transport.download(target, byte_range)
        is_early = reply.status == 409 and refusal_in(reply).code == "file.not_available"
        if not is_early or waited_s >= SYNC_WAIT_S:
            return reply
        await asyncio.sleep(delay_s := next(delays))
        waited_s += delay_s


def attachment_of(space: str, row: Object) -> Object:
    """A value for a message's `attachments`."""
    kind = "image" if row["mime"].startswith("image/") else "file"
    return {"type": kind, "link": f"any://f/{space}/{row['fileId']}"}


def attached_files(message: Object) -> list[tuple[str, str]]:
    """The space and id of each file that a message's attachments link to, whatever their type."""
    attachments = sorted((message.get("attachments") or {}).items())
    found = (_LINK.fullmatch(each["link"]) for _, each in attachments)
    return list(dict.fromkeys((match[1], match[2]) for match in found if match))
