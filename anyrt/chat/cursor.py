"""How far the chat has been answered. Devices share it, and move it by compare-and-swap."""

import msgspec
from msgspec import Struct

from anyrt.election.coordinator import Coordinator
from anyrt.election.feed import local_version, version
from anyrt.protocol.values import Object
from anyrt.spaces.home import Home


class Mark(Struct, frozen=True):
    """A place in the chat; the default is before every message."""

    version: str = ""
    id: str | None = None

    @classmethod
    def at(cls, message: Object) -> "Mark":
        return cls(version(message), message["id"])


class Claim(Struct, frozen=True, kw_only=True):
    """A conversation that has begun and has not been closed."""

    run: str
    device: str  # the one that must close it
    message: Mark
    inherited: bool = False  # from a device that died; its trace is not here
    boots: int = 0  # moves on a resume, so that a takeover decided just before it fails


class Cursor(Struct, frozen=True):
    after: Mark = Mark()  # every message up to here is dealt with
    claim: Claim | None = None
    agent_turns: int = 0  # since a person last wrote


class ChatCursor:
    def __init__(self, home: Home, coordinator: Coordinator) -> None:
        self._home = home
        self._coordinator = coordinator
        self._name = f"chat/{home.chat}"

    async def read(self) -> Cursor:
        while (held := await self._coordinator.cursor(self._name)) is None:
            # A chat that is new to anyrt is answered up to the agent's last final message.
            answered = {"agent.name": self._home.agent_name, "agent.done": True}
            last = await self._home.messages.query(filter=answered, sort=["-_ver.id"], limit=1)
            await self.move(None, Cursor(Mark.at(last[0]) if last else Mark()))
        return msgspec.convert(held, Cursor)

    async def move(self, old: Cursor | None, new: Cursor) -> bool:
        plain = msgspec.to_builtins
        return await self._coordinator.advance(self._name, plain(old), plain(new))

    async def version_of(self, mark: Mark) -> str:
        return await local_version(self._home.messages, mark.version, mark.id)
