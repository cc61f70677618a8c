"""Apply `[traces]` to all that runs leave behind: in the traces folder, and in the store."""

import asyncio
import math
import shutil
import time
from collections.abc import Collection
from contextlib import suppress

import structlog

from anyrt.agent_space.space import AgentSpace
from anyrt.deploy.stored import Objects
from anyrt.election import Election
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.retention.blobs import named_blobs
from anyrt.retention.queue import QueuePruner
from anyrt.run_queue import RunQueue
from anyrt.settings import Settings
from anyrt.settings.model import Traces
from anyrt.wire.schema import find_type

log = structlog.get_logger()

CHECK_EVERY_S = 60
SWEEP_EVERY_S = 3600
DELIVERIES_S = 30 * 86400  # for so long, a webhook's delivery is known when it comes again
RECHECK_BLOBS_S = 86400  # finding the blobs that records refer to reads the whole store


async def serve(agent: AgentSpace, election: Election, settings: Settings, queue: RunQueue) -> None:
    """Prune hourly, and sweep sooner if the disk has grown by more than there was room for."""
    pruner, due = Pruner(agent, election, settings, queue), 0.0
    while True:
        await asyncio.sleep(CHECK_EVERY_S)
        if time.monotonic() >= due:
            due = time.monotonic() + SWEEP_EVERY_S
            await pruner.prune(time.time())
        else:
            await pruner.compact()
            await pruner.sweep_if_full(time.time())


class Pruner:
    def __init__(
        self, agent: AgentSpace, election: Election, settings: Settings, queue: RunQueue
    ) -> None:
        self._agent, self._election = agent, election
        self._traces, self._policy = settings.paths.traces, settings.traces
        self._queue = QueuePruner(queue, self._traces, self._policy, self._blobs_in_use)
        self._is_queue_shared = queue.shared
        self._in_use: set[str] = set()
        self._recheck_at = 0.0
        self._full_at = math.inf  # the disk's use at which the folder may be over its cap

    async def compact(self) -> None:
        with suppress(WireError, OSError):  # the next check tries again
            await self._queue.compact()

    async def sweep_if_full(self, now: float) -> None:
        with suppress(OSError):
            if shutil.disk_usage(self._traces).used > self._full_at:
                await self._sweep(now)

    async def prune(self, now: float) -> None:
        await self.compact()
        await self._sweep(now)
        try:
            if self._election.active or not self._is_queue_shared:
                await self._queue.prune(now)
            await self._prune_summaries(now)
            await self._prune_logs(now)
            if self._election.active:
                await self._agent.deliveries.purge({"receivedAt": {"$lt": now - DELIVERIES_S}})
        except (WireError, OSError) as error:
            log.warning("summaries.not_pruned", error=str(error))

    async def _sweep(self, now: float) -> None:
        from anyrt.traces.retention import sweep_in_thread  # kept out of the boot

        try:
            size = await sweep_in_thread(
                self._traces, self._policy, self._blobs_in_use, self._queue.needed, now
            )
            room = (self._policy.max_total_mb << 20) - size
            self._full_at = shutil.disk_usage(self._traces).used + room
        except (OSError, WireError) as error:
            self._full_at = 0  # try again at the next check
            if self._traces.exists():
                log.warning("traces.not_swept", error=str(error))

    async def _blobs_in_use(self, digests: Collection[str]) -> set[str]:
        if time.monotonic() >= self._recheck_at:
            self._in_use, self._recheck_at = set(), time.monotonic() + RECHECK_BLOBS_S
        try:
            self._in_use |= await named_blobs(self._agent.client, set(digests) - self._in_use)
        except WireError as error:
            log.warning("blobs.not_swept", error=str(error))
            return set(digests)  # any of them may be in use
        return self._in_use.intersection(digests)

    async def _prune_summaries(self, now: float) -> None:
        """Each device prunes its own rows, by its own settings, and those of devices long gone."""
        from anyrt.traces.retention import summary_life_s

        conversation = self._agent.manifests.agent.conversation
        expired = [
            {"program": program, "startedAt": {"$lt": before}}
            for chat, program in ((True, conversation), (False, {"$ne": conversation}))
            if (before := now - summary_life_s(self._policy, chat=chat)) > 0
        ]
        if not expired:
            return
        others = [each for each in self._election.status()["devices"] if not each["self"]]
        staying = [each["peerId"] for each in others if await self._seen_lately(each, now)]
        await self._agent.runs.purge(
            {"$or": expired} | ({"device": {"$nin": staying}} if staying else {})
        )

    async def _seen_lately(self, device: Object, now: float) -> bool:
        since = max(now - max(self._policy.retain_summaries, Traces().retain_summaries), 0)
        lately = {"device": device["peerId"], "startedAt": {"$gte": since}}
        return device["online"] or bool(await self._agent.runs.query(filter=lately, limit=1))

    async def _prune_logs(self, now: float) -> None:
        """The agent's own logs last as long as the summaries do."""
        agent, before = self._agent, now - self._policy.retain_summaries
        if not (self._election.active and before > 0):
            return
        for each in agent.manifests.agent.logs:
            kind = await find_type(agent.client, agent.space, each.type)
            if kind and each.dataset in kind.collections:
                objects = Objects(agent.client, agent.space, kind, each.type)
                for row in await objects.rows():
                    await objects.dataset(row["id"], each.dataset).purge({"ts": {"$lt": before}})
