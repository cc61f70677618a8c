"""The sessions with MCP servers, which all runs share. Slow to import.

A server is started by its first call. It is started again by the first call after it has died,
hung or flooded, or after its entry or a key has changed. A call that may have arrived is never
sent twice.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx2
import structlog
from mcp import Client, MCPError, types
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import TypeAdapter

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import EffectError, Scope
from anyrt.effects.http.client import INLINE_BYTES, MAX_RESPONSE_BYTES
from anyrt.effects.http.credentials import Credentials
from anyrt.effects.http.headers import header_name, header_value
from anyrt.effects.http.mask import KnownSecret, Mask
from anyrt.effects.http.url import Url
from anyrt.effects.mcp import results
from anyrt.effects.mcp.connection import Connection, Streams, as_json
from anyrt.effects.mcp.failures import explain, scopes_in
from anyrt.effects.mcp.keys import Keys, filled, written_out
from anyrt.effects.mcp.process import open_process
from anyrt.effects.mcp.servers import Server
from anyrt.effects.mcp.sign_in import SignIn
from anyrt.effects.mcp.sign_ins import connection_name
from anyrt.effects.mcp.web import connector_for, http_client
from anyrt.oauth.errors import connect_command
from anyrt.oauth.service import OAuth
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, encode
from anyrt.settings import Settings

log = structlog.get_logger()

PROBE_S = 3  # for a server that has let a call time out, to show that it still answers
SHOWN_STDERR_CHARS = 1000

_LOST_SESSION = re.compile(
    rb"(?i)(no valid|invalid|unknown|missing) session|session (not found|expired)|not initialized"
)
_ANY_RESULT: TypeAdapter[Any] = TypeAdapter(dict[str, Any])


@dataclass
class _Session:
    server: Server
    values: dict[str, str]  # of the secrets that it was given
    connection: Connection = field(init=False)
    stderr: bytearray = field(default_factory=bytearray)
    calls: int = 0  # that are under way
    has_timed_out: bool = False  # and has not answered since
    status: int = 0  # of its latest HTTP reply


Request = Callable[[Connection, Client], Awaitable[Object]]


class Sessions:
    """Calls give `{ok, …}`, with the server's own error in it, or raise `EffectError`."""

    def __init__(
        self,
        settings: Settings,
        store_url: Url | None,
        agent: AgentSpace | None,
        secrets: Secrets,
        config: AgentConfig,
        oauth: OAuth,
    ) -> None:
        self._settings, self._store_url = settings, store_url
        self._keys, self._oauth = Keys(secrets, Credentials(secrets, agent, config, oauth)), oauth
        self._current: dict[str, _Session] = {}
        self._connections: set[Connection] = set()  # with those that are ending
        self._given: dict[str, set[str]] = {}  # a server still knows a key that has been replaced

    async def aclose(self) -> None:
        for connection in self._connections:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._connections))

    def keep_only(self, server_ids: Collection[str]) -> None:
        for server_id in self._current.keys() - server_ids:
            self._retire(self._current[server_id])

    def keep_of_file(self, server_ids: Collection[str]) -> None:
        for session in list(self._current.values()):
            if session.server.in_file and session.server.id not in server_ids:
                self._retire(session)

    def known_tool(self, server_id: str, name: str) -> Object | None:
        session = self._current.get(server_id)
        is_known = session and session.connection.is_open and session.connection.lists(name)
        return session.connection.tools[name] if session and is_known else None

    async def list_tools(self, server: Server, scope: Scope, unless_it_lists: str = "") -> Object:
        async def request(connection: Connection, client: Client) -> Object:
            tools = await connection.list_tools(client, unless_it_lists=unless_it_lists)
            told = {"instructions": client.instructions} if client.instructions else {}
            return {
                "ok": True,
                "tools": [{**t, "description": t.get("description") or ""} for t in tools.values()],
                **told,
            }

        return await self._send(server, scope, None, request)

    async def catalogue(self, server: Server, scope: Scope, tool: str) -> dict[str, Object]:
        """The tools by name, or only `tool` if it has been listed lately."""
        if (known := self.known_tool(server.id, tool)) and self._current[
            server.id
        ].server == server:
            return {tool: known}
        listed = await self.list_tools(server, scope, tool)
        if not listed["ok"]:
            raise EffectError("mcp_error", f"{server.id} lists no tools: {listed['error']}")
        return {each["name"]: each for each in listed["tools"]}

    async def call_tool(self, server: Server, scope: Scope, tool: str, arguments: Object) -> Object:
        async def request(connection: Connection, client: Client) -> Object:
            if not connection.tools:  # which says what is read-only, and what goes in headers
                with suppress(MCPError):
                    await connection.list_tools(client, unless_it_lists=tool)
            result = as_json(await client.call_tool(tool, arguments))
            kept = {key: result[key] for key in ("structuredContent",) if key in result}
            failed = bool(result.get("isError"))
            return {"ok": not failed, "content": result["content"], **kept, "isError": failed}

        return await self._send(server, scope, arguments, request)

    async def request(self, server: Server, scope: Scope, method: str, params: Json) -> Object:
        async def request(connection: Connection, client: Client) -> Object:
            sent = types.Request[Any, str](method=method, params=params)
            return {"ok": True, "result": await client.session.send_request(sent, _ANY_RESULT)}

        return await self._send(server, scope, params, request)

    async def _send(self, server: Server, scope: Scope, sent: Json, request: Request) -> Object:
        session, mask = None, Mask((), bytes)
        try:
            values, stored = (
                await self._keys.values_for(server, scope),
                await self._keys.stored(scope),
            )
            given = self._given.setdefault(server.id, set())
            given.update(values.values())
            try:
                for is_last in (False, True):
                    session = await self._session(server, values)
                    if (reply := await self._ask(session, request, is_last)) is not None:
                        break
            finally:
                mask = Mask(list(map(KnownSecret, given | stored)), partial(encode, sent))
        except EffectError as error:
            if error.type == "not_connected" and scope.origin != "cli":
                with suppress(AnyrtError):
                    name, in_chat = connection_name(server.id), scope.origin == "chat"
                    await self._oauth.ask(
                        name, scope.run_id, scopes=scopes_in(error), repeat=in_chat
                    )
            if error.type == "not_connected":
                command = connect_command(connection_name(server.id))
                error.message = f"it wants the user to sign in, with {command}, or to give it a key"
            raise self._failure(server, error, session, mask) from None
        assert reply is not None
        result = reply.get("result", reply)

        def finish() -> Json:
            results.store_bytes(result, mask, scope.blobs)
            return results.masked(reply, mask, is_error=not reply["ok"])

        is_slow = any(results.holders_of_bytes(result)) or len(encode(reply)) > INLINE_BYTES
        finished: Object = await asyncio.to_thread(finish) if is_slow else finish()
        return finished

    async def _ask(self, session: _Session, request: Request, is_last: bool) -> Object | None:
        """None if the server had forgotten the session, and so did nothing."""
        connection, timeout_s = session.connection, session.server.entry.timeout
        session.calls += 1
        try:
            async with asyncio.timeout(timeout_s):
                client = await connection.client()
            if client is None:
                raise explain(connection.failure)
            async with asyncio.timeout(timeout_s):
                reply = await request(connection, client)
            session.has_timed_out = False
            return reply
        except TimeoutError:
            session.has_timed_out = True
            if not connection.has_started:
                connection.close()
            did = "answer" if connection.has_started else "start"
            raise EffectError("timeout", f"it did not {did} within {timeout_s:g} s") from None
        except SessionNotFoundError as error:
            self._retire(session)
            if is_last:
                raise explain(error) from None
            return None
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
                data = {} if error.data is None else {"data": error.data}
                message = error.message + _status_note(session)
                return {"ok": False, "error": message, "code": error.code, **data}
            if not connection.is_open:  # all of its standard error is then known
                await asyncio.wait([connection.task])
            raise explain(connection.failure, error) from None
        finally:
            session.calls -= 1
            if self._current.get(session.server.id) is not session:
                self._retire(session)

    async def _session(self, server: Server, values: dict[str, str]) -> _Session:
        session = self._current.get(server.id)
        if session and session.has_timed_out and not session.calls:
            await self._probe(session)
        session = self._current.get(server.id)
        if session and session.connection.is_open:
            if (session.server, session.values) == (server, values):
                return session
            self._retire(session)
        session = self._current[server.id] = _Session(server, values)
        entry, folder = server.entry, self._settings.file.parent
        if server.in_file:  # a row's text is the program's own
            self._given[server.id] |= written_out(entry)
        session.connection = connection = Connection(
            server.id,
            self._open_url(session)
            if entry.url
            else open_process(entry, values, folder, session.stderr),
        )
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))
        log.info("mcp.server_starting", server=server.id)
        return session

    async def _probe(self, session: _Session) -> None:
        try:
            async with asyncio.timeout(min(PROBE_S, session.server.entry.timeout)):
                if session.connection.is_open and (client := await session.connection.client()):
                    await client.list_tools()
        except TimeoutError:
            self._retire(session)
        except Exception:  # an error is an answer too
            pass
        session.has_timed_out = False

    def _retire(self, session: _Session) -> None:
        """It takes no more calls, and is closed when the last one has ended."""
        if self._current.get(session.server.id) is session:
            del self._current[session.server.id]
        if not session.calls:
            session.connection.close()

    @asynccontextmanager
    async def _open_url(self, session: _Session) -> AsyncIterator[Streams]:
        server = session.server

        async def observe(response: httpx2.Response) -> None:
            if response.request.method != "POST":
                return
            session.status = response.status_code
            if server.may_sign_in and (sent := response.request.headers.get("authorization")):
                self._given[server.id].add(sent.partition(" ")[2])
            if response.status_code == 401 and not server.may_sign_in:
                raise httpx2.TransportError("401") from _unauthorized(server)
            # Many servers say 400, where the protocol has 404, of a session that they have lost.
            in_doubt = response.status_code == 400 and MCP_SESSION_ID in response.request.headers
            if in_doubt and _LOST_SESSION.search(await response.aread()):
                response.status_code = 404

        connector = connector_for(server, self._settings.http, self._store_url)
        async with http_client(connector) as http:
            if server.may_sign_in:
                tokens = await self._oauth.tokens(connection_name(server.id))
                http.auth = await SignIn(server, connector, tokens).auth()
            for name, value in filled(server.entry.all_headers, session.values).items():
                http.headers[header_name(name)] = header_value(name, value)
            http.event_hooks["response"].append(observe)
            async with streamable_http_client(
                server.entry.url.strip(),  # as the sign-in spells it
                http_client=http,
                max_sse_event_size=MAX_RESPONSE_BYTES,
                keep_open_on_network_error=True,
            ) as streams:
                yield streams

    def _failure(
        self, server: Server, error: EffectError, session: _Session | None, mask: Mask
    ) -> EffectError:
        message = f"MCP server {server.id}: {mask.text(error.message)[:2000]}"
        if session and error.type == "mcp_error":
            message += _status_note(session)
        if session and not session.connection.is_open:
            said = mask.text(session.stderr.decode(errors="replace")).strip()
            message += f". Its standard error ends: {said[-SHOWN_STDERR_CHARS:]}" if said else ""
            log.info("mcp.server_failed", server=server.id, error=message)
        return EffectError(error.type, message)


def _status_note(session: _Session) -> str:
    return f" (HTTP status {session.status})" if session.status >= 400 else ""


def _unauthorized(server: Server) -> EffectError:
    if refs := server.entry.refs:
        mend = f"the user replaces it with `anyrt secret set {refs[0]}`"
        return EffectError("unauthorized", f"it refused the key; {mend}")
    return EffectError("unauthorized", "it wants a key, and its entry has no api_key_ref")
