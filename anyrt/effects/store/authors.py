"""Notes who writes a program, a skill or a trigger. See `agent_space/authorship.py`."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from msgspec.structs import replace

from anyrt.agent_space.authorship import CONFINED_BY, ConfinedBy, confined_by, is_operators
from anyrt.deploy.history import Author, History
from anyrt.deploy.library import Item
from anyrt.deploy.stored import PROGRAM, RECORD
from anyrt.effects.base import Call
from anyrt.effects.store.edits import RECORD_WRITES, fields_written, record_ids, with_fields
from anyrt.effects.store.rules import SOURCES, TRIGGERS, Route, field_of, items_of, text_of
from anyrt.permissions.grants import Grants
from anyrt.permissions.standing import standing_of
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import Reply
from anyrt.wire.client import Client
from anyrt.wire.dataset import Dataset

Send = Callable[[Object | None], Awaitable[Reply]]

_EDITORS = {"editors"}  # the queue of those who want to edit a source, which is no part of it


def dataset_of(client: Client, route: Route, body: Object) -> Dataset:
    return Dataset(client, route.ids["space"], text_of(body, "objectId"), text_of(body, "dataset"))


async def held_records(dataset: Dataset, ids: list[str]) -> dict[str, Object]:
    return {row["id"]: row for row in await dataset.query(filter={"id": {"$in": ids}})}


def changes_source(route: Route, body: Object) -> bool:
    """Of a write to a program's source records."""
    written = (fields_written(route, record) for record in items_of(body, "records"))
    return route.noun == "delete-records" or any(fields != _EDITORS for fields in written)


class Authors:
    def __init__(self, client: Client, history: History, grants: Grants) -> None:
        self._client, self._history, self._grants = client, history, grants

    def write(self, route: Route, body: Object | None, call: Call, send: Send) -> Awaitable[Reply]:
        """Send a program's write, with the host's notes."""
        if body and route.noun in RECORD_WRITES:
            dataset = text_of(body, "dataset").casefold()
            if dataset.endswith(TRIGGERS):
                return self._write_triggers(route, body, call, send)
            if dataset.endswith(SOURCES) and changes_source(route, body):
                return self._write_source(route, body, call, send)
            if dataset.endswith(SOURCES):
                return self._write_editors(route, body, send)
        elif "object" in route.ids and route.noun in ("markdown", "append", "set", "objects"):
            return self._write_object(route, body, call, send)
        return send(body)

    async def _write_triggers(self, route: Route, body: Object, call: Call, send: Send) -> Reply:
        scope = call.scope
        armed_by = {"run": scope.run_id, "program": scope.program, "device": scope.device}
        asker = (await standing_of(self._grants, scope)).asker if scope.confined else ""
        return await send(await self._noted(route, body, call, {"armedBy": armed_by}, asker))

    async def _write_source(self, route: Route, body: Object, call: Call, send: Send) -> Reply:
        async def write() -> Reply:
            if item and call.scope.confined:
                await self._outdate(await self._namesakes(item))
            return await send(await self._noted(route, body, call, {}))

        item = await self._history.library.item(route.ids["space"], text_of(body, "objectId"))
        return await (self._history.writing(item, _author(call), write) if item else write())

    async def _write_editors(self, route: Route, body: Object, send: Send) -> Reply:
        if item := await self._history.library.item(route.ids["space"], text_of(body, "objectId")):
            await self._history.note(item)
        return await send(body)

    async def _write_object(
        self, route: Route, body: Object | None, call: Call, send: Send
    ) -> Reply:
        item = await self._history.library.item(route.ids["space"], route.ids["object"])
        if item and item.is_program and route.method != "DELETE":
            identity = item.objects.by_id({"name": None, "version": None})
            if identity.keys().isdisjoint(patch_of(body)):
                item = None
        if item is None:
            return await send(body)
        if item.is_program and call.scope.confined:
            await self._outdate([item, *await self._namesakes(item)])
        return await self._history.writing(item, _author(call), partial(send, body))

    async def _noted(
        self, route: Route, body: Object, call: Call, fields: Object, asker: str = ""
    ) -> Object:
        """`body`, with `fields` in each record, and with the note if the run is confined."""
        if not (records := items_of(body, "records")):
            return body
        held, confined = {}, call.scope.confined
        if confined:
            dataset = dataset_of(self._client, route, body)
            held = await held_records(dataset, record_ids(route, body))

        def noted(record: Json) -> Json:
            before = held.get(field_of(record, "id") or "") if confined else None
            note = {CONFINED_BY: _note(call, before, asker)} if confined else {}
            return with_fields(route, record, fields | note)

        return body | {"records": list(map(noted, records))}

    async def _namesakes(self, item: Item) -> list[Item]:
        named = await self._history.library.named(item.objects.space, PROGRAM.xkey, item.name)
        return [each for each in named if each.row["id"] != item.row["id"]]

    async def _outdate(self, programs: list[Item]) -> None:
        """End the grants of those that a confined run wrote.

        A delete or a rename could otherwise put old code under a name that has been granted since.
        """
        for each in programs:
            if note := confined_by(await each.content()):
                later = {CONFINED_BY: msgspec.to_builtins(replace(note, at=time.time()))}
                await each.objects.source(each.row).set(RECORD, later, create=False)


def patch_of(body: Object | None) -> Object:
    patch = field_of(body, "patch")
    return patch if isinstance(patch, dict) else {}


def _author(call: Call) -> Author:
    return Author("run", call.scope.run_id, call.scope.confined is not None)


def _note(call: Call, before: Object | None, asker: str) -> Object:
    """A write that a person approved with a grant is dated as that grant is."""
    granted_at = (at for need, at in call.approved.items() if need.holder)
    earlier = confined_by(before or {})
    at = max(min(granted_at, default=time.time()), earlier.at if earlier else 0)
    replaced = bool(before and before.keys() & {"code", "program"} and is_operators(before))
    note: Object = msgspec.to_builtins(ConfinedBy(call.scope.run_id, at, replaced, asker))
    return note
