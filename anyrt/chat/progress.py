"""What the chat's cursor holds."""

from msgspec import Struct
from msgspec.structs import replace

from anyrt.durable import Claim, Cursor, Device
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import Object


class Mark(Struct, frozen=True):
    """A place in the chat; the default is before every message."""

    version: str = ""
    id: str | None = None

    @classmethod
    def at(cls, message: Object) -> "Mark":
        return cls(version(message), message["id"])

    async def version_in(self, messages: Feed) -> str:
        return await messages.locate(self.version, self.id)


class ChatClaim(Claim, frozen=True, kw_only=True):
    message: Mark


class ChatProgress(Struct, frozen=True):
    after: Mark | None = None  # every message up to here has been taken; None for a new chat
    claim: ChatClaim | None = None  # of the conversation that gets new messages
    agent_turns: int = 0  # since a person last wrote
    aside: tuple[ChatClaim, ...] = ()  # those that were parked when a new message came

    @property
    def claims(self) -> tuple[ChatClaim, ...]:
        return (self.claim, *self.aside) if self.claim else self.aside

    def without(self, claim: ChatClaim) -> "ChatProgress":
        return replace(self, aside=tuple(each for each in self.aside if each.run != claim.run))


def chat_cursor(device: Device) -> Cursor[ChatProgress]:
    return Cursor(device.coordinator, f"chat/{device.agent.chat}", ChatProgress)
