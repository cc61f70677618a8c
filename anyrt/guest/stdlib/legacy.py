"""A trace with no time zone in its header replays, and resumes, by the rules that recorded it.

Local time is then the fixed offset of the latest `time.now`, ISO text with no offset is UTC,
`print` ignores `sep` and `end`, and `process/legacy_rules.py` narrows the language. `help` keeps
its words, since a conversation sends them to the model. A resumed run keeps these rules until it
loads a program that its old records do not hold.
"""

from types import FunctionType, MethodType

active = False

DOCSTRINGS = {
    "Http.get_many": (
        "GET each URL or dict of keywords. A failure is returned in its place, not raised."
    ),
    "Response": (
        "A reply: `.status`, `.headers` (lower-case names), the final `.url`, `.text` or `.blob`."
    ),
    "fmt_ts": "An instant or seconds as local time with its offset; `undated` if it is neither.",
    "instant": (
        "Seconds or ISO text (UTC unless it says) as an instant. An instant is returned as it is."
    ),
    "print": (
        "Show values. One is kept as the object, for `values.get`; several are joined by spaces."
    ),
    "ts_s": "An instant or a number as seconds since the epoch; None for anything else.",
    "tz_offset": "The host's offset from UTC, in seconds.",
}
SIGNATURES = {
    "print": "(*objects, file=None, **options)",
    "span": "(name=None, kind=None)",
    **dict.fromkeys(
        ("TemporaryFile", "NamedTemporaryFile", "SpooledTemporaryFile"),
        "(mode='w+b', mime=None, *, encoding=None, **_)",
    ),
}


def recorded(texts: dict[str, str], target: object) -> str | None:
    """The entry for one of the runtime's functions or classes, or for an instance."""
    if not active:
        return None
    owner = target if isinstance(target, type | FunctionType | MethodType) else type(target)
    if str(getattr(owner, "__module__", "")).startswith("anyrt.guest."):
        return texts.get(getattr(owner, "__qualname__", ""))
    return None
