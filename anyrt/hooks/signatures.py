"""How each kind of sender proves a delivery, and names it when it sends it again. No I/O."""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from anyrt.triggers.deliveries import json_in

TOLERANCE_S = 300
# They prove a delivery, so no program gets them.
PROOFS = {"authorization", "proxy-authorization", "cookie", "x-hub-signature"}
PROOFS |= {"x-hub-signature-256", "stripe-signature", "x-slack-signature"}
PROOFS |= {"webhook-signature", "svix-signature"}

Headers = Mapping[str, str]  # in lower case


class Unverified(Exception):
    """Its text is for the sender, and quotes nothing."""


def verify(scheme: str, secret: str, headers: Headers, body: bytes, now: float) -> str:
    """Gives what stays the same when the delivery is sent again."""
    return _SCHEMES[scheme](secret, headers, body, now)


def _github(secret: str, headers: Headers, body: bytes, now: float) -> str:
    """GitHub signs no time."""
    given = _header(headers, "x-hub-signature-256")
    _match([given.lower()], "sha256=" + _mac(secret.encode(), body).hex())
    return headers.get("x-github-delivery") or hashlib.sha256(body).hexdigest()


def _stripe(secret: str, headers: Headers, body: bytes, now: float) -> str:
    pairs = [
        part.strip().partition("=") for part in _header(headers, "stripe-signature").split(",")
    ]
    at = next((value for name, _, value in pairs if name == "t"), "")
    expected = _mac(secret.encode(), f"{at}.".encode() + body).hex()
    _match((value for name, _, value in pairs if name == "v1"), expected)
    _check_time(at, now)
    return _field(body, "id") or hashlib.sha256(body).hexdigest()


def _slack(secret: str, headers: Headers, body: bytes, now: float) -> str:
    at = _header(headers, "x-slack-request-timestamp")
    expected = "v0=" + _mac(secret.encode(), f"v0:{at}:".encode() + body).hex()
    _match([_header(headers, "x-slack-signature")], expected)
    _check_time(at, now)
    return _field(body, "event_id") or hashlib.sha256(body).hexdigest()


def _standard(secret: str, headers: Headers, body: bytes, now: float) -> str:
    """Standard Webhooks. Svix, which many services send through, has its own prefix."""
    prefix = "svix" if "svix-id" in headers and "webhook-id" not in headers else "webhook"
    name, at, given = (_header(headers, f"{prefix}-{n}") for n in ("id", "timestamp", "signature"))
    key = b""
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    if len(key) < len(secret.removeprefix("whsec_")) // 2:  # most of it would count for nothing
        raise Unverified("the hook's secret is not in base64, as that of a standard webhook is")
    expected = base64.b64encode(_mac(key, f"{name}.{at}.".encode() + body))
    _match(given.split(), f"v1,{expected.decode()}")
    _check_time(at, now)
    return name


def _bearer(secret: str, headers: Headers, body: bytes, now: float) -> str:
    scheme, _, token = _header(headers, "authorization").partition(" ")
    _match([token.strip()] if scheme.lower() == "bearer" else [], secret, "token")
    return headers.get("idempotency-key") or secrets.token_hex(16)


_SCHEMES: dict[str, Callable[[str, Headers, bytes, float], str]] = {
    "github": _github,
    "stripe": _stripe,
    "slack": _slack,
    "standard": _standard,
    "bearer": _bearer,
}


def _header(headers: Headers, name: str) -> str:
    if not (value := headers.get(name, "").strip()):
        raise Unverified(f"the header {name} is missing")
    return value


def _mac(key: bytes, message: bytes) -> bytes:
    return hmac.digest(key, message, "sha256")


def _match(given: Iterable[str], expected: str, what: str = "signature") -> None:
    """Digests are compared, so that the time tells nothing of the length either."""
    wanted = hashlib.sha256(expected.encode()).digest()
    if not any(hmac.compare_digest(hashlib.sha256(g.encode()).digest(), wanted) for g in given):
        raise Unverified(f"the {what} does not match")


def _check_time(text: str, now: float) -> None:
    is_time = text.isascii() and text.isdecimal() and len(text) < 20
    if not is_time or abs(now - int(text)) > TOLERANCE_S:
        raise Unverified(f"the signed time is over {TOLERANCE_S} s from this machine's clock")


def _field(body: bytes, name: str) -> str | None:
    found = parsed.get(name) if isinstance(parsed := json_in(body), dict) else None
    return found if isinstance(found, str) else None
