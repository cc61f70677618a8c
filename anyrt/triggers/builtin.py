"""The records that the daemon makes itself: the standing triggers, and `chat-watch`."""

import msgspec

from anyrt.agent_space.authorship import is_operators
from anyrt.agent_space.manifest import Standing
from anyrt.agent_space.responder_record import RESPONDER, RESPONDER_RANGE, is_responder
from anyrt.agent_space.space import AgentSpace
from anyrt.election.ownership import pin_of
from anyrt.protocol.values import Json, Object
from anyrt.triggers.ids import free_record_id, later_generations, trigger_id_of
from anyrt.triggers.model import DEFAULTS


def is_builtin(agent: AgentSpace, record_id: str) -> bool:
    return trigger_id_of(record_id) in agent.manifests.triggers or is_responder(record_id)


async def ensure_builtins(
    agent: AgentSpace, claimant: str, *, take_over: bool, timezone: str
) -> None:
    """Make the records agree with the manifests, keeping what users have changed.

    A trigger that is no longer declared is deleted, unless a user changed it.
    """
    places = {"$space": agent.space, "$chat": agent.chat}
    declared = {
        name: definition(name, standing, places, timezone)
        for name, standing in agent.manifests.triggers.items()
        if not is_responder(name)
    }
    claim = {"owner": claimant, "claimedBy": claimant}
    async with agent.manifests.applying("triggers", declared) as before:
        found = await _records(agent, [*declared | before])
        used = {row["id"] for row in found}
        live = {trigger_id_of(row["id"]): row for row in found if "_deletedAt" not in row}
        # A confined run may have taken an id before a manifest declared it.
        taken = [n for n in declared.keys() - before.keys() if not is_operators(live.get(n, {}))]
        if taken:
            await agent.triggers.delete(*(live.pop(name)["id"] for name in taken))
        writes = {}
        for name, fields in declared.items():
            if row := live.get(name):
                writes[row["id"]] = _followed(row, before.get(name, fields), fields)
            else:
                writes[free_record_id(name, used)] = DEFAULTS | fields | claim
        if not any(map(is_responder, live)):
            names = (RESPONDER, *(f"{RESPONDER}-g{n}" for n in range(2, len(used) + 2)))
            free = next(name for name in names if name not in used)
            writes[free] = DEFAULTS | _responder(agent) | claim
        for row in live.values() if take_over else ():
            # Pinned to the device that just died, they would leave the chat unanswered.
            if is_builtin(agent, row["id"]) and pin_of(row) not in (None, claimant):
                writes[row["id"]] = writes.get(row["id"], {}) | claim
        await agent.triggers.upsert({name: fields for name, fields in writes.items() if fields})
        dropped = (before.keys() - declared.keys()) & live.keys()
        if unedited := [live[n]["id"] for n in dropped if before[n].items() <= live[n].items()]:
            await agent.triggers.delete(*unedited)


def definition(name: str, standing: Standing, places: Object, timezone: str) -> Object:
    """The fields of its record. `places` replace the texts that name them in `spec` and `args`."""

    def filled(value: Json) -> Json:
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return places.get(value, value)

    spec = ({"tz": timezone} if "cron" in standing.spec else {}) | filled(standing.spec)
    fields: Object = msgspec.to_builtins(standing)
    return fields | {"name": standing.name or name, "spec": spec, "args": filled(standing.args)}


def _followed(record: Object, old: Object, new: Object) -> Object:
    """What a manifest changed from `old` to `new`, in the fields that no user has changed."""
    edited = {key for key in old if record.get(key) != old[key]}
    if edited & {"kind", "spec"}:  # one makes no sense without the other
        edited |= {"kind", "spec"}
    return {key: new[key] for key in new.keys() - edited if new[key] != old.get(key)}


async def _records(agent: AgentSpace, names: list[str]) -> list[Object]:
    """Deleted ones too. Each filter is a range of the primary key; their `$or` would be a scan."""
    filters = [{"id": {"$in": names}}, later_generations(*names), RESPONDER_RANGE]
    return [
        row for f in filters for row in await agent.triggers.query(filter=f, includeDeleted=True)
    ]


def _responder(agent: AgentSpace) -> Object:
    return {
        "name": "Chat responder",
        "kind": "event",
        "spec": {"dataset": "chat_messages", "objectId": agent.chat},
        "program": "internal:chat-watch",
    }
