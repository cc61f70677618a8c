"""Time as a program sees it: read through the `time.now` effect, or frozen at the run's start.

The C library cannot open a zone's file here, so what it would convert is converted with `zones`.
"""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Any

from anyrt.guest.hostcalls.ipc import effect
from anyrt.guest.stdlib import legacy, zones
from anyrt.guest.stdlib.patching import named, override
from anyrt.protocol.values import Object

_ZONE_DIRECTIVE = re.compile(r"%[-_^#]?[Zzs]")

_started_at = 0.0
_was_read = False


def begin(started_at: float, zone: str) -> None:
    global _started_at
    _started_at = started_at
    zones.begin(zone)


def _read() -> Object:
    global _was_read
    reading: Object = effect("time.now")
    _was_read = True
    zones.follow(reading, named=not legacy.active)
    return reading


def now() -> float:
    """Seconds since the epoch."""
    return float(_read()["epoch"])


def tz_offset() -> int:
    """The user's offset from UTC at this moment, in seconds."""
    reading = _read()
    offset_s = reading.get("offset_s")
    return int(time.localtime(reading["epoch"]).tm_gmtoff if offset_s is None else offset_s)


def local_rules() -> tzinfo | None:
    """As `zones.local_rules`, after reading the clock once: a mock may give another zone."""
    if not _was_read:
        _read()
    return zones.local_rules()


@contextmanager
def before_any_run() -> Iterator[None]:
    """Let a library look at the local time while a template loads it, with no host to ask."""
    global _was_read
    _was_read = True
    yield
    _was_read = False


def _sleep(seconds: float, /) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    effect("sleep", {"seconds": seconds})


def _zone_constant(name: str) -> Any:
    if name not in ("timezone", "altzone", "daylight", "tzname"):
        raise AttributeError(f"module 'time' has no attribute '{name}'")
    local_rules()
    return getattr(time, name)


def _clocks(read: Callable[[], float], *names: str) -> dict[str, object]:
    return {
        **dict.fromkeys(names, lambda *_: read()),
        **{f"{name}_ns": lambda *_: round(read() * 1e6) * 1000 for name in names},
    }


# What a program's own `time` module has in place of the frozen clocks that libraries see.
RECORDED = {
    **_clocks(now, "time", "monotonic", "perf_counter"),
    "sleep": _sleep,
    "__getattr__": _zone_constant,
}


def _load_zone_names(pattern: object) -> None:
    """`strptime` knows the names of the local zone, such as CEST, once it is loaded."""
    if isinstance(pattern, str) and "%Z" in pattern:
        zones.local_rules()


def _broken_down(seconds: float, zone: tzinfo) -> time.struct_time:
    moment = datetime.fromtimestamp(math.floor(seconds), zone)
    offset_s = int((moment.utcoffset() or timedelta()).total_seconds())
    return time.struct_time((*moment.timetuple(), moment.tzname(), offset_s))


def _assembled(fields: time.struct_time, zone: tzinfo) -> float:
    """As `mktime`: a field may overflow into the next, and `tm_isdst` picks the offset."""
    year, month, day, hours, minutes, seconds, _, _, is_dst = fields
    years, month = divmod(month - 1, 12)
    moment = datetime(year + years, month + 1, 1, tzinfo=zone)
    moment += timedelta(day - 1, hours=hours, minutes=minutes, seconds=seconds)
    if is_dst >= 0 and bool(moment.dst()) != bool(is_dst):
        for weeks in sorted(range(-52, 53), key=abs):
            near = (moment + timedelta(weeks=weeks)).replace(fold=1)
            if bool(near.dst()) == bool(is_dst):
                return moment.replace(tzinfo=timezone(near.utcoffset() or timedelta())).timestamp()
    return moment.timestamp()


def _freeze_time_module() -> None:
    gmtime, localtime, mktime = time.gmtime, time.localtime, time.mktime
    asctime, strftime, strptime = time.asctime, time.strftime, time.strptime

    def local(seconds: float | None = None, /) -> time.struct_time:
        seconds, zone = _started_at if seconds is None else seconds, local_rules()
        return _broken_down(seconds, zone) if zone else localtime(seconds)

    def from_local(moment: time.struct_time, /) -> float:
        zone = local_rules()
        return _assembled(moment, zone) if zone else mktime(moment)

    def formatted(pattern: str, moment: time.struct_time | None = None, /) -> str:
        if _ZONE_DIRECTIVE.search(pattern):
            zones.local_rules()
        return strftime(pattern, moment or local())

    def parsed(text: str, pattern: str = "%a %b %d %H:%M:%S %Y", /) -> time.struct_time:
        _load_zone_names(pattern)
        return strptime(text, pattern)

    frozen = dict(
        _clocks(lambda: _started_at, "time", "monotonic", "perf_counter", "clock_gettime"),
        **_clocks(lambda: 0.0, "process_time", "thread_time"),
        gmtime=lambda seconds=None: gmtime(_started_at if seconds is None else seconds),
        localtime=local,
        mktime=from_local,
        ctime=lambda seconds=None: asctime(local(seconds)),
        asctime=lambda moment=None: asctime(moment or local()),
        strftime=formatted,
        strptime=parsed,
    )
    vars(time).update(named(frozen))


def _record_datetime() -> None:
    real, real_date = dict(vars(datetime)), dict(vars(date))

    def date_from(cls: type[date], timestamp: float, /) -> Any:
        if local_rules():
            return cls(*time.localtime(timestamp)[:3])
        return real_date["fromtimestamp"](cls, timestamp)

    def fromtimestamp(cls: type[datetime], timestamp: float, tz: tzinfo | None = None) -> Any:
        if tz is None and (zone := local_rules()):
            return real["fromtimestamp"](cls, timestamp, zone).replace(tzinfo=None)
        return real["fromtimestamp"](cls, timestamp, tz)

    def timestamp(self: datetime) -> Any:
        if self.tzinfo is None and (zone := local_rules()):
            self = self.replace(tzinfo=zone)
        return real["timestamp"](self)

    def astimezone(self: datetime, tz: tzinfo | None = None) -> Any:
        if (tz is None or self.tzinfo is None) and (zone := local_rules()):
            self = real["astimezone"](self if self.tzinfo else self.replace(tzinfo=zone), UTC)
            if tz is None:
                there = real["astimezone"](self, zone)
                tz = timezone(there.utcoffset(), there.tzname())
        return real["astimezone"](self, tz)

    def strptime(cls: type[datetime], text: str, pattern: str, /) -> Any:
        _load_zone_names(pattern)
        return real["strptime"](cls, text, pattern)

    override(
        date,
        today=classmethod(lambda cls: cls.fromtimestamp(now())),
        fromtimestamp=classmethod(date_from),
    )
    override(
        datetime,
        now=classmethod(lambda cls, tz=None: cls.fromtimestamp(now(), tz)),
        utcnow=classmethod(lambda cls: cls.now(UTC).replace(tzinfo=None)),
        fromtimestamp=classmethod(fromtimestamp),
        strptime=classmethod(strptime),
        timestamp=timestamp,
        astimezone=astimezone,
    )


def install() -> None:
    _freeze_time_module()
    _record_datetime()
