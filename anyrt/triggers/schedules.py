"""When a repeating trigger is due. Times are unix seconds, and nothing here reads a clock.

Clock changes follow Debian cron. An expression with a fixed hour and minute names wall times:
one that a change repeats is due once, the first time, and one that it skips is due when the gap
ends. With `*` in the hour or the minute, slots keep their spacing in real time.
"""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from cronsim import CronSim, CronSimError

NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FULL_NAME = re.compile(
    r"\b(?:(?:SUN|MON|TUES|WEDNES|THURS|FRI|SATUR)DAY|JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY"
    r"|AUGUST|SEPTEMBER|OCTOBER|NOVEMBER|DECEMBER)\b"
)
_TO_SUNDAY = re.compile(r"(?<!SUN)-SUN\b")  # as in FRI-SUN
_YEAR_TERM = re.compile(r"(?:\*|([0-9]{4})(?:-([0-9]{4}))?)(?:/([1-9][0-9]{0,3}))?")
_ALL_YEARS = range(1970, 2200)  # each may have to be searched, to find that no slot is left


class SlotCount(NamedTuple):
    """The slots of a period."""

    slots: int
    last: float | None


@dataclass(frozen=True, slots=True)
class Every:
    """Slots a fixed time apart, counted from `origin`."""

    period_ms: int
    origin: float = 0

    def after(self, time: float) -> float:
        return self._slot(self._index(time) + 1)

    def count(self, start: float, end: float) -> SlotCount:
        """The slots after `start`, up to and including `end`."""
        last = self._index(end)
        slots = max(0, last - self._index(start))
        return SlotCount(slots, self._slot(last) if slots else None)

    # Whole milliseconds, so that a slot which was stored and read back is the same slot.
    def _index(self, time: float) -> int:
        return (round(time * 1000) - round(self.origin * 1000)) // self.period_ms

    def _slot(self, index: int) -> float:
        return (round(self.origin * 1000) + index * self.period_ms) / 1000


@dataclass(frozen=True, slots=True)
class Cron:
    """A crontab expression in a time zone. Make one with `parse_cron`."""

    fields: str  # six, seconds first
    years: tuple[int, ...]  # in order; empty for every year
    zone: tzinfo
    wall_times: bool
    # (length in seconds, slots) of a day, an hour and a minute that hold any slot
    spans: tuple[tuple[int, int], ...]

    def after(self, time: float) -> float | None:
        """The first slot later than `time`, if there is one."""
        return _next_slot(self, math.floor(time))

    def count(self, start: float, end: float) -> SlotCount:
        """The slots after `start`, up to and including `end`, at a cost that grows with days."""
        slots, last = 0, None
        while (slot := self.after(start)) is not None and slot <= end:
            count, start = self._stride(start, slot, end)
            slots, last = slots + count, slot
        return SlotCount(slots, last)

    def _stride(self, start: float, slot: float, end: float) -> tuple[int, float]:
        """Count the whole day, hour or minute around `slot`, unless it holds the last slot."""
        offset = self._offset(slot)
        for length, count in self.spans:
            first = slot - (slot + offset) % length
            final = first + length - 1
            whole = count > 1 and start < first and final < end
            if whole and self._offset(first - 1) == offset == self._offset(final + 1):
                following = self.after(final)
                if following is not None and following <= end:
                    return count, final
        return 1, slot

    def _offset(self, time: float) -> float:
        return (datetime.fromtimestamp(time, self.zone).utcoffset() or timedelta()).total_seconds()


Schedule: TypeAlias = Cron | Every


@lru_cache(maxsize=16384)
def parse_cron(expression: str, zone: tzinfo = UTC) -> Cron:
    """Raises ValueError, naming the field at fault."""
    text = NICKNAMES.get(expression.strip().lower(), expression).upper()
    parts = _FULL_NAME.sub(lambda name: name[0][:3], text).split()
    if len(parts) not in (5, 6, 7):
        raise ValueError(
            "expected five fields (minute hour day month weekday), six with seconds first, "
            f"seven with a year last, or one of {', '.join(NICKNAMES)}"
        )
    if len(parts) == 5:
        parts.insert(0, "0")
    parts[5] = _TO_SUNDAY.sub("-7", parts[5])
    fields = " ".join("*" if part == "?" else part for part in parts[:6])
    try:
        sim = CronSim(fields, datetime.min.replace(tzinfo=UTC))
    except CronSimError as error:
        raise ValueError(str(error).lower()) from None
    except (AssertionError, TypeError):  # cronsim's way with a step after `#` or `L`
        raise ValueError("bad day-of-week") from None
    terms = parts[6].split(",") if parts[6:] else ()
    per_minute = len(sim.seconds)
    per_hour = per_minute * len(sim.minutes)
    return Cron(
        fields=fields,
        years=tuple(sorted({year for term in terms for year in _parse_years(term)})),
        zone=zone,
        wall_times=not parts[1].startswith("*") and not parts[2].startswith("*"),
        spans=((86400, per_hour * len(sim.hours)), (3600, per_hour), (60, per_minute)),
    )


def _parse_years(term: str) -> range:
    if match := _YEAR_TERM.fullmatch(term):
        first, last, step = match.groups()
        start = int(first or _ALL_YEARS[0])
        stop = int(last or (first if first and not step else _ALL_YEARS[-1]))
        if _ALL_YEARS[0] <= start <= stop <= _ALL_YEARS[-1]:
            return range(start, stop + 1, int(step or 1))
    raise ValueError(f"bad year: they go from {_ALL_YEARS[0]} to {_ALL_YEARS[-1]}")


@lru_cache(maxsize=16384)
def _next_slot(cron: Cron, time: int) -> float | None:
    while (slot := _next_in_any_year(cron, time)) is not None:
        year = datetime.fromtimestamp(slot, cron.zone).year
        if not cron.years or year in cron.years:
            return slot
        if (later := next((each for each in cron.years if each > year), None)) is None:
            break
        time = int(datetime(later, 1, 1, tzinfo=cron.zone).timestamp()) - 1
    return None


def _next_in_any_year(cron: Cron, time: int) -> float | None:
    local = datetime.fromtimestamp(time, cron.zone)
    if not cron.wall_times:
        moments = (moment.timestamp() for moment in CronSim(cron.fields, local))
    else:
        # cronsim treats wall times this way itself, but not once there is a seconds field.
        walls = CronSim(cron.fields, local.replace(tzinfo=None, fold=0))
        moments = (_first_moment(wall, cron.zone) for wall in walls)
    return next((moment for moment in moments if moment > time), None)


def _first_moment(wall: datetime, zone: tzinfo) -> float:
    """When the clocks of `zone` first show `wall` or a later time."""
    while True:
        moment = wall.replace(tzinfo=zone).timestamp()
        if datetime.fromtimestamp(moment, zone).replace(tzinfo=None) == wall:
            return moment
        wall = wall.replace(second=0) + timedelta(minutes=1)
