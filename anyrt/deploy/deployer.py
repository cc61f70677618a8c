"""Write a folder's programs, skills, README and manifest to a space; what is equal is left alone.

What anyrt ships carries a mark: the digest of the text as shipped. Text that no longer matches
its mark, by whatever means it changed, is the user's, and a boot never replaces it.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Literal, TypeVar

import msgspec

from anyrt.agent_space.authorship import CONFINED_BY, ConfinedBy
from anyrt.agent_space.manifests import find_manifests
from anyrt.agent_space.space import manifest_records
from anyrt.deploy.history import Author, History
from anyrt.deploy.library import Item
from anyrt.deploy.repo import ManifestFile, Program, Repo
from anyrt.deploy.stored import (
    PROGRAM,
    RECORD,
    SKILL,
    Objects,
    body_route,
    is_shipped,
    lines_of,
    mark_of,
    modules_in,
    source_fields,
)
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, decode, encode
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client, route, wire_body
from anyrt.wire.schema import Type, TypeDraft, ensure_type

T = TypeVar("T")
Outcome = Literal["created", "updated", "unchanged", "kept", "removed"]


class Origin(Enum):
    USER = auto()
    BOOT = auto()  # shipped text, which yields to the user's
    RESET = auto()  # shipped text, which replaces the user's


@dataclass(frozen=True)
class Report:
    programs: dict[str, Outcome]
    skills: dict[str, Outcome]
    manifests: dict[str, Outcome] = field(default_factory=dict)
    readme: Outcome | None = None


@dataclass(frozen=True)
class Deployer:
    client: Client
    space: str
    origin: Origin = Origin.USER
    dry_run: bool = False
    history: History | None = None
    author: Author | None = None  # if not the one that `origin` implies
    note: ConfinedBy | None = None  # for the programs that it writes, which are else the operator's

    async def deploy(self, repo: Repo) -> Report:
        programs = await self._write_each(PROGRAM, repo.programs, self._program)
        skills = await self._write_each(SKILL, repo.skills, self._page)
        # After the programs, so that no trigger fires before its program is there.
        file = repo.manifest
        manifests = {file.parsed.name: await self._manifest(file)} if file else {}
        if repo.readme is None:
            return Report(programs, skills, manifests)
        pages = Objects(self.client, self.space, Type("page", {}, {}), "page")
        row = next(iter(await pages.rows({"any.name": "README"})), None)
        readme = await self._page(pages, row, "README", repo.readme)
        return Report(programs, skills, manifests, readme)

    async def remove(self, names: tuple[str, ...]) -> Report:
        """Delete programs (`name@vN`) and skills; if one is not there, delete nothing."""
        found: dict[str, list[Item]] = {}
        for draft in (PROGRAM, SKILL):
            if objects := await Objects.find(self.client, self.space, draft.xkey):
                for name, rows in (await objects.by_name()).items():
                    found[name] = [Item(objects, row) for row in rows]
        if absent := [name for name in names if name not in found]:
            raise AnyrtError(f"space {self.space} has no program or skill {', '.join(absent)}")
        await self._delete(item for name in set(names) for item in found[name])
        return Report(
            {name: "removed" for name in names if "@" in name},
            {name: "removed" for name in names if "@" not in name},
        )

    async def withdraw(self, shipped: Repo) -> list[str]:
        """Delete the programs that an earlier release shipped and this one does not; name them.

        One that a user has edited stays. All stay while a program of the user's names any of them.
        """
        objects = await Objects.find(self.client, self.space, PROGRAM.xkey)
        if not objects or (held := await objects.by_name()).keys() <= shipped.programs.keys():
            return []
        obsolete, users_code = {}, ""
        for spec, (row, *_) in held.items():
            source = await objects.source(row).get(RECORD) or {}
            if not is_shipped(source):
                users_code += source.get("code", "") + "".join(modules_in(source).values())
            elif spec not in shipped.programs:
                obsolete[spec] = Item(objects, row)
        # By bare name, since a spec may be put together at run time.
        if any(spec.rpartition("@")[0] in users_code for spec in obsolete):
            return []
        await self._delete(obsolete.values())
        return sorted(obsolete)

    async def _write_each(
        self,
        draft: TypeDraft,
        items: Mapping[str, T],
        write: Callable[[Objects, Object | None, str, T], Awaitable[Outcome]],
    ) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = dict.fromkeys(items, "created")
        if items and not self.dry_run:
            await ensure_type(self.client, self.space, draft)
        if items and (objects := await Objects.find(self.client, self.space, draft.xkey)):
            held = await objects.by_name()
            for name, item in items.items():
                row = held[name][0] if name in held else None
                try:
                    outcomes[name] = await write(objects, row, name, item)
                except WireError as error:
                    raise WireError(error.status, error.code, f"{name}: {error.message}") from None
        return outcomes

    async def _manifest(self, file: ManifestFile) -> Outcome:
        find = find_manifests if self.dry_run else manifest_records
        records = await find(self.client, self.space)
        held = (records and await records.get(file.parsed.name)) or {}
        if self.origin is Origin.BOOT and held.get("shipped") is False:
            return "kept"
        if records and not self.dry_run:
            fields = {"text": file.text, "shipped": self.origin is not Origin.USER}
            await records.upsert({file.parsed.name: fields})
        return "created" if not held else "unchanged" if held["text"] == file.text else "updated"

    async def _program(
        self, objects: Objects, row: Object | None, spec: str, program: Program
    ) -> Outcome:
        name, _, version = spec.rpartition("@")
        if row is None and self.dry_run:
            return "created"
        row = row or await self._create(objects, name, {"name": name, "version": version})
        sources = objects.source(row)
        manifests = objects.dataset(row["id"], "program_manifest")
        source = await sources.get(RECORD) or {}
        code, modules = source.get("code"), modules_in(source)
        if self.origin is Origin.BOOT and (code or modules) and not is_shipped(source):
            return "kept"

        wanted: Object = {
            "summary": program.summary,
            "any_tool": program.is_tool,
            "credentials": encode(program.credentials).decode() if program.credentials else "",
        }
        held = objects.values(row)
        patch = {k: v for k, v in wanted.items() if held.get(k, "") != v}
        manifest = decode(wire_body(program.manifest))  # as the store will hold it
        new_manifest = (await manifests.get(RECORD) or {}).get("manifest") != manifest
        mark = "" if self.origin is Origin.USER else mark_of(program.code, program.modules)
        new_source = (code, modules) != (program.code, program.modules)
        note = msgspec.to_builtins(self.note)
        new_author = source.get(CONFINED_BY) != note
        if not self.dry_run:
            # One write holds the whole source, and a program is listed as a tool only after it:
            # a crash at any point leaves the old program or the new, and a rerun does the rest.
            if new_manifest and program.manifest is None:
                await manifests.set(RECORD, {}, unset=["manifest"])
            elif new_manifest:
                await manifests.set(RECORD, {"manifest": program.manifest})
            if new_source or new_author or source.get("shipped", "") != mark:
                fields = source_fields(program.code, program.modules) | {"shipped": mark}
                fields |= {CONFINED_BY: note} if note else {}
                # Whatever was read: a run may have added modules since.
                unset = sorted({"modules", CONFINED_BY} - fields.keys())
                write = partial(sources.set, RECORD, fields, unset=unset)
                await self._keeping(Item(objects, row), write, is_new=code is None)
            if patch:
                await self._set(row, objects.type.id, objects.by_id(patch))
        if code is None:
            return "created"
        return "updated" if patch or new_manifest or new_source or new_author else "unchanged"

    async def _page(self, objects: Objects, row: Object | None, name: str, text: str) -> Outcome:
        if row is None and self.dry_run:
            return "created"
        page = row or await self._create(objects, name, {"name": name})
        body = body_route(self.space, page["id"])
        held = (await self.client.get(body)).get("content", "")
        tags = page["any"].get("tags") or []
        if self.origin is Origin.BOOT and held and mark_of(held) not in tags:
            return "kept"
        if self.dry_run:
            return "unchanged" if lines_of(held) == lines_of(text) else "updated"

        # The old text's mark stays too, or a crash before the PUT would make it the user's.
        marks = [] if self.origin is Origin.USER else sorted({mark_of(held), mark_of(text)})
        if mark_of(text) not in tags if marks else any(t.startswith("shipped:") for t in tags):
            others = [tag for tag in tags if not tag.startswith("shipped:")]
            await self._set(page, "any", {"tags": others + marks})
        if row and held == text:
            return "unchanged"
        write = partial(self.client.call, "PUT", body, {"content": text})
        is_same = lines_of(held) == lines_of(text)
        if objects.xkey == SKILL.xkey and not is_same:
            changes = await self._keeping(Item(objects, page), write, is_new=not held)
        else:
            changes = await write()
        changed = any(changes.get(kind) for kind in ("inserted", "updated", "deleted"))
        return "created" if row is None else "updated" if changed else "unchanged"

    async def _create(self, objects: Objects, name: str, identity: Object) -> Object:
        """The oldest object with this identity, after making one: two devices may race."""
        values = objects.by_id(identity)
        initial = {"any": {"name": name}} | ({objects.type.id: values} if values else {})
        body = {"type": objects.type.id, "initialProperties": initial}
        made = (await self.client.post(self._route("objects"), body))["objectId"]
        oldest = (await objects.rows(objects.matching(identity) or {"any.name": name}))[0]
        if oldest["id"] != made:
            await self.client.call("DELETE", self._route("objects", made))
        return oldest

    async def _delete(self, items: Iterable[Item]) -> None:
        for item in () if self.dry_run else items:
            target = self._route("objects", item.row["id"])
            await self._keeping(item, partial(self.client.call, "DELETE", target))

    async def _keeping(
        self, item: Item, write: Callable[[], Awaitable[T]], is_new: bool = False
    ) -> T:
        """A first boot notes nothing, since shipped text shows its author until it is changed."""
        if self.history is None or (is_new and self.origin is Origin.BOOT):
            return await write()
        author = self.author or Author("deploy" if self.origin is Origin.USER else "release")
        return await self.history.writing(item, author, write)

    async def _set(self, row: Object, owner: str, patch: Object) -> None:
        await self.client.post(self._route("properties", row["id"], "set", owner), {"patch": patch})

    def _route(self, *segments: str) -> str:
        return route("spaces", self.space, *segments)
