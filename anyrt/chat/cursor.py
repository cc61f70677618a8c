"""How far a chat has been answered."""

from msgspec import Struct

from anyrt.durable import Claim, Cursor, Device
from anyrt.feeds.feed import version
from anyrt.protocol.values import Object


class Mark(Struct, frozen=True):
    """A place in the chat; the default is before every message."""

    version: str = ""
    id: str | None = None

    @classmethod
    def at(cls, message: Object) -> "Mark":
        return cls(version(message), message["id"])


class ChatClaim(Claim, frozen=True, kw_only=True):
    message: Mark


class ChatProgress(Struct, frozen=True):
    after: Mark | None = None  # every message up to here is dealt with; None for a new chat
    claim: ChatClaim | None = None
    agent_turns: int = 0  # since a person last wrote


def chat_cursor(device: Device) -> Cursor[ChatProgress]:
    return Cursor(device.coordinator, f"chat/{device.agent.chat}", ChatProgress)
