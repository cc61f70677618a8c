"""The store's instants, `{"$date": …}`, to and from seconds and text."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from anyrt.guest.stdlib import clock, legacy, zones
from anyrt.protocol.values import Object


def _seconds(moment: str | date) -> float:
    """A time with no offset is local, and a date stands for its first moment."""
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment.strip().upper())
        except ValueError:
            message = f"{moment!r} is not an ISO date or time, such as 2027-03-02T09:30"
            raise ValueError(message) from None
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    if moment.utcoffset() is None:
        moment = moment.replace(tzinfo=UTC if legacy.active else zones.local_zone())
    return moment.timestamp()


def ts_s(v: object) -> float | None:
    """An instant, a number, a datetime or a date as seconds since the epoch; else None."""
    try:
        match v:
            case bool() | {"$date": bool()}:
                return None
            case int() | float():
                return float(v)
            case {"$date": int(millis) | float(millis)}:
                return float(millis / 1000)
            case {"$date": str(text)}:
                return _seconds(text)
            case date() if not legacy.active:
                return _seconds(v)
    except (ValueError, OverflowError):
        pass
    return None


def instant(x: float | str | date | Object) -> Object:
    """Seconds, ISO text, a datetime or a date as an instant. With no offset it is local time."""
    if isinstance(x, dict) and "$date" in x:
        return x
    if isinstance(x, str) or (isinstance(x, date) and not legacy.active):
        return {"$date": round(_seconds(x) * 1000)}
    if isinstance(x, int | float) and not isinstance(x, bool):
        return {"$date": round(x * 1000)}
    raise TypeError(f"instant() takes seconds, ISO text or an instant, not {type(x).__name__}")


def _shown_in(offset_s: int | None) -> tzinfo:
    if offset_s is None and not legacy.active:
        clock.local_rules()
        return zones.local_zone()
    return timezone(timedelta(seconds=int(clock.tz_offset() if offset_s is None else offset_s)))


def fmt_ts(v: object, fmt: str = "%a %Y-%m-%d %H:%M", offset_s: int | None = None) -> str:
    """What `instant` takes, as local time with its offset; `undated` for anything else."""
    if isinstance(v, str) and not legacy.active:
        with suppress(ValueError):
            v = _seconds(v)
    seconds = ts_s(v)
    if seconds is None:
        return "undated"
    zone = _shown_in(offset_s)
    try:
        moment = datetime.fromtimestamp(seconds, zone)
    except (ValueError, OverflowError, OSError):
        return "undated"
    offset = moment.utcoffset() or timedelta()
    return f"{moment.strftime(fmt)} {zones.offset_text(int(offset.total_seconds()))}"
