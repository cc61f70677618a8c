"""The records that the runtime makes itself: the standing jobs and the chat responder."""

import re

from anyrt.agent_space.space import AgentSpace
from anyrt.protocol.values import Object
from anyrt.triggers.ids import free_record_id, later_generations, trigger_id_of
from anyrt.triggers.model import DEFAULTS, pin_of

RESPONDER = "chat-watch"
RESPONDER_RANGE = {"id": {"$gte": RESPONDER, "$lt": f"{RESPONDER}-h"}}  # check with `is_responder`
_RESPONDER_ID = re.compile(rf"{RESPONDER}(-g[0-9]+)?")

# id: name, period in seconds, whether it reads the chat, whether it starts enabled
STANDING = {
    "rollup": ("history rollup", 3600, True, True),
    "extraction": ("memory extraction", 900, True, True),
    "linkgen": ("memory link generation", 3600, False, True),
    "evolution": ("memory evolution", 21600, False, False),
    "decay": ("salience decay", 86400, False, False),
    "reflection": ("reflection", 86400, False, False),
}


def is_responder(trigger_id: str) -> bool:
    return _RESPONDER_ID.fullmatch(trigger_id) is not None


def is_builtin(record_id: str) -> bool:
    return trigger_id_of(record_id) in STANDING or is_responder(record_id)


async def ensure_builtins(agent: AgentSpace, claimant: str, *, take_over: bool) -> None:
    """Create those that are missing; what a user changed stays, except a pin at a takeover."""
    wanted = [{"id": {"$in": list(STANDING)}}, later_generations(*STANDING), RESPONDER_RANGE]
    found = await agent.triggers.query(filter={"$or": wanted}, includeDeleted=True)
    used = {record["id"] for record in found}
    live = [row for row in found if "_deletedAt" not in row and is_builtin(row["id"])]
    absent = [name for name in STANDING if all(trigger_id_of(row["id"]) != name for row in live)]
    missing = {free_record_id(name, used): _standing_job(name, agent) for name in absent}
    if not any(is_responder(record["id"]) for record in live):
        names = (RESPONDER, *(f"{RESPONDER}-g{n}" for n in range(2, len(used) + 2)))
        missing[next(name for name in names if name not in used)] = _responder(agent)
    claim = {"owner": claimant, "claimedBy": claimant}
    writes = {name: DEFAULTS | fields | claim for name, fields in missing.items()}
    if take_over:
        # Pinned to the device that just died, they would leave the chat unanswered.
        writes |= {row["id"]: claim for row in live if pin_of(row) not in (None, claimant)}
    await agent.triggers.upsert(writes)


def _standing_job(name: str, agent: AgentSpace) -> Object:
    label, period_s, reads_chat, enabled = STANDING[name]
    return {
        "name": label,
        "kind": "cron",
        "spec": {"every_s": period_s},
        "program": f"agent:{name}@v1",
        "args": {"space": agent.space} | ({"chatId": agent.chat} if reads_chat else {}),
        "enabled": enabled,
    }


def _responder(agent: AgentSpace) -> Object:
    return {
        "name": "Chat responder",
        "kind": "event",
        "spec": {"dataset": "chat_messages", "objectId": agent.chat},
        "program": "internal:chat-watch",
    }
