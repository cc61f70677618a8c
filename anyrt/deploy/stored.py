"""How programs and skills are kept in a space."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from anyrt.agent_space.authorship import confined_by
from anyrt.protocol.values import Object
from anyrt.wire.client import Client, route
from anyrt.wire.dataset import Dataset
from anyrt.wire.schema import BODY, Type, TypeDraft, find_type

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


def source_fields(code: str, modules: Mapping[str, str]) -> Object:
    """A whole program as one record. The modules are a list, since the wire nests dotted keys."""
    listed = [{"path": path, "code": text} for path, text in modules.items()]
    return {"code": code, "modules": listed} if listed else {"code": code}


def modules_in(record: Object) -> dict[str, str]:
    """The modules of a source record. Any program can write one, so odd entries are skipped."""
    modules = {}
    for entry in listed if isinstance(listed := record.get("modules"), list) else ():
        match entry:
            case {"path": str(path), "code": str(code)}:
                modules[path] = code
    return modules


def whole_text(record: Object) -> str:
    """All the files of a source record as one text, to compare."""
    code = record.get("code")
    modules = [f"# ===== {path} =====\n{text}" for path, text in modules_in(record).items()]
    return "\n".join([code if isinstance(code, str) else "", *modules])


def body_route(space: str, object_id: str) -> str:
    return route("spaces", space, "objects", object_id, "editor", "editor_blocks", "markdown")


def modified_at(row: Object) -> float:
    """In seconds since the epoch; 0 if the store does not tell."""
    match row:
        case {"modifiedAt": {"$date": str(text)}}:
            return datetime.fromisoformat(text).timestamp()
    return 0


def lines_of(text: str) -> list[str]:
    """The lines that count in a comparison: Markdown does not round-trip its blank ones."""
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def mark_of(text: str, modules: Mapping[str, str] | None = None) -> str:
    """What is stored beside a shipped text, to tell later whether anyone has changed it."""
    whole = "\n".join([text, *(f"{path}\n{code}" for path, code in (modules or {}).items())])
    return "shipped:" + hashlib.sha256("\n".join(lines_of(whole)).encode()).hexdigest()[:32]


def is_shipped(record: Object) -> bool:
    """Whether a source record is still as some release of anyrt wrote it."""
    mark = None if confined_by(record) else record.get("shipped")
    return bool(mark) and mark == mark_of(record.get("code", ""), modules_in(record))


@dataclass(frozen=True)
class Objects:
    """The objects of one type in one space."""

    client: Client
    space: str
    type: Type
    xkey: str

    @classmethod
    async def find(cls, client: Client, space: str, xkey: str) -> Self | None:
        found = await find_type(client, space, xkey)
        return cls(client, space, found, xkey) if found else None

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

    async def by_name(self) -> dict[str, list[Object]]:
        """The rows of each skill's name or program's spec."""
        named: dict[str, list[Object]] = {}
        for row in await self.rows():
            named.setdefault(self.name_of(row), []).append(row)
        return named

    def name_of(self, row: Object) -> str:
        """A program's spec, or a skill's name."""
        held = self.values(row)
        if self.xkey == SKILL.xkey:
            return str(held.get("name") or row.get("any", {}).get("name", ""))
        return f"{held.get('name', '')}@{held.get('version', '')}"

    def by_id(self, values: Object) -> Object:
        """Properties that are given by xKey, as a write takes them."""
        return {self.type.properties[k]: v for k, v in values.items() if k in self.type.properties}

    def matching(self, values: Object) -> Object:
        """A filter for these properties, given by xKey."""
        return {self.type.path(k): v for k, v in values.items() if k in self.type.properties}

    def source(self, row: Object) -> Dataset:
        return self.dataset(row["id"], "program_source")

    def dataset(self, object_id: str, key: str) -> Dataset:
        return Dataset(self.client, self.space, object_id, self.type.collections[key])
