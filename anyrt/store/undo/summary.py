"""A plan in a person's words: one line for each object, dataset or type that the run touched."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from anyrt.protocol.values import Json, Object
from anyrt.store.data import catalog
from anyrt.store.data.catalog import OBJECTS, SPACES, objects_of, types_of
from anyrt.store.data.declarations import CHAT, EDITOR, FILES
from anyrt.store.data.keeping import SEALED
from anyrt.store.data.records import Slot
from anyrt.store.undo.plan import Plan, is_moot, key_of
from anyrt.store.undo.reverting import Change, Leeway, live, loses

Did: TypeAlias = Literal["deleted", "overwrote", "added to", "created"]

ORDER: Sequence[Did] = ("deleted", "overwrote", "added to", "created")
NAMED = 5  # records in one line
NAME_CHARS = 80
_NOUNS = {CHAT: "chat message", FILES: "file"}


class Line(NamedTuple):
    did: Did
    size: int  # how many records or objects
    what: str  # such as `2 records of "plants" in "Bed"`; all that users chose is in quotes
    names: list[str]  # of the first few
    obstacle: str | None  # why the undo leaves them as they are


def summarize(plan: Plan) -> list[Line]:
    """What stays comes first, then what was destroyed. Bookkeeping is left out."""
    lines = [line for slot in plan.changes for line in _lines(plan, slot)]
    return sorted(lines, key=lambda line: (not line.obstacle, ORDER.index(line.did), line.what))


def _lines(plan: Plan, slot: Slot) -> Iterator[Line]:
    leeway = Leeway(("pos",)) if slot.dataset == EDITOR else plan.leeway(slot)
    groups: dict[tuple[Did, str | None], list[Change]] = {}
    for change in plan.of(slot):
        if did := _did(change, leeway):
            groups.setdefault((did, change.obstacle), []).append(change)
    if slot.host == slot.space:
        yield from _own_lines(plan, slot, groups)
        return
    host = plan.changes.get(objects_of(slot.space), {}).get(slot.host)
    if host and bool(live(host.current)) != bool(live(host.target)):
        return  # the object's line stands for all that it holds
    if key_of(slot) in plan.policy.unlisted:
        return
    place = _name(plan.session.get(objects_of(slot.space), slot.host) or {"id": slot.host})
    if slot.dataset == EDITOR and groups:
        lost = any(did in ORDER[:2] for did, _ in groups)
        obstacle = next(filter(None, (each for _, each in groups)), None)
        yield Line("overwrote" if lost else "added to", 1, f'the text of "{place}"', [], obstacle)
        return
    noun = _NOUNS.get(slot.dataset) or plan.policy.nouns.get(key_of(slot))
    rules = catalog.rules_of(plan.session, slot.space, slot.dataset)
    titles = ("name", *(rules.searched if rules else ("text",)), "id")
    for (did, obstacle), changes in groups.items():
        what = _counted(len(changes), noun or "record")
        what += "" if noun else f' of "{key_of(slot) or slot.dataset}" in "{place}"'
        names = [_first(_earliest(change), titles) + _later(change) for change in changes[:NAMED]]
        yield Line(did, len(changes), what, names, obstacle)


def _own_lines(
    plan: Plan, slot: Slot, groups: dict[tuple[Did, str | None], list[Change]]
) -> Iterator[Line]:
    """Of spaces, types, bundles and objects. Objects are counted by their type."""
    for (did, obstacle), changes in groups.items():
        names: dict[str, list[str]] = {}
        for change in changes:
            row = _earliest(change)
            noun = "space" if slot == SPACES else slot.dataset.removesuffix("s")
            if slot.dataset == OBJECTS:
                if (type_id := row["any"]["type"]) == catalog.TYPE_OF_TYPES:
                    continue  # the type has a line
                kind = plan.session.get(types_of(slot.space), type_id) or {"xKey": type_id}
                noun = f'"{_first(kind, ["xKey"])}" object'
            names.setdefault(noun, []).append(_name(row) + _later(change))
        for noun, each in names.items():
            yield Line(did, len(each), _counted(len(each), noun), each[:NAMED], obstacle)


def _did(change: Change, leeway: Leeway) -> Did | None:
    now = change.current
    # What somebody else put in a record that the run had created is not the run's own.
    before = change.target if live(change.target) and change.target is not now else None
    before = before or (change.steps[-1].before if change.steps else change.target)
    if not (before and live(before)):
        return None if is_moot(change) else "created"
    if not (now and live(now)):
        by_run = bool(change.steps) and change.steps[0].digests is None
        return "deleted" if by_run or not change.obstacle else "overwrote"
    old, new = (
        {key: value for key, value in change.fields(each).items() if key not in leeway.always}
        for each in (before, now)
    )
    return "overwrote" if loses(old, new) else "added to" if loses(new, old) else None


def _earliest(change: Change) -> Object:
    """A run may have renamed it, so the name from before is the one that a person knows."""
    versions = [*(step.before for step in reversed(change.steps)), change.current]
    return next(filter(None, map(live, versions)))


def _name(row: Object) -> str:
    return _first(row | row.get("any", {}), ("name", "xKey", "id"))


def _first(record: Object, keys: Sequence[str]) -> str:
    found: Json = next((record[k] for k in keys if record.get(k) and type(record[k]) is str), "")
    return " ".join(found[: 4 * NAME_CHARS].replace('"', "'").split())[:NAME_CHARS]


def _later(change: Change) -> str:
    """The fields that were changed since."""
    names = ", ".join("sealed fields" if name == SEALED else name for name in change.later)
    return f" ({names[:NAME_CHARS]})" if names else ""


def _counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    stem = noun[:-1] + "ie" if noun.endswith("y") and noun[-2:-1] not in "aeiou" else noun
    return f"{count:,} {stem}s"
