"""How programs and skills are kept in a space."""

from dataclasses import dataclass

from anyrt.protocol.values import Object
from anyrt.wire.client import Client, route
from anyrt.wire.dataset import Dataset
from anyrt.wire.schema import BODY, Type, TypeDraft

RECORD = "main"  # the one record of a program's source, and of its manifest


def _property(xkey: str, kind: str = "string") -> Object:
    return {"xKey": xkey, "name": xkey, "kind": kind, "meta": {"index": "none"}}


def _single(key: str, field: str, kind: str) -> Object:
    fields = [{"key": field, "kind": kind, "mutableBy": "any"}]
    return {"key": key, "idRule": "user", "dynamic": True, "fields": fields}


PROGRAM = TypeDraft(
    xkey="program",
    name="Program",
    properties=(
        *map(_property, ("name", "version", "summary", "credentials")),
        _property("any_tool", "boolean"),
    ),
    datasets=(
        BODY,
        _single("program_source", "code", "string"),
        _single("program_manifest", "manifest", "object"),
    ),
)
SKILL = TypeDraft(
    xkey="agent_skill", name="Agent Skill", properties=(_property("name"),), datasets=(BODY,)
)


@dataclass(frozen=True)
class Shelf:
    """The objects of one type in one space."""

    client: Client
    space: str
    type: Type

    async def rows(self, where: Object | None = None) -> list[Object]:
        """Oldest first: nothing makes names unique, and the oldest of a name counts."""
        query = {
            "filter": {"any.type": self.type.id, **(where or {})},
            "sort": ["createdAt", "_ver.id", "id"],
        }
        reply = await self.client.post(route("spaces", self.space, "objects", "query"), query)
        return reply.get("records") or []

    def values(self, row: Object) -> Object:
        """The row's properties, by xKey."""
        held = row.get(self.type.id) or {}
        return {xkey: held[prop] for xkey, prop in self.type.properties.items() if prop in held}

    def spec(self, row: Object) -> str:
        values = self.values(row)
        return f"{values.get('name')}@{values.get('version')}"

    def dataset(self, object_id: str, key: str) -> Dataset:
        return Dataset(self.client, self.space, object_id, self.type.collections[key])
