"""Reading and editing trigger records for a person: checked first, and shown with what is next.

Every device can do this for every trigger, since it goes through the store.
"""

import asyncio
import re
import secrets
import time

from msgspec.structs import replace

from anyrt.election import Election
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.spaces.home import Home
from anyrt.spaces.resolve import SpaceResolver
from anyrt.triggers.builtin import is_builtin, is_responder
from anyrt.triggers.model import (
    DEFAULTS,
    NO_TIME_LEFT,
    BadTrigger,
    Event,
    Once,
    When,
    field,
    fields_of,
    parse_trigger,
    parse_when,
    pin_of,
)
from anyrt.triggers.progress import CURSORS, Progress, armed, from_cursor, to_cursor, upcoming
from anyrt.triggers.sources import CHAT, find_dataset, read_events

DEFINITION = (
    *("name", "kind", "spec", "program", "args", "limits"),
    *("owner", "enabled", "maxConsecutiveFailures"),
)
RECENT_RUNS = 20
PAGE = 200

_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._:-]{0,127}")
_SPEC_KEYS = {
    Once: ("at", "tz"),
    Event: ("dataset", "objectId", "spaceId", "filter"),
}
_STAMP_KINDS = {  # any program can write these too
    "lastRunAt": (int, float),
    **dict.fromkeys(("lastStatus", "lastError", "lastRunId"), (str,)),
    **dict.fromkeys(("consecutiveFailures", "missedSlots"), (int,)),
}
_CRON_KEYS = ("cron", "every_s", "tz", "catchUpS")


class UnknownTrigger(AnyrtError):
    pass


class Conflict(AnyrtError):
    """The request is sound, but not with the trigger as it is."""


def describe(record: Object, progress: Progress, now: float) -> Object:
    described = {
        "id": record["id"],
        "name": record.get("name") or record["id"],
        "kind": record.get("kind"),
        "program": record.get("program"),
        **{name: field(record, name) for name in DEFAULTS},
        "lastRunId": record.get("lastRunId"),
        "pinned": pin_of(record) is not None,
        "running": progress.claim and progress.claim.run,
        "nextRunAt": None,
    }
    for name, kinds in _STAMP_KINDS.items():
        if type(described[name]) not in kinds:
            described[name] = DEFAULTS.get(name)
    if progress.missed:
        described["missedSlots"] = progress.missed
    try:
        trigger = parse_trigger(record)
    except BadTrigger as flaw:
        return described | {"lastError": str(flaw)}
    if trigger.enabled and not isinstance(trigger.when, Event):
        if progress.key != trigger.key:
            progress = armed(progress, trigger, record, now)
        described["nextRunAt"] = next(iter(upcoming(trigger.when, progress, now, 1)), None)
    return described


