"""The events whose run did not end `ok`, kept until one does or a person dismisses them.

A trigger's list is one coordinator cursor, so any device can read it and queue its events.
"""

from collections.abc import Callable

from msgspec import Struct, convert, to_builtins
from msgspec.structs import replace

from anyrt.election import Coordinator
from anyrt.triggers.progress import Claim
from anyrt.triggers.stamps import Ending

FAILURES = "failed/"  # and the record's id
MAX_FAILURES = 500  # beyond that the oldest go
ERROR_CHARS = 200


class FailedEvent(Struct, frozen=True, rename="camel"):
    record_id: str
    run_id: str
    status: str
    error: str | None
    at: float
    queued: bool = False  # to be run again


async def read_failures(coordinator: Coordinator, trigger_id: str) -> list[FailedEvent]:
    return convert(await coordinator.cursor(FAILURES + trigger_id) or (), list[FailedEvent])


async def change_failures(
    coordinator: Coordinator,
    trigger_id: str,
    change: Callable[[list[FailedEvent]], list[FailedEvent]],
) -> list[FailedEvent]:
    """`change` is called again if the list was written meanwhile. Returns the new list."""
    name = FAILURES + trigger_id
    while True:
        old = await coordinator.cursor(name)
        failures = change(convert(old or (), list[FailedEvent]))
        new = to_builtins(failures) or None
        if new == old or await coordinator.advance(name, old, new):
            return failures


def after_run(failures: list[FailedEvent], claim: Claim, ending: Ending) -> list[FailedEvent]:
    """Safe to apply twice."""
    others = [each for each in failures if each.record_id != claim.record]
    if ending.status == "ok" or claim.record is None:
        return others
    error = ending.error and ending.error[:ERROR_CHARS]
    failed = FailedEvent(claim.record, claim.run, ending.status, error, ending.at)
    return [*others, failed][-MAX_FAILURES:]


def queued(failures: list[FailedEvent], record_ids: set[str]) -> list[FailedEvent]:
    return [replace(f, queued=True) if f.record_id in record_ids else f for f in failures]
