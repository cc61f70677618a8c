"""List and edit triggers for the control API. Edits are checked before they are stored.

Every device can do this for every trigger, since it goes through the store.
"""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from anyrt.agent_space.manifest import Standing
from anyrt.agent_space.responder_record import is_responder
from anyrt.client.replies import Deleted, DueTimes, FailedEvent
from anyrt.client.requests import Chosen, Preview, TriggerEdit
from anyrt.deploy.resolve import SpaceResolver
from anyrt.durable import Claim, Cursor, Device
from anyrt.election.ownership import pin_of
from anyrt.feeds.feed import Feed
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.keys import unknown_key
from anyrt.protocol.values import Json, Object
from anyrt.run_queue import entries
from anyrt.triggers.builtin import definition, is_builtin
from anyrt.triggers.endings import failures_cursor
from anyrt.triggers.ids import free_record_id, later_generations, trigger_id_of
from anyrt.triggers.model import (
    DEFAULTS,
    NO_TIME_LEFT,
    BadTrigger,
    Conflict,
    Event,
    Once,
    Repeat,
    When,
    field,
    fields_of,
    parse_trigger,
    parse_when,
    wall_time_of,
)
from anyrt.triggers.progress import CURSORS, Progress, armed, first_slots, next_slot, retry_at
from anyrt.triggers.sources import CHAT, find_dataset, read_events
from anyrt.triggers.switches import mark_start, note_switch
from anyrt.wire.dataset import Dataset

DEFINITION = tuple(TriggerEdit.__annotations__)  # the fields that a person sets
_RESPONDER_FIELDS = ("name", "owner", "enabled")  # it runs no program, so no other has a meaning
RECENT_RUNS = 20
PAGE = 200

_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._:-]{0,127}")
_PAST = "that time has passed, so it would fire at once"
_RUN_STATUS = {"queued": "queued", "waiting": "waiting"}
_STATUS_TYPES = {  # the daemon writes these fields, but any program can too
    **dict.fromkeys(("lastRunAt", "spentAt"), (int, float)),
    **dict.fromkeys(("lastStatus", "lastError", "lastRunId"), (str,)),
    **dict.fromkeys(("consecutiveFailures", "missedSlots"), (int,)),
}

Described = tuple[Object, Claim | None]  # a trigger's fields, and the claim that may have a run


class UnknownTrigger(AnyrtError):
    pass


def describe(record: Object, progress: Progress, now: float, failed_events: int = 0) -> Object:
    trigger_id, claim = trigger_id_of(record["id"]), progress.claim
    described = {
        "id": trigger_id,
        "name": record.get("name") or trigger_id,
        "kind": record.get("kind"),
        "program": record.get("program"),
        **{name: field(record, name) for name in DEFAULTS},
        "lastRunId": record.get("lastRunId"),
        "spentAt": record.get("spentAt"),
        "pinned": pin_of(record) is not None,
        "running": None,
        "runStatus": None,
        "attempt": None,
        "nextRunAt": None,
        "failedEvents": failed_events,
    }
    if is_responder(record["id"]):
        described["answeredThrough"] = None
    for name, types in _STATUS_TYPES.items():
        if type(described[name]) not in types:
            described[name] = DEFAULTS.get(name)
    if progress.missed:
        described["missedSlots"] = progress.missed
    try:
        trigger = parse_trigger(record)
    except BadTrigger as flaw:
        return described | {"lastError": str(flaw)}
    if claim and claim.tries > 1:
        described["attempt"] = claim.tries
    if claim and (due := retry_at(claim, trigger, now)):
        described["nextRunAt"] = due
    elif trigger.enabled and claim and claim.waiting:
        described |= {"lastError": f"waiting to start: {claim.waiting}", "nextRunAt": claim.slot}
    elif trigger.enabled and isinstance(trigger.when, Repeat | Once):
        if progress.key != trigger.key:
            progress = armed(progress, trigger, record, now)
        described["nextRunAt"] = next_slot(trigger.when, progress, now)
    return described


async def every_record(triggers: Dataset) -> AsyncIterator[Object]:
    """A page at a time, so that a long list holds up no trigger that is due."""
    last = ""
    while True:
        page = await triggers.query(filter={"id": {"$gt": last}}, sort=["id"], limit=PAGE)
        for row in page:
            yield row
        if len(page) < PAGE:
            return
        last = page[-1]["id"]
        await asyncio.sleep(0)


