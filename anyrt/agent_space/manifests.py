"""The deployed manifests that a daemon obeys: those of the `agent` overlay and of the agent space.

Another overlay's have no effect, and no program can write one. Where two declare the same key or
trigger, the agent space wins over the overlay, and then the later name.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

import structlog

from anyrt.agent_space.manifest import AGENT, Agent, Manifest, Standing, parse_manifest
from anyrt.agent_space.manifest import shipped_manifest as shipped
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client, is_outage, route
from anyrt.wire.dataset import Dataset
from anyrt.wire.schema import TypeDraft, find_type

log = structlog.get_logger()

# A manifest is the record {id: its name, text}. An id that starts with ":" is `applying`'s.
DATASET = "agent_manifests"
STORED = TypeDraft(
    xkey="agent_manifest",
    name="Agent Manifest",
    hidden=True,
    datasets=({"key": DATASET, "idRule": "user", "dynamic": True, "fields": []},),
)
_LOOK_AGAIN_S = 5


async def find_manifests(client: Client, space: str) -> Dataset | None:
    """None if no manifest was ever deployed there. Writes nothing."""
    try:
        found = await find_type(client, space, STORED.xkey)
    except WireError as error:
        if is_outage(error):
            raise
        return None  # such as an overlay that has not been joined
    if not (found and DATASET in found.collections):
        return None
    query = {"filter": {"any.type": found.id}, "sort": ["createdAt"], "limit": 1}
    rows = (await client.post(route("spaces", space, "objects", "query"), query)).get("records")
    return Dataset(client, space, rows[0]["id"], found.collections[DATASET]) if rows else None


class Manifests:
    """The agent's manifest is the shipped one until `load` finds another."""

    def __init__(self, records: Dataset, overlay: str) -> None:
        """`records` is in the agent space, and `overlay` is the space of the `agent` overlay."""
        self.records = records
        self._overlay = overlay
        self._by_space: dict[str, dict[str, Manifest]] = {overlay: {}, records.space: {}}
        self._watchers: list[Callable[[], None]] = []
        self._following = asyncio.Lock()

    @property
    def agent(self) -> Agent:
        agent = self._in_force()[0].agent
        assert agent
        return agent

    @property
    def config(self) -> Object:
        return {key: value for each in self._in_force() for key, value in each.config.items()}

    @property
    def triggers(self) -> dict[str, Standing]:
        return {key: value for each in self._in_force() for key, value in each.triggers.items()}

    def counts(self, name: str, space: str) -> bool:
        """Whether a manifest of this name has any effect in that space."""
        return space == self._overlay if name == AGENT else space in self._by_space

    def watch(self, callback: Callable[[], None]) -> None:
        """Call back whenever `serve` has seen a manifest change."""
        self._watchers.append(callback)

    async def load(self) -> None:
        for space in self._by_space:
            if records := await self._find(space):
                await self._read(records)

    async def serve(self, apply: Callable[[], Awaitable[None]]) -> None:
        """Follow deploys. `apply` runs after each, and at other times too, before the watchers."""
        await asyncio.gather(*(self._follow(space, apply) for space in self._by_space))

    @asynccontextmanager
    async def applying(self, part: str, declared: Object) -> AsyncIterator[Object]:
        """Yield what was declared at the last time that this block ran to its end.

        A stored value that differs from that is the user's edit.
        """
        note = await self.records.get(f":{part}")
        before = decode(note["json"]) if note else {}
        yield before
        if declared != before:
            await self.records.upsert({f":{part}": {"json": encode(declared).decode()}})

    def _in_force(self) -> list[Manifest]:
        """The agent's first."""
        deployed = [each for space in self._by_space.values() for each in space.values()]
        agent = self._by_space[self._overlay].get(AGENT) or shipped()
        return [agent, *(each for each in deployed if each.name != AGENT)]

    async def _find(self, space: str) -> Dataset | None:
        own = self.records
        return own if space == own.space else await find_manifests(own.client, space)

    async def _read(self, records: Dataset) -> None:
        found = {}
        for row in await records.query(filter={"text": {"$exists": True}}, sort=["id"]):
            try:
                found[row["id"]] = parse_manifest(str(row["text"]))
            except AnyrtError as error:  # such as a later release's
                log.warning("manifest.skipped", name=row["id"], error=str(error))
        self._by_space[records.space] = {each.name: each for each in found.values()}

    async def _follow(self, space: str, apply: Callable[[], Awaitable[None]]) -> None:
        announced = self._by_space[space]
        while True:
            try:
                if records := await self._find(space):
                    async with aclosing(records.subscribe()) as frames:
                        async for _ in frames:
                            async with self._following:
                                await self._read(records)
                                if self._by_space[space] != announced:
                                    await apply()
                                    announced = self._by_space[space]
                                    for callback in self._watchers:
                                        callback()
            except AnyrtError as error:
                log.warning("manifest.not_applied", error=str(error))
            await asyncio.sleep(_LOOK_AGAIN_S)
