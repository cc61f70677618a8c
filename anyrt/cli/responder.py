"""Watch the daemon that responds in a chat, so that `anyrt chat` stops waiting if none does."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from anyrt.agent_space.responder_record import RESPONDER, find_responder
from anyrt.agent_space.space import AgentSpace
from anyrt.cli.common import daemon_client, is_served
from anyrt.client import Client, routes
from anyrt.client.replies import Chat
from anyrt.client.requests import ListQuery
from anyrt.client.routes import P, R, Route
from anyrt.election.presence import BEAT_S, BEATS
from anyrt.feeds.feed import version
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

_RESTART_S = 10  # a daemon that is back this soon goes on with the conversation
_POLL_S = 1
_FIRST_POLL_S = 0.01


def has_own_store(settings: Settings) -> bool:
    """Whether only the daemon of this folder can answer."""
    return str(settings.paths.data) in (settings.store.url or "")


class ResponderWatch:
    def __init__(self, agent: AgentSpace, settings: Settings) -> None:
        self.name = agent.name
        self._agent = agent
        self._settings = settings
        self.is_local = has_own_store(settings) or is_served(settings)  # it can be called
        self._alone = has_own_store(settings)
        # Other devices are known only by their heartbeats.
        self._patience_s = _RESTART_S if self._alone else 2.5 * BEAT_S
        self._busy_at = 0.0
        self._responder = RESPONDER
        self._local: str | None = None  # the device id of this folder's daemon

    async def check(self) -> None:
        """Raise `AnyrtError` if it is plain that a message would get no answer."""
        space = self._settings.agent.space
        if self.is_local:
            served = await self.call(routes.home)
            if served.space == self._agent.space:
                self.name = served.agent_name  # it may have been given --agent-name
            elif self._alone:
                raise AnyrtError(f"nobody answers in {space}: the daemon serves another space")
        record = await find_responder(self._agent.triggers)
        if record is None and not self._alone:
            raise AnyrtError(f"nobody answers in {space}: no daemon has served that space")
        self._responder = record["id"] if record else RESPONDER
        if record and record.get("enabled") is False:
            raise AnyrtError(
                f"nobody answers while {record['id']} is disabled; "
                f"run `anyrt trigger enable {record['id']}`"
            )

    async def running(self) -> str | None:
        """The run of the conversation that is under way."""
        chat = await self._chat()
        return chat.running if chat else None

    async def run_of(self, message_id: str) -> str | None:
        """The conversation that the message has started, until it ends."""
        chat = await self._chat()
        return chat.conversations.get(message_id) if chat else None

    async def parked(self) -> list[str]:
        """The conversations that wait, as far as this folder's daemon knows."""
        query = ListQuery(status="waiting", trigger_id=self._responder, limit=500)
        with suppress(AnyrtError):
            listing = await self.call(routes.list_runs, query)
            return [run.run_id for run in listing.live]
        return []

    async def finished_with(self, sent: str) -> None:
        """Return once all has been said about the message with that version, if that is known."""
        delay_s = _FIRST_POLL_S
        while chat := await self._chat():
            last = await self._agent.messages.get(chat.answered_through or "")
            if version(last) >= sent if last else not chat.running:
                return
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, _POLL_S / 4)

    async def _chat(self) -> Chat | None:
        """None unless this folder has a daemon that serves the chat."""
        with suppress(AnyrtError):
            return await self.call(routes.get_chat, self._agent.chat)
        return None

    async def silence(self, is_waiting: Callable[[], Awaitable[object]]) -> str | None:
        """Wait until no conversation has been under way for a while. Returns the cause if known."""
        self._busy_at = time.monotonic()
        async with background(self._watch_heartbeats()):
            while time.monotonic() - self._busy_at < self._patience_s:
                await asyncio.sleep(_POLL_S)
                if await is_waiting():
                    self._busy_at = time.monotonic()
                with suppress(AnyrtError):
                    status = await self.call(routes.status)
                    self._local = status.envelope["target"]
                    if any(run["origin"] == "chat" for run in status.runs):
                        self._busy_at = time.monotonic()
        try:
            await self.check()
        except AnyrtError as error:
            return str(error)
        return None

    async def _watch_heartbeats(self) -> None:
        async with aclosing(self._agent.client.subscribe(BEATS)) as frames:
            async for _, event in frames:
                match event:
                    case {"target": device, "data": {"run": _}} if device != self._local:
                        self._busy_at = time.monotonic()

    def daemon(self) -> Client:
        """It is looked up each time, since a restart may change its port."""
        return daemon_client(self._settings)

    async def call(self, route: Route[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        daemon = self.daemon()
        return await asyncio.to_thread(lambda: daemon.request(route, *args, **kwargs))


@asynccontextmanager
async def background(
    *work: Coroutine[Any, Any, Any],
) -> AsyncIterator[list[asyncio.Task[Any]]]:
    """Run each as a task until the block ends. A task's failure does not end the block."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
