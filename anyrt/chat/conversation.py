"""A conversation that is parked or has ended, as any device can read it from the store."""

from dataclasses import dataclass
from typing import Self

from msgspec.structs import replace

from anyrt.agent_space.notices import post_notice
from anyrt.chat import rules, waits
from anyrt.chat.mailbox import drained_messages
from anyrt.chat.progress import ChatClaim, ChatProgress, Mark
from anyrt.durable import Device
from anyrt.protocol.values import Object
from anyrt.run_queue import Entry


@dataclass(frozen=True, kw_only=True)
class Conversation:
    device: Device
    claim: ChatClaim
    later: list[Object]  # the messages since the one that started it
    asked: list[Object]  # that one, unless it was deleted, and those that its run took
    posted: list[Object]  # by its run

    @classmethod
    async def read(cls, device: Device, claim: ChatClaim) -> Self:
        agent, messages = device.agent, device.feeds.of(device.agent.messages)
        later = await messages.since(await claim.message.version_in(messages))
        asked = await agent.messages.query(filter={"id": claim.message.id})
        if any(rules.is_input(message, agent.name) for message in later):
            drained = await drained_messages(device, claim.run)
            asked += [message for message in later if message["id"] in drained]
        posted = rules.posted_by(claim.run, later, agent.name)
        return cls(device=device, claim=claim, later=later, asked=asked, posted=posted)

    @property
    def is_interrupted(self) -> bool:
        return any(rules.is_interrupt(message, self.device.agent.name) for message in self.later)

    @property
    def first_untaken(self) -> Object | None:
        name = self.device.agent.name
        return next(
            (m for m in self.later if rules.is_input(m, name) and m not in self.asked), None
        )

    def released(self, progress: ChatProgress) -> ChatProgress:
        """Without the claim, and past the messages that need no run of their own."""
        taken = {message["id"] for message in self.asked}
        last = rules.last_handled(self.later, taken, self.device.agent.name)
        by_person = any(rules.sender(message) is None for message in self.asked)
        turns = 0 if by_person else progress.agent_turns + 1
        after = Mark.at(last) if last else self.claim.message
        return replace(progress, after=after, claim=None, agent_turns=turns)

    def is_explained(self, entry: Entry) -> bool:
        """Whether the chat shows what it waits for."""
        since = self.later.index(self.posted[-1]) if self.posted else 0
        notices = filter(rules.is_waiting_notice, self.later[since:])
        return waits.is_asking(entry) or any(
            entry.id in notice.get("text", "") for notice in notices
        )

    async def explain(self, entry: Entry, *, done: bool) -> None:
        if not self.is_explained(entry):
            text = waits.waiting_notice(entry, self.device.timezone)
            once = f"{entry.id}:waiting:{len(self.posted)}"
            await post_notice(self.device.agent, text, once, done=done, outcome=rules.WAITING)