async def find_record(triggers: Dataset, trigger_id: str) -> Object:
    record = await triggers.get(trigger_id)
    if record is None and _ID.fullmatch(trigger_id):
        record = next(iter(await triggers.query(filter=later_generations(trigger_id))), None)
    if record is None:
        raise UnknownTrigger(f"no trigger has the id {trigger_id[:200]!r}")
    return record


class Catalog:
    """`conversation` gives what the chat's own cursor holds for the responder."""

    def __init__(self, device: Device, conversation: Callable[[], Awaitable[Described]]) -> None:
        self._device = device
        self._agent = agent = device.agent
        self._coordinator = device.coordinator
        self._conversation = conversation
        self._resolver = SpaceResolver(agent.client, agent.space, agent.overlays)

    async def all(self) -> list[Object]:
        cursors, now = await self._coordinator.read_all(CURSORS), time.time()
        rows = every_record(self._agent.triggers)
        found = [await self._describe(row, cursors.get(row["id"]), now) async for row in rows]
        return sorted(await self._with_runs(found), key=lambda trigger: trigger["id"])

    async def record(self, trigger_id: str) -> Object:
        return await find_record(self._agent.triggers, trigger_id)

    async def one(self, trigger_id: str) -> Object:
        record = await self.record(trigger_id)
        cursor = await self._coordinator.read(CURSORS + record["id"])
        return (await self._with_runs([await self._describe(record, cursor, time.time())]))[0]

    async def runs(self, trigger_id: str) -> list[Object]:
        rows = await self._agent.runs.query(
            filter={"triggerId": trigger_id}, sort=["-startedAt"], limit=RECENT_RUNS
        )
        return [fields_of(row) for row in rows]

    async def preview(self, body: Preview) -> DueTimes:
        """The next due times of a trigger made now; none for an event."""
        spec = self._completed(body.kind, body.spec, {})
        when = parse_when(body.kind, spec)
        await self._check(when, spec)
        due = first_slots(when, time.time(), body.count)
        try:
            if body.program:
                await self._resolver.resolve(body.program.strip(), None)
        except AnyrtError as error:  # it may yet be deployed
            return DueTimes(next=due, warning=str(error))
        is_past = isinstance(when, Once) and when.at < time.time()
        return DueTimes(next=due, warning=_PAST if is_past else None)

    async def create(self, body: Mapping[str, Json]) -> Object:
        _refuse_unknown_keys(body, ("id", *DEFINITION))
        trigger_id = f"trigger-{secrets.token_hex(4)}" if body.get("id") is None else body["id"]
        _check_id(trigger_id)
        fields = await self._checked({"id": trigger_id}, DEFAULTS | _definition(body))
        triggers = self._agent.triggers
        earlier = await triggers.query(filter={"id": trigger_id}, includeDeleted=True)
        earlier += await triggers.query(filter=later_generations(trigger_id), includeDeleted=True)
        if is_builtin(self._agent, trigger_id) or any("_deletedAt" not in row for row in earlier):
            raise Conflict(f"there is a trigger {trigger_id} already")
        record_id = free_record_id(trigger_id, {row["id"] for row in earlier})
        when = parse_when(fields["kind"], fields["spec"])
        if isinstance(when, Event) and fields["enabled"] is not False:
            await mark_start(self._device, record_id, when)
        await triggers.upsert({record_id: fields})
        return await self.one(trigger_id)

    async def edit(self, trigger_id: str, body: Mapping[str, Json]) -> Object:
        """A trigger that was read, with its `id`, can be sent back whole."""
        record, changes = await self.record(trigger_id), _definition(body)
        _refuse_unusable(body, self._shown(record, Progress(), time.time()))
        if not isinstance(changes.get("enabled", True), bool):
            raise BadTrigger("enabled must be true or false")
        if changes.keys() - {"enabled"}:  # a broken trigger can still be switched off
            changes = await self._checked(record, changes)
        if "owner" in changes and (changes["owner"] != record.get("owner") or len(body) == 1):
            changes["claimedBy"] = None
        if (spent_at := record.get("spentAt")) is not None:
            if "spec" in changes and parse_trigger(record | changes).when != Once(spent_at):
                changes = {"enabled": True, "spentAt": None} | changes
            elif changes.get("enabled"):
                raise _has_fired(trigger_id)
        await self._write(record, changes)
        return await self.one(trigger_id)

    async def enable(self, trigger_id: str) -> Object:
        record = await self.record(trigger_id)
        if record.get("spentAt") is not None:
            raise _has_fired(trigger_id)
        await self._write(record, {"enabled": True, "consecutiveFailures": 0})
        return await self.one(trigger_id)

    async def disable(self, trigger_id: str) -> Object:
        return await self.edit(trigger_id, {"enabled": False})

    async def delete(self, trigger_id: str) -> Deleted:
        record = await self.record(trigger_id)
        if is_builtin(self._agent, record["id"]):
            raise Conflict(f"{trigger_id} is built in, or a manifest declares it; disable it")
        await self._agent.triggers.delete(record["id"])
        return Deleted(id=trigger_id, deleted=True)

    async def failed(self, trigger_id: str) -> list[FailedEvent]:
        return await self._failures(await self.record(trigger_id)).load()

    async def retry(self, trigger_id: str, body: Chosen) -> list[FailedEvent]:
        """Queue these failed events, or all. They run before any others that wait."""

        def queued(failures: list[FailedEvent]) -> list[FailedEvent]:
            chosen = _chosen(failures, body)
            return [replace(f, queued=True) if f.record_id in chosen else f for f in failures]

        record = await self.record(trigger_id)
        if await self._failures(record).load():
            trigger = parse_trigger(record)
            if not isinstance(trigger.when, Event):
                raise Conflict(f"{trigger_id} is not an event trigger any more; dismiss its events")
            if not trigger.enabled:
                raise Conflict(f"{trigger_id} is switched off; enable it first")
        failures = await self._failures(record).update(queued)
        await self._write(record, {"retriedAt": time.time()})  # which its owner hears of
        return failures

    async def dismiss(self, trigger_id: str, body: Chosen) -> list[FailedEvent]:
        def without(failures: list[FailedEvent]) -> list[FailedEvent]:
            chosen = _chosen(failures, body)
            return [each for each in failures if each.record_id not in chosen]

        return await self._failures(await self.record(trigger_id)).update(without)

    def _failures(self, record: Object) -> Cursor[list[FailedEvent]]:
        return failures_cursor(self._coordinator, record["id"])

    async def _describe(self, record: Object, cursor: str | None, now: float) -> Described:
        progress = msgspec.json.decode(cursor or "{}", type=Progress)
        if is_responder(record["id"]):
            fields, claim = await self._conversation()
            return self._shown(record, progress, now) | fields, claim
        failures = await self._failures(record).load() if progress.source else ()
        return self._shown(record, progress, now, len(failures)), progress.claim

    async def _with_runs(self, found: list[Described]) -> list[Object]:
        device = self._device
        claims = {c.run: (fields, c) for fields, c in found if c and not c.waiting}
        queued = await device.scheduler.queue.read(entries.find_all, list(claims))
        statuses = {e.id: _RUN_STATUS.get(e.state, "running") for e in queued if e.state != "ended"}
        problem = None if device.runner.is_fit else await device.runner.write_problem()
        for run_id, (fields, claim) in claims.items():
            if problem and statuses.get(run_id) in _RUN_STATUS:
                fields["lastError"] = f"waiting to start: {problem}"
            # Any other claim waits for a device to take it up, but nothing is running.
            if run_id in statuses or device.election.alive(claim.device):
                fields |= {"running": run_id, "runStatus": statuses.get(run_id, "running")}
        return [fields for fields, _ in found]

    def _shown(self, record: Object, progress: Progress, now: float, failed: int = 0) -> Object:
        built_in = is_builtin(self._agent, record["id"])
        return describe(record, progress, now, failed) | {"builtIn": built_in}

    async def _checked(self, record: Object, changes: Object) -> Object:
        """`changes` as they are to be written on `record`."""
        kind, stored = (record | changes).get("kind"), record.get("spec")
        retimed = kind != record.get("kind") or changes.get("spec", stored) != stored
        if retimed:
            spec = field(record | changes, "spec")
            spec = self._completed(kind, spec, stored if isinstance(stored, dict) else {})
            changes = changes | {"spec": spec}
        if not isinstance(changes.get("name"), str | None):
            raise BadTrigger("name must be text")
        trigger = parse_trigger(record | changes)
        _check_args(trigger.when, changes.get("args"))
        if retimed:
            await self._check(trigger.when, changes["spec"])
        return changes

    async def _check(self, when: When, spec: Object) -> None:
        _check_spec(when, spec)
        if isinstance(when, Event):
            await read_events(Feed(await find_dataset(self._agent, when)), when, "", "")

    def _completed(self, kind: Json, spec: Json, stored: Object) -> Json:
        """With what a person may leave out. `stored` is the spec that this one replaces."""
        if not isinstance(spec, dict):
            raise BadTrigger("spec must be an object")
        if not (spec.get("objectId") or spec.get("spaceId")):
            for key, dataset in (CHAT, self._agent.messages), ("agent_runs", self._agent.runs):
                if spec.get("dataset") == key:
                    spec = spec | {"objectId": dataset.object_id}
        parse_when(kind, spec)  # only a valid spec has a wall time
        if spec.get("tz") or not wall_time_of(spec):
            return spec
        # A stored time with no zone is in UTC, and stays there until it is changed.
        same_time = all(spec.get(key) == stored.get(key) for key in ("cron", "at"))
        return spec | {"tz": stored.get("tz") or ("UTC" if same_time else self._device.timezone)}

    async def _write(self, record: Object, fields: Object) -> None:
        triggers = self._agent.triggers
        await triggers.upsert({record["id"]: fields} if fields else {})
        was_on = field(record, "enabled")
        # At once, so that the owner's next claim fails even if it has not yet seen the edit.
        if fields.get("enabled", was_on) != was_on and (now := await triggers.get(record["id"])):
            await note_switch(self._device, now)


