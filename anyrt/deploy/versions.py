"""The versions of one program or skill: compare them, copy one to a folder, or go back to one."""

import difflib
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from anyrt.deploy.deployer import Deployer, Origin
from anyrt.deploy.history import Author, History, Version, unseen_edit
from anyrt.deploy.library import Item
from anyrt.deploy.lint import linted
from anyrt.deploy.repo import MAIN, SPEC, Program, Repo, program_files, read_modules, read_text
from anyrt.deploy.stored import PROGRAM, RECORD, SKILL, lines_of, modules_in
from anyrt.permissions import wording
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object

Files = dict[str, str]  # by path; a skill or a program of one file has only `MAIN`

_MODULE = re.compile(r"(\w+/)*\w+\.py")


@dataclass(frozen=True)
class Versions:
    history: History
    space: str
    name: str
    item: Item | None  # what has the name today
    all: list[Version]  # oldest first

    @classmethod
    async def of(cls, history: History, space: str, name: str) -> Self:
        xkey = PROGRAM.xkey if SPEC.fullmatch(name) else SKILL.xkey
        item = next(iter(await history.library.named(space, xkey, name)), None)
        return cls(history, space, name, item, await history.versions(space, name, item))

    @property
    def is_program(self) -> bool:
        return SPEC.fullmatch(self.name) is not None

    def numbered(self, number: int | None) -> Version:
        """With no number, the last."""
        for version in reversed(self.all):
            if number in (None, version.number):
                return version
        kept = ", ".join(str(version.number) for version in self.all)
        raise AnyrtError(f"{self.name} has no version {number}; those kept are {kept}")

    def before(self, version: Version) -> Version | None:
        return next((each for each in reversed(self.all) if each.number < version.number), None)

    async def files(self, version: Version | None) -> Files:
        return _files(await self.history.content(version, self.item)) if version else {}

    async def roll_back(self, version: Version, *, trust: bool) -> None:
        """Unless `trust`, what a confined run wrote stays confined, and must be granted anew."""
        note = None if trust else version.confined_by
        note = note and msgspec.structs.replace(note, at=time.time())
        origin = Origin.RESET if version.author.kind == "release" else Origin.USER
        client, files = self.history.library.client, await self.files(version)
        deployer = Deployer(
            client, self.space, origin, history=self.history, author=Author("rollback"), note=note
        )
        if not self.is_program:
            await deployer.deploy(Repo({}, {self.name: files[MAIN]}, None))
            return
        manifest = None
        if self.item and "program_manifest" in self.item.objects.type.collections:
            manifests = self.item.objects.dataset(self.item.row["id"], "program_manifest")
            manifest = (await manifests.get(RECORD) or {}).get("manifest")
        program = Program(self.name, Path(MAIN), files.pop(MAIN), manifest, files)
        repo = Repo({self.name: program}, {}, None)
        await deployer.deploy(repo if note else (await linted(repo))[0])  # for its credentials

    async def pull(self, version: Version, folder: Path) -> list[Path]:
        """Make the copy in `folder`, which holds programs or skills, equal to this version.

        Gives the files written, among them a backup of each whose text no version has kept.
        """
        files, main = await self.files(version), self._main_in(folder)
        if odd := [path for path in files if not _MODULE.fullmatch(path)]:
            raise AnyrtError(f"{self.name} has a module {odd[0][:80]!r}, which is no file's name")
        held = {MAIN: read_text(main), **read_modules(main)} if main.exists() else {}
        deployed = next((v for v in reversed(self.all) if v.author.kind == "deploy"), None)
        known, written = (files, await self.files(deployed)), []
        for path, text in held.items():
            file = main if path == MAIN else main.parent / path
            if all(lines_of(text) != lines_of(each.get(path, "")) for each in known):
                written.append(file.with_name(f".{file.name}.orig"))
                shutil.copy(file, written[-1])
            if path not in files:
                file.unlink()
        if len(files) > 1 and main.name != MAIN:
            main.unlink(missing_ok=True)  # the flat form would win
            main = main.with_suffix("") / MAIN
        for path, text in files.items():
            written.append(file := main if path == MAIN else main.parent / path)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text if self.is_program else f"{text}\n", encoding="utf-8")
        if self.item and version == self.all[-1]:
            await self.history.note_pulled(self.item, version)
        return written

    def _main_in(self, folder: Path) -> Path:
        if "/" in self.name or self.name.startswith(".") or not self.name.isprintable():
            raise AnyrtError(f"{self.name[:80]!r} is no file's name")
        if not self.is_program:
            return folder / f"{self.name}.md"
        return program_files(folder).get(self.name, folder / f"{self.name}.py")


@dataclass(frozen=True)
class Edit:
    """What a run wrote, and a deploy would overwrite."""

    version: Version
    diff: str  # from what is stored to what is in the folder


async def edits_in_the_way(history: History, space: str, repo: Repo) -> list[Edit]:
    wanted = {
        PROGRAM.xkey: {spec: {MAIN: p.code, **p.modules} for spec, p in repo.programs.items()},
        SKILL.xkey: {name: {MAIN: text} for name, text in repo.skills.items()},
    }
    edits = []
    for xkey, folder in wanted.items():
        for item in await history.library.named(space, xkey):
            if (new := folder.pop(item.name, None)) is None or not (
                old := _files(await item.content())
            ):
                continue
            if not item.is_program:  # the store renders markdown in its own way
                old, new = ({MAIN: "\n".join(lines_of(each[MAIN]))} for each in (old, new))
            if old != new and (edit := unseen_edit(await history.versions(space, item.name, item))):
                edits.append(Edit(edit, diff(item.name, old, new, "stored", "your folder")))
    return edits


def diff(name: str, old: Files, new: Files, old_label: str, new_label: str) -> str:
    """A unified diff, in which no character can hide or command the terminal."""
    lines: list[str] = []
    for path in dict.fromkeys([*old, *new]):
        file = name if path == MAIN else f"{name}/{path}"
        before, after = (
            each[path].removesuffix("\n").split("\n") if path in each else [] for each in (old, new)
        )
        labels = f"{file} ({old_label})", f"{file} ({new_label})"
        lines += difflib.unified_diff(before, after, *labels, lineterm="")
    return "\n".join(wording.line(line.replace("\t", "    ")) for line in lines)


def _files(content: Object) -> Files:
    code = content.get("code")
    return modules_in(content) | {MAIN: code} if isinstance(code, str) else {}
