"""The store's instants, `{"$date": …}`, to and from seconds and text."""

from datetime import UTC, datetime, timedelta, timezone

from anyrt.guest.clock import offset_text, tz_offset
from anyrt.protocol.values import Object


def _iso_seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"{text!r} is not an ISO date or time, such as 2027-03-02T09:30") from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def ts_s(v: object) -> float | None:
    """An instant or a number as seconds since the epoch; None for anything else."""
    try:
        match v:
            case bool() | {"$date": bool()}:
                return None
            case int() | float():
                return float(v)
            case {"$date": int(millis) | float(millis)}:
                return float(millis / 1000)
            case {"$date": str(text)}:
                return _iso_seconds(text)
    except (ValueError, OverflowError):
        pass
    return None


def instant(x: float | str | Object) -> Object:
    """Seconds or ISO text (UTC unless it says) as an instant. An instant is returned as it is."""
    if isinstance(x, dict) and "$date" in x:
        return x
    if isinstance(x, str):
        return {"$date": round(_iso_seconds(x) * 1000)}
    if isinstance(x, int | float) and not isinstance(x, bool):
        return {"$date": round(x * 1000)}
    raise TypeError(f"instant() takes seconds, ISO text or an instant, not {type(x).__name__}")


def fmt_ts(v: object, fmt: str = "%a %Y-%m-%d %H:%M", offset_s: int | None = None) -> str:
    """An instant or seconds as local time with its offset; `undated` if it is neither."""
    seconds = ts_s(v)
    if seconds is None:
        return "undated"
    offset_s = int(tz_offset() if offset_s is None else offset_s)
    zone = timezone(timedelta(seconds=offset_s))
    try:
        moment = datetime.fromtimestamp(seconds, zone)
    except (ValueError, OverflowError, OSError):
        return "undated"
    return f"{moment.strftime(fmt)} {offset_text(offset_s)}"
