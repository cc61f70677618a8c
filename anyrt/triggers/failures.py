"""The events whose run did not end `ok`, kept until one does or a person dismisses them.

A trigger's list is one coordinator cursor, so any device can read it and queue its events.
"""

from msgspec.structs import replace

from anyrt.client.replies import FailedEvent
from anyrt.durable import Coordinator, Cursor, Ending
from anyrt.triggers.progress import TriggerClaim

FAILURES = "failed/"  # and the record's id
MAX_FAILURES = 500  # beyond that the oldest go
ERROR_CHARS = 200


def failures_cursor(coordinator: Coordinator, record_id: str) -> Cursor[list[FailedEvent]]:
    return Cursor(coordinator, FAILURES + record_id, list[FailedEvent])


def after_run(
    failures: list[FailedEvent], claim: TriggerClaim, ending: Ending
) -> list[FailedEvent]:
    """Safe to apply twice."""
    others = [each for each in failures if each.record_id != claim.record]
    if ending.status == "ok" or claim.record is None:
        return others
    error = ending.error and ending.error[:ERROR_CHARS]
    failed = FailedEvent(claim.record, claim.run, ending.status, error, ending.at, queued=False)
    return [*others, failed][-MAX_FAILURES:]


def queued(failures: list[FailedEvent], record_ids: set[str]) -> list[FailedEvent]:
    return [replace(f, queued=True) if f.record_id in record_ids else f for f in failures]
