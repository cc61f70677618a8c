"""Runs that other runs cause: when the next one must wait, and when it must not start at all."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import msgspec
import structlog
from msgspec.structs import replace

from anyrt.agent_space.notices import post_notice
from anyrt.durable import Device
from anyrt.protocol.values import Object, decode
from anyrt.protocol.wire import WireError
from anyrt.run_queue import Entry, entries
from anyrt.runs import LiveRun
from anyrt.traces.files import RUN_ID, RunFiles, is_being_written
from anyrt.triggers.loops import FREE_HOPS, Lineage, Loops, Write, address_of, loop_key, write_of
from anyrt.triggers.model import Event, Trigger, fields_of
from anyrt.triggers.notices import hops_notice, loop_notice
from anyrt.triggers.sources import Sources
from anyrt.triggers.status import loop_fields
from anyrt.wire.client import route

log = structlog.get_logger()

LINEAGE = "lineage"  # the key of a run's context
WROTE = "bao.wrote"  # the type of the event that tells other devices of a `Write`
IDS_PER_EVENT = 200
LOOK_AGAIN_S = 0.25  # at a run that another process is making
UNTIL_WOKEN_S = 60
FAR_RUN_S = 86400  # after that, another device's run that has no summary is one that was pruned


def bare_name(program: str) -> str:
    """`job@v1` for `agent:job@v1` and for `programs/job@v1.py`."""
    return program.strip().rpartition(":")[2].rpartition("/")[2].removesuffix(".py")


class Chains:
    def __init__(self, device: Device, tasks: asyncio.TaskGroup, sources: Sources) -> None:
        self.loops = Loops(device.agent.triggers)
        self._agent = device.agent
        self._device = device
        self._tasks = tasks
        self._sources = sources

    def follow(self, run: LiveRun) -> None:
        """Note what a triggered run or its child writes, its own summary included."""
        if context := run.request.context.get(LINEAGE):
            lineage, runs = msgspec.convert(context, Lineage), self._agent.runs
            run.scope.on_write = partial(self._on_write, lineage)
            if self._sources.is_watched(runs.object_id):
                self._note(Write(lineage, (runs.object_id, runs.collection), [run.id], 1))

    async def listen(self) -> None:
        """Note the writes of the runs that other devices make."""
        target = route("events", "subscribe") + f"?scope=account&type={WROTE}"
        async for frame, event in self._agent.client.subscribe(target):
            if frame == "event" and event.get("target") != self._device.election.device_id:
                with suppress(msgspec.ValidationError):
                    self.loops.note(msgspec.convert(event.get("data"), Write))

    async def wait_for(
        self, trigger: Trigger, record: Object, armed_at: float, wake: Callable[..., None]
    ) -> float | Entry:
        """How long a once that is due must wait, at most, for the run of its program that set it.

        Or that run, if it is a durable one. A long chain of such runs is also slowed. `wake` may
        be called sooner.
        """
        match record.get("armedBy"):
            case {"run": str(run_id), "program": str(program), "device": str(device)} if (
                RUN_ID.fullmatch(run_id) and bare_name(program) == bare_name(trigger.program)
            ):
                entry = await self._device.scheduler.queue.read(entries.find, run_id)
                if entry and entry.state != "ended":
                    return entry
                if run := self._device.runner.live.get(run_id):
                    run.task.add_done_callback(wake)
                    return UNTIL_WOKEN_S
                if not entry and await self._goes_on_elsewhere(run_id, device, armed_at):
                    return LOOK_AGAIN_S
                # That run's last write to the record may still be on its way to us.
                if fields_of(await self._agent.triggers.get(trigger.id) or {}) != fields_of(record):
                    return LOOK_AGAIN_S / 10
        parent = self.loops.armer(trigger.id)
        delay_s = max(0, self.loops.hop_delay_s(parent, time.monotonic())) if parent else 0
        if delay_s and self.loops.is_news(f"hops {trigger.program}"):
            await post_notice(self._agent, hops_notice(trigger.program, FREE_HOPS))
        return delay_s

    async def stop(self, trigger: Trigger, reason: str) -> None:
        """Switch off a trigger that is in a loop."""
        fields_for = partial(loop_fields, reason=reason)
        for record, _ in await self._agent.triggers.update([trigger.id], fields_for):
            if self.loops.is_news(loop_key(trigger)):
                log.warning("trigger.loop_stopped", trigger=trigger.id, reason=reason)
                alone = isinstance(trigger.when, Event)
                await post_notice(self._agent, loop_notice(record, reason, alone=alone))

    async def _goes_on_elsewhere(self, run_id: str, device: str, armed_at: float) -> bool:
        """In `anyrt run`, which is no device, or in no queue that this device can see."""
        election = self._device.election
        if device not in ("", election.device_id):
            recent = time.time() - armed_at < FAR_RUN_S and election.alive(device)
            return recent and await self._agent.runs.get(run_id) is None
        return is_being_written(RunFiles(self._device.traces, run_id).trace)

    def _on_write(
        self, writer: Lineage, ids: Mapping[str, str], body: Object | None, reply: bytes
    ) -> None:
        address = address_of(ids, body or {})
        if address == self.loops.triggers or self._sources.is_watched(address[0]):
            self._note(write_of(writer, address, body or {}, decode(reply or b"{}")))

    def _note(self, write: Write) -> None:
        self.loops.note(write)
        if self._device.scheduler.queue.shared and not self._device.election.active:
            self._tasks.create_task(self._tell_others(write), name=WROTE)

    async def _tell_others(self, write: Write) -> None:
        """The active device fires the triggers that the write may lead to."""
        event = {"type": WROTE, "scope": "account", "target": self._device.election.device_id}
        for start in range(0, len(write.record_ids), IDS_PER_EVENT):
            some = write.record_ids[start : start + IDS_PER_EVENT]
            part = replace(write, record_ids=some, created=min(write.created, len(some)))
            with suppress(WireError):  # a loop goes round again
                await self._agent.client.post(route("events"), event | {"data": part})
