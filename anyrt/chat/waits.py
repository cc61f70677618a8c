"""What the chat does about a conversation that is parked. No I/O.

A short wait, such as the pause before a model call is tried again, is part of the work: the typing
indicator stays, and new messages are kept for the conversation. After a long one has begun, a
notice ends the indicator, and the next message sets the conversation aside and gets its own run.
"""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from anyrt.agent_space.notices import code
from anyrt.protocol.values import Object
from anyrt.run_queue import Entry

MESSAGE_PATIENCE_S = 10  # how long a new message is kept for a parked conversation
RETRY_PATIENCE_S = 150  # and for one that is to ask its model again, as another run would have to
TYPING_PATIENCE_S = 70  # a model's provider may ask for a pause of a minute
MAX_ASIDE = 100
TOO_MANY = f"{MAX_ASIDE} conversations are waiting already, so I am stopping this one."
_TITLE_CHARS = 80
_YEAR_9999 = 253_370_000_000


def seconds_left(waits_for: Object, now: float) -> float:
    """As far as can be known. Child runs are at work, and may end at any moment."""
    if waits_for["kind"] == "sleep":
        return float(max(0, waits_for["until"] - now))
    return math.inf if waits_for["kind"] in ("signal", "question") else 0


def message_patience_s(entry: Entry) -> float:
    return RETRY_PATIENCE_S if (entry.waits_for or {}).get("retry") else MESSAGE_PATIENCE_S


def is_asking(entry: Entry) -> bool:
    """Then its question is in the chat, and says all."""
    return entry.waits_for is not None and entry.waits_for["kind"] == "question"


def waiting_notice(entry: Entry, zone: str) -> str:
    """The next conversation reads it too, so it names the request and the run."""
    match entry.waits_for:
        case {"kind": "sleep", "until": until, **rest}:
            moment = datetime.fromtimestamp(min(until, _YEAR_9999), ZoneInfo(zone))
            what = f"until {moment:%a %Y-%m-%d %H:%M:%S}"
            if rest.get("retry"):
                what += " because the model's provider is busy or down"
        case {"kind": "signal", "name": name}:
            what = f"for the signal {code(name)}"
        case _:
            what = "for other runs to end"
    request = code((entry.title or "")[:_TITLE_CHARS])
    return (
        f"I am waiting {what}, and will then go on with {request}. You can write to me meanwhile. "
        f"To cancel it: {code('anyrt stop ' + entry.id)}"
    )
