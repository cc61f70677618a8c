"""The headers that a program gave, as they are sent. No I/O."""

import re

from anyrt.effects.base import EffectError
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Object, encode

MAX_HEADER_BYTES = 64 * 2**10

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
ENCODINGS = ("gzip", "deflate", "identity")
NAME = re.compile(r"[!#$%&'*+.^_`|~0-9a-z-]+")  # RFC 9110 §5.1
CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def parse_headers(given: Object, url: Url, body_size: int) -> dict[str, str]:
    """By lower-case name. The last spelling of a name counts, and None stands for no header."""
    headers: dict[str, str] = {}
    for spelling, value in given.items():
        name = header_name(spelling)
        if isinstance(value, list | dict):
            raise EffectError("TypeError", f"header {name!r} must be text, a number or a boolean")
        if value is None:
            headers.pop(name, None)
        else:
            text = header_value(name, value if isinstance(value, str) else encode(value).decode())
            headers[name] = _agreed(name, text, url, body_size) if name in HOST_HEADERS else text
    if sum(len(name) + len(value) for name, value in headers.items()) > MAX_HEADER_BYTES:
        raise EffectError("too_large", f"the request's headers exceed {MAX_HEADER_BYTES} bytes")
    return headers


def _agreed(name: str, value: str, url: Url, body_size: int) -> str:
    """One of `HOST_HEADERS`, if it asks for what the host does anyway."""
    if name == GUEST_MARK:
        return "1"
    if name == "accept-encoding":
        offers = (offer.strip() for offer in value.lower().split(","))
        if usable := [offer for offer in offers if offer.partition(";")[0].strip() in ENCODINGS]:
            return ", ".join(usable)
    allowed = {
        "accept-encoding": ENCODINGS,
        "connection": ("keep-alive", "close"),
        "content-length": (str(body_size),),
        "host": (url.authority,),
        "te": ("trailers",),
    }.get(name, ())
    if value.lower() in allowed:
        return value
    choice = f", or make it {' or '.join(allowed)}" if allowed else ""
    raise EffectError("TypeError", f"the host decides the header {name!r}: leave it out{choice}")


def header_name(name: str) -> str:
    if not NAME.fullmatch(name.lower()):
        raise EffectError("TypeError", f"{name[:80]!r} cannot be used as a header's name")
    return name.lower()


def header_value(name: str, value: str) -> str:
    """The error never quotes the value, which may hold a secret."""
    if CONTROL.search(value):
        raise EffectError("TypeError", f"header {name!r} holds a line break or control character")
    return value.strip()
