"""How a command reaches OAuth: through the daemon if one is running, or else by itself."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any

from anyrt.agent_space.keys import OAUTH
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace, cursor_records
from anyrt.cli.common import control, has_store, is_served, open_agent_space
from anyrt.client import Client, requests, routes
from anyrt.client.replies import OAuthStatus, Revocation, SignIn
from anyrt.daemon.wiring import file_secrets, make_oauth
from anyrt.durable import Coordinator
from anyrt.durable.record_cursors import RecordCursors
from anyrt.oauth.errors import OAuthError, connect_command
from anyrt.oauth.service import OAuth
from anyrt.oauth.tokens import Storage
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings


class Served:
    """The methods of `OAuth` that are for people, on a daemon."""

    def __init__(self, daemon: Client) -> None:
        self._request = daemon.request

    async def statuses(self) -> list[OAuthStatus]:
        return await asyncio.to_thread(lambda: self._request(routes.list_oauth))

    async def status(self, name: str) -> OAuthStatus:
        return await asyncio.to_thread(lambda: self._request(routes.get_oauth, name))

    async def check(self, name: str) -> OAuthStatus:
        return await asyncio.to_thread(lambda: self._request(routes.check_oauth, name))

    async def begin(self, name: str, scopes: Sequence[str] = ()) -> SignIn:
        body = requests.ConnectBody(scopes)
        return await asyncio.to_thread(lambda: self._request(routes.connect_oauth, name, body))

    async def finish(self, name: str, address: str) -> None:
        body = requests.FinishBody(address)
        await asyncio.to_thread(lambda: self._request(routes.finish_oauth, name, body))

    async def disconnect(self, name: str) -> Revocation:
        return await asyncio.to_thread(lambda: self._request(routes.disconnect_oauth, name))


SignIns = OAuth | Served


@asynccontextmanager
async def open_sign_ins(settings: Settings, *, create: bool = False) -> AsyncIterator[SignIns]:
    """`create` makes an absent store."""
    if is_served(settings):
        yield Served(control(settings))
        return
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        agent = await enter(open_agent_space(settings, create=True)) if create else None
        storage = await enter(stored_tokens(settings, file_secrets(settings, None), agent))
        yield await enter(aclosing(make_oauth(settings, storage)))


@asynccontextmanager
async def stored_tokens(
    settings: Settings, seeds: Mapping[str, str], agent: AgentSpace | None
) -> AsyncIterator[Callable[[], Awaitable[Storage]]]:
    """Opens the store when it is first needed. A renewed token must be written back to it."""
    opened: asyncio.Future[Storage] = asyncio.get_running_loop().create_future()
    wanted = asyncio.Event()

    async def hold() -> None:
        await wanted.wait()
        try:
            async with AsyncExitStack() as stack:
                space = agent
                if space is None and has_store(settings):
                    space = await stack.enter_async_context(open_agent_space(settings))
                opened.set_result(await _storage(settings, seeds, space))
                await asyncio.Event().wait()
        except AnyrtError as error:
            opened.set_exception(OAuthError("unavailable", f"cannot reach the tokens: {error}"))

    async def storage() -> Storage:
        wanted.set()
        either: list[asyncio.Future[Any]] = [opened, holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            holder.result()
        return opened.result()

    holder = asyncio.create_task(hold(), name="tokens")
    try:
        yield storage
    finally:
        holder.cancel()
        await asyncio.wait([holder])


async def _storage(
    settings: Settings, seeds: Mapping[str, str], agent: AgentSpace | None
) -> Storage:
    secrets = Secrets(agent.secrets if agent else None, settings.secret_hosts)
    await secrets.seed({ref: value for ref, value in seeds.items() if ref.startswith(OAUTH)})
    if agent is None:
        return Storage(secrets)
    cursors = agent.client.coordination("") or RecordCursors(await cursor_records(agent))
    return Storage(secrets, Coordinator(cursors, agent.space), agent)


def describe(status: OAuthStatus) -> str:
    wanted = f" for {' '.join(status.wanted_scopes)}" if status.wanted_scopes else ""
    mend = f"run {connect_command(status.provider)}"
    asked = f"; a program has asked{wanted}: {mend}" if status.asked else ""
    if status.connected:
        who = f" as {status.account}" if status.account else ""
        scopes = f", with {' '.join(status.scopes)}" if status.scopes else ""
        return f"connected{who}{scopes}{asked}"
    if status.problem:
        return f"not connected: {status.problem}{asked or f'; {mend}'}"
    return f"not connected{asked}"
