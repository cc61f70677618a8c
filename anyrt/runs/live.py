"""A run that has not ended."""

import asyncio
import time

from anyrt.effects.base import Scope
from anyrt.protocol.values import Object
from anyrt.runs.request import RunRequest, RunResult

SOFT_BREAK_S = 20


class LiveRun:
    task: asyncio.Task[RunResult]

    def __init__(self, request: RunRequest, scope: Scope) -> None:
        self.id = request.run_id
        self.request = request
        self.scope = scope
        self.started_at = time.time()
        self.cells = 0
        self.cell: str | None = None
        self.stopping: str | None = None
        self.stoppable: asyncio.Timeout | None = None

    def inject(self, item: Object) -> None:
        self.scope.mailbox.append(item)

    def interrupt(self, hard: bool) -> None:
        if hard:
            self.stop("the run was stopped")
        elif (item := {"kind": "break"}) not in self.scope.mailbox:
            self.inject(item)
            asyncio.get_running_loop().call_later(SOFT_BREAK_S, self._harden, item)

    def stop(self, reason: str) -> None:
        self.stopping = self.stopping or reason
        if self.stoppable and not self.stoppable.expired():
            self.stoppable.reschedule(0)

    async def result(self) -> RunResult:
        return await asyncio.shield(self.task)

    def _harden(self, item: Object) -> None:
        if any(held is item for held in self.scope.mailbox):
            self.interrupt(hard=True)
