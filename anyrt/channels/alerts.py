"""Sends a target what the agent says unprompted, unless a paired messenger shows it."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from anyrt.channels.markdown import from_markdown
from anyrt.channels.outbox import Outbox, Step, outbox_cursor, prompt_of, written_at
from anyrt.channels.records import read_channels
from anyrt.channels.text import plain
from anyrt.chat import rules
from anyrt.durable import Device
from anyrt.feeds.feed import version
from anyrt.notify.limits import HOUR_S, PER_HOUR, Allowance, shortened
from anyrt.notify.targets import Target, note_problem, send
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError

TOO_MANY = f"More is arriving in the chat. At most {PER_HOUR} of its messages come here in an hour."
STALLED_S = 60  # a messenger that has sent nothing for so long is taken to be down
_LOOK_AGAIN_S = 0.5


def is_news(message: Object, prompt: Object, name: str) -> bool:
    """A question, the answer to a program's `prompt`, or what no conversation posted."""
    if rules.is_question(message):
        return True
    is_aside = rules.is_waiting_notice(message) or rules.is_undo_notice(message)
    if is_aside or not (rules.is_own(message, name) and message.get("text")):
        return False
    agent = message["agent"]
    return "debugLink" not in agent or bool(agent.get("done") and rules.sender(prompt))


class Alerts(Outbox):
    longest_pause_s, patience_s = 900, 3600

    def __init__(self, device: Device, target: Target) -> None:
        super().__init__(device, f"target/{target.name}", target.since)
        self._target, self._problem = target, target.problem
        # Apart, so that a program that floods the chat keeps no question from the person.
        self._questions, self._others = Allowance(), Allowance()
        self._told_at = -math.inf  # that there are too many
        self._behind: tuple[str, float] | None = None  # where the messengers are, and since when

    async def steps_for(self, message: Object) -> Sequence[Step]:
        agent = message.get("agent") or {}
        is_answer = "debugLink" in agent and agent.get("done")
        prompt = await prompt_of(self.device, message) if is_answer else {}
        if not is_news(message, prompt, self.device.agent.name) or await self._is_shown(message):
            return []
        allowance = self._questions if rules.is_question(message) else self._others
        if allowance.take(now := time.monotonic()):
            text = shortened(plain(from_markdown(message["text"])).strip() or message["text"])
        elif now > self._told_at + HOUR_S:
            text, self._told_at = TOO_MANY, now
        else:
            return []
        return [partial(self._tell, text)]

    async def _is_shown(self, message: Object) -> bool:
        """Waits until a messenger has sent it, or it is plain that none will soon."""
        while True:
            furthest, is_coming = await self._messengers(message)
            if furthest >= version(message):
                self._behind = None
                return True
            if not is_coming:
                return False
            if not self._behind or self._behind[0] != furthest:
                self._behind = furthest, time.monotonic()
            if time.monotonic() > self._behind[1] + STALLED_S:
                return False
            await asyncio.sleep(_LOOK_AGAIN_S)

    async def _messengers(self, message: Object) -> tuple[str, bool]:
        """The last version that anyone was sent, and whether anyone can be sent this message."""
        furthest, is_coming = "", False
        for channel in await read_channels(self.device.secrets):
            for person in (p for p in channel.state.people if int(p.since) <= written_at(message)):
                after = (await outbox_cursor(self.device, channel.key_of(person.id)).peek()).after
                furthest = max(furthest, await after.version_in(self._messages) if after else "")
                is_coming |= not (person.blocked or channel.state.revoked)
        return furthest, is_coming

    async def _tell(self, text: str) -> None:
        try:
            await send(self._target, text, self.device.agent.name)
        except AnyrtError as error:
            await self._note(str(error))
            raise
        await self._note("")

    async def _note(self, problem: str) -> None:
        with suppress(WireError):
            if problem != self._problem:
                await note_problem(self.device.agent.secrets, self._target, problem)
                self._problem = problem
