"""How a claimed run ended."""

import time
from dataclasses import dataclass, field, replace

from anyrt.durable.claims import Claim
from anyrt.protocol.values import Object
from anyrt.runs import RunResult
from anyrt.wire.dataset import Dataset

INCOMPLETE = "incomplete"  # a summary's status while the run's end is not known
ERROR_CHARS = 1000


@dataclass(frozen=True, kw_only=True)
class Ending:
    status: str  # ok, error or interrupted
    error: str | None
    at: float = field(default_factory=time.time)
    lost: bool = False  # cut short by a crash or a takeover, not by a person
    blameless: bool = False  # the machine, the store or the device failed, not the program
    repeatable: bool = False  # and it had changed nothing, so it can be run again
    unstartable: bool = False  # repeatable by the machine's fault, and it cost nothing

    @property
    def failed(self) -> bool:
        """Whether its work is undone, and not because a person stopped it."""
        return self.status == "error" or self.lost

    def as_last_run(self, run_id: str) -> Object:
        """The fields in which a trigger's record shows it."""
        error = self.error and self.error[:ERROR_CHARS]
        ran = {"lastRunAt": self.at, "lastRunId": run_id}
        return ran | {"lastStatus": self.status, "lastError": error}


def ending_of(result: RunResult, *, blameless: bool) -> Ending:
    """`blameless` is for what the result cannot show, such as an outage that made the run late."""
    blameless = blameless or result.recovered or result.machine_fault or result.outage
    repeatable = result.machine_fault or (blameless and result.status == "error")
    changed = result.changed and not (result.outage and not result.summary["mutations"])
    return replace(
        _summarised(result.summary, result.error),
        lost=result.unresumable,
        blameless=blameless,
        repeatable=repeatable and not changed,
        unstartable=result.machine_fault and not changed and not result.summary["turns"],
    )


async def recorded_ending(runs: Dataset, claim: Claim) -> Ending | None:
    """For a run that this device's queue does not have."""
    row = await runs.get(claim.run)
    return None if row is None or row.get("status") == INCOMPLETE else _summarised(row, None)


def lost_ending(claim: Claim, cause: str | None = None) -> Ending:
    if cause is None and claim.lost_on:
        cause = f"device {claim.lost_on} stopped during this run"
    cause = cause or "its trace is lost, and it had already made changes, so it was not run again"
    return Ending(status="interrupted", error=cause, at=claim.at, lost=True, blameless=True)


def _summarised(row: Object, error: Object | None) -> Ending:
    """Blameless, since whoever has only a summary cannot know what else was going on."""
    said = (
        (error["type"], error["message"]) if error else map(row.get, ("errorType", "errorMessage"))
    )
    return Ending(
        status={"ok": "ok", "FAILED": "error"}.get(row.get("status", ""), "interrupted"),
        error=": ".join(filter(None, said)) or None,
        at=row.get("endedAt") or time.time(),
        blameless=True,
    )
