"""Calendar arithmetic for the date operators, as MongoDB defines it."""

import calendar
import functools
import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from anyrt.query.limits import BadPipeline

_FIXED = {
    "millisecond": timedelta(milliseconds=1), "second": timedelta(seconds=1),
    "minute": timedelta(minutes=1), "hour": timedelta(hours=1),
}  # fmt: skip
_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_UNITS = (*_FIXED, *_DAYS, *_MONTHS)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_FIRST_DAY = date(2000, 1, 1)  # bins are counted from here
_OFFSET = re.compile(r"([+-])([01]\d|2[0-3])(?::?([0-5]\d))?", re.ASCII)
# In UTC, this many characters of an instant's text decide which of a unit it falls in.
_CHARS = {"minute": 16, "hour": 13, "day": 10, "week": 10, "month": 7, "quarter": 7, "year": 4}
HOUR_CHARS = _CHARS["hour"]
REGULAR_FROM = 1980  # before it, many zones had offsets of odd minutes
_REGULAR_UNTIL = 2040  # from which each zone's rules repeat


def zone_named(name: str) -> tzinfo:
    if name in ("UTC", "GMT", "Z"):
        return UTC
    if found := _OFFSET.fullmatch(name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadPipeline(f"{name[:60]!r} is no timezone, as Europe/Berlin or +02:00 are") from None


@functools.lru_cache(64)
def keeps_to_hours(zone: tzinfo) -> bool:
    """Whether, since `REGULAR_FROM`, its offsets are whole hours and change on the hour."""
    hour, second = _FIXED["hour"], _FIXED["second"]

    def offset(moment: datetime) -> timedelta:
        return moment.astimezone(zone).utcoffset() or timedelta()

    day = datetime(REGULAR_FROM, 1, 1, tzinfo=UTC)
    while day.year < _REGULAR_UNTIL:
        day, before = day + timedelta(1), day
        hours = range(24 if offset(before) != offset(day) else 1)
        for start in (before + n * hour for n in hours):
            if offset(start) % hour or offset(start) != offset(start + hour - second):
                return False
    return True


@dataclass(frozen=True, slots=True)
class Periods:
    """Time cut into minutes, weeks, months or the like. Methods may raise OverflowError."""

    unit: str
    zone: tzinfo
    first_day: date

    @classmethod
    def named(cls, unit: str, zone: str, start_of_week: str = "sunday") -> "Periods":
        if unit not in _UNITS:
            raise BadPipeline(f"unit is one of {', '.join(_UNITS)}, not {unit[:40]!r}")
        weekdays = [n for n, day in enumerate(_WEEKDAYS) if start_of_week.lower() in (day, day[:3])]
        if not weekdays:
            raise BadPipeline(f"startOfWeek is a day's name, not {start_of_week[:40]!r}")
        later = (weekdays[0] - _FIRST_DAY.weekday()) % 7 if unit == "week" else 0
        return cls(unit, zone_named(zone), _FIRST_DAY + timedelta(later))

    @property
    def deciding_chars(self) -> int | None:
        """How much of an instant's text `number` depends on; None for all of it.

        Outside UTC, that holds from the year `REGULAR_FROM`.
        """
        chars = _CHARS.get(self.unit)
        if chars is None or self.zone == UTC:
            return chars
        return max(chars, HOUR_CHARS) if keeps_to_hours(self.zone) else None

    def number(self, moment: datetime) -> int:
        """Of the period that holds the moment."""
        if self.unit in _FIXED:
            return (moment - self._midnight(self.first_day)) // _FIXED[self.unit]
        day = moment.astimezone(self.zone).date()
        if self.unit in _DAYS:
            return (day - self.first_day).days // _DAYS[self.unit]
        return ((day.year - _FIRST_DAY.year) * 12 + day.month - 1) // _MONTHS[self.unit]

    def start(self, number: int) -> datetime:
        return self.add(self._midnight(self.first_day), number)

    def add(self, moment: datetime, count: int) -> datetime:
        """Days and longer units keep the time on the zone's clocks; a month's day is clamped."""
        if self.unit in _FIXED:
            return moment + count * _FIXED[self.unit]
        local = moment.astimezone(self.zone)
        if self.unit in _DAYS:
            return (local + timedelta(count * _DAYS[self.unit])).astimezone(UTC)
        year, month = divmod(local.year * 12 + local.month - 1 + count * _MONTHS[self.unit], 12)
        if not date.min.year <= year <= date.max.year:
            raise OverflowError
        day = min(local.day, calendar.monthrange(year, month + 1)[1])
        return local.replace(year, month + 1, day).astimezone(UTC)

    def _midnight(self, day: date) -> datetime:
        return datetime.combine(day, time(), self.zone).astimezone(UTC)
