"""Sign-ins and tokens, as people and programs ask for them.

A program only asks: that posts a card in the chat. A sign-in starts when the person takes it up, in
the console or at a terminal, on any device. So what is asked for, and how a sign-in ended, are
notes on the connection's row:

- `wanted`: the scopes that programs have asked for since the last sign-in.
- `askedIn`: the run for which the card was last posted. `awaitedUntil`: how long one waits.
- `ended`: `{id, type?, message?}` of the last sign-in.
- `refused`: the provider no longer takes the token. `lostScopes` are those that it had.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import structlog

from anyrt.agent_space.notices import post_notice
from anyrt.agent_space.secrets import Secret
from anyrt.client.replies import OAuthStatus, Revocation, SignIn
from anyrt.oauth.cards import card_attachments, card_text
from anyrt.oauth.connections import Connection, Provider
from anyrt.oauth.consent import Consent
from anyrt.oauth.errors import OAuthError, connect_command
from anyrt.oauth.providers import MAX_SCOPES, parse_scopes, providers_of
from anyrt.oauth.tokens import LOCK_S, Storage, Token, Tokens
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings

log = structlog.get_logger()

T = TypeVar("T")

SIGN_IN_S = 300
POLL_S = 0.25
REFUSAL_S = 60  # after a renewal for a 401, so long is another 401 not the token's fault
_NEEDS_CONSENT = ("oauth_reconsent_required", "no_refresh_token")
_UNASKED: Object = {"wanted": None, "askedIn": None, "awaitedUntil": 0}
_SETTLED: Object = _UNASKED | {"refused": False, "lostScopes": None}


@dataclass(frozen=True)
class _Flow:
    client_id: str
    consent: Consent
    task: asyncio.Task[None]


class OAuth:
    """Methods raise `OAuthError`, or `WireError` for the store. `storage` is called when needed."""

    def __init__(
        self,
        settings: Settings,
        storage: Callable[[], Awaitable[Storage]],
        others: Callable[[], Mapping[str, Connection]] = dict,
    ) -> None:
        """`others` gives the connections that may change while the daemon runs."""
        self._others = others
        self._providers = {
            name: Provider(name, provider, settings.http)
            for name, provider in providers_of(settings.oauth.providers).items()
        }
        self._storage = storage
        self._tokens: dict[str, Tokens] = {}
        self._flows: dict[str, _Flow] = {}
        self._renewals: dict[str, asyncio.Task[Token | None]] = {}
        self._excused_until: dict[tuple[str, str], float] = {}  # by name and token
        self._tasks: set[asyncio.Task[Any]] = set()
        self._asking = asyncio.Lock()

    @property
    def _connections(self) -> Mapping[str, Connection]:
        return {**self._providers, **self._others()}

    async def aclose(self) -> None:
        """A renewal is given time to end: the provider may already have replaced the token."""
        if renewals := [task for task in self._renewals.values() if not task.done()]:
            await asyncio.wait(renewals, timeout=LOCK_S)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def tokens(self, name: str) -> Tokens:
        hosts = self._connection(name).hosts
        return self._tokens.setdefault(name, Tokens(await self._storage(), name, hosts))

    # What a person does.

    async def statuses(self) -> list[OAuthStatus]:
        return [await self.status(name) for name in self._connections]

    async def status(self, name: str) -> OAuthStatus:
        connection, tokens = self._connection(name), await self.tokens(name)
        token, notes = await tokens.load(), await tokens.notes()
        is_alive = token and (token.refresh or token.is_fresh(time.time()))
        has_client = not isinstance(connection, Provider) or bool(
            connection.settings.client_id or await tokens.part("client_id")
        )
        problem = (notes.get("ended") or {}).get("message")
        if not problem and (notes.get("refused") or (token and not is_alive)):
            problem = "its token no longer works"
        return OAuthStatus(
            provider=name,
            configured=has_client,
            connected=bool(is_alive and not notes.get("refused")),
            pending=name in self._flows,
            asked=bool(notes.get("askedIn")),
            awaited=notes.get("awaitedUntil", 0) > time.time(),
            scopes=list(token.scopes) if token else [],
            wanted_scopes=notes.get("wanted") or [],
            hosts=list(connection.hosts),
            account=token.account if token else None,
            expires_at=token.expires_at if token else None,
            problem=problem,
        )

    async def begin(self, name: str, scopes: Sequence[str] = ()) -> SignIn:
        """Start a sign-in, or join the one under way. Its address is for the person alone."""
        connection, tokens = self._connection(name), await self.tokens(name)
        token, notes = await tokens.load(), await tokens.notes()
        held = token.scopes if token else notes.get("lostScopes") or ()
        wanted = parse_scopes([*scopes, *(notes.get("wanted") or ()), *held])
        client_id = await tokens.part("client_id")
        while (flow := self._flows.get(name)) and (
            flow.client_id != client_id or not set(wanted) <= set(flow.consent.scopes)
        ):
            wanted = parse_scopes([*wanted, *flow.consent.scopes])
            flow.task.cancel()
            await asyncio.wait([flow.task])
        if flow is None:
            consent = Consent(wanted)
            flow = _Flow(
                client_id, consent, self._start(self._sign_in(connection, tokens, consent))
            )
            self._flows[name] = flow
            flow.task.add_done_callback(lambda _: self._flows.pop(name))
        either: list[asyncio.Future[Any]] = [flow.consent.address, flow.task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if flow.task.done():
            await self._outcome(flow)
            return SignIn(address=None, redirect_uri=flow.consent.redirect_uri)
        return SignIn(address=flow.consent.address.result(), redirect_uri=flow.consent.redirect_uri)

    async def finish(self, name: str, address: str) -> None:
        """Take the address that the browser was sent back to, and wait for the tokens."""
        self._connection(name)
        if not (flow := self._flows.get(name)):
            raise OAuthError("consent_timeout", f"no sign-in to {name} is under way; start again")
        flow.consent.take(address)
        await self._outcome(flow)

    async def disconnect(self, name: str) -> Revocation:
        """The tokens are forgotten here, whatever the provider says."""
        connection, tokens = self._connection(name), await self.tokens(name)
        if flow := self._flows.get(name):
            flow.task.cancel()
            await asyncio.wait([flow.task])
        revoked = False
        async with tokens.lock():
            try:
                revoked = await connection.revoke(tokens)
            except OAuthError as error:
                log.warning("oauth.not_revoked", provider=name, error=error.message)
            await tokens.clear()
            if await tokens.notes():
                await tokens.note(**_SETTLED, ended=None, token=None)
        return Revocation(revoked=revoked)

    async def check(self, name: str) -> OAuthStatus:
        """Ask the provider whether the tokens still work."""
        await asyncio.shield(self._start(self._connection(name).check(await self.tokens(name))))
        return await self.status(name)

    # What a program does.

    async def connect(
        self, name: str, scopes: Sequence[str], timeout_s: float, run_id: str
    ) -> Token:
        """Ask the person for what the connection lacks, and wait for their answer."""
        provider, tokens = self._provider(name), await self.tokens(name)
        await provider.client_id(tokens)
        if (await self.status(name)).connected:
            try:
                token = await self._fresh(provider, tokens)
                if token and not provider.lacks(token, scopes):
                    return token
            except OAuthError as error:
                if error.type not in _NEEDS_CONSENT:
                    raise
        notes, until = await tokens.notes(), time.time() + timeout_s
        await tokens.note(awaitedUntil=max(until, notes.get("awaitedUntil", 0)))
        await self.ask(name, run_id, scopes=scopes or provider.settings.default_scopes or ())
        while time.time() < until:  # the person may answer on another device
            await asyncio.sleep(POLL_S)
            ended = (await tokens.notes()).get("ended")
            if ended and ended != notes.get("ended"):
                if "type" in ended:
                    raise OAuthError(ended["type"], ended["message"])
                if token := await tokens.load():
                    return token
        raise OAuthError(
            "consent_timeout",
            f"the user has not signed in to {name} within {timeout_s:g} s; they still can, "
            f"with the card in the chat or {connect_command(name)}",
        )

    async def ask(
        self, name: str, run_id: str, *, scopes: Sequence[str] = (), repeat: bool = True
    ) -> OAuthError:
        """Post the card, once for a run; unless `repeat`, once until the person has answered.

        More scopes always get a new card.
        """
        connection, tokens = self._connection(name), await self.tokens(name)
        async with self._asking:
            notes = await tokens.notes()
            before, asked_in = notes.get("wanted") or [], notes.get("askedIn")
            if isinstance(connection, Provider) and not (scopes or before or notes.get("token")):
                scopes = connection.settings.default_scopes or ()
            wanted = list(dict.fromkeys([*before, *scopes]))[-MAX_SCOPES // 2 :]
            if wanted != before:
                await tokens.note(wanted=wanted)
            if wanted != before or (asked_in != run_id and (repeat or not asked_in)):
                log.warning("oauth.sign_in_wanted", run=run_id, how=f"anyrt oauth connect {name}")
                if agent := (await self._storage()).agent:
                    again = bool(notes.get("token"))
                    text = card_text(name, wanted, connection.hosts, again=again)
                    link = card_attachments(agent.secrets.object_id, tokens.ref)
                    await post_notice(agent, text, attachments=link)
                await tokens.note(askedIn=run_id)
        advice = f"the user has been asked to sign in, with {connect_command(name)}"
        return OAuthError("not_connected", f"{name} is not connected; {advice}")

    def hosts(self, name: str) -> Sequence[str]:
        return self._provider(name).hosts

    async def access(self, name: str, run_id: str, *, in_chat: bool) -> Secret:
        """A token that is good to send, with its hosts."""
        provider, tokens = self._provider(name), await self.tokens(name)
        try:
            token = await self._fresh(provider, tokens)
        except OAuthError as error:
            if error.type in _NEEDS_CONSENT:
                await self.ask(name, run_id, repeat=in_chat)
            raise
        if token is None:
            await provider.client_id(tokens)
            error_ = await self.ask(name, run_id, repeat=in_chat)
            if (await tokens.notes()).get("refused"):
                raise OAuthError("oauth_reconsent_required", error_.message)
            raise error_
        return replace(await tokens.secret(), value=token.access)

    async def answered(self, name: str, sent: Secret, status: int, run_id: str) -> bool:
        """Hear how a host took the token. True if the request is worth sending with another."""
        provider, tokens = self._provider(name), await self.tokens(name)
        if status < 300 and sent.meta.get("refused"):
            await tokens.note(refused=False, askedIn=None)
        if status != 401:
            return False
        if not (token := await tokens.load()) or token.access != sent.value:
            return True
        if not token.refresh:
            await tokens.note(refused=True)
            await self.ask(name, run_id, repeat=False)
            return False
        if time.monotonic() < self._excused_until.get((name, token.access), 0):
            return False
        try:
            if new := await self._renew(provider, tokens, token):
                self._excused_until = {(name, new.access): time.monotonic() + REFUSAL_S}
        except OAuthError as error:
            return error.type in _NEEDS_CONSENT  # the next try says so
        return True

    async def _fresh(self, provider: Provider, tokens: Tokens) -> Token | None:
        token = await tokens.load()
        if token is None or token.is_fresh(time.time()):
            return token
        try:
            return await self._renew(provider, tokens, token)
        except OAuthError as error:
            still_works = token.access and time.time() < (token.expires_at or 0)
            if error.type == "token_exchange_failed" and still_works:
                return token
            raise

    async def _renew(self, provider: Provider, tokens: Tokens, stale: Token) -> Token | None:
        """Once for all who wait, and to its end even if their runs are stopped."""
        if not (task := self._renewals.get(name := provider.name)):
            task = self._renewals[name] = self._start(provider.renew(tokens, stale))
            task.add_done_callback(lambda _: self._renewals.pop(name))
        return await asyncio.shield(task)

    async def _sign_in(self, connection: Connection, tokens: Tokens, consent: Consent) -> None:
        from anyrt.oauth.listener import listening

        name, ended = connection.name, {"id": secrets.token_hex(8)}
        async with listening(connection.redirect_uri, lambda at: self.finish(name, at)) as uri:
            consent.redirect_uri = uri
            try:
                try:
                    async with asyncio.timeout(SIGN_IN_S):
                        await connection.sign_in(consent, tokens, consent.scopes)
                except TimeoutError:
                    late = f"the sign-in was not finished within {SIGN_IN_S // 60} minutes"
                    raise OAuthError("consent_timeout", late) from None
            except OAuthError as error:
                if consent.address.done():
                    failure = ended | {"type": error.type, "message": error.message}
                    settled = _UNASKED if error.type == "consent_denied" else {}
                    await tokens.note(**settled, ended=failure)
                raise
            await tokens.note(**_SETTLED, ended=ended)
            log.info("oauth.connected", provider=name)

    async def _outcome(self, flow: _Flow) -> None:
        await asyncio.wait([flow.task])
        if flow.task.cancelled():
            raise OAuthError("consent_timeout", "this sign-in was called off; start again")
        flow.task.result()

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        def forget(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, AnyrtError):  # whose text might hold a token
                log.error("oauth.crashed", error=type(error).__name__)

        self._tasks.add(task := asyncio.create_task(work, name="oauth"))
        task.add_done_callback(forget)
        return task

    def _connection(self, name: str) -> Connection:
        if name in self._providers:
            return self._providers[name]
        if name not in self._connections:
            raise OAuthError(
                "not_configured",
                f"there is no OAuth provider {name[:64]!r}, only {', '.join(self._connections)}; "
                "add others under [oauth.providers] in anybao.toml",
            )
        return self._connections[name]

    def _provider(self, name: str) -> Provider:
        if "." in name or not isinstance(provider := self._connection(name), Provider):
            raise OAuthError("host_only", "a program names only a provider, as in 'google'")
        return provider
