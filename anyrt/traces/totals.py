"""What a run's records add up to. The same fold serves a live run, a resume and a reader."""

import time
from typing import NamedTuple

from msgspec import Struct

from anyrt.traces.records import (
    CELL_SPAN,
    MODEL_SPAN,
    Answered,
    Asked,
    CellRecord,
    Charge,
    Confined,
    Count,
    Damaged,
    Early,
    EffectRecord,
    Intent,
    Parked,
    Pin,
    Record,
    Resume,
    Run,
    Seconds,
    SpanMeta,
    SpanRecord,
    Tokens,
)

_LABEL_CHARS = 200
_MESSAGE_CHARS = 500


class Summary(Struct, kw_only=True, rename="camel"):
    """A row of the index: the fields of `agent_runs`, and `origin` and `fuelUsed`."""

    run_id: str
    program: str
    device: str
    trigger_id: str | None
    started_at: Seconds
    ended_at: Seconds | None
    duration_ms: Count | None
    status: str  # ok, FAILED or interrupted; else queued, in-flight, waiting or incomplete
    error_type: str | None
    error_message: str | None = None
    turns: Count
    cells: Count
    effects: Count
    mutations: Count
    tokens: Tokens
    cost_usd: float | None
    estimated_usd: float = 0  # the part of `cost_usd` that is an estimate
    model: str | None
    title: str | None
    origin: str | None
    fuel_used: Count | None


class OpenSpan(NamedTuple):
    """A span that has not ended, and the run's counts as they were when it began."""

    id: str
    name: str
    mocking: bool
    clock: float
    effects: int
    mutations: int
    mocked: int
    charges: list[Charge]  # inside it, if it is a model span


class Totals:
    def __init__(self) -> None:
        self.seq = 0
        self.effects = self.mutations = self.mocked = 0
        self.spans = self.turns = self.cells = 0
        self.tokens = Tokens()
        self.cost_usd: float | None = None  # None until a call has cost something
        self.estimated_usd = 0.0
        self.model: str | None = None
        self.open: list[OpenSpan] = []
        self.in_flight: dict[int, Intent | Early] = {}  # begun but not recorded, by seq
        self.idle_resumes = 0  # since the last step, or since it was parked
        self.parked: Parked | None = None  # unless it has been resumed since
        self.parked_s = 0.0  # in all, up to its last resume
        self.recovered = False  # it has been resumed after a crash, a shutdown or a takeover
        self.device = ""  # of its last resume
        self.confined: Confined | None = None
        self.unanswered: dict[str, str] = {}  # the kinds of the host's questions, by id
        self.asked: set[str] = set()  # the ids of all of them
        self.packages: dict[str, str] = {}  # the versions of those that it imported
        self.uses_data = False  # one of them needs the data template
        self.closing = False  # the host had begun to write the end
        self.damaged = False
        self.outage = False  # whether an outage has failed an effect
        self.ending: CellRecord | None = None

    def add(self, record: Record) -> None:
        if isinstance(record, EffectRecord):
            meta = record.meta
            self.effects += 1
            self.mutations += meta.class_ == "mutate"
            self.mocked += meta.mocked
            self.closing = meta.hosted
            self.outage |= meta.outage
            if meta.charge:
                self._charge(meta.charge, is_new=not meta.mocked)
            if self.in_flight:
                self.in_flight.pop(record.seq, None)
        elif isinstance(record, SpanRecord):
            self._span(record)
        elif isinstance(record, CellRecord):
            self.ending = record
        else:
            self._note(record)
            return
        self.seq = record.seq
        self.idle_resumes = 0

    def innermost(self) -> str | None:
        """The id of the innermost open span."""
        return self.open[-1].id if self.open else None

    def span_meta(self) -> SpanMeta:
        """What has happened inside the innermost open span."""
        span = self.open[-1]
        meta = SpanMeta(
            dur_ms=int((time.monotonic() - span.clock) * 1000),
            effects=self.effects - span.effects,
            mutations=self.mutations - span.mutations,
            mocked=self.mocked - span.mocked,
        )
        if charges := span.charges:
            meta.model, meta.usage = charges[-1].model, sum((c.tokens for c in charges), Tokens())
            meta.cost_usd = round(sum(charge.usd for charge in charges), 10) or None
            meta.estimated = any(charge.estimated for charge in charges)
        return meta

    def summary(self, run: Run, *, ended_at: float | None, unended: str = "incomplete") -> Summary:
        """`unended` is the status to give if there is no last record."""
        end = self.ending
        return Summary(
            run_id=run.id,
            program=run.program[:_LABEL_CHARS],
            device=self.device or run.device,
            trigger_id=run.trigger_id,
            started_at=run.started_at,
            ended_at=ended_at if end else None,
            duration_ms=end.metrics.duration_ms if end else None,
            status=end.status.replace("error", "FAILED") if end else unended,
            error_type=end.error.type[:_LABEL_CHARS] if end and end.error else None,
            error_message=end.error.message[:_MESSAGE_CHARS] if end and end.error else None,
            turns=self.turns,
            cells=self.cells,
            effects=self.effects,
            mutations=self.mutations,
            tokens=self.tokens,
            cost_usd=self.cost_usd,
            estimated_usd=self.estimated_usd,
            model=self.model,
            title=run.title and run.title[:_LABEL_CHARS],
            origin=run.origin,
            fuel_used=end.metrics.fuel_used if end else None,
        )

    def _span(self, record: SpanRecord) -> None:
        if record.phase == "begin":
            self.spans += 1
            self.turns += record.name == MODEL_SPAN
            self.cells += record.name == CELL_SPAN
            known_by = record.span, record.name, record.mocking
            counts = self.effects, self.mutations, self.mocked
            self.open.append(OpenSpan(*known_by, time.monotonic(), *counts, []))
            return
        is_counted = bool(self.open and self.open.pop().charges)
        if meta := record.meta:
            self.closing = meta.hosted
            if meta.usage is not None and not is_counted:
                self._charge(meta.charge(), is_new=True)

    def _charge(self, charge: Charge, *, is_new: bool) -> None:
        """A replay copies the charges of its original, and they cost nothing again."""
        for span in self.open:
            if span.name == MODEL_SPAN:
                span.charges.append(charge)
        self.tokens += charge.tokens
        self.model = charge.model or self.model
        if charge.usd and is_new:
            self.cost_usd = round((self.cost_usd or 0) + charge.usd, 10)
            self.estimated_usd = round(self.estimated_usd + charge.usd * charge.estimated, 10)

    def _note(self, record: Record) -> None:
        if isinstance(record, Intent):
            self.in_flight[record.of] = record
        elif isinstance(record, Early):
            self.in_flight[record.seq] = record
        elif isinstance(record, Resume):
            self.idle_resumes += 1
            self.parked_s += max(0, record.at - self.parked.at) if self.parked else 0
            self.recovered |= self.parked is None
            self.parked, self.device = None, record.device
        elif isinstance(record, Parked):
            self.parked, self.idle_resumes = record, 0
        elif isinstance(record, Confined):
            self.confined = record
        elif isinstance(record, Asked):
            self.unanswered[record.id] = record.about
            self.asked.add(record.id)
        elif isinstance(record, Answered):
            self.unanswered.pop(record.id, None)
        elif isinstance(record, Pin) and (package := record.package()):
            self.packages |= package.versions
            self.uses_data |= package.is_data
        elif isinstance(record, Damaged):
            self.damaged = True
