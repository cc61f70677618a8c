"""The deployed manifests that a daemon obeys: those of the `agent` overlay and of the agent space.

Another overlay's have no effect, and no program can write one. Where two declare the same key or
trigger, the agent space wins over the overlay, and then the later name.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

import structlog

from anyrt.agent_space.manifest import AGENT, SHIPPED, Manifest, parse_manifest, shipped_manifest
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client, is_outage, route
from anyrt.wire.dataset import Dataset
from anyrt.wire.schema import find_type

log = structlog.get_logger()

# A manifest is the record {id: its name, text}. An id that starts with ":" is `applying`'s.
TYPE, DATASET = "agent_manifest", "agent_manifests"
_LOOK_AGAIN_S = 5


async def find_manifests(client: Client, space: str) -> Dataset | None:
    """None if no manifest was ever deployed there. Writes nothing."""
    try:
        found = await find_type(client, space, TYPE)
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
    """`agent`, `config` and `triggers` are what they declare together.

    The agent's manifest is the shipped one, unless `load` finds another in the overlay.
    """

    def __init__(self, records: Dataset, overlay: str) -> None:
        """`records` is in the agent space, and `overlay` is the space of the `agent` overlay."""
        self.records = records
        self._overlay = overlay
        self._by_space: dict[str, list[Manifest]] = {overlay: [], records.space: []}
        self._watchers: list[Callable[[], None]] = []
        self._following = asyncio.Lock()
        self._merge()

    def counts(self, name: str, space: str) -> bool:
        """Whether a manifest of this name has any effect in that space."""
        return space == self._overlay if name == AGENT else space in self._by_space

    def history_source(self) -> str | None:
        """The shipped history program, to run if the overlay has no manifest that names one."""
        if any(each.agent for each in self._by_space[self._overlay]):
            return None
        name = self.agent.history.removeprefix("agent:")
        return (SHIPPED / "programs" / f"{name}.py").read_text(encoding="utf-8")

    def watch(self, callback: Callable[[], None]) -> None:
        """Call back whenever `serve` has seen a manifest change."""
        self._watchers.append(callback)

    async def load(self) -> None:
        for space in self._by_space:
            if records := await self._find(space):
                await self._read(records)

    async def serve(self, apply: Callable[[], Awaitable[None]]) -> None:
        """Follow deploys. `apply` runs after each change, before the watchers hear of it."""
        async with asyncio.TaskGroup() as tasks:
            for space in self._by_space:
                tasks.create_task(self._follow(space, apply))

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

    def _merge(self) -> None:
        deployed = [each for found in self._by_space.values() for each in found]
        first = next((each for each in deployed if each.agent), shipped_manifest())
        assert first.agent
        ordered = [first, *(each for each in deployed if not each.agent)]
        self.agent = first.agent
        self.config = {key: value for each in ordered for key, value in each.config.items()}
        self.triggers = {key: value for each in ordered for key, value in each.triggers.items()}

    async def _find(self, space: str) -> Dataset | None:
        own = self.records
        return own if space == own.space else await find_manifests(own.client, space)

    async def _read(self, records: Dataset) -> None:
        found = []
        for row in await records.query(filter={"text": {"$exists": True}}, sort=["id"]):
            try:
                found.append(parse_manifest(str(row["text"])))
            except AnyrtError as error:  # such as a later release's
                log.warning("manifest.skipped", name=row["id"], error=str(error))
        self._by_space[records.space] = [m for m in found if self.counts(m.name, records.space)]
        self._merge()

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
