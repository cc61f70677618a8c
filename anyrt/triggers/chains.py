"""Runs that other runs cause: when the next one must wait, and when it must not start at all."""

import time
from collections.abc import Callable, Collection
from functools import partial

import structlog

from anyrt.agent_space.notices import post_notice
from anyrt.durable import Device
from anyrt.protocol.values import Object
from anyrt.runs import LiveRun, Unfinished
from anyrt.traces.files import RUN_ID, RunFiles, is_being_written
from anyrt.triggers.loops import FREE_HOPS, Lineage, Loops, hop_delay_s, loop_key
from anyrt.triggers.model import Event, Trigger, fields_of
from anyrt.triggers.notices import hops_notice, loop_notice
from anyrt.triggers.status import loop_fields

log = structlog.get_logger()

LOOK_AGAIN_S = 0.25  # at a run that another process is making
UNTIL_WOKEN_S = 60
FAR_RUN_S = 86400  # after that, another device's run that has no summary is one that was pruned


def bare_name(program: str) -> str:
    """`job@v1` for `agent:job@v1` and for `programs/job@v1.py`."""
    return program.strip().rpartition(":")[2].rpartition("/")[2].removesuffix(".py")


class Chains:
    def __init__(self, device: Device, unfinished: Collection[list[Unfinished]]) -> None:
        """`unfinished` is a live view of the runs that have yet to be resumed."""
        self.loops = Loops(device.agent.triggers)
        self._agent = device.agent
        self._device = device
        self._unfinished = unfinished

    def follow(self, run: LiveRun, lineage: Lineage) -> None:
        """Note what the run writes, its own summary included."""
        runs = self._agent.runs
        run.scope.on_write = partial(self.loops.note_write, lineage)
        if (address := (runs.object_id, runs.collection)) in lineage.heads:
            self.loops.note_records(lineage, address, [run.id])

    async def wait_s(
        self, trigger: Trigger, record: Object, armed_at: float, wake: Callable[..., None]
    ) -> float:
        """How long a once that is due must wait, at most, for the run of its program that set it.

        A long chain of such runs is also slowed. `wake` may be called sooner.
        """
        match record.get("armedBy"):
            case {"run": str(run_id), "program": str(program), "device": str(device)} if (
                RUN_ID.fullmatch(run_id) and bare_name(program) == bare_name(trigger.program)
            ):
                if run := self._device.runner.live.get(run_id):
                    run.task.add_done_callback(wake)
                    return UNTIL_WOKEN_S
                if await self._goes_on_elsewhere(run_id, device, armed_at):
                    return LOOK_AGAIN_S
                # That run's last write to the record may still be on its way to us.
                if fields_of(await self._agent.triggers.get(trigger.id) or {}) != fields_of(record):
                    return LOOK_AGAIN_S / 10
        parent = self.loops.armer(trigger.id)
        delay_s = max(0, hop_delay_s(parent, time.monotonic())) if parent else 0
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
        """In `anyrt run`, which is no device, on another device, or here once it is resumed."""
        election = self._device.election
        if device not in ("", election.device_id):
            recent = time.time() - armed_at < FAR_RUN_S and election.alive(device)
            return recent and await self._agent.runs.get(run_id) is None
        trace = RunFiles(self._device.traces, run_id).trace
        waiting = (run.request.run_id for runs in self._unfinished for run in runs)
        return run_id in waiting or is_being_written(trace)
