"""How far the chat has been answered. Devices share it, and move it by compare-and-swap."""

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.election.coordinator import Coordinator
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.wire.client import retry_outages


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
    acted: int | UnsetType = UNSET  # bytes of its trace that were on disk at its last change


class Cursor(Struct, frozen=True):
    after: Mark = Mark()  # every message up to here is dealt with
    claim: Claim | None = None
    agent_turns: int = 0  # since a person last wrote


class ChatCursor:
    def __init__(self, agent: AgentSpace, coordinator: Coordinator, messages: Feed) -> None:
        self.messages = messages
        self._agent = agent
        self._coordinator = coordinator
        self._name = f"chat/{agent.chat}"

    async def peek(self) -> Cursor | None:
        """None until a responder has read it."""
        held = await self._coordinator.cursor(self._name)
        return None if held is None else msgspec.convert(held, Cursor)

    async def read(self) -> Cursor:
        while (held := await self.peek()) is None:
            # A chat that is new to anyrt is answered up to the agent's last final message.
            answered = {"agent.name": self._agent.name, "agent.done": True}
            last = await self._agent.messages.query(filter=answered, sort=["-_ver.id"], limit=1)
            await self.move(None, Cursor(Mark.at(last[0]) if last else Mark()))
        return held

    async def move(self, old: Cursor | None, new: Cursor) -> bool:
        plain = msgspec.to_builtins
        return await self._coordinator.advance(self._name, plain(old), plain(new))

    async def version_of(self, mark: Mark) -> str:
        return await self.messages.locate(mark.version, mark.id)

    async def later_than(self, mark: Mark, conditions: Object | None = None) -> list[Object]:
        return await self.messages.since(await self.version_of(mark), conditions)

    async def note_change(self, run_id: str, device: str, acted: int) -> None:
        """Put it on the run's claim that the run is about to change something."""

        async def note() -> bool:
            held = await self.read()
            claim = held.claim
            if claim is None or (claim.run, claim.device) != (run_id, device):
                raise AnyrtError("another device has closed this conversation")
            noted = replace(held, claim=replace(claim, acted=acted))
            old, new = msgspec.to_builtins(held), msgspec.to_builtins(noted)
            # The trace is on disk, so after a power cut this matters only if that is lost too.
            return await self._coordinator.advance_unsynced(self._name, old, new)

        while not await retry_outages(note):
            pass  # the cursor moved meanwhile
