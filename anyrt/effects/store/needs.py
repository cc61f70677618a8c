"""What a person must allow before a confined run's write to the store is made.

Each need shows a diff between what the store holds and what the write would make of it.
"""

import hashlib
import json
from collections.abc import Awaitable, Iterable
from functools import partial

from anyrt.agent_space.authorship import CONFINED_BY, confined_by, is_operators
from anyrt.agent_space.keys import MODEL_ENTRIES
from anyrt.agent_space.space import AgentSpace
from anyrt.deploy.library import Item, Library, found
from anyrt.deploy.stored import PROGRAM, RECORD, Objects, body_route, whole_text
from anyrt.effects.base import Scope
from anyrt.effects.store.authors import changes_source, dataset_of, held_records, patch_of
from anyrt.effects.store.declared import check_declaration
from anyrt.effects.store.diffs import diff
from anyrt.effects.store.edits import RECORD_WRITES, record_ids, records_after, text_after
from anyrt.effects.store.files import added_mark
from anyrt.effects.store.hosts import DeclaredHosts
from anyrt.effects.store.rules import (
    CONFIG,
    SOURCES,
    TRIGGERS,
    Route,
    field_of,
    forbidden,
    text_of,
    trigger_id_of,
)
from anyrt.permissions import wording
from anyrt.permissions.needs import Need
from anyrt.protocol.values import Json, Object, canonical
from anyrt.wire.client import route as path
from anyrt.wire.dataset import Dataset

DESTINATIONS = (*MODEL_ENTRIES, "mcp.")  # the config keys that say where data goes
LOSS = "delete or overwrite what cannot be restored"

_JOB_STATE, _PROMPT_CACHE = "agent_job_state", "prompt-"
_BOOKKEEPING = {  # by dataset, the fields whose loss is none; None stands for all
    "agent_memory_items": ("accessCount", "salience"),
    "agent_memory_origins": None,
    "agent_roi_injections": None,
    _JOB_STATE: None,
}
_TRIGGER_STATUS = (  # changes with each run, which would make a person be asked anew
    *("lastRunAt", "lastRunId", "lastStatus", "lastError", "consecutiveFailures", "missedSlots"),
    "armedBy",
)
_DECLARING = ("types", "properties", "parts", "datasets", "fields", "bundles")


