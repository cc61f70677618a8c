"""Deciding what an undo does, so that the store is whole afterwards. It only reads.

Each record is first taken back on its own. Then whatever others still rely on is made to stay:
an object that holds their records, a type that their objects have, a space that holds either.
Nothing is brought back under a name that another has taken since.
Last, nothing is brought back into an object or a type that is gone.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from anyrt.protocol.values import Json, Object, encode
from anyrt.query.filters import parse_filter
from anyrt.store.data import catalog
from anyrt.store.data.catalog import BUILT_IN_TYPES, OBJECTS, SPACES, objects_of, types_of
from anyrt.store.data.declarations import CHAT, EDITOR, FILES
from anyrt.store.data.keeping import OBJECT_STAMPS
from anyrt.store.data.records import Session, Slot, is_live, slot_of, ver_of
from anyrt.store.engines.db import BATCH_ROWS
from anyrt.store.engines.dialect import in_slot
from anyrt.store.ids import DERIVED, derived_id
from anyrt.store.queries.query import Query, Selection
from anyrt.store.sql.builder import Sql
from anyrt.store.undo.reverting import CHANGED, Change, Leeway, Step, Version, live

IN_USE = "in use by later data"
REPLACED = "another has taken its name"
HOMELESS = "its object or type is gone"


class Derivation(NamedTuple):
    """Records that were made from another, and go when an undo removes that one."""

    dataset: str  # their dataset's key
    source: str  # the key of the other's
    path: str  # in each of them, the path that holds
    field: str  # this field of the other
    chat: str | None  # a field of theirs that names the other's chat
    seed: str  # of the chat's child that holds the other


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What only the host knows of the data. Datasets are named by their keys."""

    transcript: Slot | None = (
        None  # of the general chat. Messages and files that were posted in any stay
    )
    notes: Collection[str] = ()  # fields that the host may write in any dataset
    leeway: Mapping[str, Leeway] = field(default_factory=dict)
    numbered: Collection[str] = ()  # a record that is removed from these leaves a tombstone
    unlisted: Collection[str] = ()  # logs, which are undone without a word
    derivations: Sequence[Derivation] = ()
    # Names that no two records may share: from a record's id, or by a type's xKey its properties.
    record_names: Mapping[str, Callable[[str], str]] = field(default_factory=dict)
    object_names: Mapping[str, Collection[str]] = field(default_factory=dict)
    nouns: Mapping[str, str] = field(default_factory=dict)  # what a record is called


def key_of(slot: Slot) -> str:
    return slot.dataset.partition("_")[2] if is_declared(slot) else ""


def is_declared(slot: Slot) -> bool:
    """Whether it holds records by a type's declaration."""
    return slot.host != slot.space and slot.dataset not in (CHAT, EDITOR, FILES)


