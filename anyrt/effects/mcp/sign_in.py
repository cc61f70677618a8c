"""OAuth with one MCP server. The SDK finds its provider, registers, and renews. Slow to import."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from urllib.parse import urlencode, urljoin

from mcp.client import oauth as sdk

from anyrt.agent_space.notices import code
from anyrt.effects.http.connections import Connector
from anyrt.effects.mcp.failures import causes
from anyrt.effects.mcp.servers import Server
from anyrt.effects.mcp.web import http_client
from anyrt.oauth.consent import Consent
from anyrt.oauth.errors import OAuthError
from anyrt.oauth.tokens import Token, Tokens
from anyrt.protocol.values import decode, encode

_KEPT = ("tokens", "registration")
_PERSON = "owner"
# In the row that tells `anyrt oauth status` of the connection. The real token is in the SDK's.
_STAND_IN = "held for the MCP client"


class _Store:
    """The SDK's values, sealed among the secrets, so that all devices share them."""

    def __init__(self, tokens: Tokens) -> None:
        self._tokens, self._others = tokens, sdk.InMemoryOAuthStore()
        self.is_locked = False  # by the caller

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        if key.kind not in _KEPT:
            return await self._others.get(key)
        text = await self._tokens.part(key.kind)
        name, value, until = decode(text) if text else ("", None, None)
        # The key tells of the server's URL, so a changed entry gets no token.
        return str(value) if name == str(key) and time.time() < (until or float("inf")) else None

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind not in _KEPT:
            return await self._others.compare_and_set(key, expected, value, ttl)
        async with nullcontext() if self.is_locked else self._tokens.lock():
            if await self.get(key) != expected:
                return False
            kept = encode((str(key), value, ttl and time.time() + ttl)).decode() if value else ""
            await self._tokens.set_part(key.kind, kept)
            if key.kind == "tokens":
                await self._note(sdk.StoredTokens.model_validate_json(value) if value else None)
        return True

    async def _note(self, stored: sdk.StoredTokens | None) -> None:
        if stored and stored.status.state == "authorized":
            await self._tokens.save(Token(_STAND_IN, scopes=stored.status.scopes))
        elif await self._tokens.load():
            await self._tokens.clear()
            await self._tokens.note(refused=True)


class SignIn:
    def __init__(self, server: Server, connector: Connector, tokens: Tokens) -> None:
        self._entry, self._connector, self._tokens = server.entry, connector, tokens
        self._store = _Store(tokens)

    async def auth(self) -> sdk.UserAuth:
        return (await self._app()).auth(self._entry.url.strip(), user_id=_PERSON)

    async def sign_in(self, consent: Consent, scopes: Sequence[str]) -> None:
        is_fixed = self._entry.oauth and self._entry.oauth.redirect_uri
        back = consent.redirect_uri + ("" if is_fixed else "{issuer_hash}/callback")
        with _errors():
            app = await self._app(back)
            auth = app.auth(self._entry.url.strip(), user_id=_PERSON)
            asked = await auth.start_authorization(session_id=_PERSON, additional_scopes=scopes)
            consent.show(asked.url)
            query = urlencode(await consent.returned())
            address = f"{urljoin(consent.redirect_uri, consent.returned_to)}?{query}"
            await app.finish_authorization(address, user_id=_PERSON, session_id=_PERSON)

    async def revoke(self) -> bool:
        self._store.is_locked = True
        try:
            with _errors():
                return await (await self.auth()).delete_tokens()
        finally:
            for kind in _KEPT:
                await self._tokens.set_part(kind, "")

    async def check(self) -> None:
        with _errors():
            await (await self.auth()).get_access_token()

    async def _app(self, redirect_uri: str | None = None) -> sdk.OAuthApp:
        entry, client = self._entry, None
        if entry.oauth:
            client = sdk.RegisteredClient(
                issuer=entry.oauth.issuer,
                client_id=entry.oauth.client_id,
                client_secret=await self._tokens.part("client_secret") or None,
            )
        is_fixed = bool(entry.oauth and entry.oauth.redirect_uri)
        settings = sdk.ServerSettings(
            client=client, scopes=entry.scopes, allow_fixed_redirect_uri=is_fixed
        )
        return sdk.OAuthApp(
            "anyrt",
            store=self._store,
            redirect_uri=redirect_uri,
            server_settings={entry.url.strip(): settings},
            http_client_factory=partial(http_client, self._connector),
        )


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except sdk.PreRegistrationRequiredError as error:
        advice = "register an app there, and name it in the entry's `oauth`"
        raise OAuthError(
            "not_configured", f"{code(error.issuer)} takes no new client; {advice}"
        ) from None
    except sdk.OAuthError as error:
        is_over = isinstance(error, sdk.AuthorizationRequiredError)
        kind = "oauth_reconsent_required" if is_over else "token_exchange_failed"
        said = ": ".join(dict.fromkeys(filter(None, map(str, causes(error)))))
        raise OAuthError(kind, f"the MCP server gave no token: {code(said)}") from None
