"""Time zones by their IANA names."""

from functools import cache
from zoneinfo import available_timezones

import tzlocal


def zone_name(text: str) -> str | None:
    """The zone that `text` names in any letter case, or None."""
    return _names().get(text.strip().lower())


def machine_zone() -> str:
    return tzlocal.get_localzone_name() or "UTC"


@cache
def _names() -> dict[str, str]:
    # "localtime" would mean another zone on each device.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
