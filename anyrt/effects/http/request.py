"""What a program asked for: the payload of `http.<verb>`, parsed into a request."""

import asyncio
import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Meta, Struct

from anyrt.effects.base import EffectError
from anyrt.effects.blobs import read_blob
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.values import Json, Object, encode
from anyrt.spaces.secrets import REF_PATTERN
from anyrt.traces.blobs import Blobs

MAX_REQUEST_BYTES = 64 * 2**20
MAX_HEADER_BYTES = 64 * 2**10
MAX_REDIRECTS = 20
TIMEOUT_S = 180.0
STREAM_IDLE_S = 60.0
STREAM_TOTAL_S = 900.0

GUEST_MARK = "x-anyrt-guest"
# Framing and routing are ours: another `Host` would take a secret to another site on the same
# address, and another encoding would hide its echo from the mask.
HOST_HEADERS = frozenset(
    {
        GUEST_MARK,
        "accept-encoding",
        "connection",
        "content-length",
        "expect",
        "host",
        "te",
        "transfer-encoding",
        "upgrade",
    }
)
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")  # RFC 9110 §5.1
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]


class Credential(Struct, frozen=True):
    ref: Annotated[str, Meta(pattern=rf"\A{REF_PATTERN}\Z")]
    header: str = "authorization"
    prefix: str | None = None
    about: Object | None = None


class Timeouts(Struct, frozen=True, forbid_unknown_fields=True):
    idle: Seconds | None = None
    total: Seconds | None = None


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    """The payload, with its shape checked."""

    url: str
    params: Object | None = None
    headers: Object | None = None
    json: Any = None
    body: str | Object | None = None
    timeout: Seconds | Timeouts | None = None
    redirects: Annotated[int, Meta(ge=0)] | None = None
    response: Literal["text"] | None = None
    stream: bool | None = None
    credential: Credential | None = None

    def full_url(self) -> Url:
        url = parse_url(self.url)
        if not self.params:
            return url
        pairs = [
            (name, value if isinstance(value, str) else encode(value))
            for name, value in sorted(self.params.items())
        ]
        return parse_url(f"{url}{'&' if url.query else '?'}{urlencode(pairs, quote_via=quote)}")


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """One hop."""

    method: str
    url: Url
    headers: dict[str, str]  # by lower-case name
    body: bytes
    idle_s: float | None
    total_s: float
    redirects: int

    def with_header(self, name: str, value: str) -> "Request":
        return replace(self, headers={**self.headers, name: value})


def parse_options(payload: Object) -> Options:
    try:
        return msgspec.convert(payload, Options)
    except msgspec.ValidationError as error:
        keywords = ", ".join(Options.__struct_fields__)
        raise EffectError("TypeError", f"{error}; a request takes {keywords}") from None


async def build_request(method: str, url: Url, options: Options, blobs: Blobs) -> Request:
    body, content_type = await encode_body(options, blobs)
    given = {"content-type": content_type, **(options.headers or {})}
    headers = {
        header_name(name): header_value(name, value)
        for name, value in given.items()
        if isinstance(value, str) and name.lower() not in HOST_HEADERS
    }
    if sum(len(name) + len(value) for name, value in headers.items()) > MAX_HEADER_BYTES:
        raise EffectError("too_large", f"the request's headers exceed {MAX_HEADER_BYTES} bytes")
    timeouts = options.timeout
    if not isinstance(timeouts, Timeouts):
        timeouts = Timeouts(total=timeouts)
    default_redirects = 0 if options.credential else 5
    redirects = default_redirects if options.redirects is None else options.redirects
    return Request(
        method=method,
        url=url,
        headers=headers,
        body=body,
        idle_s=timeouts.idle or (STREAM_IDLE_S if options.stream else None),
        total_s=timeouts.total or (STREAM_TOTAL_S if options.stream else TIMEOUT_S),
        redirects=min(redirects, MAX_REDIRECTS),
    )


def header_name(name: str) -> str:
    if not HEADER_NAME.fullmatch(name.lower()) or name.lower() in HOST_HEADERS:
        raise EffectError("TypeError", f"{name[:80]!r} cannot be used as a header's name")
    return name.lower()


def header_value(name: str, value: str) -> str:
    """The error never quotes the value, which may hold a secret."""
    if CONTROL.search(value):
        raise EffectError("TypeError", f"header {name!r} holds a line break or control character")
    return value.strip()


async def encode_body(options: Options, blobs: Blobs) -> tuple[bytes, str | None]:
    """The bytes to send and their default content type."""
    room = MAX_REQUEST_BYTES

    def content(ref: Object) -> bytes:
        nonlocal room
        data = read_blob(blobs, ref["__blob"], length=room + 1)
        room -= len(data)
        if room < 0:
            raise EffectError("too_large", f"the request's blobs exceed {MAX_REQUEST_BYTES} bytes")
        return data

    if options.json is not None:
        text = encode(options.json)
        if holds_blobs(text):
            text = encode(await asyncio.to_thread(_with_blobs, options.json, content))
        return text, "application/json"
    if options.body is None or isinstance(options.body, str):
        return (options.body or "").encode(), None
    if not _is_ref(options.body):
        raise EffectError("TypeError", "body must be text or a Blob; send a dict as json=")
    return await asyncio.to_thread(content, options.body), options.body["mime"]


def holds_blobs(json_text: bytes) -> bool:
    return b'"__blob":' in json_text


def _is_ref(value: Object) -> bool:
    return isinstance(value.get("__blob"), str) and "mime" in value


def _with_blobs(value: Json, content: Callable[[Object], bytes]) -> Json:
    if isinstance(value, list):
        return [_with_blobs(item, content) for item in value]
    if not isinstance(value, dict):
        return value
    if not _is_ref(value):
        return {key: _with_blobs(item, content) for key, item in value.items()}
    text = base64.b64encode(content(value)).decode()
    return f"data:{value['mime']};base64,{text}" if value.get("encoding") == "data-uri" else text
