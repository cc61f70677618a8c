"""The requests to a provider's own endpoints, through Authlib. Slow to import."""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from urllib.parse import quote, urlsplit

import httpcore2
import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.common.security import generate_token
from authlib.integrations.httpx_client import AsyncOAuth2Client

from anyrt.agent_space.hosts import is_loopback
from anyrt.agent_space.keys import check_value
from anyrt.agent_space.notices import code
from anyrt.oauth.consent import Consent
from anyrt.oauth.errors import OAuthError
from anyrt.oauth.tokens import Token
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings.model import Http, OAuthProvider

TIMEOUT_S = 20
# The refresh token is dead. The second is GitHub's word, and the third is Microsoft's.
_DEAD = ("invalid_grant", "bad_refresh_token", "interaction_required")
_ACCOUNT_FIELDS = ("email", "login", "preferred_username", "name", "sub")


@dataclass(frozen=True)
class Client:
    """The user's app at one provider. Each method raises `OAuthError`."""

    name: str
    provider: OAuthProvider
    http: Http
    client_id: str
    client_secret: str = field(repr=False)

    async def sign_in(self, consent: Consent, scopes: Sequence[str]) -> Token:
        provider, verifier = self.provider, generate_token(64)
        async with self._session(provider.authorize_url) as (session, page):
            address, _ = session.create_authorization_url(
                page,
                code_verifier=verifier,
                redirect_uri=consent.redirect_uri,
                scope=list(scopes),
                **(provider.auth_params or {}),
            )
        consent.show(address)
        given = (await consent.returned())["code"]
        async with self._session(provider.token_url, given, verifier) as (session, url):
            reply = await session.fetch_token(
                url, code=given, code_verifier=verifier, redirect_uri=consent.redirect_uri
            )
            token = _token(reply, Token("", scopes=tuple(scopes)))
        return replace(token, account=await self._account(token))

    async def refresh(self, old: Token) -> Token:
        async with self._session(self.provider.token_url, old.refresh, dead=_DEAD) as (
            session,
            url,
        ):
            return _token(await session.refresh_token(url, refresh_token=old.refresh), old)

    async def revoke(self, token: Token) -> bool:
        async with self._session(self.provider.revoke_url) as (session, url):
            if self.provider.revoke_style == "github":
                reply = await session.request(
                    "DELETE",
                    url.replace("{client_id}", quote(self.client_id, safe="")),
                    auth=(self.client_id, self.client_secret),
                    json={"access_token": token.access},
                )
            else:
                hint = "refresh_token" if token.refresh else "access_token"
                reply = await session.revoke_token(url, token.refresh or token.access, hint)
        return reply.is_success

    async def ask_account(self, token: Token) -> httpx2.Response:
        async with self._session(self.provider.account_url, token.access) as (session, url):
            headers = {"authorization": f"Bearer {token.access}", "accept": "application/json"}
            return await session.request("GET", url, withhold_token=True, headers=headers)

    async def _account(self, token: Token) -> str | None:
        """It is only shown, so a sign-in does without it."""
        with suppress(OAuthError, ValueError):
            if self.provider.account_url and (reply := await self.ask_account(token)).is_success:
                found = about if isinstance(about := reply.json(), dict) else {}
                names = (str(found[key]) for key in _ACCOUNT_FIELDS if found.get(key))
                return next((name[:200] for name in names if name.isprintable()), None)
        return None

    @asynccontextmanager
    async def _session(
        self, url: str | None, *sent: str, dead: Sequence[str] = ()
    ) -> AsyncIterator[tuple[AsyncOAuth2Client, str]]:
        """`sent` are kept out of errors. `dead` are the errors that call for a new consent."""
        assert url
        method = f"client_secret_{self.provider.client_auth}" if self.client_secret else "none"
        where = urlsplit(url)
        is_direct = is_loopback(where.hostname or "") or any(
            entry.rpartition(":")[0] == where.hostname for entry in self.http.allow
        )
        session = AsyncOAuth2Client(
            self.client_id,
            self.client_secret or None,
            token_endpoint_auth_method=method,
            revocation_endpoint_auth_method=method,
            code_challenge_method="S256",
            proxy=None if is_direct else self.http.proxy or None,
            verify=await asyncio.to_thread(_trust),
            trust_env=False,
            timeout=TIMEOUT_S,
        )
        try:
            async with session, asyncio.timeout(TIMEOUT_S):
                yield session, url
            return
        except AuthlibBaseError as error:
            kind = "oauth_reconsent_required" if error.error in dead else "token_exchange_failed"
            said = f"{error.error}: {error.description or ''}".rstrip(": ")
        except httpx2.HTTPStatusError as error:
            kind, said = "token_exchange_failed", f"status {error.response.status_code}"
        except (httpx2.HTTPError, TimeoutError, ValueError, TypeError, AnyrtError) as error:
            kind, said = "token_exchange_failed", str(error) or "no answer in time"
        for value in filter(None, (*sent, self.client_secret)):
            said = said.replace(value, "[secret]")
        raise OAuthError(kind, f"{self.name} gave no token; {where.hostname}: {code(said)}")


@cache
def _trust() -> ssl.SSLContext:
    return httpcore2.default_ssl_context()


def _token(reply: Object, old: Token) -> Token:
    """What a reply leaves out stays as it was (RFC 6749 §5.1, §6)."""
    if not isinstance(access := reply.get("access_token"), str):
        raise ValueError("its reply has no access_token")
    scopes, expires_at = reply.get("scope"), reply.get("expires_at")
    if isinstance(scopes, str):
        scopes = re.findall(r"[^\s,]+", scopes)  # GitHub puts commas between them
    return Token(
        check_value(access),
        str(reply.get("refresh_token") or old.refresh),
        expires_at if isinstance(expires_at, int) else None,
        tuple(map(str, scopes)) if isinstance(scopes, list) else old.scopes,
        old.account,
    )
