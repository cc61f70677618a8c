"""How far a trigger has got, and what it must do next: pure functions of the time.

Every slot up to `through` has been claimed or counted in `missed`, so none is claimed twice.
"""

import math
from dataclasses import replace as with_changes
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from anyrt.durable import Claim, Coordinator, Cursor, Ending
from anyrt.protocol.values import Object
from anyrt.triggers.model import Event, Once, Repeat, Trigger, When, is_number, source_key
from anyrt.triggers.reports import Report
from anyrt.triggers.schedules import Cron, Every, Schedule

CURSORS = "trigger/"  # and the id
STALL_S = 60  # a slot is still on time this late, if the daemon was up and the trigger idle
# A clock set back by less than this is waited for. More is a correction, and time starts anew.
CRON_SETBACK_S = 3 * 3600
EVERY_SETBACK_S = 60
MAX_RESTARTS = 5
FIRST_BACKOFF_S = 1
LAST_BACKOFF_S = 32
LAST_WAIT_S = 8  # between two tries to start a run that is waiting


class TriggerClaim(Claim, frozen=True, kw_only=True):
    slot: float | None = None  # the due time, for cron and once
    record: str | None = None  # the record's id, for an event
    manual: bool = False
    retry: bool = False  # of an event that had failed
    tries: int = 1  # which of the trigger's `retry.attempts` this is
    failed_at: float | None = None  # when the attempt before ended, until this one starts

    def restarted(self, device: str) -> Self:
        return replace(super().restarted(device), failed_at=None)

    def retried(self, cause: str, failed_at: float) -> Self:
        return replace(self.postponed(cause), attempt=0, tries=self.tries + 1, failed_at=failed_at)


class Progress(Struct, frozen=True, omit_defaults=True):
    key: str | None = None  # the `Trigger.key` that is armed; None while disabled
    origin: float = 0  # when it was armed
    through: float = 0
    version: str = ""  # events up to this `_ver.id` are done
    record: str | None = None  # the record that has that version
    spent: float | None = None  # the `at` that a once has fired for
    missed: int = 0
    claim: TriggerClaim | None = None
    source: str | None = None  # the `source_key` of the dataset that `version` belongs to
    # Spans of versions, (after, through], in which it was switched off. The last may be open.
    off: tuple[tuple[str, str | None], ...] = ()
    report: Report | None = None

    @property
    def claims(self) -> tuple[TriggerClaim, ...]:
        return (self.claim,) if self.claim else ()


def progress_cursor(coordinator: Coordinator, record_id: str) -> Cursor[Progress]:
    return Cursor(coordinator, CURSORS + record_id, Progress)


def armed(progress: Progress, trigger: Trigger, record: Object, now: float) -> Progress:
    """Start counting slots from `now`."""
    when, ran_at = trigger.when, record.get("lastRunAt", 0)
    # A once that another runtime fired has only its record to say so.
    if not progress.origin and isinstance(when, Once) and is_number(ran_at) and ran_at > when.at:
        progress = replace(progress, spent=when.at)
    source = source_key(when) if isinstance(when, Event) else None
    afresh = replace(without_retry(progress), version="", record=None, source=source, off=())
    return replace(afresh, key=trigger.key, origin=now, through=now)


def switched(progress: Progress, *, enabled: bool, version: str | None) -> Progress:
    """After a person's switch. `version` is where its source had got to. Safe to apply twice."""
    off, (start, end) = progress.off, progress.off[-1] if progress.off else ("", "")
    if enabled and version is not None and end is None and version >= start:
        off = (*off[:-1], (start, version))
    elif not enabled and version is not None and end is not None and version >= end:
        off = (*off, (version, None))
    return replace(progress if enabled else replace(without_retry(progress), key=None), off=off)


def without_retry(progress: Progress) -> Progress:
    claim = progress.claim
    return replace(progress, claim=None) if claim and claim.failed_at else progress


def came_while_off(progress: Progress, version: str) -> bool:
    return any(start < version <= (end or "") for start, end in progress.off)


