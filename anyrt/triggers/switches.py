"""Putting it in a trigger's progress that a person has switched it off or on.

Events that arrive in between are skipped. Those that were waiting before are not, and neither are
those that arrive after the runtime itself has switched it off.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.election import Election
from anyrt.feeds import feed
from anyrt.feeds.feed import Feed
from anyrt.protocol.values import Json, Object
from anyrt.triggers.builtin import is_responder
from anyrt.triggers.model import BadTrigger, Event, field, parse_when, source_key
from anyrt.triggers.progress import Progress, change_progress, past, switched
from anyrt.triggers.sources import find_dataset
from anyrt.triggers.stamps import TRIPPED
from anyrt.wire.client import route


class Switches:
    def __init__(self, agent: AgentSpace, election: Election) -> None:
        self._agent = agent
        self._election = election
        self._one_sequence: bool | None = None

    async def note(self, record: Object) -> None:
        """`record` is as the switch left it."""
        enabled, version = record.get("enabled") is not False, await self._version_at(record)

        def change(progress: Progress) -> Progress:
            was_armed = bool(progress.origin)
            return switched(progress, enabled=enabled, version=version) if was_armed else progress

        await change_progress(self._election.coordinator, record["id"], change)

    async def mark_start(self, record_id: str, when: Event) -> None:
        """Before a trigger is written. An `any` server's versions could not date it afterwards."""
        if await self._has_one_sequence():
            return
        start = Progress(source=source_key(when))
        if newest := await self._election.feed(await find_dataset(self._agent, when)).newest():
            start = past(start, feed.version(newest), newest["id"])
        await change_progress(self._election.coordinator, record_id, lambda _: start)

    async def switched_off(self, progress: Progress, record: Object) -> Progress:
        """For a record that is off, or that cannot fire, in which case its events wait."""
        version = await self._version_at(record) if record.get("enabled") is False else None
        return switched(progress, enabled=False, version=version)

    async def placed(
        self, fresh: Progress, old: Progress, records: Feed, record: Object
    ) -> Progress:
        """Where an event trigger that is being armed starts: before any events that still wait."""
        if (version := await self._created_version(record)) is not None:
            fresh = replace(fresh, version=max(version, old.version))
        elif newest := await records.newest():
            fresh = past(fresh, feed.version(newest), newest["id"])
        # A cursor that was stored with no source was disarmed by the breaker if the record says so.
        tripped = old.source is None and old.version and record.get("lastStatus") == TRIPPED
        if old.source != fresh.source and not tripped:
            return fresh
        off = switched(old, enabled=True, version=fresh.version).off
        if len(off) == 1 and not await records.page(old.version, off[0][0]):
            return fresh
        return replace(fresh, version=old.version, record=old.record, off=off)

    async def _created_version(self, record: Object) -> str | None:
        """Where the record's definition falls among other datasets' versions, if that is known."""
        versions = (record["_ver"].get(key) for key in ("id", "kind", "spec", "enabled"))
        return max(_leaves(versions)) if await self._has_one_sequence() else None

    async def _has_one_sequence(self) -> bool:
        """anyrt's store numbers all its changes in one sequence; an `any` server does not."""
        if self._one_sequence is None:
            health = await self._agent.client.get(route("health"))
            self._one_sequence = str(health.get("version")).startswith("anyrt")
        return self._one_sequence

    async def _version_at(self, record: Object) -> str | None:
        """How far the trigger's source had got at the switch; None if no event is to be skipped."""
        tripped = record.get("enabled") is False and record.get("lastStatus") == TRIPPED
        with suppress(BadTrigger):
            when = parse_when(record.get("kind"), field(record, "spec"))
            if isinstance(when, Event) and not (tripped or is_responder(record["id"])):
                if (version := await self._created_version(record)) is not None:
                    return version
                newest = await self._election.feed(await find_dataset(self._agent, when)).newest()
                return feed.version(newest) if newest else ""
        return None


def _leaves(versions: Iterable[Json]) -> Iterable[str]:
    for version in versions:
        if isinstance(version, dict):
            yield from _leaves(version.values())
        elif isinstance(version, str):
            yield version
