"""Turn the spec given to `use()` into source."""

import difflib
import hashlib
import sys
import zlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from anyrt.agent_space.authorship import confined_by
from anyrt.deploy.repo import SPEC, program_files, read_modules, read_text
from anyrt.deploy.stored import PROGRAM, RECORD, Objects, is_shipped, modified_at, modules_in
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import encode
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client

SPEC_RULE = "a spec is name@v1 or alias:name@v1"

_CACHED_BYTES = 16 * 2**20
_LEAST_BYTES = 2**16  # what a program counts as, so that there are at most 256
_NEEDED = {"name", "version", "program_source"}  # properties and datasets


class UnknownProgram(AnyrtError):
    def __init__(
        self, spec: str, where: str, known: Iterable[str] = (), meant: str = "", space: str = ""
    ) -> None:
        self.space = space  # in which it was looked for
        meant = meant or _nearest(spec, list(known))
        hint = f"; did you mean {meant}?" if meant else ""
        super().__init__(f"program not found: {spec} ({where}){hint}")


def _nearest(spec: str, known: list[str]) -> str:
    """With the alias of `spec`, so that it can be used as it stands; "" if none is near."""
    alias, colon, name = spec.rpartition(":")
    versions = sorted((each for each in known if _is_version_of(each, name)), key=_version)
    near = versions[-1:] or difflib.get_close_matches(name[:200], known, n=1)
    return alias + colon + near[0] if near else ""


def _is_version_of(spec: str, name: str) -> bool:
    """`name` may have no version, or a wrong one."""
    return bool(SPEC.fullmatch(spec)) and spec.partition("@")[0] == name.partition("@")[0]


def _version(spec: str) -> int:
    return int(spec.rpartition("@v")[2])


@dataclass(frozen=True)
class Resolved:
    """An unchanged program resolves to the same instance, where the store can tell cheaply."""

    space_id: str
    object_id: str
    marker: int  # moves with every edit: the write's number, or a checksum if it has none
    source: str
    modules: Mapping[str, str] = field(default_factory=dict)  # a package's other files, by path
    shipped: bool = False  # as a release of anyrt wrote it
    written_at: float = 0  # in seconds since the epoch, if the store tells
    confined_at: float | None = None  # when a confined run wrote it, if one did

    @cached_property
    def size(self) -> int:
        return max(_LEAST_BYTES, sum(map(sys.getsizeof, (self.source, *self.modules.values()))))

    @cached_property
    def source_hash(self) -> str:
        return "sha256:" + hashlib.sha256(self.source.encode()).hexdigest()

    @cached_property
    def modules_hash(self) -> str:
        """The name that the modules have as one JSON blob."""
        return "sha256:" + hashlib.sha256(encode(self.modules)).hexdigest()


class Resolver(Protocol):
    async def resolve(self, spec: str, from_space: str | None) -> Resolved:
        """`from_space` is the calling module's space; None or "" for a cell or inline source.

        Raises `UnknownProgram`, another `AnyrtError`, or `WireError` if the store is down.
        """


class FolderResolver:
    """Programs on disk; the first folder that has one wins, and `agent:` is optional."""

    def __init__(self, *folders: Path) -> None:
        self._folders = folders

    async def resolve(self, spec: str, from_space: str | None) -> Resolved:
        name = spec.removeprefix("agent:")
        files = {k: v for each in reversed(self._folders) for k, v in program_files(each).items()}
        if name not in files:
            raise UnknownProgram(spec, f"looked in {', '.join(map(str, self._folders))}", files)
        return Resolved("local", name, 0, read_text(files[name]), read_modules(files[name]))


@dataclass(frozen=True)
class GivenFirst:
    """One program that was named by its path, ahead of all that `others` finds."""

    spec: str
    program: Resolved
    others: Resolver

    async def resolve(self, spec: str, from_space: str | None) -> Resolved:
        if spec == self.spec and not from_space:
            return self.program
        return await self.others.resolve(spec, from_space)


