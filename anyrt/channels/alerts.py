"""Sends a target what the agent says unprompted, unless a paired messenger shows it."""

import math
import time
from collections.abc import Sequence
from functools import partial

from anyrt.channels.markdown import from_markdown
from anyrt.channels.outbox import Outbox, Step, written_at
from anyrt.channels.records import read_channels
from anyrt.channels.text import plain
from anyrt.chat import rules
from anyrt.durable import Device
from anyrt.notify.limits import HOUR_S, PER_HOUR, Allowance, shortened
from anyrt.notify.targets import Target, send
from anyrt.protocol.values import Object

TOO_MANY = f"More is arriving in the chat. At most {PER_HOUR} of its messages come here in an hour."


def is_news(message: Object) -> bool:
    """A question, or what no conversation posted, such as a reminder or a trigger's failure."""
    if rules.is_question(message):
        return True
    is_aside = rules.is_waiting_notice(message) or rules.is_undo_notice(message)
    agent = message.get("agent")
    return bool(agent and "debugLink" not in agent and message.get("text") and not is_aside)


class Alerts(Outbox):
    longest_pause_s, patience_s = 900, 3600

    def __init__(self, device: Device, target: Target) -> None:
        super().__init__(device, f"target/{target.name}", target.since)
        self._target = target
        # Apart, so that a program that floods the chat keeps no question from the person.
        self._questions, self._others = Allowance(), Allowance()
        self._told_at = -math.inf  # that there are too many

    async def steps_for(self, message: Object) -> Sequence[Step]:
        if not is_news(message):
            return []
        channels = await read_channels(self.device.secrets)
        if any(each.state.reaches_someone(written_at(message)) for each in channels):
            return []
        allowance = self._questions if rules.is_question(message) else self._others
        if allowance.take(now := time.monotonic()):
            text = shortened(plain(from_markdown(message["text"])).strip() or message["text"])
        elif now > self._told_at + HOUR_S:
            text, self._told_at = TOO_MANY, now
        else:
            return []
        return [partial(send, self._target, text, self.device.agent.name)]
