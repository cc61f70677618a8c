"""Making the run that a claim stands for."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from anyrt.election import Election
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import Draining, LiveRun, Runner, RunRequest, Suspended, Unfinished
from anyrt.spaces.home import Home
from anyrt.traces.files import RunFiles
from anyrt.triggers.model import BadTrigger, Event, Trigger
from anyrt.triggers.outcomes import ending_of, recorded_ending, traced_ending
from anyrt.triggers.progress import CURSORS, Claim, from_cursor
from anyrt.triggers.sources import event_of, find_dataset
from anyrt.triggers.stamps import Ending

log = structlog.get_logger()

CLAIM_CHECK_S = 1.0


@dataclass(frozen=True)
class Asked:
    """A run that someone asked for by hand."""

    run_id: str
    trigger: Trigger
    event: Object | None
    started: asyncio.Future[LiveRun]


def _remove_stub(traces: Path, run_id: str) -> None:
    """A crash while a trace is being made leaves at most its header: that run never began."""
    files = RunFiles(traces, run_id)
    with suppress(FileNotFoundError), Path(files.trace).open("rb") as trace:
        trace.readline()
        if not trace.read(1):
            Path(files.trace).unlink()
            Path(files.live).unlink()


class Firings:
    """Methods give a run's ending; None if it did not start or was suspended for a shutdown."""

    def __init__(self, home: Home, runner: Runner, election: Election, traces: Path) -> None:
        self.asked: dict[str, Asked] = {}  # by trigger id
        self.unfinished: dict[str, list[Unfinished]] = {}  # by trigger id
        self._home = home
        self._runner = runner
        self._election = election
        self._traces = traces
        for run in runner.unfinished():
            if run.request.origin == "trigger":
                self.unfinished.setdefault(run.request.trigger_id or "", []).append(run)

    async def abandon_all_but(self, trigger_id: str, claim: Claim | None) -> None:
        for run in self.unfinished.pop(trigger_id, ()):
            if claim and claim.run == run.request.run_id:
                self.unfinished[trigger_id] = [run]
            else:
                reason = "its trigger was deleted, or another device took it over"
                await self._runner.abandon(run, reason)

    async def start(
        self, trigger: Trigger, claim: Claim, event: Object | None = None
    ) -> Ending | None:
        try:
            run = self._start(trigger, claim, event)
        except Draining:
            return None
        except AnyrtError as error:
            return Ending(status="error", error=str(error), at=time.time())
        return await self._see_out(trigger.id, run)

    async def take_up(
        self, trigger_id: str, trigger: Trigger | None, claim: Claim
    ) -> Ending | None:
        """Resume the claim's run, or find how it ended, or start it if it never began."""
        if (asked := self.asked.get(trigger_id)) and asked.run_id == claim.run:
            del self.asked[trigger_id]
            try:
                run = self._start(asked.trigger, claim, asked.event)
            except AnyrtError as error:
                asked.started.set_exception(error)
                return None
            asked.started.set_result(run)
            return await self._see_out(trigger_id, run)
        if unfinished := self.unfinished.pop(trigger_id, None):
            return await self._see_out(trigger_id, self._runner.resume(unfinished[0]))
        _remove_stub(self._traces, claim.run)
        ending = traced_ending(self._traces, claim) or await recorded_ending(self._home, claim)
        if ending:
            return ending
        if trigger is None or claim.manual:
            return None
        if claim.record is None:
            return await self.start(trigger, claim)
        with suppress(BadTrigger):
            if isinstance(trigger.when, Event):
                dataset = await find_dataset(self._home, trigger.when)
                if record := await dataset.get(claim.record):
                    return await self.start(trigger, claim, event_of(record, dataset))
        return None

    def _start(self, trigger: Trigger, claim: Claim, event: Object | None) -> LiveRun:
        request = RunRequest(
            program=trigger.program,
            args=trigger.args if event is None else {**trigger.args, "event": event},
            limits=trigger.limits,
            origin="trigger",
            trigger_id=trigger.id,
            title=trigger.name,
            run_id=claim.run,
            context={} if claim.slot is None else {"slot": claim.slot},
        )
        return self._runner.start(request)

    async def _see_out(self, trigger_id: str, run: LiveRun) -> Ending | None:
        began, taken = time.monotonic(), False
        while True:
            try:
                async with asyncio.timeout(CLAIM_CHECK_S):
                    result = await run.result()
            except Suspended:
                return None
            except TimeoutError:
                if not taken and (taken := await self._was_taken(trigger_id, run.id)):
                    log.warning("trigger.taken_over", trigger=trigger_id, run=run.id)
                    run.interrupt(hard=True)
            else:
                blameless = taken or self._election.outage_at >= began
                return ending_of(result.summary, result.error, blameless=blameless)

    async def _was_taken(self, trigger_id: str, run_id: str) -> bool:
        """After a freeze, another device may have given this run up and begun the next."""
        try:
            cursor = await self._election.coordinator.cursor(CURSORS + trigger_id)
        except WireError:
            return False
        claim = from_cursor(cursor).claim
        return cursor is not None and (claim is None or claim.run != run_id)
