"""Finding out how a claimed run ended, and putting that on the trigger's record."""

import time
from functools import partial
from pathlib import Path

import msgspec
import structlog

from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.spaces.client import is_outage
from anyrt.spaces.home import Home
from anyrt.traces.reader import Trace
from anyrt.traces.records import TraceError
from anyrt.triggers.amend import amend
from anyrt.triggers.progress import Claim
from anyrt.triggers.stamps import TRIPPED, Ending, breaker_notice, ending_stamp

log = structlog.get_logger()

INCOMPLETE = "incomplete"


def ending_of(row: Object, error: Object | None, *, blameless: bool) -> Ending:
    """`row` is the run's summary."""
    status = {"ok": "ok", "FAILED": "error"}.get(row.get("status", ""), "interrupted")
    text = f"{error['type']}: {error['message']}" if error else row.get("errorType")
    # An outage too short for the election to notice shows only in the error.
    outage = "server.unavailable" in (text or "")
    return Ending(
        status=status,
        error=text,
        at=row.get("endedAt") or time.time(),
        blameless=blameless or outage,
        void=outage and row.get("mutations") == 0,
    )


def traced_ending(traces: Path, claim: Claim) -> Ending | None:
    """How a run that is not under way ended, if it left a trace on this device."""
    try:
        trace = Trace.of(traces, claim.run)
        row, end = msgspec.to_builtins(trace.summary()), trace.survey()[0].ending
    except TraceError:
        return None
    return ending_of(row, msgspec.to_builtins(end and end.error), blameless=True)


async def recorded_ending(home: Home, claim: Claim) -> Ending | None:
    """How a run ended, if `agent_runs` knows."""
    row = await home.runs.get(claim.run)
    if row is None or row.get("status") == INCOMPLETE:
        return None
    return ending_of(row, None, blameless=True)


async def lost_ending(home: Home, claim: Claim, trigger_id: str, program: str) -> Ending:
    """Account for the run of a device that died. That device overwrites the row if it returns."""
    if await home.runs.get(claim.run) is None:
        row = {"runId": claim.run, "program": program, "device": claim.device}
        row |= {"triggerId": trigger_id, "status": INCOMPLETE}
        await home.runs.upsert({claim.run: row | {"startedAt": claim.at}})
    error = f"device {claim.device} stopped during this run"
    return Ending(status="interrupted", error=error, at=claim.at, blameless=True)


async def stamp_ending(home: Home, trigger_id: str, claim: Claim, ending: Ending) -> bool:
    """Return whether the breaker has tripped. Safe to repeat."""
    stamp_of = partial(ending_stamp, claim=claim, ending=ending)
    for record, stamp in await amend(home.triggers, [trigger_id], stamp_of):
        if (record | stamp).get("lastStatus") == TRIPPED:
            # Only the embedded store can tell that a notice was posted before.
            if stamp or home.client.store:
                await _post_notice(home, record | stamp, once=f"{claim.run}/breaker")
            return True
    return False


async def _post_notice(home: Home, record: Object, once: str) -> None:
    log.warning("trigger.tripped", trigger=record["id"], error=record.get("lastError"))
    # Under the agent's own name, so that it starts no conversation.
    notice = {"text": breaker_notice(record), "agent": {"name": home.agent_name, "done": True}}
    try:
        await home.post(notice, once=once)
    except WireError as error:
        if is_outage(error):
            raise
        log.warning("trigger.notice_refused", trigger=record["id"], error=str(error))