class Catalog:
    def __init__(self, home: Home, election: Election) -> None:
        self._home = home
        self._coordinator = election.coordinator
        self._alive = election.alive
        self._resolver = SpaceResolver(home.client, home.space, home.overlays)

    async def all(self) -> list[Object]:
        """A page at a time, so that a long list holds up no trigger that is due."""
        cursors, now = await self._coordinator.cursors(CURSORS), time.time()
        described: list[Object] = []
        while True:
            after = {"id": {"$gt": described[-1]["id"] if described else ""}}
            page = await self._home.triggers.query(filter=after, sort=["id"], limit=PAGE)
            described += (self._describe(row, cursors.get(row["id"]), now) for row in page)
            if len(page) < PAGE:
                return described
            await asyncio.sleep(0)

    async def record(self, trigger_id: str) -> Object:
        record = await self._home.triggers.get(trigger_id)
        if record is None:
            raise UnknownTrigger(f"no trigger has the id {trigger_id[:200]!r}")
        return record

    async def one(self, trigger_id: str) -> Object:
        record = await self.record(trigger_id)
        cursor = await self._coordinator.cursor(CURSORS + trigger_id)
        return self._describe(record, cursor, time.time())

    async def runs(self, trigger_id: str) -> list[Object]:
        rows = await self._home.runs.query(
            filter={"triggerId": trigger_id}, sort=["-startedAt"], limit=RECENT_RUNS
        )
        return [fields_of(row) for row in rows]

    async def preview(self, kind: Json, spec: Json, count: int) -> list[float]:
        """The next due times of a trigger made now; none for an event. Raises BadTrigger."""
        spec = self._completed(spec)
        when, now = parse_when(kind, spec), time.time()
        await self._check(when, spec)
        fresh = Progress(origin=now, through=now)
        return [] if isinstance(when, Event) else upcoming(when, fresh, now, count)

    async def warning(self, program: str) -> str | None:
        """Why the program could not run now. It may yet be deployed, so this refuses nothing."""
        try:
            await self._resolver.resolve(program.strip(), None)
        except AnyrtError as error:
            return str(error)
        return None

    async def create(self, body: Object) -> Object:
        if stray := sorted(body.keys() - {"id", *DEFINITION}):
            raise BadTrigger(f"a trigger has no field {stray[0][:100]!r}")
        trigger_id = body.get("id") or f"trigger-{secrets.token_hex(4)}"
        if not isinstance(trigger_id, str) or not _ID.fullmatch(trigger_id):
            raise BadTrigger("id must be a letter or digit, then up to 127 more or any of . _ : -")
        fields = await self._checked(trigger_id, DEFAULTS | _definition(body))
        if is_builtin(trigger_id) or await self._home.triggers.get(trigger_id):
            raise Conflict(f"there is a trigger {trigger_id} already")
        await self._write(trigger_id, fields)
        return await self.one(trigger_id)

    async def edit(self, trigger_id: str, body: Object) -> Object:
        """Keys that are not part of a definition are ignored, so what was read can be sent back."""
        record, changes = await self.record(trigger_id), _definition(body)
        if not isinstance(changes.get("enabled", True), bool):
            raise BadTrigger("enabled must be true or false")
        if changes.keys() - {"enabled"}:  # a broken trigger can still be switched off
            checked = await self._checked(trigger_id, record | changes)
            changes = {key: checked[key] for key in changes}
        if "owner" in changes and (changes["owner"] != record.get("owner") or len(body) == 1):
            changes["claimedBy"] = None
        if record.get("spentAt") is not None and "spec" in changes:
            when = parse_trigger(record | changes).when
            if when != Once(record["spentAt"]):
                changes = {"enabled": True, "spentAt": None} | changes
        await self._write(trigger_id, changes)
        if changes.get("enabled") is False:
            await self._disarm(trigger_id)
        return await self.one(trigger_id)

    async def enable(self, trigger_id: str) -> Object:
        """Does nothing to a once that has fired: only a new time arms that."""
        if (await self.record(trigger_id)).get("spentAt") is None:
            await self._write(trigger_id, {"enabled": True, "consecutiveFailures": 0})
        return await self.one(trigger_id)

    async def delete(self, trigger_id: str) -> None:
        await self.record(trigger_id)
        if is_builtin(trigger_id):
            raise Conflict(f"{trigger_id} is built in and could not come back; disable it instead")
        await self._home.triggers.delete(trigger_id)

    def _describe(self, record: Object, cursor: Json, now: float) -> Object:
        progress = from_cursor(cursor)
        if progress.claim and not self._alive(progress.claim.device):
            progress = replace(progress, claim=None)  # it waits for its device, but is not running
        return describe(record, progress, now)

    async def _disarm(self, trigger_id: str) -> None:
        """Make the owner's next claim fail, even if it has not yet seen the edit."""
        name = CURSORS + trigger_id
        while (progress := from_cursor(old := await self._coordinator.cursor(name))).key:
            await self._coordinator.advance(name, old, to_cursor(replace(progress, key=None)))

    async def _checked(self, trigger_id: str, fields: Object) -> Object:
        fields = fields | {"spec": self._completed(field(fields, "spec"))}
        if not isinstance(fields.get("name"), str | None):
            raise BadTrigger("name must be text")
        when = parse_trigger(fields | {"id": trigger_id}).when
        if not is_responder(trigger_id):
            await self._check(when, fields["spec"])
        return fields

    async def _check(self, when: When, spec: Object) -> None:
        """What a record is forgiven, but a person who is there to hear it is told."""
        known = _SPEC_KEYS.get(type(when), _CRON_KEYS)
        if stray := sorted(spec.keys() - set(known)):
            raise BadTrigger(f"spec has no key {stray[0][:100]!r}; it takes {', '.join(known)}")
        if isinstance(when, Event):
            await read_events(await find_dataset(self._home, when), when, "", "")
        elif not upcoming(when, Progress(), time.time(), 1):
            raise BadTrigger(NO_TIME_LEFT)

    def _completed(self, spec: Json) -> Json:
        """The chat and the runs are found without an `objectId`."""
        if not isinstance(spec, dict) or spec.get("objectId") or spec.get("spaceId"):
            return spec
        for key, dataset in (CHAT, self._home.messages), ("agent_runs", self._home.runs):
            if spec.get("dataset") == key:
                return spec | {"objectId": dataset.object_id}
        return spec

    async def _write(self, trigger_id: str, fields: Object) -> None:
        try:
            await self._home.triggers.upsert({trigger_id: fields} if fields else {})
        except WireError as error:
            if error.code != "upsert.record_deleted":
                raise
            raise Conflict(f"{trigger_id} was deleted, and an id is never used again") from None


def _definition(body: Object) -> Object:
    return {key: body[key] for key in DEFINITION if key in body}
