"""From a method and a target to the function that answers."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import parse_qs, unquote

from anyrt.protocol.wire import WireError, match_path
from anyrt.store.bodies import not_supported, refusal
from anyrt.store.data.records import Session, Slot
from anyrt.store.files.contents import Upload
from anyrt.store.files.parts import Parts
from anyrt.store.live.bus import Bus

MAX_TARGET_BYTES = 8192
SPACE = "/v1/spaces/:space"


class Hold(NamedTuple):
    """A handler's answer that means: await `until()`, then ask again."""

    until: Callable[[], Awaitable[None]]


@dataclass(slots=True)
class Call:
    session: Session
    body: bytes
    match: "Match"
    bus: Bus
    holds: Mapping[Slot, Hold]
    started_at: float
    parts: Parts
    upload: Upload | None = None


# Takes the Call and the path's parameters. Gives a JSON value, JSON bytes, None (204) or a stream.
Handler: TypeAlias = Callable[..., Any]
H = TypeVar("H", bound=Handler)


class Route(NamedTuple):
    method: str
    segments: tuple[str, ...]
    handler: Handler
    status: int
    writes: bool
    durable: bool
    in_space: bool  # the first parameter must name an active space


class Match(NamedTuple):
    route: Route
    params: tuple[str, ...]
    query: Mapping[str, list[str]]


_ROUTES: list[Route] = []
# Parts of an `any` server that this store leaves out.
_ABSENT = frozenset(("history", "members", "acl", "backlinks", "collections", "shutdown"))


def route(
    line: str, status: int = 200, *, reads: bool = False, durable: bool = True
) -> Callable[[H], H]:
    """Register a handler for "METHOD /path/:parameter". All but GET write, unless `reads`.

    A write is on the disk before its reply, unless it is not `durable`.
    """
    method, path = line.split()

    def register(handler: H) -> H:
        writes = method != "GET" and not reads
        in_space = path.startswith(SPACE + "/")
        segments = tuple(path.split("/"))
        _ROUTES.append(Route(method, segments, handler, status, writes, durable, in_space))
        _ROUTES.sort(key=lambda each: [segment[:1] == ":" for segment in each.segments])
        return handler

    return register


@lru_cache(maxsize=512)
def resolve(method: str, target: str) -> Match:
    if len(target) > MAX_TARGET_BYTES:
        raise WireError(414, "request.too_large", f"a URL is at most {MAX_TARGET_BYTES} bytes")
    path, _, query = target.partition("?")
    try:
        segments = [unquote(segment, errors="strict") for segment in path.split("/")]
        if b"\0" in "".join(segments).encode():
            raise refusal("request.bad", "the path holds a NUL character")
    except UnicodeError:
        raise refusal("request.bad", "the path is not UTF-8") from None
    others = []
    for candidate in _ROUTES:
        if (params := match_path(candidate.segments, segments)) is not None:
            if candidate.method == method:
                return Match(candidate, tuple(params.values()), parse_qs(query))
            others.append(candidate.method)
    if absent := _ABSENT.intersection(segments):
        raise not_supported(min(absent))
    if others:
        raise WireError(405, "request.method_not_allowed", f"use {' or '.join(others)} on {path}")
    raise WireError(404, "request.not_found", f"the store has no route {method} {path[:200]}")