def check_standing(name: str, standing: Standing) -> None:
    """Judge a manifest's trigger as a new one is judged, as far as that needs no store."""
    _check_id(name)
    if is_responder(name):
        raise BadTrigger("this id is the chat's")
    when = parse_trigger({"id": name, **definition(name, standing, {}, "UTC")}).when
    _check_spec(when, standing.spec)
    _check_args(when, standing.args)


def _check_id(trigger_id: Json) -> None:
    if not isinstance(trigger_id, str) or not _ID.fullmatch(trigger_id):
        raise BadTrigger("id must be a letter or digit, then up to 127 more or any of . _ : -")


def _check_spec(when: When, spec: Object) -> None:
    """Refuse the mistakes that are tolerated in a record written straight to the store."""
    _refuse_unknown_keys(spec, when.KEYS, "spec.")
    if spec.get("cron") is not None and spec.get("every_s") is not None:
        raise BadTrigger("spec takes cron or every_s, not both")
    if spec.get("tz") and not (wall_time_of(spec) or isinstance(spec.get("at"), str)):
        raise BadTrigger("spec.tz goes only with a cron expression or a time given as text")
    if isinstance(when, Repeat) and not first_slots(when, time.time(), 1):
        raise BadTrigger(NO_TIME_LEFT)


def _check_args(when: When, args: Json) -> None:
    if isinstance(when, Event) and "event" in (args or ()):
        raise BadTrigger("args.event is where the program gets each event; use another key")


