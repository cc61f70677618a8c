"""What the daemon and its helper process say to each other: a length, then MessagePack."""

from typing import Any

import msgspec

LENGTH_BYTES = 4


class Request(msgspec.Struct, array_like=True):
    id: int
    method: str
    args: list[Any]
    urgent: bool


class Reply(msgspec.Struct, array_like=True):
    id: int
    value: Any = None
    error: str | None = None
    downloaded: tuple[int, int] | None = None  # so many bytes of so many; the real reply follows


def framed(message: Request | Reply) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(LENGTH_BYTES) + data
