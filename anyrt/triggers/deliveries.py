"""A webhook's delivery as a record of `agent_deliveries`, and as an event. No I/O.

The body is compressed, so that any bytes fit in a record, and a large one in a request.
"""

import base64
import hashlib
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote_plus

import msgspec

from anyrt.protocol.frames import check_shape, may_be_misshapen
from anyrt.protocol.values import Json, Object, decode

DATASET = "agent_deliveries"
_PAYLOAD = re.compile(r"(?:\A|&)payload=([^&]*)")  # how GitHub and Slack put JSON in a form
# Each escape, with a half of an emoji as its group. Senders leave one where they cut a text.
_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)")


def record_id(trigger_record: str, name: str) -> str:
    return hashlib.sha256(f"{trigger_record} {name}".encode()).hexdigest()[:24]


def record_of(
    trigger_record: str,
    headers: Mapping[str, str],
    query: Mapping[str, str],
    body: bytes,
    now: float,
) -> Object:
    return {
        "trigger": trigger_record,
        "receivedAt": now,
        "bytes": len(body),
        "topic": _topic(headers, body)[:100].replace("\0", ""),
        "request": _packed(msgspec.json.encode([headers, query])),
        "body": _packed(body),
    }


def event_in(record: Object) -> Object:
    headers, query = decode(_unpacked(record["request"]))
    body = _unpacked(record["body"])
    text = body.decode(errors="replace")
    value = json_in(body)
    if value is None and (field := _PAYLOAD.search(text)):
        value = json_in(unquote_plus(field[1]).encode())
    return {"headers": headers, "query": query, "body": text, "json": value}


def json_in(body: bytes) -> Json:
    """None unless it is JSON that a program can be given."""
    if b"\\ud" in body or b"\\uD" in body:
        body = _ESCAPE.sub(lambda found: b"\\ufffd" if found[1] else found[0], body)
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        value = decode(body.removeprefix(b"\xef\xbb\xbf"))
        if may_be_misshapen(body):
            check_shape([[[value]]])  # as deep as it lies in a run's arguments
        return value
    return None


def _topic(headers: Mapping[str, str], body: bytes) -> str:
    """What a list of deliveries says of it."""
    fields = parsed if len(body) < 2**16 and isinstance(parsed := json_in(body), dict) else {}
    words = headers.get("x-github-event"), fields.get("type"), fields.get("action")
    return " ".join(word for word in words if isinstance(word, str))


def _packed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 1)).decode()


def _unpacked(text: str) -> bytes:
    return zlib.decompress(base64.b64decode(text))
