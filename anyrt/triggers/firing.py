"""Making the run that a claim stands for."""

import asyncio
import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog
from msgspec.structs import replace

from anyrt.agent_space.space import AgentSpace
from anyrt.election import Election
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import Draining, LiveRun, Runner, RunRequest, Suspended, Unfinished
from anyrt.runs.request import BeforeChange
from anyrt.traces.files import RunFiles
from anyrt.triggers.ids import trigger_id_of
from anyrt.triggers.loops import Lineage, loop_key
from anyrt.triggers.model import BadTrigger, Event, Trigger
from anyrt.triggers.outcomes import (
    TRACE_LOST,
    live_ending,
    lost_ending,
    recorded_ending,
    traced_ending,
)
from anyrt.triggers.progress import (
    CURSORS,
    Claim,
    Progress,
    change_progress,
    from_cursor,
    to_cursor,
)
from anyrt.triggers.sources import event_of, find_dataset
from anyrt.triggers.stamps import Ending
from anyrt.wire.client import retry_outages

log = structlog.get_logger()

CLAIM_CHECK_S = 1.0


@dataclasses.dataclass(frozen=True)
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


async def note_change(
    election: Election, record_id: str, known: Progress, run_id: str, trace_bytes: int
) -> Progress:
    """Tell the claim that its run is about to change something. An outage is waited out."""

    def noted(progress: Progress) -> Progress:
        if progress.claim and progress.claim.run == run_id:
            return replace(progress, claim=replace(progress.claim, acted=trace_bytes))
        if progress != Progress():  # which is what a deleted trigger leaves
            raise AnyrtError("another device has taken its trigger over")
        return progress

    async def note() -> Progress:
        # The trace is on disk, so this is needed after a power cut only if that is lost too.
        old, new = to_cursor(known), to_cursor(progress := noted(known))
        if await election.coordinator.advance_unsynced(CURSORS + record_id, old, new):
            return progress
        return await change_progress(election.coordinator, record_id, noted)

    def on_outage() -> None:
        election.outage_at = time.monotonic()

    return await retry_outages(note, on_outage)


class Firings:
    """Methods give a run's ending; None if it did not start or was suspended for a shutdown.

    `follow` is told of each run as it starts, with its loop key, its parent and its event.
    """

    def __init__(
        self,
        agent: AgentSpace,
        runner: Runner,
        election: Election,
        traces: Path,
        follow: Callable[[LiveRun, str, Lineage | None, Object | None], None],
    ) -> None:
        self.asked: dict[str, Asked] = {}  # by the id of the trigger's record
        self.unfinished: dict[str, list[Unfinished]] = {}  # the same
        self._agent = agent
        self._runner = runner
        self._election = election
        self._traces = traces
        self._follow = follow
        for run in runner.unfinished():
            if run.request.origin == "trigger":
                record_id = run.request.context.get("record") or run.request.trigger_id
                self.unfinished.setdefault(record_id or "", []).append(run)

    def will_resume(self, run_id: str) -> bool:
        return any(
            run.request.run_id == run_id for runs in self.unfinished.values() for run in runs
        )

    async def abandon_all_but(self, trigger_id: str, claim: Claim | None) -> None:
        for run in self.unfinished.pop(trigger_id, ()):
            if claim and claim.run == run.request.run_id:
                self.unfinished[trigger_id] = [run]
            else:
                reason = "its trigger was deleted, or another device took it over"
                await self._runner.abandon(run, reason)

    async def start(
        self,
        trigger: Trigger,
        claim: Claim,
        before_change: BeforeChange,
        event: Object | None = None,
        parent: Lineage | None = None,
    ) -> Ending | None:
        try:
            run = self._start(trigger, claim, before_change, event, parent)
        except Draining:
            return None
        except AnyrtError as error:
            return Ending(status="error", error=str(error), at=time.time())
        return await self._see_out(trigger.id, run)

    async def take_up(
        self, trigger_id: str, trigger: Trigger | None, claim: Claim, before_change: BeforeChange
    ) -> Ending | None:
        """Resume the claim's run, or find how it ended, or start it if it never began."""
        if (asked := self.asked.get(trigger_id)) and asked.run_id == claim.run:
            del self.asked[trigger_id]
            try:
                run = self._start(asked.trigger, claim, before_change, asked.event, None)
            except AnyrtError as error:
                asked.started.set_exception(error)
                return None
            asked.started.set_result(run)
            return await self._see_out(trigger_id, run)
        if unfinished := self.unfinished.pop(trigger_id, None):
            run = self._runner.resume(unfinished[0], acted=claim.acted, before_change=before_change)
            ending = await self._see_out(trigger_id, run)
            # The stop may have left a request in doubt, which is no fault of the program's.
            return ending and dataclasses.replace(ending, blameless=True)
        if ending := await self._earlier_ending(trigger_id, trigger, claim):
            return ending
        if claim.manual:
            return None
        if trigger is None:
            why = "its trigger's record was not valid"
            return Ending(status="error", error=why, at=time.time(), void=True, unstartable=True)
        if claim.record is None:
            return await self.start(trigger, claim, before_change)
        with suppress(BadTrigger):
            if isinstance(trigger.when, Event):
                dataset = await find_dataset(self._agent, trigger.when)
                if record := await dataset.get(claim.record):
                    return await self.start(
                        trigger, claim, before_change, event_of(record, dataset)
                    )
        why = f"the record {claim.record} is not in the trigger's dataset any more"
        return Ending(status="error", error=why, at=time.time(), blameless=True)

    async def _earlier_ending(
        self, trigger_id: str, trigger: Trigger | None, claim: Claim
    ) -> Ending | None:
        """For a run that cannot be resumed; None if it may be started."""
        _remove_stub(self._traces, claim.run)
        ending = traced_ending(self._traces, claim) or await recorded_ending(self._agent, claim)
        if ending or not claim.acted:
            return ending
        program = trigger.program if trigger else ""
        return await lost_ending(self._agent, claim, trigger_id, program, TRACE_LOST, "interrupted")

    def _start(
        self,
        trigger: Trigger,
        claim: Claim,
        before_change: BeforeChange,
        event: Object | None,
        parent: Lineage | None,
    ) -> LiveRun:
        known_as = trigger_id_of(trigger.id)
        context: Object = {} if claim.slot is None else {"slot": claim.slot}
        request = RunRequest(
            program=trigger.program,
            args=trigger.args if event is None else {**trigger.args, "event": event},
            limits=trigger.limits,
            origin="trigger",
            trigger_id=known_as,
            title=trigger.name,
            run_id=claim.run,
            context=context if known_as == trigger.id else context | {"record": trigger.id},
            before_change=before_change,
        )
        run = self._runner.start(request)
        self._follow(run, loop_key(trigger), parent, event)
        return run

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
                return live_ending(result, blameless=blameless)

    async def _was_taken(self, trigger_id: str, run_id: str) -> bool:
        """After a freeze, another device may have given this run up and begun the next."""
        try:
            cursor = await self._election.coordinator.cursor(CURSORS + trigger_id)
        except WireError:
            return False
        claim = from_cursor(cursor).claim
        return cursor is not None and (claim is None or claim.run != run_id)