class Plan:
    def __init__(self, session: Session, runs: Sequence[str], policy: Policy, *, force: bool):
        self.session, self.policy, self._force = session, policy, force
        self.changes: dict[Slot, dict[str, Change]] = {}
        self._kind = cache(lambda space, type_id: self.after(types_of(space), type_id))
        session.tx.lift_timeouts()
        for slot, steps in _kept_steps(session, runs):
            self._revert(slot, steps)
        for rule in policy.derivations:
            self._remove_derived(rule)
        for slot in [slot for slot in self.changes if slot.dataset == EDITOR]:
            self._keep_body_whole(slot)
        for slot in self.changes:
            self._hold_replaced(slot)
        for space in {slot.space for slot in self.changes} - {""}:
            self._keep_used(space)
            self._hold_homeless(space)
        for change in self.of(SPACES):
            slots = session.slots(change.id, None) if change.target is None else []
            if any(any(self.remaining(slot)) for slot in slots):
                change.keep_alive(IN_USE)

    def of(self, slot: Slot) -> Collection[Change]:
        return self.changes.get(slot, {}).values()

    def after(self, slot: Slot, record_id: str) -> Object | None:
        """The record as the undo leaves it, if it is live then."""
        if change := self.changes.get(slot, {}).get(record_id):
            return live(change.target)
        record = self.session.get(slot, record_id)
        return record if record and is_live(record) else None

    def remaining(self, slot: Slot) -> Iterator[Version]:
        """The slot's live records as the undo leaves them."""
        changes = self.changes.get(slot, {})
        yield from (each.target for each in changes.values() if each.target and live(each.target))
        sql = f"SELECT id, doc, sealed FROM records r WHERE {in_slot('ver')} AND deleted = 0"
        for rows in self.session.tx.batches(sql, (slot.id,), BATCH_ROWS):
            yield from (Version(doc, raw) for key, doc, raw in rows if key not in changes)

    def leeway(self, slot: Slot) -> Leeway:
        if not is_declared(slot):
            return Leeway(OBJECT_STAMPS)
        rules = catalog.rules_of(self.session, slot.space, slot.dataset)
        always, if_created = self.policy.leeway.get(key_of(slot), Leeway())
        return Leeway({*always, *self.policy.notes, *(rules.stamps if rules else ())}, if_created)

    @cached_property
    def _chats(self) -> list[str]:
        """The ids of the general chat, and of the objects that have its type."""
        if not (general := self.policy.transcript):
            return []
        others = Query(parse_filter({"any.type": general.host}))
        rows = Selection(self.session, catalog.objects_of(general.space), others).rows("r.id")
        return [general.host, *(row[0] for row in rows)]

    def _revert(self, slot: Slot, steps: dict[str, list[Step]]) -> None:
        sql, leeway = Sql(self.session.tx.dialect), self.leeway(slot)
        if slot.dataset in (CHAT, FILES) and slot.host in self._chats:
            steps = {key: each for key, each in steps.items() if each[-1].before}
        which = f"slot = {sql.bind(slot.id)} AND {sql.among('id', list(steps))}"
        rows = self.session.tx.rows(
            f"SELECT id, doc, sealed FROM records WHERE {which}", sql.params
        )
        held = {key: Version(doc, sealed) for key, doc, sealed in rows}
        changes = self.changes[slot] = {}
        for key, each in steps.items():
            change = changes[key] = Change(slot, key, each, [held.get(key)])
            # Others' objects may need what they have added to a type, so that is never forced.
            change.revert(leeway, force=self._force and slot != types_of(slot.space))

    def _remove_derived(self, rule: Derivation) -> None:
        for source in [slot for slot in self.changes if key_of(slot) == rule.source]:
            removed = (live(each.current) for each in self.of(source) if each.target is None)
            values = [each[rule.field] for each in removed if each and rule.field in each]
            slots = self.session.slots(source.space, None) if values else []
            hosts = {DERIVED + derived_id(source.space, id_, rule.seed): id_ for id_ in self._chats}
            where = {rule.chat: hosts.get(source.host)} if rule.chat else {}
            for slot in [each for each in slots if key_of(each) == rule.dataset]:
                changes = self.changes.setdefault(slot, {})
                for version in list(self.remaining(slot)):
                    record = version.record
                    key = record["id"]
                    if _at(record, rule.path) in values and where.items() <= record.items():
                        change = changes.setdefault(key, Change(slot, key, [], [version]))
                        change.versions.append(None)

    def _keep_body_whole(self, slot: Slot) -> None:
        """Blocks are numbered from 0 without gaps. A body comes back wholly or not at all."""
        blocks = sorted(self.remaining(slot), key=lambda v: (v.record["pos"], ver_of(v.record)))
        astray = [(pos, block) for pos, block in enumerate(blocks) if block.record["pos"] != pos]
        if self._force:
            for pos, block in astray:
                key = block.record["id"]
                change = self.changes[slot].setdefault(key, Change(slot, key, [], [block]))
                change.versions.append(Version(encode(block.record | {"pos": pos})))
        elif astray or any(each.obstacle and not is_moot(each) for each in self.of(slot)):
            for change in self.of(slot):
                change.hold(CHANGED)

    def _hold_replaced(self, slot: Slot) -> None:
        """A program that was deployed again, for one, must not be shadowed by its earlier self."""
        returning = {
            change.id: (name, change)
            for change in self.of(slot)
            if not live(change.current)
            and (record := live(change.target))
            and (name := self._name(slot, record))
        }
        others = (each.record for each in self.remaining(slot)) if returning else ()
        named = (
            (self._name(slot, row), ver_of(row)) for row in others if row["id"] not in returning
        )
        newest = dict(sorted(named, key=itemgetter(1)))
        for name, change in returning.values():
            if newest.get(name, 0) > change.steps[-1].seq:
                change.hold(REPLACED)

    def _name(self, slot: Slot, record: Object) -> str | None:
        if name_of := self.policy.record_names.get(key_of(slot)):
            return name_of(record["id"])
        kind = slot.dataset == OBJECTS and self._kind(slot.space, record["any"]["type"])
        if kind and (keys := self.policy.object_names.get(kind["xKey"])):
            values = record.get(kind["id"], {})
            named = [values.get(each["id"]) for each in kind["properties"] if each["xKey"] in keys]
            return repr([kind["id"], *named])
        return None

    def _keep_used(self, space: str) -> None:
        objects = self.changes.get(objects_of(space), {})
        for change in objects.values():
            if change.target is None and any(
                map(self._is_used, self.session.slots(space, change.id))
            ):
                change.keep_alive(IN_USE)
        for change in self.of(types_of(space)):
            if (now := live(change.current)) and self._needs(space, now, live(change.target)):
                change.hold(IN_USE)
            if change.target and (row := objects.get(change.id)) and row.target is None:
                row.keep_alive(IN_USE)
        for change in self.of(slot_of(space, space, "bundles")):
            if (now := live(change.current)) and self.after(objects_of(space), now["rootId"]):
                change.hold(IN_USE)

    def _is_used(self, slot: Slot) -> bool:
        """Whether others have records in it, or records that an undo of theirs would bring back."""
        sql = "SELECT DISTINCT id FROM undo_records WHERE slot = ? AND doc IS NOT NULL"
        kept = {key for (key,) in self.session.tx.rows(sql, (slot.id,))}
        return any(self.remaining(slot)) or bool(kept - self.changes.get(slot, {}).keys())

    def _needs(self, space: str, now: Object, target: Object | None) -> bool:
        """Whether anything relies on a part of a type that `target` lacks."""
        type_id, objects = now["id"], self.remaining(objects_of(space))
        rows = (each.record for each in objects if catalog.type_id_of(each.record) == type_id)
        if target is None:
            return any(rows)
        lost = _property_ids(now) - _property_ids(target)
        if lost and any(lost & row.get(type_id, {}).keys() for row in rows):
            return True
        old, new = _declared_fields(target), _declared_fields(now)
        return any(
            _relies_on(version, new[slot.dataset], old.get(slot.dataset))
            for slot in self.session.slots(space, None)
            if new.get(slot.dataset) != old.get(slot.dataset) and self._type_of(slot) == type_id
            for version in self.remaining(slot)
        )

    def _type_of(self, slot: Slot) -> str | None:
        host = self.after(objects_of(slot.space), slot.host)
        return catalog.type_id_of(host) if host else None

    def _hold_homeless(self, space: str) -> None:
        kinds = BUILT_IN_TYPES | {v.record["id"]: v.record for v in self.remaining(types_of(space))}
        for change in self.of(objects_of(space)):
            if row := live(change.target):
                kind = kinds.get(catalog.type_id_of(row))
                if not kind or row.get(kind["id"], {}).keys() - _property_ids(kind):
                    change.hold(HOMELESS)
        for slot in [each for each in self.changes if each.space == space != each.host]:
            kind = kinds.get(self._type_of(slot) or "")
            if not kind or slot.dataset not in (FILES, *_declared_fields(kind)):
                for change in self.of(slot):
                    if change.target:
                        change.hold(HOMELESS)


