"""Putting the end of a run on its trigger's record, and in the lists that people look at."""

from functools import partial

import structlog

from anyrt.durable import Device, Ending
from anyrt.durable.ending import INCOMPLETE
from anyrt.triggers.failures import after_run, failures_cursor
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.model import Trigger
from anyrt.triggers.notices import breaker_notice, post_notice
from anyrt.triggers.progress import TriggerClaim
from anyrt.triggers.status import TRIPPED, ending_fields

log = structlog.get_logger()


async def note_ending(
    device: Device, record_id: str, trigger: Trigger | None, claim: TriggerClaim, ending: Ending
) -> bool:
    """Returns whether the breaker has tripped. Safe to repeat."""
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
    if claim.retry or (claim.record is not None and ending.status != "ok"):
        failures = failures_cursor(device.coordinator, record_id)
        await failures.update(partial(after_run, claim=claim, ending=ending))
    fields_for = partial(ending_fields, claim=claim, ending=ending)
    for record, fields in await agent.triggers.update([record_id], fields_for):
        if (record | fields).get("lastStatus") == TRIPPED:
            if fields or agent.can.write_once:  # or the notice could be posted twice
                log.warning("trigger.tripped", trigger=record_id, error=ending.error)
                await post_notice(agent, breaker_notice(record | fields), f"{claim.run}/breaker")
            return True
    return False
