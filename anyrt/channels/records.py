"""A channel is a row of `agent_secrets`: the token is its value, and the rest is in its `meta`.

So no program can read the token or a pairing code, or pair anyone.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from anyrt.agent_space.keys import CHANNEL_REFS
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.channels.messenger import MESSENGERS, Bot
from anyrt.channels.pairing import Pairing
from anyrt.protocol.values import Object


class Person(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    since: float
    blocked: bool = False  # they have blocked the bot


class State(Struct, frozen=True, kw_only=True):
    bot: Bot | None = None  # None if the token was stored as a plain secret
    people: tuple[Person, ...] = ()
    pairing: Pairing | None = None
    revoked: bool = False  # the messenger refuses the token
    problem: str = ""  # why the daemon gets no messages

    def person(self, person_id: str) -> Person | None:
        return next((each for each in self.people if each.id == person_id), None)

    def with_blocked(self, person_id: str, blocked: bool) -> "State":
        people = (replace(p, blocked=blocked) if p.id == person_id else p for p in self.people)
        return replace(self, people=tuple(people))


@dataclass(frozen=True, kw_only=True)
class Channel:
    name: str  # the messenger's
    token: str = field(repr=False)  # empty for a Unix user other than the daemon's
    state: State

    def key_of(self, person_id: str) -> str:
        """Names one person's conversation with this bot."""
        return f"{self.name}/{self.state.bot.id if self.state.bot else ''}/{person_id}"


async def read_channel(secrets: Secrets, name: str) -> Channel | None:
    secret = await secrets.get(CHANNEL_REFS + name)
    if secret.row.get("status") != "set":
        return None
    return Channel(name=name, token=secret.value, state=_state_in(secret.row))


async def read_channels(secrets: Secrets) -> list[Channel]:
    return [channel for name in MESSENGERS if (channel := await read_channel(secrets, name))]


async def change_state(agent: AgentSpace, name: str, change: Callable[[State], State]) -> bool:
    """`change` must be pure. False if it changed nothing, or the channel is gone."""

    def fields_for(row: Object) -> Object:
        state = _state_in(row)
        if row.get("status") != "set" or (new := change(state)) == state:
            return {}
        return {"meta": msgspec.to_builtins(new)}

    return any(
        each.fields for each in await agent.secrets.update([CHANNEL_REFS + name], fields_for)
    )


def _state_in(row: Object) -> State:
    return msgspec.convert(row.get("meta") or {}, State)
