"""MCP servers as things that a person can sign in to. The SDK is imported only when one does."""

import asyncio
import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from anyrt.effects.mcp.servers import FileEntries, Server
from anyrt.oauth.connections import Connection
from anyrt.oauth.consent import Consent
from anyrt.oauth.tokens import Tokens
from anyrt.settings.model import Http

if TYPE_CHECKING:
    from anyrt.effects.mcp.sign_in import SignIn


def connection_name(server_id: str) -> str:
    return f"mcp.{server_id}"


def mcp_connections(entries: FileEntries, http: Http) -> dict[str, Connection]:
    servers = (Server(key, entry, in_file=True) for key, entry in entries().items())
    return {connection_name(s.id): _Connection(s, http) for s in servers if s.may_sign_in}


@dataclass(frozen=True)
class _Connection:
    server: Server
    http: Http
    hosts: Sequence[str] = ()  # no program may send its token

    @property
    def name(self) -> str:
        return connection_name(self.server.id)

    @property
    def redirect_uri(self) -> str:
        client = self.server.entry.oauth
        return (client and client.redirect_uri) or "http://127.0.0.1/"

    async def sign_in(self, consent: Consent, tokens: Tokens, scopes: Sequence[str]) -> None:
        await (await self._with(tokens)).sign_in(consent, scopes)

    async def revoke(self, tokens: Tokens) -> bool:
        return bool(await tokens.load()) and await (await self._with(tokens)).revoke()

    async def check(self, tokens: Tokens) -> None:
        await (await self._with(tokens)).check()

    async def _with(self, tokens: Tokens) -> "SignIn":
        await asyncio.to_thread(importlib.import_module, "anyrt.effects.mcp.sign_in")
        from anyrt.effects.mcp.sign_in import SignIn
        from anyrt.effects.mcp.web import connector_for

        return SignIn(self.server, connector_for(self.server, self.http, None), tokens)
