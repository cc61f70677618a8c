"""A run that has not ended, as those who started it see it."""

import asyncio

from anyrt.effects.base import Scope
from anyrt.protocol.values import Object
from anyrt.runs.admission import Slot
from anyrt.runs.request import RunRequest, RunResult, Stop, interruption
from anyrt.settings import Limits
from anyrt.traces.blobs import Blobs
from anyrt.traces.records import Run


class LiveRun:
    task: asyncio.Task[RunResult]

    def __init__(self, request: RunRequest, header: Run, limits: Limits, blobs: Blobs) -> None:
        self.id, self.started_at = request.run_id, header.started_at
        self.request, self.header, self.limits = request, header, limits
        self.scope = Scope(
            run_id=self.id,
            blobs=blobs,
            origin=request.origin,
            program=request.program,
            device=header.device,
            fuel_budget=limits.fuel_per_run,
            cost_limit_usd=limits.max_cost_per_run,
            inline=None if request.source is None else (request.program, request.source),
        )
        self.slot = Slot(
            origin=request.origin,
            program=hash((request.program, request.source)),
            limit=limits.memory_mb * 2**20,
            request_bytes=request.size(),
            stop=self.stop,
        )
        self.cells = 0
        self.cell: str | None = None  # the code of the latest one
        self.stopping: Stop | None = None
        self.stoppable: asyncio.Timeout | None = None  # set while there is something to cut short

    def withdraw(self, reason: str) -> None:
        """End the run if it is still waiting for its turn."""
        if self.slot.waiting:
            self.stop(interruption(reason))

    def inject(self, item: Object) -> None:
        self.scope.mailbox.append(item)

    def interrupt(self, hard: bool, grace_s: float = 20) -> None:
        """Stop the run, or ask it to finish and stop it if it has not read that in `grace_s`."""
        if hard:
            self.stop(interruption("the run was stopped"))
        elif (item := {"kind": "break"}) not in self.scope.mailbox:
            self.inject(item)
            timer = asyncio.get_running_loop().call_later(grace_s, self._stop_if_unread, item)
            self.task.add_done_callback(lambda _: timer.cancel())

    def stop(self, why: Stop) -> None:
        if self.stopping is None:
            self.stopping = why
            if self.stoppable:
                self.stoppable.reschedule(0)

    async def result(self) -> RunResult:
        """Cancelling the wait does not stop the run. Raises `Suspended`."""
        return await asyncio.shield(self.task)

    def _stop_if_unread(self, item: Object) -> None:
        if any(held is item for held in self.scope.mailbox):
            self.interrupt(hard=True)