def is_moot(change: Change) -> bool:
    """Whether the run created the record, and it is gone already."""
    return not (live(change.current) or any(live(step.before) for step in change.steps[-1:]))


def _kept_steps(
    session: Session, runs: Sequence[str]
) -> Iterator[tuple[Slot, dict[str, list[Step]]]]:
    tx, sql = session.tx, Sql(session.tx.dialect)
    columns = "slot, id, seq, doc, sealed, sealed_by, digests"
    rows = tx.rows(f"SELECT {columns} FROM undo_records WHERE {sql.among('run', runs)}", sql.params)
    rows.sort(key=itemgetter(0, 2), reverse=True)
    for slot_id, its_rows in groupby(rows, itemgetter(0)):
        steps: dict[str, list[Step]] = {}
        for _, key, seq, doc, sealed, sealed_by, digests in its_rows:
            before = Version(doc, sealed, sealed_by) if doc else None
            steps.setdefault(key, []).append(Step(seq, before, digests))
        place = tx.row("SELECT id, space, host, dataset FROM slots WHERE id = ?", (slot_id,))
        yield Slot(*place), steps


def _property_ids(kind: Object) -> set[str]:
    return {each["id"] for each in kind["properties"]}


def _declared_fields(kind: Object) -> dict[str, dict[str, Object]]:
    """By collection, then by key."""
    return {
        each["collection"]: {field["key"]: field for field in each.get("fields", ())}
        for each in catalog.definitions(kind)
    }


def _relies_on(version: Version, fields: Object, earlier: Object | None) -> bool:
    """Whether a record needs more of its dataset's declaration than the `earlier` one had."""
    record = version.record
    return earlier is None or any(
        key in record or (fields[key].get("sealed") and version.sealed)
        for key in fields.keys() - earlier
    )


def _at(value: Json, path: str) -> Json:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value
