"""`mcp.servers`, `mcp.tools`, `mcp.call` and `mcp.raw`. The SDK is imported at the first use."""

import asyncio
import difflib
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import READ, WRITE, Access, Call, Effect, EffectError, parse
from anyrt.effects.basic import take_nothing
from anyrt.effects.http.url import Url
from anyrt.effects.mcp import permits
from anyrt.effects.mcp.servers import Servers
from anyrt.oauth.service import OAuth
from anyrt.permissions.needs import Need
from anyrt.protocol.values import Object
from anyrt.settings import Settings

if TYPE_CHECKING:
    from anyrt.effects.mcp.sessions import Sessions

Name = Annotated[str, Meta(min_length=1, max_length=256)]


class _Tools(Struct):
    server: str


class _Call(_Tools):
    tool: Name
    arguments: Object | None = None


class _Raw(_Tools):
    method: Name
    params: Object | None = None


def _parse_raw(call: Call) -> _Raw:
    raw = parse(call.payload, _Raw)
    if raw.method == "initialize" or raw.method.startswith("notifications/"):
        raise EffectError("TypeError", f"{raw.method} is the host's to send: runs share a session")
    return raw


class Mcp:
    def __init__(
        self,
        settings: Settings,
        store_url: Url | None,
        agent: AgentSpace | None,
        secrets: Secrets,
        config: AgentConfig,
        oauth: OAuth,
    ) -> None:
        self.servers = Servers(settings, config)
        self._parts = settings, store_url, agent, secrets, config, oauth
        self._sessions: Sessions | None = None

    def effects(self) -> dict[str, Effect]:
        return {
            "mcp.servers": Effect(self._servers),
            "mcp.tools": Effect(self._tools),
            "mcp.call": Effect(self._call, self._access_of_call, needs=self._needs_of_call),
            "mcp.raw": Effect(self._raw, self._access_of_raw, needs=self._needs_of_raw),
        }

    async def aclose(self) -> None:
        if self._sessions:
            await self._sessions.aclose()

    async def sessions(self) -> "Sessions":
        if self._sessions is None:  # in a thread, since the SDK takes a second to import
            module = await asyncio.to_thread(importlib.import_module, f"{__package__}.sessions")
            self._sessions = self._sessions or module.Sessions(*self._parts)
        self._sessions.keep_of_file(self.servers.in_file())
        return self._sessions

    async def _servers(self, call: Call) -> Object:
        take_nothing(call)
        rows = await self.servers.rows()
        if self._sessions:
            self._sessions.keep_only({row["id"] for row in rows})
        return {"servers": rows}

    async def _tools(self, call: Call) -> Object:
        server = await self.servers.get(parse(call.payload, _Tools).server)
        return await (await self.sessions()).list_tools(server, call.scope)

    async def _call(self, call: Call) -> Object:
        asked = parse(call.payload, _Call)
        server, sessions = await self.servers.get(asked.server), await self.sessions()
        result = await sessions.call_tool(server, call.scope, asked.tool, asked.arguments or {})
        if permits.is_read_only(sessions.known_tool(asked.server, asked.tool)):
            call.meta.class_ = "read"  # it was not known before the server's first call
        return result

    async def _raw(self, call: Call) -> Object:
        raw = _parse_raw(call)
        server = await self.servers.get(raw.server)
        return await (await self.sessions()).request(server, call.scope, raw.method, raw.params)

    async def _access_of_call(self, payload: Object) -> Access:
        """Starts no server, since the call may yet be mocked."""
        server, tool = str(payload.get("server")), str(payload.get("tool"))
        known = self._sessions.known_tool(server, tool) if self._sessions else None
        return READ if permits.is_read_only(known) else WRITE

    async def _access_of_raw(self, payload: Object) -> Access:
        reads = (*permits.LISTINGS, "prompts/get", "resources/read")
        return READ if payload.get("method") in reads else WRITE

    async def _needs_of_call(self, call: Call) -> Sequence[Need]:
        asked = parse(call.payload, _Call)
        return await self._needs_of_tool(call, asked.server, asked.tool, asked.arguments or {})

    async def _needs_of_raw(self, call: Call) -> Sequence[Need]:
        raw = _parse_raw(call)
        params = raw.params or {}
        if raw.method == "tools/call":
            tool = parse({"server": raw.server, "tool": params.get("name")}, _Call).tool
            return await self._needs_of_tool(call, raw.server, tool, params)
        await self.servers.get(raw.server)
        if raw.method in permits.LISTINGS and not params:
            return ()
        return [permits.method_need(raw.server, raw.method, params)]

    async def _needs_of_tool(
        self, call: Call, server_id: str, name: str, sent: Object
    ) -> Sequence[Need]:
        """Raises for a tool that is not listed, so that nobody is asked in vain."""
        server, sessions = await self.servers.get(server_id), await self.sessions()
        tools = await sessions.catalogue(server, call.scope, name)
        if name not in tools:
            near = difflib.get_close_matches(name, tools, 1)
            hint = f"did you mean {near[0][:128]}?" if near else f'tools("{server_id}") lists them'
            raise EffectError("unknown_tool", f"{server_id} has no tool {name!r}; {hint}")
        return (
            () if permits.is_harmless(tools[name]) else [permits.tool_need(server_id, name, sent)]
        )