class StoreNeeds:
    """Calls raise `forbidden` for what no answer could make safe, and `WireError`."""

    def __init__(self, agent: AgentSpace, hosts: DeclaredHosts) -> None:
        self._agent, self._client = agent, agent.client
        self._hosts = hosts
        self._is_final = agent.client.database() is None  # nothing can undo a write

    @property
    def _library(self) -> Library:
        """A new one, so that no decision rests on what was remembered."""
        return Library(self._client)

    async def of_config(self, key: str, value: Json) -> list[Need]:
        held = await self._agent.config.get(key) or {}
        return self._config({key: (held, held | {"value": value})})

    async def of_write(self, route: Route, body: Object, scope: Scope) -> list[Need]:
        space = route.ids.get("space", "")
        if route.noun in RECORD_WRITES:
            return await self._records(route, body, scope)
        if route.noun in _DECLARING:
            objects = "type" in route.ids and await self._library.of_type(space, route.ids["type"])
            check_declaration(route, body, objects.xkey if objects else None)
        match route.method, route.noun:
            case "POST", "objects":
                return await self._create(space, body, "type", "initialProperties")
            case "POST", "bundles":
                return await self._create(space, body, "rootType", "rootProperties")
            case "POST", "set":
                return await self._set(route, body, scope)
            case "DELETE", "objects":
                return await self._delete(space, route.ids["object"])
            case _, "markdown" | "append":
                return await self._markdown(route, body, scope)
            case "PATCH" | "DELETE", "messages" if self._is_final:
                chat = Dataset(self._client, space, route.ids["object"], "chat_messages")
                old = (await chat.get(route.ids["edited"]) or {}).get("text", "")
                return _needs(LOSS, "a chat message", old, text_of(body, "text"))
            case "DELETE", "files" if self._is_final:
                row = await found(self._client, route.path)
                if row and added_mark(row["fileId"]) not in scope.added:
                    name = f'"{_name(row.get("name", ""))}" ({_name(row["fileId"])})'
                    return [Need(what=LOSS, shown=f"Delete the file {name}.")]
        return []

    async def _records(self, route: Route, body: Object, scope: Scope) -> list[Need]:
        dataset, ids = dataset_of(self._client, route, body), record_ids(route, body)
        name = dataset.collection.casefold()
        if name.endswith(_JOB_STATE) and any(each.startswith(_PROMPT_CACHE) for each in ids):
            _check_prompt_cache(scope)
        if name.endswith("editor_blocks") and await self._item(dataset):
            raise forbidden("write a skill's blocks as records; write its markdown")
        if name.endswith(SOURCES) and route.noun == "delete-records":  # no deploy could mend it
            raise forbidden("delete a program's source alone; delete the program")
        guarded = name.endswith((CONFIG, TRIGGERS, SOURCES, "program_manifest"))
        if not (guarded or self._is_final) or (
            name.endswith(SOURCES) and not changes_source(route, body)
        ):
            return []
        if guarded and text_of(body, "scope") not in ("", "synced"):
            raise forbidden(f"write to {dataset.collection} on one device only")
        held = await held_records(dataset, ids)
        after = records_after(route, body, held)
        changes = {each: (held.get(each, {}), after[each]) for each in ids}
        if name.endswith(CONFIG):
            return self._config(changes)
        if name.endswith(TRIGGERS):
            return await self._triggers(dataset, changes)
        if guarded and (item := await self._item(dataset)):
            old, new = changes.get(RECORD, ({}, {}))
            if name.endswith(SOURCES):
                return await self._source(item, old, new) if RECORD in changes else []
            return await self._of_program(item, _as_text(old), _as_text(new))
        return self._losses(dataset.object_id, dataset.collection, changes, scope)

    def _item(self, dataset: Dataset) -> Awaitable[Item | None]:
        return self._library.item(dataset.space, dataset.object_id)

    def _config(self, changes: dict[str, tuple[Object, Object]]) -> list[Need]:
        needs = []
        for key, (old, new) in changes.items():
            before, after = (_json(each["value"]) if "value" in each else "" for each in (old, new))
            # The operator's own programs may send data to an address that they read here.
            if key.strip().casefold().startswith(DESTINATIONS) or "://" in before:
                needs += _needs(f"change where data goes, in {_name(key)}", key, before, after)
            elif key in self._agent.manifests.config:
                needs += _needs(f"change {key}, which a manifest sets", key, before, after)
            elif self._is_final and old.get("value") is not None:
                needs += _needs(LOSS, f"the config key {key}", before, after)
        return needs

    async def _triggers(
        self, dataset: Dataset, changes: dict[str, tuple[Object, Object]]
    ) -> list[Need]:
        needs = []
        for record_id, (old, new) in changes.items():
            name = trigger_id_of(record_id)
            original = old or await _namesake(dataset, name)
            if is_operators(original) if original else name in self._agent.manifests.triggers:
                # Even a write that changes nothing makes its runs confined.
                before, after = (_as_text(each, _TRIGGER_STATUS) for each in (original, new))
                outcome = "Its runs will be confined." if new else "It will be deleted."
                what = f"change your trigger {_name(name)}"
                needs.append(Need(what=what, shown=f"{outcome}\n{diff(before, after)}"))
            if isinstance(spec := new.get("program"), str) and spec != old.get("program"):
                needs += await self._hosts.of_schedule(spec.strip(), _as_text(new))
        return needs

    async def _source(self, item: Item, old: Object, new: Object) -> list[Need]:
        needs, space = [], item.objects.space
        original = old if "code" in old and is_operators(old) else await self._rival(item)
        if original:
            outcome = "Runs that load it will be confined." if new else "It will be deleted."
            shown = f"{outcome}\n{diff(whole_text(original), whole_text(new))}"
            needs.append(Need(what=_replacing(item.name), shown=shown))
        spec = item.name if space == self._agent.space else f"{space}:{item.name}"
        return needs + await self._hosts.of_save(spec, old, new)

    async def _of_program(self, item: Item, old: str, new: str) -> list[Need]:
        """Of a change beside its source. A person who let a run replace that has seen enough."""
        source = await item.content()
        if "code" in source and not confined_by(source):
            return _needs(_replacing(item.name), item.name, old, new)
        return []

    async def _rival(self, item: Item) -> Object:
        """The source of another program of this name that is the operator's, if there is one."""
        agent, space = self._agent, item.objects.space
        for where in (space, *sorted(agent.read_only_spaces if space == agent.space else ())):
            for other in await self._library.named(where, PROGRAM.xkey, item.name):
                is_other = other.row["id"] != item.row["id"]
                if (
                    is_other
                    and "code" in (source := await other.content())
                    and is_operators(source)
                ):
                    return source
        return {}

    async def _shadowing(self, item: Item, source: Object) -> list[Need]:
        rival = await self._rival(item)
        if not rival:
            return []
        shown = f"Another program takes its name.\n{diff(whole_text(rival), whole_text(source))}"
        return [Need(what=_replacing(item.name), shown=shown)]

    async def _create(self, space: str, body: Object, type_key: str, values_key: str) -> list[Need]:
        """A new skill is blank, and so replaces nothing."""
        values = field_of(body, values_key)
        values = values if isinstance(values, dict) else {}
        _check_type_stays(values.get("any"))
        type_id = text_of(body, type_key)
        objects = await self._library.of_type(space, type_id) if type_id else None
        if not (objects and objects.xkey == PROGRAM.xkey):
            return []
        own = values.get(objects.type.id)
        row = {"id": "", objects.type.id: own if isinstance(own, dict) else {}}
        _check_credentials(objects, {}, row)
        return await self._shadowing(Item(objects, row), {})

    async def _set(self, route: Route, body: Object, scope: Scope) -> list[Need]:
        space, object_id, owner = (route.ids[each] for each in ("space", "object", "owner"))
        patch = patch_of(body)
        if owner == "any":
            _check_type_stays(patch)
        if not (item := await self._library.item(space, object_id)):
            held = (await self._row(space, object_id)).get(owner, {}) if self._is_final else {}
            return self._losses(owner, "the properties", {object_id: (held, held | patch)}, scope)
        values = {k: v for k, v in (item.row.get(owner, {}) | patch).items() if v is not None}
        new = Item(item.objects, item.row | {owner: values})
        if not item.is_program:
            return await self._rename_skill(item, new, Item(item.objects, {owner: patch}))
        _check_credentials(item.objects, item.row, new.row)
        _check_whole_spec(item.objects.values({owner: patch}))
        before, after = (_json(item.objects.values(each.row)) for each in (item, new))
        if new.name == item.name:
            return await self._of_program(item, before, after)
        needs = await self._shadowing(new, source := await item.content())
        if "code" in source and is_operators(source):
            needs += _needs(_replacing(item.name), item.name, before, after)
        return needs

    async def _rename_skill(self, old: Item, new: Item, patch: Item) -> list[Need]:
        """A name in `patch` counts even if another hides it, which a write beside it may unset."""
        for named in (new, patch):  # its text could change between the answer and the write
            if named.name != old.name and _is_standing(named):
                raise forbidden(f"rename a skill to {_name(named.name)}; create it under that name")
        if old.name == new.name:
            return []
        return _skill_needs(old, (await old.content()).get("code", ""), "")

    async def _delete(self, space: str, object_id: str) -> list[Need]:
        if item := await self._library.item(space, object_id):  # its history keeps it
            content = await item.content()
            if not item.is_program:
                return _skill_needs(item, content.get("code", ""), "")
            return await self._source(item, content, {}) if is_operators(content) else []
        if self._is_final and await self._library.of_type(space, object_id):
            raise forbidden("delete the type of programs or of skills")
        if not (self._is_final and (row := await self._row(space, object_id))):
            return []
        held = await found(self._client, body_route(space, object_id))
        heading = f"Delete {_named(row)}, with all of its records."
        return [Need(what=LOSS, shown=f"{heading}\n{diff(held.get('content', ''), '')}")]

    async def _markdown(self, route: Route, body: Object, scope: Scope) -> list[Need]:
        space, object_id = route.ids["space"], route.ids["object"]
        item = await self._library.item(space, object_id)
        if not (_is_standing(item) if item else self._is_final):
            return []
        old = (await found(self._client, body_route(space, object_id))).get("content", "")
        new = text_after(route, body, old)
        if item:
            return _skill_needs(item, old, new)
        before, after = set(old.splitlines()), set(new.splitlines())
        scope.added.update(_mark(object_id, line) for line in after - before)
        if all(_mark(object_id, line) in scope.added for line in before - after - {""}):
            return []
        return [_loss(_named(await self._row(space, object_id)), old, new)]

    def _losses(
        self, owner: str, place: str, changes: dict[str, tuple[Object, Object]], scope: Scope
    ) -> list[Need]:
        """Of each record that loses a value, unless this run gave it or it is bookkeeping."""
        unimportant = _BOOKKEEPING.get(place.partition("_")[2], ())
        if not self._is_final or unimportant is None:
            return []
        needs = []
        for record_id, (old, new) in changes.items():
            mark = partial(_mark, owner, place, record_id)
            others = {k: v for k, v in old.items() if mark(k, v) not in scope.added}
            if not _keeps(_own_fields(others, unimportant), new):
                subject = f"{_name(record_id)} in {_name(place)}"
                needs.append(_loss(subject, _as_text(old), _as_text(new)))
            else:  # a value that extends another's is not the run's own
                fresh = (k for k in new if k not in others)
                scope.added.update(mark(k, new[k]) for k in fresh)
        return needs

    async def _row(self, space: str, object_id: str) -> Object:
        reply = await found(self._client, path("spaces", space, "properties", object_id))
        return reply.get("record") or {}