def past(progress: Progress, version: str, record_id: str) -> Progress:
    """With every event up to this one done."""
    off = tuple(span for span in progress.off if span[1] is None or span[1] > version)
    return replace(progress, version=version, record=record_id, off=off)


def schedule_of(when: Repeat, origin: float) -> Schedule:
    schedule = when.schedule
    return with_changes(schedule, origin=origin) if isinstance(schedule, Every) else schedule


def take_slot(
    when: Repeat | Once,
    progress: Progress,
    *,
    now: float,
    ready_at: float,
    blocked_at: float = math.inf,
) -> tuple[Progress, float | None]:
    """Account for every slot up to `now`, and give the one to run, if any.

    `ready_at` is when this daemon started or the trigger's last run ended, whichever is later.
    Since `blocked_at` the store has refused claims, which makes no slot late.
    """
    if isinstance(when, Once):
        due = progress.spent != when.at and now >= when.at
        return (replace(progress, spent=when.at), when.at) if due else (progress, None)
    schedule = schedule_of(when, progress.origin)
    if progress.through - now > (
        EVERY_SETBACK_S if isinstance(schedule, Every) else CRON_SETBACK_S
    ):
        return replace(progress, origin=now, through=now), None
    slots, last = schedule.count(progress.through, now)
    if last is None:
        return progress, None
    late_s = now - last
    was_ready = not last <= ready_at <= now  # one in the future predates a setback of the clock
    runs = (was_ready and min(now, blocked_at) - last <= STALL_S) or 0 < when.catch_up_s >= late_s
    missed = progress.missed + slots - runs
    return replace(progress, through=last, missed=missed), last if runs else None


def is_owed_again(
    claim: TriggerClaim, ending: Ending, trigger: Trigger | None, progress: Progress, now: float
) -> bool:
    """Whether the input gets another run. A repeating trigger's next slot takes its place."""
    if not ending.repeatable or claim.manual:
        return False
    if ending.unstartable or trigger is None:
        return True
    if isinstance(when := trigger.when, Repeat):
        following = schedule_of(when, progress.origin).after(progress.through)
        if following is not None and following <= now:
            return False
    return claim.attempt < MAX_RESTARTS


def is_retried(
    claim: TriggerClaim, ending: Ending, trigger: Trigger | None, progress: Progress
) -> bool:
    """Whether the trigger's `retry` gives the input another run. An edit of its times ends that."""
    if trigger is None or not trigger.enabled or trigger.key != progress.key:
        return False
    wanted = ending.failed and not claim.manual and is_still_wanted(claim, trigger.when)
    return wanted and claim.tries < trigger.retry.attempts


def retry_at(claim: TriggerClaim, trigger: Trigger, now: float) -> float | None:
    """When the claim's retry is due; None if it waits for none."""
    if claim.failed_at is None:
        return None
    if claim.failed_at - now > EVERY_SETBACK_S:
        return now
    return claim.failed_at + trigger.retry.wait_s(claim.tries - 1)


def is_still_wanted(claim: TriggerClaim, when: When) -> bool:
    """Whether a run that never started is one that the trigger, as it is now, would make."""
    if isinstance(when, Once):
        return claim.slot == when.at
    return isinstance(when, Event) == (claim.record is not None)


def backoff_after(failures: int, *, waiting: bool) -> float:
    """Seconds until the next run, after this many in a row that did not end `ok`."""
    longest = LAST_WAIT_S if waiting else LAST_BACKOFF_S
    return min(FIRST_BACKOFF_S << min(failures - 1, 16), longest)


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


def first_slots(when: When, now: float, count: int) -> list[float]:
    """The due times of a trigger made now, `count` at most; none for an event."""
    if isinstance(when, Event):
        return []
    progress, slots = Progress(origin=now, through=now), list[float]()
    while len(slots) < count and (slot := next_slot(when, progress, now)) is not None:
        slots.append(slot)
        progress = replace(progress, through=slot, spent=slot)
    return slots
