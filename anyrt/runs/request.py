"""What starts a run, and what it ends in."""

import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import msgspec
from msgspec.structs import replace

from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.keys import unknown_key
from anyrt.protocol.values import Json, Object
from anyrt.settings import Limits
from anyrt.traces.files import new_run_id
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import Origin, Run

if TYPE_CHECKING:
    from anyrt.run_queue import Journal
    from anyrt.runs.live import LiveRun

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
    """A durable run has left this device's runner without ending, and can be resumed."""

    def __init__(self, reason: str, waits_for: Object | None = None) -> None:
        super().__init__(reason)
        self.waits_for = waits_for  # if it is parked


class Stop(Exception):
    """Ends a run from outside, where the program cannot catch it."""

    def __init__(
        self, type_: str, message: str, *, interrupted: bool = False, machine_fault: bool = False
    ) -> None:
        super().__init__(message)
        self.error = {"type": type_, "message": message}
        self.interrupted = interrupted
        self.machine_fault = machine_fault


class Suspension(Stop):
    """Stops a durable run and leaves its trace open. With `waits_for`, it parks the run."""

    def __init__(self, reason: str, waits_for: Object | None = None) -> None:
        super().__init__("Suspended", reason)
        self.waits_for = waits_for


class Unresumable(Stop):
    """Ends a resumed run that cannot go on from its trace."""

    def __init__(self, reason: object, *, machine_fault: bool = False) -> None:
        message = f"cannot be resumed: {reason}"
        super().__init__("Interrupted", message, interrupted=True, machine_fault=machine_fault)


def interruption(reason: str, *, machine_fault: bool = False) -> Stop:
    return Stop("Interrupted", reason, interrupted=True, machine_fault=machine_fault)


@dataclass(frozen=True, kw_only=True, slots=True)
class Caps:
    """The limits that no setting changes."""

    records: int = 1_000_000  # in one trace
    trace_bytes: int = 256 * 2**20  # of one trace, with its blobs
    summaries: int = 10_000  # kept in memory through an outage; the rest are read from their traces


@dataclass(frozen=True, kw_only=True, slots=True)
class RunRequest:
    program: str
    origin: Origin
    source: str | None = None
    args: Json = field(default_factory=dict)  # may be a msgspec.Raw
    limits: Object = field(default_factory=dict)
    trigger_id: str | None = None
    title: str | None = None
    run_id: str = field(default_factory=new_run_id)
    context: Object = field(default_factory=dict)  # kept in the header for whoever resumes
    mock: Json = None  # a run id or a mock spec
    replay: Trace | None = None  # answer every effect from this trace
    journal: "Journal | None" = None  # with one, it can be parked, and go on elsewhere
    on_start: "Callable[[LiveRun], Awaitable[None]] | None" = (
        None  # awaited before its first effect
    )

    def size(self) -> int:
        """The bytes that its caller can make it hold."""
        args = len(self.args) if isinstance(self.args, msgspec.Raw) else 0
        return args + sys.getsizeof(self.source) + sys.getsizeof(self.program)

    @classmethod
    def recorded_in(cls, run: Run) -> Self:
        if run.args is msgspec.UNSET:
            raise AnyrtError(f"the trace of {run.id} does not hold the args that it ran with")
        return cls(
            program=run.program,
            origin=run.origin or "cli",
            source=run.source,
            args=run.args if run.args_text is None else value_of(run.args_text.encode()),
            limits=run.limits,
            trigger_id=run.trigger_id,
            title=run.title,
            run_id=run.id,
            context=run.context,
        )


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    status: str
    value: Json
    error: Object | None
    run_id: str
    duration_ms: int
    fuel_used: int
    summary: Object  # the `agent_runs` row
    has_trace: bool  # False if the disk refused even the header, so nothing ran
    machine_fault: bool  # it was ended by the disk, the sandbox or a lack of memory
    outage: bool  # it ended in an error after an outage had failed one of its effects
    unresumable: bool  # it was interrupted because a resume could not go on with it
    changed: bool  # False if it is certain to have changed nothing
    recovered: bool = False  # it was resumed after a crash, a shutdown or a takeover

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

    @classmethod
    def of(cls, trace: Trace) -> Self:
        return cls(RunRequest.recorded_in(trace.run), trace)


def lowered(limits: Limits, asked: Object) -> Limits:
    """`limits` with those of `asked` that are lower. Raises `AnyrtError` for a bad one."""
    if not asked:
        return limits
    if unknown := asked.keys() - LOWERABLE.keys():
        raise AnyrtError(f"limits: {unknown_key(min(unknown), LOWERABLE)}")
    asked = {key: value for key, value in asked.items() if value is not None}
    # JSON does not tell 1e9 from 1000000000.
    whole = {k: int(v) for k, v in asked.items() if isinstance(v, float) and v.is_integer()}
    try:
        parsed = msgspec.convert(asked | whole, Limits)
    except msgspec.ValidationError as error:
        raise AnyrtError(f"limits: {error}") from None
    names = [LOWERABLE[key] for key in asked]
    pairs = {name: (getattr(parsed, name), getattr(limits, name)) for name in names}
    return replace(limits, **{name: min(new, old or new) for name, (new, old) in pairs.items()})