async def _namesake(triggers: Dataset, trigger_id: str) -> Object:
    """The record that holds this trigger under another id. See `triggers/ids.py`."""
    rows = await triggers.query(filter={"id": {"$gt": ":", "$lt": ";"}})
    rows += await triggers.query(filter={"id": trigger_id})
    named = (row for row in rows if trigger_id_of(row["id"]) == trigger_id)
    return next(filter(is_operators, named), {})


def _check_prompt_cache(scope: Scope) -> None:
    """What is cached there stands for the `_` skills in every later conversation."""
    confined = scope.confined
    if confined and (confined.why != "conversation" or confined.written_at or scope.ran_cell):
        raise forbidden("write the cached prompt; change a skill instead")


def _check_type_stays(values: Json) -> None:
    if isinstance(values, dict) and any(key.casefold().startswith("type") for key in values):
        raise forbidden("change an object's type")


def _check_whole_spec(patch: Object) -> None:
    """Or two writes at once, each harmless alone, could give a program another's name."""
    if ("name" in patch) != ("version" in patch):
        raise forbidden("set a program's name or version alone; set both")


def _check_credentials(programs: Objects, old: Object, new: Object) -> None:
    """The host believes these when it asks a person for a key."""
    before, after = (programs.values(row).get("credentials") for row in (old, new))
    if after and after != before:
        raise forbidden("declare credentials; name the key local.key.<name> instead")


