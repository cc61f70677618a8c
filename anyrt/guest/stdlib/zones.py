"""Time zones, and which of them is local.

A zone's rules come through the `time.zone` effect when they are first needed, so the trace holds
them and a replay does not depend on the machine's data.
"""

import base64
import io
import os
import time
import zlib
import zoneinfo
from collections.abc import Iterable
from datetime import timedelta, timezone, tzinfo
from functools import cache, lru_cache
from typing import Any, Self

from anyrt.guest.hostcalls.ipc import EffectError, effect
from anyrt.protocol.values import Object

_UTC_NAMES = ("UTC", "Etc/UTC")

_local: tuple[str | None, int | None] = None, 0  # a zone's name, or else seconds east of UTC
_instances: dict[tuple[type, str], Any] = {}


@cache
def tzif(key: str) -> bytes:
    try:
        return zlib.decompress(base64.b64decode(effect("time.zone", {"name": key})["tzif"]))
    except EffectError as error:
        if error.type != "KeyError":
            raise
        raise zoneinfo.ZoneInfoNotFoundError(error.message) from None


class ZoneInfo(zoneinfo.ZoneInfo):
    """The IANA time zone of this name, such as `ZoneInfo("Europe/Berlin")`."""

    __module__ = "zoneinfo"

    def __new__(cls, key: str) -> Self:
        if (cls, key) not in _instances:
            _instances[cls, key] = cls.no_cache(key)
        found: Self = _instances[cls, key]
        return found

    @classmethod
    def no_cache(cls, key: str) -> Self:
        if not isinstance(key, str):
            raise TypeError(f"a zone's key is text, not {type(key).__name__}")
        return cls.from_file(io.BytesIO(tzif(key)), key=key)

    @classmethod
    def clear_cache(cls, *, only_keys: Iterable[str] | None = None) -> None:
        for key in [key for _, key in _instances] if only_keys is None else only_keys:
            _instances.pop((cls, key), None)

    def __reduce__(self) -> tuple[Any, ...]:
        """For `copy`, which a zone that was read from a file would refuse."""
        return type(self), (self.key,)

    def __hash__(self) -> int:
        return hash(self.key)  # not the address, so that a set of zones replays in order

    def __repr__(self) -> str:
        return f"zoneinfo.ZoneInfo(key={self.key!r})"


def available_timezones() -> set[str]:
    """The names of all zones."""
    return set(effect("time.zones")["names"])


def offset_text(offset_s: int) -> str:
    """Such as `+05:30`."""
    hours, minutes = divmod(abs(offset_s) // 60, 60)
    return f"{'-' if offset_s < 0 else '+'}{hours:02}:{minutes:02}"


def begin(name: str) -> None:
    global _local
    _local = name, None


def follow(reading: Object, *, named: bool) -> None:
    """Switch to the zone in a `time.now` reading. A mock or a resume can change it in mid-run."""
    global _local
    name, offset_s = reading.get("tz"), reading.get("offset_s")
    if not named or (not name and offset_s is not None):
        _local = None, int(offset_s or 0)
        local_rules()
    elif name and name != _local[0]:
        _local = name, offset_s


def local_rules() -> ZoneInfo | None:
    """The local zone; None for a fixed offset, which the C library then applies by itself."""
    return _apply(*_local)


def local_zone() -> tzinfo:
    return local_rules() or timezone(timedelta(seconds=-time.timezone))


@lru_cache(maxsize=1)
def _apply(name: str | None, offset_s: int | None) -> ZoneInfo | None:
    """Make this zone local. The C library cannot open its file, so it gets only its last rule."""
    rules, offset_s = None, 0 if name in _UTC_NAMES else offset_s
    if name and name not in _UTC_NAMES:
        try:
            rules = ZoneInfo(name)
        except zoneinfo.ZoneInfoNotFoundError:
            if offset_s is None:
                raise
    if name and rules:
        os.environ["TZ"] = tzif(name).split(b"\n")[-2].decode()
    elif offset_s:  # POSIX counts westwards
        os.environ["TZ"] = f"<{offset_text(offset_s).replace(':', '')}>{offset_text(-offset_s)}"
    else:
        os.environ["TZ"] = "UTC0"
    time.tzset()
    return rules
