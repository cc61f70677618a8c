"""What a program asked for: the payload of `http.<verb>`, parsed into a request."""

import asyncio
import base64
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

from msgspec import Meta, Struct

from anyrt import __version__
from anyrt.agent_space.keys import check_ref
from anyrt.effects.base import EffectError, parse
from anyrt.effects.blobs import fetch_blobs, read_blob
from anyrt.effects.http.bodies import Body, MemoryBudget, Spool
from anyrt.effects.http.headers import header_name, parse_headers
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, encode
from anyrt.traces.blobs import Blobs
from anyrt.traces.writer import blob_hashes

MAX_REQUEST_BYTES = 64 * 2**20
MAX_REDIRECTS = 20
TIMEOUT_S = 180.0
STREAM_IDLE_S = 60.0
STREAM_TOTAL_S = 900.0
DEFAULT_HEADERS = {"accept": "*/*", "user-agent": f"anyrt/{__version__}"}

Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]


class About(Struct, frozen=True):
    label: str | None = None
    hosts: list[str] | None = None
    help: str | None = None
    note: str | None = None


class Credential(Struct, frozen=True):
    ref: str
    header: str = "authorization"
    prefix: str | None = None
    about: About | None = None


class Timeouts(Struct, frozen=True):
    idle: Seconds | None = None
    total: Seconds | None = None


class Options(Struct, frozen=True):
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
            for name, given in sorted(self.params.items())
            for value in (given if isinstance(given, list) else [given])
            if value is not None
        ]
        query = urlencode(pairs, quote_via=quote)
        return parse_url(f"{url}{'&' if url.query else '?'}{query}") if query else url

    def timeouts(self) -> Timeouts:
        return self.timeout if isinstance(self.timeout, Timeouts) else Timeouts(total=self.timeout)


@dataclass(frozen=True, kw_only=True, slots=True)
class Request:
    """One hop."""

    method: str
    url: Url
    headers: dict[str, str]  # by lower-case name
    body: Body
    idle_s: float | None
    total_s: float
    redirects: int

    def with_header(self, name: str, value: str) -> "Request":
        return replace(self, headers={**self.headers, name: value})


def parse_options(payload: Object) -> Options:
    options = parse(payload, Options)
    if options.json is not None and options.body:
        raise EffectError("TypeError", "a request takes json or body, not both")
    if options.credential:
        _check_credential(options.credential)
    return options


def _check_credential(credential: Credential) -> None:
    try:
        check_ref(credential.ref)
    except AnyrtError as error:
        raise EffectError("TypeError", f"the credential's ref: {error}") from None
    header_name(credential.header)


def build_request(
    method: str, url: Url, options: Options, body: Body, content_type: str | None
) -> Request:
    timeouts = options.timeouts()
    default_redirects = 0 if options.credential else 5
    redirects = default_redirects if options.redirects is None else options.redirects
    given = {**DEFAULT_HEADERS, "content-type": content_type, **(options.headers or {})}
    return Request(
        method=method,
        url=url,
        headers=parse_headers(given, url, body.size),
        body=body,
        idle_s=timeouts.idle or (STREAM_IDLE_S if options.stream else None),
        total_s=timeouts.total or (STREAM_TOTAL_S if options.stream else TIMEOUT_S),
        redirects=min(redirects, MAX_REDIRECTS),
    )


async def encode_body(
    options: Options, blobs: Blobs, thread: Executor | None = None, most: int = MAX_REQUEST_BYTES
) -> tuple[Body, str | None]:
    """What to send and its default content type. Blobs, `most` bytes in all, go from the disk."""
    room = most

    def size_of(ref: Object) -> int:
        nonlocal room
        if ref.get("encoding") not in (None, *["data-uri"] * (options.json is not None)):
            raise EffectError("TypeError", 'a blob takes the encoding "data-uri", and only in json')
        read_blob(blobs, ref["__blob"], length=0)  # for its errors
        size = blobs.path(ref["__blob"]).stat().st_size
        if (room := room - size) < 0:
            raise EffectError("too_large", f"the request's blobs exceed {most} bytes")
        return size

    def expand() -> Body:
        whole = _with_blobs(options.json, lambda r: read_blob(blobs, r["__blob"], 0, size_of(r)))
        spool = Spool(blobs.folder, MemoryBudget(0))
        spool.write(encode(whole))
        return spool

    if options.json is not None:
        text = encode(options.json)
        if not holds_blobs(text):
            return Body.of(text), "application/json"
        await fetch_blobs(blobs, blob_hashes(text))
        return await asyncio.get_running_loop().run_in_executor(thread, expand), "application/json"
    if options.body is None or isinstance(options.body, str):
        return Body.of((options.body or "").encode()), None
    if not is_ref(options.body):
        raise EffectError("TypeError", "body must be text or a Blob; send a dict as json=")
    await fetch_blobs(blobs, [options.body["__blob"]])
    size_of(options.body)
    return Body(blobs.path(options.body["__blob"]).open("rb")), options.body["mime"]


def holds_blobs(json_text: bytes) -> bool:
    return b'"__blob":' in json_text


def is_ref(value: Object) -> bool:
    return isinstance(value.get("__blob"), str) and "mime" in value


def _with_blobs(value: Json, content: Callable[[Object], bytes]) -> Json:
    if isinstance(value, list):
        return [_with_blobs(item, content) for item in value]
    if not isinstance(value, dict):
        return value
    if not is_ref(value):
        return {key: _with_blobs(item, content) for key, item in value.items()}
    text = base64.b64encode(content(value)).decode()
    return f"data:{value['mime']};base64,{text}" if value.get("encoding") == "data-uri" else text