class SpaceResolver:
    """Deployed programs. A deploy shows on the next call, whichever process made it."""

    def __init__(self, client: Client, space: str, overlays: Mapping[str, str]) -> None:
        self._client = client
        self._space = space
        self._overlays = overlays
        self._programs: dict[str, Objects] = {}
        self._cache: dict[tuple[str, str], tuple[Hashable, Resolved]] = {}

    async def resolve(self, spec: str, from_space: str | None) -> Resolved:
        prefix, _, name = spec.rpartition(":")
        space = self._overlays.get(prefix, prefix) or from_space or self._space
        if not SPEC.fullmatch(name):
            raise UnknownProgram(spec, SPEC_RULE, meant=await self._with_version(spec, space))
        if (objects := self._programs.get(space)) and (found := await self._cached(objects, name)):
            return found
        self._programs.pop(space, None)  # an undo may have removed the type
        objects = await self._objects(space)
        if objects and (found := await self._cached(objects, name)):
            return found
        where = f"looked in space {space}; aliases: {', '.join(self._overlays)}"
        for alias, other in () if prefix else self._overlays.items():
            if (beside := await self._objects(other)) and await self._cached(beside, name):
                raise UnknownProgram(spec, where, meant=f"{alias}:{name}", space=space)
        raise UnknownProgram(spec, where, await objects.by_name() if objects else (), space=space)

    async def _with_version(self, spec: str, space: str) -> str:
        """What a malformed spec may mean: a program of `space`, or else of an overlay."""
        places = [(spec, space)]
        if ":" not in spec:
            places += [(f"{alias}:{spec}", other) for alias, other in self._overlays.items()]
        for written, place in places:
            objects = await self._objects(place)
            name = written.rpartition(":")[2]
            known = await objects.by_name() if objects else ()
            if versions := [each for each in known if _is_version_of(each, name)]:
                return _nearest(written, versions)
        return ""

    async def _objects(self, space: str) -> Objects | None:
        if space not in self._programs:
            try:
                found = await Objects.find(self._client, space, PROGRAM.xkey)
            except WireError as error:
                if error.code not in ("space.not_found", "space.deleted"):
                    raise
                return None
            # A deploy may be halfway through declaring the type.
            if not found or _NEEDED - {*found.type.properties, *found.type.collections}:
                return None
            self._programs[space] = found
        return self._programs[space]

    async def _cached(self, objects: Objects, name: str) -> Resolved | None:
        key = objects.space, name
        revision = self._client.revision(objects.type.collections["program_source"])
        seen, known = self._cache.get(key, (None, None))
        unchanged = revision is not None and revision == seen
        found = known if unchanged else await _load(objects, name, known)
        self._cache.pop(key, None)  # the most recently used go last
        if found:
            self._cache[key] = revision, found
        while found is not known and sum(p.size for _, p in self._cache.values()) > _CACHED_BYTES:
            del self._cache[next(iter(self._cache))]
        return found


async def _load(objects: Objects, spec: str, known: Resolved | None) -> Resolved | None:
    """Gives `known` again, without fetching its text, if the store shows that it is unchanged."""
    name, _, version = spec.rpartition("@")
    for row in await objects.rows(objects.matching({"name": name, "version": version})):
        source = objects.source(row)
        if known and known.object_id == row["id"]:
            heads = await source.query(
                filter={"id": RECORD}, projection={"code": -1, "modules": -1}
            )
            if heads and heads[0].get("_addSeq") == known.marker:
                return known
        if (record := await source.get(RECORD)) and isinstance(code := record.get("code"), str):
            modules = modules_in(record)
            marker = record.get("_addSeq") or zlib.crc32(encode((code, modules)))
            note = confined_by(record)
            facts = is_shipped(record), modified_at(row), note.at if note else None
            return Resolved(objects.space, row["id"], marker, code, modules, *facts)
    return None
