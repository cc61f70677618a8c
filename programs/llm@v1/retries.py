"""Whether to try again after a failure, and when. The rules are those of the providers' SDKs."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from .errors import IncompleteReply, LlmError

if TYPE_CHECKING:
    from anyrt.guest.api import effect, now, rand

# Each is the waits before the retries, and the longest wait that a server may ask for, in seconds.
_BEFORE_FALLBACK = ((0.5, 1), 10)
_ATTENDED = ((1, 2, 4, 8, 16), 120)
_UNATTENDED = ((1, 2, 4, 8, 16, 30, 60, 120, 240), 600)
_MOST_WAITED_S = 900  # in all, which is within a run's default time limit
_FEW_RETRIES = 2
_UNATTENDED_ORIGINS = ("trigger", "background", "child")


def wait(error: LlmError, own: list[float] | None, waited: list[float], has_fallback: bool) -> bool:
    """Sleep until the next attempt, and note that in `waited`; False if there is to be none.

    `own` is the tier's `backoff`.
    """
    if not _is_temporary(error) or own == []:
        return False
    unattended = effect("runtime.get", {"key": "run.origin"})["value"] in _UNATTENDED_ORIGINS
    usual, longest = _BEFORE_FALLBACK if has_fallback else _UNATTENDED if unattended else _ATTENDED
    # A broken reply may be billed, and a person should soon hear of a server that is not running.
    few = isinstance(error, IncompleteReply) or (error.status == 0 and not unattended)
    if len(waited) >= (len(own) if own else _FEW_RETRIES if few else len(usual)):
        return False
    asked = _asked_wait(error)
    if asked is None:
        seconds = own[len(waited)] if own else usual[len(waited)] * (1 - rand() / 4)
    elif asked > longest or sum(waited) + asked > _MOST_WAITED_S:
        return False
    else:
        seconds = asked
    waited.append(seconds)
    effect("sleep", {"seconds": seconds, "retry": True})
    return True


def _is_temporary(error: LlmError) -> bool:
    if told := {"true": 1, "false": -1}.get(error.headers.get("x-should-retry", "")):
        return told > 0 and error.kind != "overflow"
    return isinstance(error, IncompleteReply) or error.kind in (
        "unreachable",
        "server",
        "rate_limit",
    )


def _asked_wait(error: LlmError) -> float | None:
    """The seconds that the server asks for: in a header, or, as Gemini does, in the body."""
    after = error.headers.get("retry-after", "")
    delay = re.search(r'"retryDelay":\s*"([\d.]+)s"', error.body)
    hints = (
        (error.headers.get("retry-after-ms", ""), 1000),
        (after, 1),
        (delay[1] if delay else "", 1),
    )
    for text, in_a_second in hints:
        with suppress(ValueError):
            if float(text) >= 0:
                return float(text) / in_a_second
    if after:
        from email.utils import mktime_tz, parsedate_tz

        with suppress(ValueError, OverflowError):
            if (date := parsedate_tz(after)) and (seconds := mktime_tz(date) - now()) > 0:
                return seconds
    return None
