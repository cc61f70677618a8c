"""What a person can sign in to: a provider here, or an MCP server."""

import asyncio
import importlib
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Protocol

import structlog

from anyrt.oauth.consent import Consent
from anyrt.oauth.errors import OAuthError, connect_command
from anyrt.oauth.tokens import Token, Tokens
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.wire import WireError
from anyrt.settings.model import Http, OAuthProvider
from anyrt.wire.client import is_outage

if TYPE_CHECKING:
    from anyrt.oauth.exchanges import Client

log = structlog.get_logger()


class Connection(Protocol):
    """Its methods raise `OAuthError`."""

    @property
    def name(self) -> str: ...

    @property
    def hosts(self) -> Sequence[str]:
        """Where programs may send its token. A consent grants `read` for them."""

    @property
    def redirect_uri(self) -> str:
        """With no port, a free one is taken for each sign-in."""

    async def sign_in(self, consent: Consent, tokens: Tokens, scopes: Sequence[str]) -> None:
        """Show the consent page, wait for the code, and save the tokens."""

    async def revoke(self, tokens: Tokens) -> bool:
        """Whether the provider has ended the tokens too. The caller holds their lock."""

    async def check(self, tokens: Tokens) -> None:
        """Raise unless the tokens still work."""


class Provider:
    """A service whose API programs call with the credential `connector.oauth.<name>`."""

    def __init__(self, name: str, settings: OAuthProvider, http: Http) -> None:
        self.name, self.settings, self._http = name, settings, http
        self.hosts, self.redirect_uri = settings.hosts or (), settings.redirect_uri or ""

    async def client_id(self, tokens: Tokens) -> str:
        if client_id := await tokens.part("client_id") or self.settings.client_id:
            return client_id
        raise OAuthError(
            "not_configured",
            f"{self.name} has no client id yet: register an app there, and run "
            f"{connect_command(self.name)}, which asks for its id",
        )

    def lacks(self, token: Token, scopes: Sequence[str]) -> bool:
        """Providers rename or leave out the required scopes in their replies."""
        held = {scope.lower() for scope in (*token.scopes, *(self.settings.required_scopes or ()))}
        return not held.issuperset(map(str.lower, scopes))

    async def sign_in(self, consent: Consent, tokens: Tokens, scopes: Sequence[str]) -> None:
        is_bare = not self.lacks(Token(""), [s for s in scopes if "/userinfo." not in s])
        chosen = (is_bare and self.settings.default_scopes) or scopes  # Google renames "email"
        asked = list(dict.fromkeys([*(self.settings.required_scopes or ()), *chosen]))
        token = await (await self._client(tokens)).sign_in(consent, asked)
        async with tokens.lock():
            # Some providers give a refresh token only at the first consent.
            if (old := await tokens.load()) and token.account and token.account == old.account:
                token = replace(token, refresh=token.refresh or old.refresh)
            await tokens.save(token)

    async def renew(self, tokens: Tokens, stale: Token) -> Token | None:
        """Replace `stale`, unless another run or device has. None if it was disconnected."""
        async with tokens.lock():
            held = await tokens.load()
            if not held or (held.access != stale.access and held.is_fresh(time.time())):
                return held
            return await self._refresh(tokens, held)

    async def revoke(self, tokens: Tokens) -> bool:
        if not (self.settings.revoke_url and (token := await tokens.load())):
            return False
        if self.settings.revoke_style == "github" and not token.is_fresh(time.time()):
            token = await self._refresh(tokens, token)
        return await (await self._client(tokens)).revoke(token)

    async def check(self, tokens: Tokens) -> None:
        if not (token := await tokens.load()):
            return
        if token.refresh or not token.is_fresh(time.time()):
            await self.renew(tokens, token)
        elif self.settings.account_url:
            reply = await (await self._client(tokens)).ask_account(token)
            if reply.status_code == 401:
                raise self._needs_consent(f"{self.name} no longer takes the token")

    async def _refresh(self, tokens: Tokens, old: Token) -> Token:
        if not old.refresh:
            cause = f"the token of {self.name} has expired, and no refresh token came with it"
            raise self._needs_consent(cause, "no_refresh_token")
        try:
            new = await (await self._client(tokens)).refresh(old)
        except OAuthError as error:
            if error.type != "oauth_reconsent_required":
                raise
            # On an `any` server the lock is best effort, so another device may have used it.
            if (held := await tokens.load()) and held.refresh != old.refresh and held.access:
                return held
            if held and held.refresh == old.refresh:
                await tokens.clear()
                await tokens.note(refused=True, lostScopes=old.scopes)
            raise self._needs_consent(error.message) from None
        # The old refresh token may be dead by now, so this one must not be lost.
        warn = warn_once("oauth.token_not_saved_yet")
        await retry(lambda: tokens.save(new), WireError, when=is_outage, on_error=warn)
        log.info("oauth.refreshed", provider=self.name, rotated=new.refresh != old.refresh)
        return new

    def _needs_consent(self, cause: str, kind: str = "oauth_reconsent_required") -> OAuthError:
        return OAuthError(kind, f"{cause}; the user must run {connect_command(self.name)} again")

    async def _client(self, tokens: Tokens) -> "Client":
        client_id, secret = await self.client_id(tokens), await tokens.part("client_secret")
        await asyncio.to_thread(importlib.import_module, "anyrt.oauth.exchanges")
        from anyrt.oauth.exchanges import Client

        return Client(self.name, self.settings, self._http, client_id, secret)
