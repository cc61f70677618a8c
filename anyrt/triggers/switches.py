"""Putting it in a trigger's progress that a person has switched it off or on.

Events that arrive in between are skipped. Those that were waiting before are not, and neither are
those that arrive after the daemon itself has switched it off.
"""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from anyrt.agent_space.responder_record import is_responder
from anyrt.durable import Device
from anyrt.feeds.feed import Feed, version
from anyrt.protocol.values import Json, Object
from anyrt.triggers.model import BadTrigger, Event, field, parse_when, source_key
from anyrt.triggers.progress import Progress, past, progress_cursor, switched
from anyrt.triggers.sources import find_dataset
from anyrt.triggers.status import TRIPPED


def switched_at(record: Object) -> Json:
    return record.get("_ver", {}).get("enabled")


async def note_switch(device: Device, record: Object) -> None:
    """`record` is as the switch left it."""
    enabled, at = record.get("enabled") is not False, await _source_version(device, record)

    def change(progress: Progress) -> Progress:
        was_armed = bool(progress.origin)
        return switched(progress, enabled=enabled, version=at) if was_armed else progress

    await progress_cursor(device.coordinator, record["id"]).update(change)


async def mark_start(device: Device, record_id: str, when: Event) -> None:
    """Before a trigger is written. An `any` server's versions could not date it afterwards."""
    if device.agent.can.order_versions:
        return
    start = Progress(source=source_key(when))
    if newest := await _newest(device, when):
        start = past(start, version(newest), newest["id"])
    await progress_cursor(device.coordinator, record_id).update(lambda _: start)


async def switched_off(device: Device, progress: Progress, record: Object) -> Progress:
    """For a record that is off, or that cannot fire, in which case its events wait."""
    at = await _source_version(device, record) if record.get("enabled") is False else None
    return switched(progress, enabled=False, version=at)


async def placed(
    device: Device, fresh: Progress, old: Progress, feed: Feed, record: Object
) -> Progress:
    """Where an event trigger that is being armed starts: before any events that still wait."""
    if device.agent.can.order_versions:
        fresh = replace(fresh, version=max(_defined_at(record), old.version))
    elif newest := await feed.newest():
        fresh = past(fresh, version(newest), newest["id"])
    # A cursor that was stored with no source was disarmed by the breaker if the record says so.
    tripped = old.source is None and old.version and record.get("lastStatus") == TRIPPED
    if old.source != fresh.source and not tripped:
        return fresh
    off = switched(old, enabled=True, version=fresh.version).off
    if len(off) == 1 and not await feed.page(old.version, off[0][0]):
        return fresh
    return replace(fresh, version=old.version, record=old.record, off=off)


async def _source_version(device: Device, record: Object) -> str | None:
    """How far the trigger's source had got at the switch; None if no event is to be skipped."""
    tripped = record.get("enabled") is False and record.get("lastStatus") == TRIPPED
    with suppress(BadTrigger):
        when = parse_when(record.get("kind"), field(record, "spec"))
        if isinstance(when, Event) and not (tripped or is_responder(record["id"])):
            if device.agent.can.order_versions:
                return _defined_at(record)
            newest = await _newest(device, when)
            return version(newest) if newest else ""
    return None


async def _newest(device: Device, when: Event) -> Object | None:
    return await device.feeds.of(await find_dataset(device.agent, when)).newest()


def _defined_at(record: Object) -> str:
    """The version of the last change to what the trigger watches, or to its switch."""
    return max(_leaves(record["_ver"].get(key) for key in ("id", "kind", "spec", "enabled")))


def _leaves(versions: Iterable[Json]) -> Iterable[str]:
    for each in versions:
        if isinstance(each, dict):
            yield from _leaves(each.values())
        elif isinstance(each, str):
            yield each
