"""Wake-ups by the wall clock, on APScheduler.

An alarm only says "look now". Whether anything is due is decided from the durable progress, so
an alarm that is early, late or doubled does no harm.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from anyrt.triggers.schedules import Schedule

CLOCK_CHECK_S = 1.0
CLOCK_JUMP_S = 0.25


class SlotTrigger(BaseTrigger):  # type: ignore[misc]
    """An APScheduler trigger with crontab meaning. With no schedule it never repeats."""

    __slots__ = ("schedule",)

    def __init__(self, schedule: Schedule | None) -> None:
        self.schedule = schedule

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        # From `now`, or APScheduler would list each slot of a long suspend.
        start = max(previous or now, now).timestamp()
        slot = self.schedule.after(start) if self.schedule else None
        return None if slot is None else datetime.fromtimestamp(slot, UTC)


class Alarms:
    def __init__(self, ring: Callable[[str], None]) -> None:
        self._ring = ring
        self._scheduler = AsyncIOScheduler(
            timezone=UTC,
            executors={"default": DebugExecutor()},  # calls in place, with no thread
            job_defaults={"misfire_grace_time": None},
        )
        self._wanted: dict[str, tuple[float, Schedule | None]] = {}  # not yet with the scheduler

    def set(self, name: str, first: float, schedule: Schedule | None) -> None:
        """Ring at `first`, at once if that has passed, and then at each slot of `schedule`."""
        if not self._wanted:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._wanted[name] = first, schedule

    def clear(self, name: str) -> None:
        self._wanted.pop(name, None)
        with suppress(JobLookupError):
            self._scheduler.remove_job(name)

    async def serve(self, on_setback: Callable[[], None]) -> None:
        """Timers count neither a suspend nor a change of the clock, so watch for both."""
        self._scheduler.start()
        try:
            self._hand_over()
            offset = time.time() - time.monotonic()
            while True:
                await asyncio.sleep(CLOCK_CHECK_S)
                jump = time.time() - time.monotonic() - offset
                if abs(jump) > CLOCK_JUMP_S:
                    offset += jump
                    self._scheduler.wakeup()
                    if jump < 0:
                        on_setback()
        finally:
            self._scheduler.shutdown(wait=False)

    def _hand_over(self) -> None:
        """With the scheduler paused, or it would look through its jobs after each one."""
        scheduler = self._scheduler
        if not (self._wanted and scheduler.running):
            return
        wanted, self._wanted = self._wanted, {}
        scheduler.pause()
        try:
            for name, (first, schedule) in wanted.items():
                due, job = datetime.fromtimestamp(first, UTC), scheduler.get_job(name)
                if job is None:
                    trigger = SlotTrigger(schedule)
                    scheduler.add_job(self._ring, trigger, (name,), id=name, next_run_time=due)
                elif job.next_run_time != due or job.trigger.schedule != schedule:
                    job.modify(trigger=SlotTrigger(schedule), next_run_time=due)
        finally:
            scheduler.resume()
