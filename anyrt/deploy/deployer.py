"""Write a folder's programs, skills, README and manifest to a space; what is equal is left alone.

What anyrt ships carries a mark: the digest of the text as shipped. Text that no longer matches
its mark, by whatever means it changed, is the user's, and a boot never replaces it.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from anyrt.agent_space.manifests import STORED, find_manifests
from anyrt.agent_space.space import host_datasets
from anyrt.deploy.repo import ManifestFile, Program, Repo
from anyrt.deploy.stored import (
    PROGRAM,
    RECORD,
    SKILL,
    Objects,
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
from anyrt.wire.schema import Type, TypeDraft, ensure_type, find_type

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

    async def deploy(self, repo: Repo) -> Report:
        programs: dict[str, Outcome] = dict.fromkeys(repo.programs, "created")
        if programs and (objects := await self._objects(PROGRAM)):
            rows = {objects.spec(row): row for row in reversed(await objects.rows())}
            for spec, program in repo.programs.items():
                try:
                    programs[spec] = await self._program(objects, rows.get(spec), program)
                except WireError as error:
                    raise WireError(error.status, error.code, f"{spec}: {error.message}") from None

        skills: dict[str, Outcome] = dict.fromkeys(repo.skills, "created")
        if skills and (objects := await self._objects(SKILL)):
            rows = {
                objects.values(row).get("name", ""): row for row in reversed(await objects.rows())
            }
            for name, text in repo.skills.items():
                skills[name] = await self._page(objects, rows.get(name), name, text)

        # After the programs, so that no trigger fires before its program is there.
        file = repo.manifest
        manifests = {file.parsed.name: await self._manifest(file)} if file else {}
        if repo.readme is None:
            return Report(programs, skills, manifests)
        pages = Objects(self.client, self.space, Type("page", {}, {}))
        row = next(iter(await pages.rows({"any.name": "README"})), None)
        readme = await self._page(pages, row, "README", repo.readme)
        return Report(programs, skills, manifests, readme)

    async def remove(self, names: tuple[str, ...]) -> Report:
        """Delete programs (`name@vN`) and skills; if one is not there, delete nothing."""
        found: dict[str, list[str]] = {}
        for draft in (PROGRAM, SKILL):
            if kind := await find_type(self.client, self.space, draft.xkey):
                objects = Objects(self.client, self.space, kind)
                for row in await objects.rows():
                    name = (
                        objects.spec(row) if draft is PROGRAM else objects.values(row).get("name")
                    )
                    found.setdefault(str(name), []).append(row["id"])
        if absent := [name for name in names if name not in found]:
            raise AnyrtError(f"not deployed in space {self.space}: {', '.join(absent)}")
        for object_id in () if self.dry_run else {i for name in names for i in found[name]}:
            await self.client.call("DELETE", self._route("objects", object_id))
        return Report(
            {name: "removed" for name in names if "@" in name},
            {name: "removed" for name in names if "@" not in name},
        )

    async def withdraw(self, shipped: Repo) -> list[str]:
        """Delete the programs that an earlier release shipped and this one does not; name them.

        One that a user has edited stays. All stay while a program of the user's names any of them.
        """
        if (objects := await self._objects(PROGRAM)) is None:
            return []
        rows = await objects.rows()
        if all(objects.spec(row) in shipped.programs for row in rows):
            return []
        obsolete, users_code = {}, ""
        for row in rows:
            source = await objects.dataset(row["id"], "program_source").get(RECORD) or {}
            if not is_shipped(source):
                users_code += source.get("code", "") + "".join(modules_in(source).values())
            elif (spec := objects.spec(row)) not in shipped.programs:
                obsolete[row["id"]] = spec
        # By bare name, since a spec may be put together at run time.
        if any(spec.rpartition("@")[0] in users_code for spec in obsolete.values()):
            return []
        for object_id in obsolete:
            await self.client.call("DELETE", self._route("objects", object_id))
        return sorted(obsolete.values())

    async def _objects(self, draft: TypeDraft) -> Objects | None:
        if self.dry_run:
            kind = await find_type(self.client, self.space, draft.xkey)
        else:
            kind = await ensure_type(self.client, self.space, draft)
        return Objects(self.client, self.space, kind) if kind else None

    async def _manifest(self, file: ManifestFile) -> Outcome:
        if self.dry_run:
            records = await find_manifests(self.client, self.space)
        else:
            records = (await host_datasets(self.client, self.space, [STORED]))["manifests"]
        held = (records and await records.get(file.parsed.name)) or {}
        if self.origin is Origin.BOOT and held.get("shipped") is False:
            return "kept"
        if records and not self.dry_run:
            fields = {"text": file.text, "shipped": self.origin is not Origin.USER}
            await records.upsert({file.parsed.name: fields})
        return "created" if not held else "unchanged" if held["text"] == file.text else "updated"

    async def _program(self, objects: Objects, row: Object | None, program: Program) -> Outcome:
        name, _, version = program.spec.rpartition("@")
        if row is None and self.dry_run:
            return "created"
        row = row or await self._create(objects, name, {"name": name, "version": version})
        sources = objects.dataset(row["id"], "program_source")
        manifests = objects.dataset(row["id"], "program_manifest")
        source = await sources.get(RECORD) or {}
        code = source.get("code")
        if self.origin is Origin.BOOT and code and not is_shipped(source):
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
        new_source = (code, modules_in(source)) != (program.code, program.modules)
        if not self.dry_run:
            # One write holds the whole source, and a program is listed as a tool only after it:
            # a crash at any point leaves the old program or the new, and a rerun does the rest.
            if new_manifest and program.manifest is None:
                await manifests.set(RECORD, {}, unset=["manifest"])
            elif new_manifest:
                await manifests.set(RECORD, {"manifest": program.manifest})
            if new_source or source.get("shipped", "") != mark:
                fields = source_fields(program.code, program.modules) | {"shipped": mark}
                await sources.set(RECORD, fields, unset=source.keys() & {"modules"} - fields.keys())
            if patch:
                await self._set(row, objects.type.id, _by_id(objects, patch))
        if code is None:
            return "created"
        return "updated" if patch or new_manifest or new_source else "unchanged"

    async def _page(self, objects: Objects, row: Object | None, name: str, text: str) -> Outcome:
        if row is None and self.dry_run:
            return "created"
        page = row or await self._create(objects, name, {"name": name})
        body = self._route("objects", page["id"], "editor", "editor_blocks", "markdown")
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
        changes = await self.client.call("PUT", body, {"content": text})
        changed = any(changes.get(kind) for kind in ("inserted", "updated", "deleted"))
        return "created" if row is None else "updated" if changed else "unchanged"

    async def _create(self, objects: Objects, name: str, identity: Object) -> Object:
        """The oldest object with this identity, after making one: two devices may race."""
        values = _by_id(objects, identity)
        initial = {"any": {"name": name}} | ({objects.type.id: values} if values else {})
        body = {"type": objects.type.id, "initialProperties": initial}
        made = (await self.client.post(self._route("objects"), body))["objectId"]
        where = {f"{objects.type.id}.{prop}": value for prop, value in values.items()}
        oldest = (await objects.rows(where or {"any.name": name}))[0]
        if oldest["id"] != made:
            await self.client.call("DELETE", self._route("objects", made))
        return oldest

    async def _set(self, row: Object, owner: str, patch: Object) -> None:
        await self.client.post(self._route("properties", row["id"], "set", owner), {"patch": patch})

    def _route(self, *segments: str) -> str:
        return route("spaces", self.space, *segments)


def _by_id(objects: Objects, values: Object) -> Object:
    properties = objects.type.properties
    return {properties[xkey]: value for xkey, value in values.items() if xkey in properties}