def _has_fired(trigger_id: str) -> Conflict:
    return Conflict(f"{trigger_id} has fired and stays off; give it a new time, or run it by hand")


def _definition(body: Mapping[str, Json]) -> Object:
    return {key: body[key] for key in DEFINITION if key in body}


def _refuse_unknown_keys(given: Mapping[str, Json], known: Sequence[str], within: str = "") -> None:
    if unknown := given.keys() - set(known):
        raise BadTrigger(unknown_key(min(unknown), known, within))


def _refuse_unusable(body: Mapping[str, Json], shown: Object) -> None:
    """Raise for any part of an edit that would have no effect."""
    _refuse_unknown_keys({key: body[key] for key in body if key not in shown}, DEFINITION)
    differing = [key for key in body if body[key] != shown[key]]
    if "id" in differing:
        raise BadTrigger("a trigger's id cannot be changed; add another and delete this one")
    for key in differing:
        if key not in DEFINITION and "id" not in body:
            raise BadTrigger(f"{key} is written by the daemon, and cannot be set")
        if key in DEFINITION and is_responder(shown["id"]) and key not in _RESPONDER_FIELDS:
            raise BadTrigger(f"{shown['id']} runs no program, so its {key} cannot be changed")


def _chosen(failures: list[FailedEvent], body: Chosen) -> set[str]:
    record_ids, listed = body.record_ids, {each.record_id for each in failures}
    if unknown := set(record_ids or ()) - listed:
        raise UnknownTrigger(f"no failed event has the record id {min(unknown)[:200]!r}")
    return listed if record_ids is None else set(record_ids)
