"""Time zones by their IANA names. A known name costs no import of `zoneinfo`, which is slow."""

import difflib
import os
import re
import time
from datetime import datetime, timedelta, tzinfo
from functools import cache
from math import inf
from pathlib import Path

import tzdata

_TZDATA = Path(tzdata.__file__).parent
_SYSTEM_FILE = "/etc/localtime"
_POSIX_RULE = re.compile(r"(<[^>]+>|[A-Za-z]{3,})[+-]?\d")
_PLACELESS = ("UTC", "WET", "CET", "EET", "EST5EDT", "CST6CDT", "MST7MDT", "PST8PDT")
_HOUR_S, _YEAR_S = 3600, 366 * 86400


def zone_name(text: str) -> str | None:
    """The zone that `text` names in any letter case, or None."""
    key = text.strip().lower()
    return _packaged_names().get(key) or _all_names().get(key)


def zone_names() -> list[str]:
    return sorted(_all_names().values())


def no_such_zone(text: str) -> str:
    """An error message with the nearest name, which may be that of a city alone."""
    names = {key.rpartition("/")[2]: name for key, name in _all_names().items()} | _all_names()
    # Etc/GMT+2 is two hours west, which whoever writes UTC+2 seldom means.
    cities = [key for key in names if not any(map(str.isdigit, key))]
    near = difflib.get_close_matches(text[:100].strip().lower(), cities, 1, 0.7)
    advice = f"did you mean {names[near[0]]}?" if near else "use a name such as Europe/Berlin"
    return f"no time zone {text[:100]!r}; {advice}"


def zone_file(name: str) -> bytes:
    """The TZif data that `ZoneInfo(name)` reads, for a name that `zone_name` gave."""
    from zoneinfo import TZPATH

    paths = (Path(folder, name) for folder in (*TZPATH, f"{_TZDATA}/zoneinfo"))
    return next(path for path in paths if path.is_file()).read_bytes()


def machine_zone() -> str:
    """The zone that `date` uses here. Raises `ValueError` sooner than guess."""
    given = os.environ.get("TZ", _SYSTEM_FILE).removeprefix(":")
    file = Path(given)
    if not given or (given == _SYSTEM_FILE and not file.exists()):
        return "UTC"
    target = str(file.readlink()) if file.is_absolute() and file.is_symlink() else given
    if name := zone_name(target.rpartition("zoneinfo/")[2]):
        return name
    if not (file.is_file() if file.is_absolute() else _POSIX_RULE.match(given)):
        raise ValueError(f"the TZ variable names {no_such_zone(given)} (or set agent.timezone)")
    if name := _zone_like_local_time():
        return name
    raise ValueError(f"no named time zone keeps the time of {given}; set agent.timezone")


def _zone_like_local_time() -> str | None:
    """For a rule such as `JST-9`, or a copied file: of the zones that agree with the C library
    for the year to come, the one that has agreed for longest."""
    from zoneinfo import ZoneInfo

    def agrees(zone: tzinfo, at: int) -> bool:
        offset = timedelta(seconds=time.localtime(at).tm_gmtoff)
        return datetime.fromtimestamp(at, zone).utcoffset() == offset

    table = (_TZDATA / "zoneinfo" / "zone1970.tab").read_text(encoding="utf-8")
    cities = [line.split("\t")[2] for line in table.splitlines() if not line.startswith("#")]
    fixed = [f"Etc/GMT{hours:+}" for hours in range(-14, 13) if hours]
    now = int(time.time())
    past = range(now, now - 120 * _YEAR_S, -_YEAR_S // 12)
    zones = [zone for zone in map(ZoneInfo, [*_PLACELESS, *fixed, *cities]) if agrees(zone, now)]
    for zone in sorted(
        zones, key=lambda zone: next((at for at in past if not agrees(zone, at)), -inf)
    ):
        if all(agrees(zone, at) for at in range(now, now + _YEAR_S, _HOUR_S)):
            return zone.key
    return None


@cache
def _packaged_names() -> dict[str, str]:
    return {name.lower(): name for name in (_TZDATA / "zones").read_text().split()}


@cache
def _all_names() -> dict[str, str]:
    """With those of the system, whose data may be newer."""
    from zoneinfo import available_timezones

    # "localtime" would mean another zone on each device.
    return {name.lower(): name for name in sorted(available_timezones() - {"localtime"})}
