"""The event bus's routes."""

import re
from typing import Any

from anyrt.protocol.values import Object, encode
from anyrt.protocol.wire import WireError
from anyrt.store.bodies import Body, check_match, given, invalid, parse, refusal, require
from anyrt.store.data.catalog import active_space
from anyrt.store.live.bus import EventFilter
from anyrt.store.router import Call, route

MAX_DATA_BYTES = 65536
MAX_PATTERNS = 100
SCOPES = ("device", "account", "space")

_TYPE = re.compile(r"(?=.{1,128}$)[a-z0-9_]+(\.[a-z0-9_]+)*")
NAME = re.compile(r"[A-Za-z0-9._-]{1,128}")


class Addressed(Body, frozen=True):
    scope: str = ""
    space_id: str = ""
    target: str = ""


class Event(Addressed, frozen=True):
    type: str = ""
    data: Any = None


def _check_type(value: str) -> None:
    if not _TYPE.fullmatch(value):
        raise invalid("type must be up to 128 characters: words of a-z, 0-9 and _, joined by dots")


def _check_scope(scope: str, has_space: bool) -> None:
    if scope not in SCOPES:
        raise invalid(f"scope must be one of {', '.join(SCOPES)}")
    if scope == "space":
        require(spaceId=has_space)


def check_address(call: Call, body: Addressed) -> None:
    require(scope=body.scope)
    _check_scope(body.scope, bool(body.space_id))
    if body.scope == "space":
        active_space(call.session, body.space_id)
    elif body.space_id:
        raise invalid("spaceId goes only with the scope `space`")
    if body.target:
        check_match("target", body.target, NAME)


@route("POST /v1/events", durable=False)
def publish(call: Call) -> Object:
    body = parse(call.body, Event)
    require(type=body.type)
    _check_type(body.type)
    check_address(call, body)
    topic = f"{body.type}.{body.target}" if body.target else body.type
    if len(topic) > 256 or topic.count(".") >= 16:
        raise invalid("type and target together are at most 256 bytes and 16 segments")
    if len(encode(body.data)) > MAX_DATA_BYTES:
        raise refusal("events.payload_too_large", f"data is at most {MAX_DATA_BYTES} bytes")
    return {"subscribers": call.bus.publish(call.session, given(body))}


@route("GET /v1/events/subscribe")
def subscribe(call: Call) -> EventFilter:
    scopes, spaces, types, targets = (
        tuple(call.match.query.get(name, ())) for name in ("scope", "spaceId", "type", "target")
    )
    if sum(map(len, (scopes, spaces, types, targets))) > MAX_PATTERNS:
        message = f"a stream names at most {MAX_PATTERNS} scopes, spaces, types and targets"
        raise WireError(409, "events.too_many_patterns", message)
    for scope in scopes:
        _check_scope(scope, bool(spaces))
    for pattern in types:
        _check_type(pattern.removesuffix(".*"))
    for target in targets:
        check_match("target", target, NAME)
    return EventFilter(
        scopes or (("space",) if spaces else ("device", "account")), spaces, types, targets
    )
