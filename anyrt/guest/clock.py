"""Time as a program sees it: read through the `time.now` effect, or frozen at the run's start.

Local time is the host's UTC offset in the latest `time.now`, as a fixed offset.
"""

import os
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, tzinfo
from typing import Any

from anyrt.guest.link import effect
from anyrt.guest.patching import named, override

_started_at = 0.0
_offset_s: int | None = None


def begin(started_at: float) -> None:
    global _started_at
    _started_at = started_at


def offset_text(offset_s: int) -> str:
    """Such as `+05:30`."""
    hours, minutes = divmod(abs(offset_s) // 60, 60)
    return f"{'-' if offset_s < 0 else '+'}{hours:02}:{minutes:02}"


def _read() -> tuple[float, int]:
    global _offset_s
    reading = effect("time.now")
    offset_s = int(reading.get("offset_s") or 0)
    if offset_s != _offset_s:
        _offset_s = offset_s
        name = f"<{offset_text(offset_s).replace(':', '')}>" if offset_s else "UTC"
        os.environ["TZ"] = name + offset_text(-offset_s)  # POSIX counts westwards
        time.tzset()
    return float(reading["epoch"]), offset_s


def now() -> float:
    """Seconds since the epoch."""
    return _read()[0]


def tz_offset() -> int:
    """The host's offset from UTC, in seconds."""
    return _read()[1]


def _learn_zone() -> None:
    if _offset_s is None:
        _read()


def _sleep(seconds: float, /) -> None:
    if seconds < 0:
        raise ValueError("sleep length must be non-negative")
    effect("sleep", {"seconds": seconds})


def _zone_constant(name: str) -> Any:
    if name not in ("timezone", "altzone", "daylight", "tzname"):
        raise AttributeError(f"module 'time' has no attribute '{name}'")
    _learn_zone()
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


def _freeze_time_module() -> None:
    gmtime, localtime, mktime = time.gmtime, time.localtime, time.mktime
    asctime, strftime = time.asctime, time.strftime

    def local(seconds: float | None = None, /) -> time.struct_time:
        _learn_zone()
        return localtime(_started_at if seconds is None else seconds)

    def from_local(moment: time.struct_time, /) -> float:
        _learn_zone()
        return mktime(moment)

    frozen = dict(
        _clocks(lambda: _started_at, "time", "monotonic", "perf_counter", "clock_gettime"),
        **_clocks(lambda: 0.0, "process_time", "thread_time"),
        gmtime=lambda seconds=None: gmtime(_started_at if seconds is None else seconds),
        localtime=local,
        mktime=from_local,
        ctime=lambda seconds=None: asctime(local(seconds)),
        asctime=lambda moment=None: asctime(moment or local()),
        strftime=lambda pattern, moment=None: strftime(pattern, moment or local()),
    )
    vars(time).update(named(frozen))


def _record_datetime() -> None:
    real, real_date = dict(vars(datetime)), dict(vars(date))

    def date_from(cls: type[date], timestamp: float, /) -> Any:
        _learn_zone()
        return real_date["fromtimestamp"](cls, timestamp)

    def fromtimestamp(cls: type[datetime], timestamp: float, tz: tzinfo | None = None) -> Any:
        if tz is None:
            _learn_zone()
        return real["fromtimestamp"](cls, timestamp, tz)

    def timestamp(self: datetime) -> Any:
        if self.tzinfo is None:
            _learn_zone()
        return real["timestamp"](self)

    def astimezone(self: datetime, tz: tzinfo | None = None) -> Any:
        if tz is None or self.tzinfo is None:
            _learn_zone()
        return real["astimezone"](self, tz)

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
        timestamp=timestamp,
        astimezone=astimezone,
    )


def install() -> None:
    _freeze_time_module()
    _record_datetime()
