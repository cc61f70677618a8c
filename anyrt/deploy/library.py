"""Which objects are programs or skills, and what they hold."""

from dataclasses import dataclass, field

from anyrt.deploy.stored import PROGRAM, RECORD, SKILL, Objects, body_route
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.store.ids import DERIVED
from anyrt.wire.client import Client, is_outage, route

_KINDS = (PROGRAM.xkey, SKILL.xkey)
_REMEMBERED = 4096


@dataclass(frozen=True)
class Item:
    """A program or a skill."""

    objects: Objects
    row: Object

    @property
    def is_program(self) -> bool:
        return self.objects.xkey == PROGRAM.xkey

    @property
    def name(self) -> str:
        """A program's spec, or a skill's name."""
        return self.objects.name_of(self.row)

    async def content(self) -> Object:
        """A program's source record, or `{code}` with a skill's text. Empty if it has none."""
        if self.is_program:
            declared = "program_source" in self.objects.type.collections
            return (declared and await self.objects.source(self.row).get(RECORD)) or {}
        body = await found(self.objects.client, body_route(self.objects.space, self.row["id"]))
        return {"code": body["content"]} if body.get("content") else {}


@dataclass
class Library:
    """Calls raise `WireError`."""

    client: Client
    _others: dict[str, None] = field(default_factory=dict)  # the routes of other objects and types

    async def item(self, space: str, object_id: str) -> Item | None:
        """None for any other object. No program can retype one, so that is remembered."""
        if (target := route("spaces", space, "properties", object_id)) in self._others:
            return None
        if not (row := (await found(self.client, target)).get("record")):
            return None
        if objects := await self.of_type(space, row.get("any", {}).get("type") or "page"):
            return Item(objects, row)
        if not object_id.startswith(DERIVED):  # after an undo, such an id can get another type
            self._remember(target)
        return None

    async def of_type(self, space: str, type_id: str) -> Objects | None:
        """The space's programs or skills, if this is the type of either."""
        if (
            type_id == "page"
            or (target := route("spaces", space, "types", type_id)) in self._others
        ):
            return None
        kind = await found(self.client, target)
        if kind.get("xKey") in _KINDS:
            return await Objects.find(self.client, space, kind["xKey"])
        if kind:
            self._remember(target)
        return None

    async def named(self, space: str, xkey: str, name: str | None = None) -> list[Item]:
        """Oldest first, and the oldest of a name counts. With no `name`, all."""
        if not (objects := await Objects.find(self.client, space, xkey)):
            return []
        stem = objects.matching({"name": name.rpartition("@")[0]}) if name else {}
        rows = await objects.rows(stem if xkey == PROGRAM.xkey else None)
        return [Item(objects, row) for row in rows if name in (None, objects.name_of(row))]

    def _remember(self, target: str) -> None:
        self._others[target] = None
        if len(self._others) > _REMEMBERED:
            del self._others[next(iter(self._others))]


async def found(client: Client, target: str) -> Object:
    """The reply to a GET, or nothing if the store says that there is no such thing."""
    try:
        return await client.get(target) or {}
    except WireError as error:
        if is_outage(error) or error.status not in (400, 404, 409, 410):
            raise
        return {}
