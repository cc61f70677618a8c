"""Telling the owner that a trigger fails, and that it works again, without flooding the chat.

| The chat was last told  | After a failure | After a success              |
|-------------------------|-----------------|------------------------------|
| nothing                 | failed          |                              |
| failed                  |                 | recovered                    |
| recovered, within a day | flapping        |                              |
| recovered, before that  | failed          |                              |
| flapping                |                 | recovered, after a clean day |
"""

import time
from typing import Literal

from msgspec import Struct

from anyrt.agent_space.notices import post_notice
from anyrt.durable import Cursor, Device

CLEAN_S = 86400
HOUR_S = 3600
NOTICES_PER_HOUR = 10  # for all triggers together
TOO_MANY = (
    "More triggers are failing. `anyrt trigger ls` shows them all, and I name at most "
    f"{NOTICES_PER_HOUR} in an hour."
)


class Report(Struct, frozen=True):
    """What the chat was last told of a trigger."""

    news: Literal["failed", "recovered", "flapping"]
    at: float  # of the run that it was told of; while flapping, of the latest failure


class Posted(Struct, frozen=True, array_like=True):
    run: str
    at: float


def report_after(last: Report | None, *, failed: bool, now: float) -> Report | None:
    """The chat is to be told if its `news` differs from the last."""
    if last is None:
        return Report("failed", now) if failed else None
    recent = now - last.at < CLEAN_S
    if last.news == "failed":
        return last if failed else Report("recovered", now)
    if failed:
        return Report("flapping" if recent or last.news == "flapping" else "failed", now)
    return Report("recovered", now) if last.news == "flapping" and not recent else last


async def post_report(device: Device, run_id: str, report: Report, text: str) -> bool:
    """False if too many were posted lately, which leaves it to a later run. Safe to repeat."""
    rationed = report.news != "recovered"  # which only follows one that was posted
    cursor = Cursor(device.coordinator, "notices" if rationed else "recoveries", list[Posted])
    is_new, now = False, time.time()

    def entered(posted: list[Posted]) -> list[Posted]:
        nonlocal is_new
        recent = [each for each in posted if abs(now - each.at) < HOUR_S]
        is_full = rationed and len(recent) > NOTICES_PER_HOUR
        is_new = not is_full and all(each.run != run_id for each in posted)
        return [*recent, Posted(run_id, now)] if is_new else posted

    runs = [each.run for each in await cursor.update(entered)]
    if run_id not in runs:
        return False
    named = not rationed or runs.index(run_id) < NOTICES_PER_HOUR
    if is_new or device.agent.can.write_once:  # or it could be posted twice
        await post_notice(device.agent, text if named else TOO_MANY, f"{run_id}/report")
    return named
