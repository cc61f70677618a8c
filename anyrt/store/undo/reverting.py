"""Taking one record back through a run's changes to it. No I/O.

The newest change is taken back first. If the record is still as that change left it, the version
before takes its place. If not, only the fields that the change touched are put back, provided that
nobody has touched them since.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.store.data.catalog import OBJECTS
from anyrt.store.data.keeping import SEALED, digests_of, fields_of
from anyrt.store.data.records import Slot, is_live, ver_of

CHANGED = "changed since"
DELETED = "deleted since"


class Version(NamedTuple):
    """A record or a tombstone. It is held as text: decoded, it can take twenty times the memory."""

    doc: str | bytes
    sealed: bytes | None = None
    sealed_by: str | None = None  # of one that was kept: the fingerprint of its key

    @property
    def record(self) -> Object:
        record: Object = decode(self.doc)
        return record


class Step(NamedTuple):
    """A row of `undo_records`."""

    seq: int
    before: Version | None
    digests: str | None


class Leeway(NamedTuple):
    """Fields whose later changes do not stand in the way of an undo."""

    always: Collection[str] = ()
    if_created: Collection[str] = ()


def live(version: Version | None) -> Object | None:
    return record if version and is_live(record := version.record) else None


@dataclass(slots=True)
class Change:
    """What an undo does to one record."""

    slot: Slot
    id: str
    steps: list[Step]  # newest first
    versions: list[Version | None]  # the one in the store, then the one after each step taken back
    obstacle: str | None = None  # why the other steps stay
    later: list[str] = field(default_factory=list)  # the fields that were changed since

    @property
    def current(self) -> Version | None:
        return self.versions[0]

    @property
    def target(self) -> Version | None:
        return self.versions[-1]

    def hold(self, obstacle: str) -> None:
        """Leave the record as it is."""
        del self.versions[1:]
        self.obstacle = obstacle

    def keep_alive(self, obstacle: str) -> None:
        """Stop short of removing the record."""
        while len(self.versions) > 1 and not live(self.target):
            self.versions.pop()
        self.obstacle = obstacle

    def revert(self, leeway: Leeway, *, force: bool) -> None:
        for step in self.steps:
            now = self.target
            if now and now.record["_addSeq"] == step.seq:
                self.versions.append(step.before)
            elif not self._revert_changed(step, now, leeway, force):
                return

    def fields(self, version: Version) -> Object:
        return fields_of(version.record, version.sealed, is_object=self.slot.dataset == OBJECTS)

    def _revert_changed(self, step: Step, now: Version | None, leeway: Leeway, force: bool) -> bool:
        before = step.before
        if not (now and live(now)):
            if step.digests and not force:
                self.obstacle = DELETED
                return False
            self.versions.append(before)
            return True
        left, held = decode(step.digests or "{}"), digests_of(self.fields(now))
        since = _differing(left, held) - {*leeway.always}
        target = before
        if not (step.digests and before and live(before)):
            since -= {*leeway.if_created}
        elif ver_of(before.record) == ver_of(now.record):  # or else its id was used again
            touched = _differing(digests_of(self.fields(before)), left)
            undone = touched - _differing(digests_of(self.fields(before)), held)
            since &= touched - undone
            target = self._merged(now, before, (touched - _differing(left, held)) | since)
        if since and not force:
            self.obstacle, self.later = CHANGED, sorted(since)
            return False
        self.versions.append(target)
        return True

    def _merged(self, now: Version, before: Version, names: set[str]) -> Version:
        """`now`, with these fields as they were `before`."""
        record, old = now.record, self.fields(before)
        had = set(before.record)
        for name in names - {SEALED}:
            owner, _, key = name.rpartition(".") if self.slot.dataset == OBJECTS else ("", "", name)
            holder = record.setdefault(owner, {}) if owner else record
            holder[key] = old.get(name)
            if name not in old:
                del holder[key]
            if owner and not holder and owner not in had:
                del record[owner]
        return (before if SEALED in names else now)._replace(doc=encode(record))


def loses(old: Json, new: Json) -> bool:
    """Whether going from `old` to `new` does more than add keys, or items at the end of a list."""
    if type(old) is dict and type(new) is dict:
        return any(key not in new or loses(each, new[key]) for key, each in old.items())
    if type(old) is list and type(new) is list:
        return len(new) < len(old) or any(map(loses, old, new))
    return type(old) is not type(new) or old != new


def _differing(one: dict[str, str], other: dict[str, str]) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}
