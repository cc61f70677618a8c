"""Keeps the versions that people write through the store's routes, as the console does."""

import re
from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self
from urllib.parse import unquote

import msgspec

from anyrt.agent_space.space import AgentSpace
from anyrt.deploy.history import PERSON, History
from anyrt.protocol.values import decode
from anyrt.protocol.wire import Once, Reply, WireError
from anyrt.wire.client import Transport

_WRITE = re.compile(
    r"/v1/spaces/([^/]+)/"
    r"(?:objects/(?!query)([^/]+)(?:/editor/.*/markdown(?:/append)?)?|modify|upsert|delete-records)"
)


@dataclass(frozen=True)
class KeepingVersions:
    """A `Transport` around another."""

    transport: Transport
    history: History

    @classmethod
    def of(cls, agent: AgentSpace) -> Self:
        return cls(agent.client.transport, History(agent.versions))

    async def request(
        self, method: str, target: str, body: bytes = b"", *, once: Once | None = None
    ) -> Reply:
        send = partial(self.transport.request, method, target, body, once=once)
        written = method != "GET" and _WRITE.fullmatch(target)
        if not (written and (object_id := unquote(written[2] or "") or _program_in(body))):
            return await send()
        try:
            item = await self.history.library.item(unquote(written[1]), object_id)
            return await (self.history.writing(item, PERSON, send) if item else send())
        except WireError as error:
            return error.reply()

    async def upload(
        self,
        target: str,
        chunks: AsyncIterable[bytes],
        *,
        mime: str = "",
        size: int | None = None,
        once: Once | None = None,
    ) -> Reply:
        return await self.transport.upload(target, chunks, mime=mime, size=size, once=once)

    async def download(self, target: str, byte_range: str = "") -> Reply:
        return await self.transport.download(target, byte_range)


def _program_in(body: bytes) -> str:
    """The object whose source a write of records changes, if any."""
    if b"_program_source" in body:
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            match decode(body):
                case {"objectId": str(object_id)}:
                    return object_id
    return ""
