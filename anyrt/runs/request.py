"""What starts a run, and what it ends in."""

from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.settings import Limits
from anyrt.traces.files import new_run_id
from anyrt.traces.reader import Trace
from anyrt.traces.records import Origin

LOWERABLE = {
    "fuelPerRun": "fuel_per_run",
    "timeoutS": "timeout_s",
    "memoryMb": "memory_mb",
    "maxCostPerRun": "max_cost_per_run",
}


class Busy(AnyrtError):
    """The queue is full."""


class Draining(AnyrtError):
    """The daemon is shutting down, and starts no more runs."""


class Suspended(AnyrtError):
    """A shutdown stopped the run, which the next boot resumes."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RunRequest:
    program: str
    origin: Origin
    source: str | None = None
    args: Json = field(default_factory=dict)
    limits: Object = field(default_factory=dict)
    trigger_id: str | None = None
    title: str | None = None
    run_id: str = field(default_factory=new_run_id)
    context: Object = field(default_factory=dict)
    mock: Json = None


@dataclass(frozen=True, kw_only=True, slots=True)
class RunResult:
    status: str
    value: Json
    error: Object | None
    run_id: str
    duration_ms: int
    fuel_used: int
    summary: Object

    def envelope(self) -> Object:
        return {
            "status": self.status,
            "value": self.value,
            "error": self.error,
            "traceRef": self.run_id,
            "durationMs": self.duration_ms,
            "fuelUsed": self.fuel_used,
        }


@dataclass(frozen=True)
class Unfinished:
    request: RunRequest
    trace: Trace


def lowered(limits: Limits, asked: Object) -> Limits:
    """`limits` with those of `asked` that are lower."""
    asked = {key: value for key, value in asked.items() if value is not None}
    if not asked:
        return limits
    if unknown := asked.keys() - LOWERABLE.keys():
        raise AnyrtError(f"limits: unknown key {min(unknown)}; there are {', '.join(LOWERABLE)}")
    try:
        parsed = msgspec.convert(asked, Limits)
    except msgspec.ValidationError as error:
        raise AnyrtError(f"limits: {error}") from None
    pairs = {name: (getattr(parsed, name), getattr(limits, name)) for name in map(LOWERABLE.get, asked)}
    return replace(limits, **{name: min(new, old or new) for name, (new, old) in pairs.items()})
