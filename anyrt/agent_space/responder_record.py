"""The record `chat-watch` in `agent_triggers`: the device that owns it answers the chat.

It runs no program. If it is deleted, it is made again as `chat-watch-g2`, and so on.
"""

import re

from anyrt.protocol.values import Object
from anyrt.wire.dataset import Dataset

RESPONDER = "chat-watch"
RESPONDER_RANGE = {"id": {"$gte": RESPONDER, "$lt": f"{RESPONDER}-h"}}  # check with `is_responder`
_RESPONDER_ID = re.compile(rf"{RESPONDER}(-g\d+)?")


def is_responder(record_id: str) -> bool:
    return _RESPONDER_ID.fullmatch(record_id) is not None


async def find_responder(triggers: Dataset) -> Object | None:
    rows = await triggers.query(filter=RESPONDER_RANGE, sort=["id"])
    return next((row for row in rows if is_responder(row["id"])), None)
