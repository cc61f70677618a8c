"""Which methods there are, and which requests only read. No I/O."""

import re
from collections.abc import Iterable
from contextlib import suppress
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from anyrt.effects.base import EffectError
from anyrt.protocol.values import Json

GETS = ("GET", "HEAD")
METHODS = (*GETS, "POST", "PUT", "PATCH", "DELETE", "OPTIONS")  # each has an effect of its own
OTHER = "http.request"  # the effect for the rest, which has `method` in its payload
# "Safe" in IANA's registry of methods.
SAFE = (*GETS, "OPTIONS", "PROPFIND", "QUERY", "REPORT", "SEARCH")
QUERY_BYTES = 4096  # of a body, in which its root element must begin

# A tunnel would get round the rules for addresses, and an echo is of use only to find a secret.
_REFUSED = ("CONNECT", "TRACE", "TRACK")
# With these, many servers take a request for one of another method.
_OVERRIDES = ("x-http-method", "x-http-method-override", "x-method-override")
_DAV = ("{DAV:}", "{urn:ietf:params:xml:ns:caldav}", "{urn:ietf:params:xml:ns:carddav}")


def other_method(given: Json) -> str:
    """The `method` of an `http.request`. One with an effect of its own has rules of its own."""
    if not (isinstance(given, str) and re.fullmatch(r"[A-Z][A-Z_-]{0,31}", given)):
        raise EffectError("TypeError", f"{str(given)[:40]!r} is not an HTTP method")
    if given in METHODS:
        raise EffectError("TypeError", f"a {given} is the effect http.{given.lower()}")
    if given in _REFUSED:
        raise EffectError("forbidden", f"a program may not send a {given}")
    return given


def is_safe(method: str, headers: Iterable[str]) -> bool:
    """Whether the standards say that it changes nothing, so that it may be sent again."""
    return method in SAFE and not any(name.lower() in _OVERRIDES for name in headers)


def only_reads(method: str, headers: dict[str, str], body_start: bytes) -> bool:
    """Whether a `read` grant covers it. `headers` are by lower-case name.

    A server that ignores the method would act on a form or on JSON as if it had been posted. So
    the only body that counts as reading is a WebDAV query.
    """
    if not is_safe(method, headers):
        return False
    if not body_start:
        return True
    mime = headers.get("content-type", "text/xml").partition(";")[0].strip().lower()
    if method in (*GETS, "OPTIONS") or mime not in ("application/xml", "text/xml"):
        return False
    parser: XMLPullParser[Element] = XMLPullParser(["start"])
    with suppress(ParseError, ValueError, LookupError):
        if b"<!" not in body_start.replace(b"\0", b"").replace(b"<!--", b""):  # no entities
            parser.feed(body_start.lstrip())
            for event in parser.read_events():
                return str(getattr(event[-1], "tag", "")).startswith(_DAV)
    return False
