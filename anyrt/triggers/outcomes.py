"""Finding out how a claimed run ended, and putting that on the trigger's record."""

import dataclasses
import time
from functools import partial
from pathlib import Path

import msgspec
import structlog

from anyrt.agent_space.space import AgentSpace
from anyrt.election import Coordinator
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import RunResult
from anyrt.traces.reader import Trace
from anyrt.traces.records import TraceError
from anyrt.triggers.amend import amend
from anyrt.triggers.failures import after_run, change_failures
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.progress import Claim
from anyrt.triggers.stamps import TRIPPED, Ending, breaker_notice, ending_stamp
from anyrt.wire.client import is_outage

log = structlog.get_logger()

INCOMPLETE = "incomplete"
TRACE_LOST = "its trace is lost, and it had already made changes, so it was not run again"
# These reach the program, so they show only in the error that it then raises.
_OUTAGE_SIGNS = ("server.unavailable", "No space left on device")


def ending_of(row: Object, error: Object | None, *, blameless: bool) -> Ending:
    """`row` is the run's summary."""
    status = {"ok": "ok", "FAILED": "error"}.get(row.get("status", ""), "interrupted")
    text = f"{error['type']}: {error['message']}" if error else row.get("errorType")
    if row.get("status") == INCOMPLETE:
        text = "its trace stops short, and the run cannot be resumed"
    outage = any(sign in (text or "") for sign in _OUTAGE_SIGNS)
    return Ending(
        status=status,
        error=text,
        at=row.get("endedAt") or time.time(),
        blameless=blameless or outage,
        void=outage and row.get("mutations") == 0,
    )


def live_ending(result: RunResult, *, blameless: bool) -> Ending:
    ending = ending_of(result.summary, result.error, blameless=blameless or result.machine_fault)
    if result.changed:
        return ending
    if result.machine_fault:
        return dataclasses.replace(ending, void=True, unstartable=not result.summary["turns"])
    return dataclasses.replace(ending, void=ending.blameless and ending.status == "error")


def traced_ending(traces: Path, claim: Claim) -> Ending | None:
    """How a run that is not under way ended, if it left a trace on this device."""
    try:
        trace = Trace.of(traces, claim.run)
        row, end = msgspec.to_builtins(trace.summary()), trace.survey()[0].ending
    except TraceError:
        return None
    ending = ending_of(row, msgspec.to_builtins(end and end.error), blameless=True)
    unchanged = not (claim.acted or row["mutations"])
    return (
        dataclasses.replace(ending, void=True)
        if end and end.machine_fault and unchanged
        else ending
    )


async def recorded_ending(agent: AgentSpace, claim: Claim) -> Ending | None:
    """How a run ended, if `agent_runs` knows."""
    row = await agent.runs.get(claim.run)
    if row is None or row.get("status") == INCOMPLETE:
        return None
    return ending_of(row, None, blameless=True)


async def lost_ending(
    agent: AgentSpace,
    claim: Claim,
    record_id: str,
    program: str,
    cause: str,
    status: str = INCOMPLETE,
) -> Ending:
    """Account for a run whose end is not known. Its device overwrites the row if it learns more."""
    if await agent.runs.get(claim.run) is None:
        row = {"runId": claim.run, "program": program, "device": claim.device}
        row |= {"triggerId": trigger_id_of(record_id), "status": status}
        await agent.runs.upsert({claim.run: row | {"startedAt": claim.at}})
    return Ending(status="interrupted", error=cause, at=claim.at, blameless=True)


async def note_ending(
    agent: AgentSpace, coordinator: Coordinator, record_id: str, claim: Claim, ending: Ending
) -> bool:
    """List a failed event, stamp the record, and say if the breaker has tripped. Safe to repeat."""
    if claim.retry or (claim.record is not None and ending.status != "ok"):
        await change_failures(coordinator, record_id, lambda old: after_run(old, claim, ending))
    stamp_of = partial(ending_stamp, claim=claim, ending=ending)
    for record, stamp in await amend(agent.triggers, [record_id], stamp_of):
        if (record | stamp).get("lastStatus") == TRIPPED:
            # Only the embedded store can tell that a notice was posted before.
            if stamp or agent.client.store:
                log.warning("trigger.tripped", trigger=record_id, error=ending.error)
                await post_notice(agent, breaker_notice(record | stamp), f"{claim.run}/breaker")
            return True
    return False


async def post_notice(agent: AgentSpace, text: str, once: str | None = None) -> None:
    # Under the agent's own name, so that it starts no conversation.
    notice = {"text": text, "agent": {"name": agent.name, "done": True}}
    try:
        await agent.post(notice, once=once)
    except WireError as error:
        if is_outage(error):
            raise
        log.warning("trigger.notice_refused", error=str(error))
