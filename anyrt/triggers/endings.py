"""Putting the end of a run on its trigger's record, in the chat, and on the list of failed events.

An event whose run did not end `ok` is listed until one does or a person dismisses it. A trigger's
list is a cursor of its own, so any device can read it and queue its events again.
"""

from functools import partial

import structlog
from msgspec.structs import replace

from anyrt.agent_space.notices import post_notice
from anyrt.client.replies import FailedEvent
from anyrt.durable import Coordinator, Cursor, Device, Ending
from anyrt.durable.ending import INCOMPLETE
from anyrt.protocol.values import Object
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import Trigger
from anyrt.triggers.notices import breaker_notice, report_notice
from anyrt.triggers.progress import Progress, TriggerClaim
from anyrt.triggers.reports import Report, post_report, report_after
from anyrt.triggers.status import TRIPPED, ending_fields

log = structlog.get_logger()

FAILURES = "failed/"  # and the record's id
MAX_FAILURES = 500  # beyond that the oldest go
ERROR_CHARS = 200


def failures_cursor(coordinator: Coordinator, record_id: str) -> Cursor[list[FailedEvent]]:
    return Cursor(coordinator, FAILURES + record_id, list[FailedEvent])


async def note_ending(
    device: Device,
    record_id: str,
    trigger: Trigger | None,
    claim: TriggerClaim,
    ending: Ending,
    progress: Progress,
) -> Progress:
    """`progress` holds the claim of a retry, if one follows. Gives it as it is to be saved.

    Safe to repeat.
    """
    agent = device.agent
    if ending.lost and await agent.runs.get(claim.run) is None:
        # The run's own device overwrites this row if it learns more.
        row = {
            "runId": claim.run,
            "program": trigger.program if trigger else "",
            "device": claim.lost_on or claim.device,
            "triggerId": trigger_id_of(record_id),
            "status": INCOMPLETE if claim.lost_on else ending.status,
            "startedAt": claim.at,
        }
        await agent.runs.upsert({claim.run: row})
    if claim.record is not None and (claim.retry or claim.tries > 1 or ending.status != "ok"):
        failures = failures_cursor(device.coordinator, record_id)
        await failures.update(partial(_failures_after, claim=claim, ending=ending))
    is_last = progress.claim is None
    fields_for = partial(ending_fields, claim=claim, ending=ending, is_last=is_last)
    for record, fields in await agent.triggers.update([record_id], fields_for):
        if (record | fields).get("lastStatus") == TRIPPED:
            if fields or agent.can.write_once:  # or the notice could be posted twice
                log.warning("trigger.tripped", trigger=record_id, error=ending.error)
                await post_notice(agent, breaker_notice(record | fields), f"{claim.run}/breaker")
            return replace(progress, key=None, report=Report("failed", ending.at))
        if is_last and (ending.status == "ok" or (ending.failed and not claim.manual)):
            return replace(progress, report=await _report(device, record, claim, ending, progress))
    return progress


async def _report(
    device: Device, record: Object, claim: TriggerClaim, ending: Ending, progress: Progress
) -> Report | None:
    last = progress.report
    report = report_after(last, failed=ending.failed, now=ending.at)
    if report is None or (last and last.news == report.news):
        return report
    text = report_notice(report, record, claim, ending)
    return report if await post_report(device, claim.run, report, text) else last


def _failures_after(
    failures: list[FailedEvent], claim: TriggerClaim, ending: Ending
) -> list[FailedEvent]:
    """Safe to apply twice."""
    others = [each for each in failures if each.record_id != claim.record]
    if ending.status == "ok" or claim.record is None:
        return others
    error = ending.error and ending.error[:ERROR_CHARS]
    failed = FailedEvent(claim.record, claim.run, ending.status, error, ending.at, queued=False)
    return [*others, failed][-MAX_FAILURES:]
