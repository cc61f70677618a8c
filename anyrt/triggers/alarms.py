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
from apscheduler.triggers.date import DateTrigger

CLOCK_CHECK_S = 1.0
CLOCK_JUMP_S = 0.25


class Alarms:
    def __init__(self) -> None:
        self._scheduler = AsyncIOScheduler(
            timezone=UTC,
            executors={"default": DebugExecutor()},  # calls in place, with no thread
            job_defaults={"misfire_grace_time": None},
        )
        self._wanted: dict[str, tuple[float, Callable[[], None]]] = {}  # not yet handed over

    def set(self, name: str, at: float, ring: Callable[[], None]) -> None:
        """Call `ring` once, as soon as it is `at` or later. A name has one alarm at a time."""
        if not self._wanted:
            asyncio.get_running_loop().call_soon(self._hand_over)
        self._wanted[name] = at, ring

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
            for name, (at, ring) in wanted.items():
                due, job = datetime.fromtimestamp(at, UTC), scheduler.get_job(name)
                if job is None or job.next_run_time != due:
                    scheduler.add_job(ring, DateTrigger(due, UTC), id=name, replace_existing=True)
        finally:
            scheduler.resume()
