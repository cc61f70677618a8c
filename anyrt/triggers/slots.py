"""The reader of `cron` and `once` triggers: their input is a slot, which is a due time."""

import time
from dataclasses import dataclass

import structlog

from anyrt.protocol.values import Object
from anyrt.triggers.alarms import Alarms
from anyrt.triggers.model import NO_TIME_LEFT, BadTrigger, Once, Repeat
from anyrt.triggers.progress import Progress, next_slot, schedule_of, take_slot
from anyrt.triggers.reader import Input

log = structlog.get_logger()


@dataclass(slots=True)
class SlotReader:
    when: Repeat | Once
    record_id: str
    alarms: Alarms
    problem: BadTrigger | None = None

    async def place(self, fresh: Progress, old: Progress, record: Object) -> Progress:
        return fresh

    async def next(
        self, progress: Progress, record: Object, *, busy_until: float, blocked_since: float
    ) -> Input | Progress:
        when, now, missed = self.when, time.time(), progress.missed
        progress, slot = take_slot(
            when, progress, now=now, ready_at=busy_until, blocked_at=blocked_since
        )
        if progress.missed != missed:
            log.info("trigger.missed", trigger=self.record_id, slots=progress.missed - missed)
        if slot is not None:
            return Input(progress, slot=slot)
        repeats = schedule_of(when, progress.origin) if isinstance(when, Repeat) else None
        if (first := next_slot(when, progress, now)) is None:
            self.close()
        else:
            self.alarms.set(self.record_id, first, repeats)
        self.problem = BadTrigger(NO_TIME_LEFT) if repeats and first is None else None
        return progress

    def close(self) -> None:
        self.alarms.clear(self.record_id)