def _is_standing(item: Item) -> bool:
    """Whether it is a skill that is in every prompt."""
    return not item.is_program and item.name.startswith("_")


def _skill_needs(skill: Item, old: str, new: str) -> list[Need]:
    what = f"change the skill {_name(skill.name)}, which is in every prompt"
    return _needs(what, skill.name, old, new) if _is_standing(skill) else []


def _replacing(spec: str) -> str:
    return f"change or replace your program {_name(spec)}"


def _needs(what: str, subject: str, old: str, new: str) -> list[Need]:
    return [] if old == new else [Need(what=what, shown=f"{_name(subject)}\n{diff(old, new)}")]


def _loss(subject: str, old: str, new: str) -> Need:
    return Need(what=LOSS, shown=f"Change {subject}.\n{diff(old, new)}")


def _mark(*content: Json) -> bytes:
    return hashlib.sha256(canonical(content)).digest()


def _keeps(old: Json, new: Json) -> bool:
    """Whether `new` holds all that `old` does."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(_keeps(value, new.get(key)) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return new[: len(old)] == old
    return old in (None, "", [], {}) or bool(old == new)


def _name(text: str) -> str:
    return wording.line(text[:200])


def _named(row: Object) -> str:
    name = str(row.get("any", {}).get("name", ""))
    return f'the object "{_name(name)}" ({_name(row.get("id", ""))})'


def _own_fields(record: Object, without: Iterable[str] = ()) -> Object:
    hidden = {"id", CONFINED_BY, *without}
    return {k: v for k, v in record.items() if k not in hidden and not k.startswith("_")}


def _as_text(record: Object, without: Iterable[str] = ()) -> str:
    return _json(fields) if (fields := _own_fields(record, without)) else ""


def _json(value: Json) -> str:
    return json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
