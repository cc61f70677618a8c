"""A run that has not ended, as those who started it see it."""

import asyncio

from anyrt.effects.base import Scope
from anyrt.protocol.values import Object
from anyrt.runs.admission import Slot
from anyrt.runs.request import RunRequest, RunResult, Stop, interruption


class LiveRun:
    task: asyncio.Task[RunResult]
    slot: Slot

    def __init__(self, request: RunRequest, scope: Scope, started_at: float) -> None:
        self.id = request.run_id
        self.request = request
        self.scope = scope
        self.started_at = started_at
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
