"""Whether anybody answers a chat, so that `anyrt chat` never waits for nobody."""

import asyncio
import time
from contextlib import aclosing, suppress

from anyrt.agent_space.space import AgentSpace
from anyrt.cli.common import Control, daemon_url, is_served
from anyrt.election.presence import BEAT_S, EVENT
from anyrt.feeds.feed import version
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings
from anyrt.triggers.builtin import RESPONDER, RESPONDER_RANGE, is_responder
from anyrt.wire.client import route

RESTART_S = 10  # a daemon that is back within this time goes on with the conversation
_LOOK_EVERY_S = 1
_FIRST_LOOK_S = 0.01


def has_own_store(settings: Settings) -> bool:
    """Whether only the daemon of this folder can answer."""
    return str(settings.paths.data) in (settings.store.url or "")


class Answerer:
    def __init__(self, agent: AgentSpace, settings: Settings) -> None:
        self.name = agent.name
        self._agent = agent
        self._settings = settings
        self._alone = has_own_store(settings)
        self._busy_at = 0.0
        self._responder = RESPONDER
        self._local: str | None = None  # the peer id of this folder's daemon

    async def check(self) -> None:
        """Raise `AnyrtError` if it is plain that a message would get no answer."""
        space = self._settings.agent.space
        if self._alone or is_served(self._settings):
            served = await self._ask("/home")
            if served["space"] == self._agent.space:
                self.name = served["agentName"]  # it may have been given --agent-name
            elif self._alone:
                raise AnyrtError(f"nobody answers in {space}: the daemon serves another space")
        rows = await self._agent.triggers.query(filter=RESPONDER_RANGE, sort=["id"])
        record = next((row for row in rows if is_responder(row["id"])), None)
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
        run_id: str | None = (await self._progress()).get("running")
        return run_id

    async def finished_with(self, sent: str) -> None:
        """Return once all has been said about the message with that version, if that is known."""
        delay_s = _FIRST_LOOK_S
        while "answeredThrough" in (progress := await self._progress()):
            last = await self._agent.messages.get(progress["answeredThrough"] or "")
            if version(last) >= sent if last else not progress["running"]:
                return
            await asyncio.sleep(delay_s)
            delay_s = min(2 * delay_s, _LOOK_EVERY_S / 4)

    async def _progress(self) -> Object:
        """Empty unless this folder has a daemon that serves the chat."""
        with suppress(AnyrtError):
            progress = await self._ask(f"/triggers/{self._responder}")
            if progress["spec"].get("objectId") == self._agent.chat:
                return progress
        return {}

    async def silence(self) -> str | None:
        """Return, with any plain cause, once no conversation has been under way for a while."""
        # Other devices are heard of only by their beats.
        patience_s = RESTART_S if self._alone else 2.5 * BEAT_S
        self._busy_at = time.monotonic()
        listening = asyncio.create_task(self._hear_beats())
        try:
            while time.monotonic() - self._busy_at < patience_s:
                await asyncio.sleep(_LOOK_EVERY_S)
                with suppress(AnyrtError):
                    status = await self._ask("/status")
                    self._local = status["envelope"]["target"]
                    if any(run["origin"] == "chat" for run in status["runs"]):
                        self._busy_at = time.monotonic()
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)
        try:
            await self.check()
        except AnyrtError as error:
            return str(error)
        return None

    async def _hear_beats(self) -> None:
        target = route("events", "subscribe") + f"?scope=account&type={EVENT}"
        async with aclosing(self._agent.client.subscribe(target)) as frames:
            async for _, event in frames:
                match event:
                    case {"target": peer, "data": {"run": _}} if peer != self._local:
                        self._busy_at = time.monotonic()

    async def _ask(self, path: str) -> Object:
        daemon = Control(daemon_url(self._settings))
        reply: Object = await asyncio.to_thread(daemon.call, "GET", path)
        return reply
