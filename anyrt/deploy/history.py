"""Every version of a program or skill, with who wrote it, in the host's dataset `agent_versions`.

Whoever writes one does so inside `History.writing`. What is found there without having been noted,
such as the text of an earlier release or an edit made on an `any` server, is noted before it goes.
"""

import asyncio
import hashlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal, TypeVar

import msgspec
import structlog
from msgspec.structs import replace

from anyrt.agent_space.authorship import ConfinedBy, confined_by
from anyrt.deploy.library import Item, Library
from anyrt.deploy.stored import is_shipped, mark_of, modified_at, modules_in, source_fields
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.protocol.wire import MAX_BODY_BYTES, WireError
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

T = TypeVar("T")
KEPT_EACH = 50  # versions of one name, for each kind of author
RUNS_KEPT = 1000  # versions that runs wrote, of all names together
RUNS_KEPT_BYTES = 64 * 2**20
_MAX_BYTES = MAX_BODY_BYTES - 768  # of one version's text; a longer skill is only listed
_HEADS = {"code": -1, "modules": -1}


class Author(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Literal["release", "deploy", "rollback", "person", "run"]
    run: str = ""
    confined: bool = False  # of a run

    def __str__(self) -> str:
        if self.kind == "run":
            return f"{'confined' if self.confined else 'trusted'} run {self.run}"
        return f"a {self.kind}"


PERSON = Author("person")


class Version(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    id: str = ""  # of its record; empty if it is current and has not been noted
    space: str
    name: str
    number: int
    at: float
    author: Author
    confined_by: ConfinedBy | None = None  # with this, a run that loads it is confined
    digest: str
    size: int
    pulled: bool = False  # a person has copied it into their folder


class History:
    """Calls raise `WireError`."""

    def __init__(self, records: Dataset) -> None:
        self.library = Library(records.client)
        self._records = records
        self._turn = asyncio.Lock()

    async def writing(self, item: Item, author: Author, write: Callable[[], Awaitable[T]]) -> T:
        """Call `write`, and keep what the item holds before and after."""
        async with self._turn:
            before = await self._keep(item, None)
            try:
                return await write()
            finally:  # a write that failed or was cancelled may have been made
                await asyncio.shield(self._keep_written(item, author, before))

    async def note(self, item: Item) -> None:
        """Keep what it holds, before a write beside its text changes its date."""
        async with self._turn:
            await self._keep(item, None)

    async def versions(self, space: str, name: str, item: Item | None) -> list[Version]:
        """Oldest first. `item` is what has that name today. Writes nothing."""
        kept = await self._kept(space, name)
        new = item and _unnoted(item, await item.content(), kept, None)
        return [*kept, new] if new else kept

    async def content(self, version: Version, item: Item | None) -> Object:
        """Its `code` and `modules`. Raises `AnyrtError`."""
        held = await (item.content() if item and not version.id else self._records.get(version.id))
        if not held or not isinstance(held.get("code"), str):
            raise AnyrtError(f"the text of {version.name} version {version.number} was not kept")
        return held

    async def note_pulled(self, item: Item, version: Version) -> None:
        noted = version if version.id else await self._keep(item, None)
        if noted and noted.digest == version.digest:
            await self._records.set(noted.id, {"pulled": True}, create=False)

    async def _kept(self, space: str, name: str) -> list[Version]:
        prefix = _prefix(space, name)
        return sorted(await self._heads(prefix, f"{prefix}~"), key=lambda v: (v.number, v.id))

    async def _heads(self, after: str, before: str) -> list[Version]:
        which = {"id": {"$gt": after, "$lt": before}}
        rows = await self._records.query(filter=which, projection=_HEADS)
        return msgspec.convert(rows, list[Version])

    async def _keep_written(self, item: Item, author: Author, before: Version | None) -> None:
        try:
            if not (written := await self.library.item(item.objects.space, item.row["id"])):
                return
            last = await self._keep(written, author)
            # A command that reaches the store over HTTP looks like any person to the daemon.
            if last and last != before and last.author == PERSON != author:
                await self._records.set(last.id, {"author": msgspec.to_builtins(author)})
                await self._prune(await self._kept(last.space, written.name))
        except WireError as error:  # the next writer notes it
            log.warning("history.not_noted", name=item.name, error=str(error))

    async def _keep(self, item: Item, author: Author | None) -> Version | None:
        """Note what it holds, if that is new. Gives its last version."""
        content, kept = await item.content(), await self._kept(item.objects.space, item.name)
        if (new := _unnoted(item, content, kept, author)) is None:
            return kept[-1] if kept and content else None
        new = replace(new, id=f"{_prefix(new.space, new.name)}{time.time_ns()}")
        fields = {k: v for k, v in msgspec.to_builtins(new).items() if k != "id" and v is not None}
        text = source_fields(content["code"], modules_in(content)) if new.size <= _MAX_BYTES else {}
        await self._records.upsert({new.id: fields | text})
        await self._prune([*kept, new])
        return new

    async def _prune(self, kept: Sequence[Version]) -> None:
        """`kept` are those of the name that has a new version."""
        surplus = surplus_of_one(kept)
        if kept[-1].author.kind == "run":
            surplus += surplus_of_runs(await self._heads("", "~"))
        if surplus:
            await self._records.purge({"id": {"$in": surplus}})


def surplus_of_one(versions: Sequence[Version]) -> list[str]:
    """The ids to drop of one name's versions, given oldest first. No author displaces another."""
    by_author = defaultdict(list)
    for version in versions:
        by_author[version.author.kind, version.author.confined].append(version.id)
    return [each for ids in by_author.values() for each in ids[:-KEPT_EACH]]


def surplus_of_runs(versions: Iterable[Version]) -> list[str]:
    """The ids to drop of all names' versions, since a run can make up names without end."""
    newest_first = sorted((v for v in versions if v.author.kind == "run"), key=lambda v: -v.at)
    room = RUNS_KEPT_BYTES
    for count, version in enumerate(newest_first):
        if count == RUNS_KEPT or (room := room - version.size) < 0:
            return [each.id for each in newest_first[count:]]
    return []


def unseen_edit(versions: Sequence[Version]) -> Version | None:
    """The last version that a run wrote, if no person has deployed, chosen or pulled one since."""
    edit = None
    for version in reversed(versions):
        if version.pulled or version.author.kind in ("release", "deploy", "rollback"):
            return None if version.digest == versions[-1].digest else edit  # it may be undone
        edit = edit or (version if version.author.kind == "run" else None)
    return edit


def _prefix(space: str, name: str) -> str:
    return hashlib.sha256(encode((space, name))).hexdigest()[:24] + "-"


def _unnoted(
    item: Item, content: Object, kept: Sequence[Version], author: Author | None
) -> Version | None:
    """`content` as a new version, unless it is the last that was `kept`."""
    if not isinstance(content.get("code"), str):
        return None
    text, note = encode(source_fields(content["code"], modules_in(content))), confined_by(content)
    digest, last = hashlib.sha256(text).hexdigest(), kept[-1] if kept else None
    if last and (last.digest, last.confined_by is None) == (digest, note is None):
        return None
    return Version(
        space=item.objects.space,
        name=item.name[:200],
        number=last.number + 1 if last else 1,
        at=time.time() if author else modified_at(item.row),
        author=author or _likely_author(item, content, last),
        confined_by=note,
        digest=digest,
        size=len(text),
    )


def _likely_author(item: Item, content: Object, last: Version | None) -> Author:
    note = confined_by(content)
    if note and not (last and last.confined_by == note):
        return Author("run", note.run, confined=True)
    tags = () if item.is_program else item.row["any"].get("tags") or ()
    return Author("release") if is_shipped(content) or mark_of(content["code"]) in tags else PERSON
