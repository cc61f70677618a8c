"""A connection's tokens, as sealed rows of `agent_secrets`.

`connector.oauth.<name>` holds the access token, so all devices share it: some providers end the
old one when they give a new one. Its `meta` holds what is not secret. The rows
`connector.oauth.<name>.<part>` hold the refresh token and the client, and go to no host.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from anyrt.agent_space.keys import OAUTH
from anyrt.agent_space.secrets import Secret, Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.permissions.grants import Cursors
from anyrt.protocol.retry import backoff_s
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError

RENEW_AHEAD_S = 120
LOCK_S = 45  # a holder is taken for dead after this; a request to a provider takes less


@dataclass(frozen=True)
class Storage:
    """Without `cursors`, no other process shares the secrets. Without `agent`, there is no chat."""

    secrets: Secrets
    cursors: Cursors | None = None
    agent: AgentSpace | None = None


@dataclass(frozen=True)
class Token:
    access: str = field(repr=False)  # empty if only the refresh token is known
    refresh: str = field(default="", repr=False)
    expires_at: float | None = None
    scopes: tuple[str, ...] = ()
    account: str | None = None
    issued_at: float = field(default_factory=time.time)

    def is_fresh(self, now: float) -> bool:
        """A short-lived token is used for half its life, or each request would renew it."""
        if self.expires_at is None:
            return bool(self.access)
        ahead_s = min(RENEW_AHEAD_S, (self.expires_at - self.issued_at) / 2)
        return bool(self.access) and now < self.expires_at - ahead_s * bool(self.refresh)


class Tokens:
    """Store failures are raised as `WireError`."""

    def __init__(self, storage: Storage, name: str, hosts: Sequence[str]) -> None:
        self.ref = OAUTH + name
        self._secrets, self._cursors, self._hosts = storage.secrets, storage.cursors, list(hosts)
        self._turn = asyncio.Lock()

    async def load(self) -> Token | None:
        secret, refresh = await self._secrets.get(self.ref), await self.part("refresh")
        held = secret.meta.get("token") or {}
        # A person may have stored another refresh token, or removed it.
        if not secret.value or held.get("refresh", _digest("")) != _digest(refresh):
            return Token("", refresh) if refresh else None
        if secret.row.get("hosts", []) != self._hosts:  # anybao.toml has changed
            await self._secrets.keep(self.ref, {"hosts": self._hosts})
        return Token(
            secret.value,
            refresh,
            held.get("expiresAt"),
            tuple(held.get("scopes", ())),
            held.get("account"),
            held.get("issuedAt", 0),
        )

    async def save(self, token: Token) -> None:
        """The refresh token goes first: with it, a lost access token can be replaced."""
        await self.set_part("refresh", token.refresh)
        held = {
            "expiresAt": token.expires_at,
            "issuedAt": token.issued_at,
            "scopes": token.scopes,
            "account": token.account,
            "refresh": _digest(token.refresh),
        }
        fields = {"value": token.access, "status": "set", "hosts": self._hosts, "meta.token": held}
        await self._secrets.keep(self.ref, fields | {"meta.refused": False})

    async def clear(self) -> None:
        await self.set_part("refresh", "")
        await self.set_part("", "")

    async def part(self, name: str) -> str:
        return (await self._secrets.get(f"{self.ref}.{name}")).value.strip()

    async def set_part(self, name: str, value: str) -> None:
        ref = f"{self.ref}.{name}".rstrip(".")
        if value != (await self._secrets.get(ref)).value:
            await self._secrets.keep(ref, {"value": value, "status": "set" if value else "missing"})

    async def secret(self) -> Secret:
        """The access token's row."""
        return await self._secrets.get(self.ref)

    async def notes(self) -> Object:
        return (await self.secret()).meta

    async def note(self, **notes: Json) -> None:
        await self._secrets.keep(self.ref, {f"meta.{key}": value for key, value in notes.items()})

    @asynccontextmanager
    async def lock(self) -> AsyncIterator[None]:
        """One holder at a time, among all runs and devices."""
        async with self._turn:
            if self._cursors is None:
                yield
                return
            name, holder = f"lock/{self.ref}", f'"{secrets.token_hex(8)}"'
            await _take(self._cursors, name, holder)
            try:
                yield
            finally:
                with suppress(WireError):  # it then lapses
                    await self._cursors.advance(name, holder, None)


async def _take(cursors: Cursors, name: str, holder: str) -> None:
    """Each device times another's hold by itself, so their clocks need not agree."""
    seen, since = None, 0.0
    for pause in backoff_s():
        if (held := await cursors.read(name)) != seen:
            seen, since = held, time.monotonic()
        is_free = held is None or time.monotonic() > since + LOCK_S
        if is_free and await cursors.advance(name, held, holder):
            return
        await asyncio.sleep(pause)


def _digest(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:16]
