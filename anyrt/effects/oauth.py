"""The `oauth.*` effects. None of them gives a token, a code or a consent address."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated

from msgspec import Meta, Struct

from anyrt.effects.base import IDEMPOTENT_WRITE, WRITE, Call, Effect, EffectError, parse
from anyrt.oauth.errors import OAuthError
from anyrt.oauth.providers import parse_scopes
from anyrt.oauth.service import SIGN_IN_S, OAuth
from anyrt.permissions.needs import Need
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError

CONNECT_S = 120


class _Named(Struct):
    provider: str


class _Connect(_Named):
    scopes: list[str] | str | None = None
    timeout: Annotated[float, Meta(ge=0)] | None = None
    client_id: str | None = None
    client_secret: str | None = None


@contextmanager
def oauth_errors() -> Iterator[None]:
    try:
        yield
    except OAuthError as error:
        raise EffectError(error.type, error.message) from None
    except WireError as error:
        raise EffectError("unavailable", f"cannot reach the tokens: {error}") from None


def oauth_effects(oauth: OAuth) -> dict[str, Effect]:
    def provider_of(call: Call) -> str:
        oauth.hosts(name := parse(call.payload, _Named).provider)  # for its errors
        return name

    async def connect(call: Call) -> Object:
        asked = parse(call.payload, _Connect)
        if asked.client_id or asked.client_secret:
            advice = "the user gives it to `anyrt oauth connect`"
            raise EffectError("host_only", f"a program may not choose the client: {advice}")
        try:
            given = asked.scopes or ()
            scopes = parse_scopes([given] if isinstance(given, str) else given)
        except AnyrtError as error:
            raise EffectError("TypeError", str(error)) from None
        timeout_s = CONNECT_S if asked.timeout is None else min(asked.timeout, SIGN_IN_S)
        with oauth_errors():
            token = await oauth.connect(asked.provider, scopes, timeout_s, call.scope.run_id)
        granted = {"grantedScopes": token.scopes, "account": token.account}
        return {"ok": True, "provider": asked.provider, **granted}

    async def status(call: Call) -> Object:
        with oauth_errors():
            found = await oauth.status(provider_of(call))
        return {
            "connected": found.connected,
            "pending": found.pending or found.asked,
            "scopes": found.scopes,
            "account": found.account,
            "expiresAt": found.expires_at,
        }

    async def disconnect(call: Call) -> Object:
        with oauth_errors():
            revoked = (await oauth.disconnect(name := provider_of(call))).revoked
        return {"ok": True, "provider": name, "revoked": revoked}

    async def disconnect_needs(call: Call) -> Sequence[Need]:
        with oauth_errors():
            name = provider_of(call)
        shown = "Its tokens are revoked, so nothing can use it until you sign in again."
        return [Need(what=f"disconnect {name}", shown=shown)]

    async def refresh(call: Call) -> Object:
        raise EffectError("host_only", "the host renews a token when a request needs it")

    return {
        "oauth.connect": Effect(connect, IDEMPOTENT_WRITE),
        "oauth.status": Effect(status),
        "oauth.disconnect": Effect(disconnect, IDEMPOTENT_WRITE, needs=disconnect_needs),
        "oauth.refresh": Effect(refresh, WRITE),
    }
