"""How far a trigger has got, and what it must do next: pure functions of the time.

A trigger's `Progress` lives in one coordinator cursor and changes only by compare-and-swap:

- Every slot up to `through` has been claimed or counted in `missed`, so none is claimed twice.
- A claim moves `through` and sets `claim` in one step, before the run starts.
- While `claim` is set nothing else is claimed, so a trigger never overlaps itself.
"""

import math
from dataclasses import replace as with_changes

from msgspec import Struct, convert, to_builtins
from msgspec.structs import replace

from anyrt.protocol.values import Json, Object
from anyrt.triggers.model import Event, Once, Repeat, Trigger, is_number
from anyrt.triggers.schedules import Cron, Every, Schedule

CURSORS = "trigger/"  # and the id
STALL_S = 60  # a slot is still on time this late, if the daemon was up and the trigger idle
# A clock set back by less than this is waited for. More is a correction, and time starts anew.
CRON_SETBACK_S = 3 * 3600
EVERY_SETBACK_S = 60
MAX_ATTEMPTS = 5


class Claim(Struct, frozen=True, omit_defaults=True):
    """The right of one device to make one run."""

    run: str
    device: str
    at: float
    slot: float | None = None  # the due time, for cron and once
    record: str | None = None  # the record's id, for an event
    manual: bool = False
    attempt: int = 0  # moves each time that the device takes the claim up again


class Progress(Struct, frozen=True, omit_defaults=True):
    key: str | None = None  # the `Trigger.key` that is armed; None while disabled
    origin: float = 0  # when it was armed
    through: float = 0
    version: str = ""  # events up to this `_ver.id` are done
    record: str | None = None  # the record that has that version
    spent: float | None = None  # the `at` that a once has fired for
    missed: int = 0
    claim: Claim | None = None


def from_cursor(value: Json) -> Progress:
    return convert(value or {}, Progress)


def to_cursor(progress: Progress) -> Json:
    return to_builtins(progress) or None


def armed(progress: Progress, trigger: Trigger, record: Object, now: float) -> Progress:
    """Start counting slots from `now`."""
    when, ran_at = trigger.when, record.get("lastRunAt", 0)
    # A once that another runtime fired has only its record to say so.
    if not progress.origin and isinstance(when, Once) and is_number(ran_at) and ran_at > when.at:
        progress = replace(progress, spent=when.at)
    return replace(progress, key=trigger.key, origin=now, through=now, version="", record=None)


def schedule_of(when: Repeat, origin: float) -> Schedule:
    schedule = when.schedule
    return with_changes(schedule, origin=origin) if isinstance(schedule, Every) else schedule


def take_slot(
    when: Repeat | Once, progress: Progress, *, now: float, ready_at: float
) -> tuple[Progress, float | None]:
    """Account for every slot up to `now`, and give the one to run, if any.

    `ready_at` is when this daemon started or the trigger's last run ended, whichever is later.
    """
    if isinstance(when, Once):
        due = progress.spent != when.at and now >= when.at
        return (replace(progress, spent=when.at), when.at) if due else (progress, None)
    schedule = schedule_of(when, progress.origin)
    if progress.through - now > (
        EVERY_SETBACK_S if isinstance(schedule, Every) else CRON_SETBACK_S
    ):
        return replace(progress, origin=now, through=now), None
    slots, last = schedule.tally(progress.through, now)
    if last is None:
        return progress, None
    late_s = now - last
    was_ready = not last <= ready_at <= now  # one in the future predates a setback of the clock
    runs = (was_ready and late_s <= STALL_S) or 0 < when.catch_up_s >= late_s
    missed = progress.missed + slots - runs
    return replace(progress, through=last, missed=missed), last if runs else None


def may_try_again(claim: Claim, progress: Progress) -> bool:
    """After a void run. A repeating trigger has its next slot, but a once or an event has none."""
    once = claim.slot is not None and claim.slot == progress.spent
    return (once or claim.record is not None) and claim.attempt < MAX_ATTEMPTS


def next_slot(when: Repeat | Once, progress: Progress, now: float) -> float | None:
    """The next due time; for an overdue once, one in the past."""
    if isinstance(when, Once):
        return None if progress.spent == when.at else when.at
    schedule = schedule_of(when, progress.origin)
    slot = schedule.after(progress.through)  # usually still ahead, and remembered
    return slot if slot is None or slot > now else schedule.after(now)


def urgency(trigger: Trigger | None, now: float) -> float:
    """Roughly how many seconds may pass before the trigger is due, without working that out."""
    match trigger and trigger.enabled and trigger.when:
        case Once(at):
            return at - now
        case Repeat(Every(period_ms)):
            return period_ms / 1000
        case Repeat(Cron(spans=((day_s, slots), *_))):
            return day_s / slots
        case Event():
            return 0
    return math.inf


def upcoming(when: Repeat | Once, progress: Progress, now: float, count: int) -> list[float]:
    """The next due times, `count` at most."""
    slots: list[float] = []
    while len(slots) < count and (slot := next_slot(when, progress, now)) is not None:
        slots.append(slot)
        progress = replace(progress, through=slot, spent=slot)
    return slots
