"""A run that has not ended, as those who started it see it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from anyrt.effects.base import Scope
from anyrt.protocol.values import Object
from anyrt.runs.admission import Slot
from anyrt.runs.request import RunRequest, RunResult, Stop, interruption
from anyrt.settings import Limits
from anyrt.traces.blobs import Blobs
from anyrt.traces.records import Run

if TYPE_CHECKING:
    from anyrt.runs.activity import Activity
    from anyrt.runs.chain.recorder import Recorder

_BREAK = {"kind": "break"}


class LiveRun:
    task: asyncio.Task[RunResult]
    recorder: "Recorder"
    activity: "Activity | None" = None

    def __init__(
        self, request: RunRequest, header: Run, limits: Limits, blobs: Blobs, device: str
    ) -> None:
        self.id, self.started_at = request.run_id, header.started_at
        self.request, self.header, self.limits = request, header, limits
        self.scope = Scope(
            run_id=self.id,
            blobs=blobs,
            origin=request.origin,
            program=request.program,
            trigger_id=request.trigger_id,
            device=device,
            started_at=header.started_at,
            limits=request.limits,
            context=request.context,
            token=request.journal.token if request.journal else None,
            has_row=request.journal is not None,
            fuel_budget=limits.fuel_per_run,
            inline=None if request.source is None else (request.program, request.source),
        )
        self.slot = Slot(
            origin=request.origin,
            program=hash((request.program, request.source)),
            limit=limits.memory_mb * 2**20,
            request_bytes=request.size(),
            stop=self.stop,
        )
        # Awaited before each change that a durable run makes. If it raises `AnyrtError` or
        # `OSError`, the change is not made and the run ends as the machine's fault.
        self.before_change: Callable[[], Awaitable[None]] | None = None
        self.cells = 0
        self.cell: str | None = None  # the code of the latest one
        self.stopping: Stop | None = None
        self.stoppable: asyncio.Timeout | None = None  # set while there is something to cut short

    @property
    def fuel_used(self) -> int:
        """As of its last effect, or of its end."""
        at_end = self.slot.worker.last_fuel if self.slot.worker else 0
        return min(max(self.scope.fuel_used, at_end), self.scope.fuel_budget)

    def tell(self, activity: "Activity") -> None:
        """Let it hear of all that the run does from now on."""
        self.activity = self.recorder.activity = activity
        self.scope.on_reply = activity.reading

    def withdraw(self, reason: str) -> None:
        """End the run if it is still waiting for its turn."""
        if self.slot.waiting:
            self.stop(interruption(reason))

    @property
    def is_asked_to_finish(self) -> bool:
        """Whether it has yet to read a soft interrupt."""
        return _BREAK in self.scope.mailbox

    def inject(self, item: Object) -> None:
        self.scope.mailbox.append(item)

    def interrupt(self, hard: bool, grace_s: float = 20) -> None:
        """Stop the run, or ask it to finish and stop it if it has not read that in `grace_s`."""
        if hard:
            self.stop(interruption("the run was stopped"))
        elif not self.is_asked_to_finish:
            self.inject(item := dict(_BREAK))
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
