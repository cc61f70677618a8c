"""Answer a live run's effects: key, mock or perform, record.

A program is always given the recorded text of an output, so it sees the same on a replay.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec
import structlog
from msgspec import Raw

from anyrt.effects.base import Access, Call, Effect, EffectError, Scope, is_outage, parse
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs import calls
from anyrt.runs.cost import add_usage
from anyrt.runs.ledger import MAX_TRACE_BYTES, Ledger, too_much
from anyrt.runs.mocks import MockError, Mocks
from anyrt.runs.request import BeforeChange, Stop, Unresumable, interruption
from anyrt.sandbox import Answer
from anyrt.traces.files import RUN_ID
from anyrt.traces.reader import Trace
from anyrt.traces.records import (
    CELL_SPAN,
    MODEL_SPAN,
    NULL,
    Early,
    EffectMeta,
    EffectRecord,
    Failure,
    Intent,
    SpanRecord,
    key_of,
)

log = structlog.get_logger()

BATCH_WIDTH = 16
MAX_OPEN_SPANS = 1000
MAX_NESTED_MOCKS = 4
_TURN = 64  # records between two chances for the event loop's other tasks

_IN_DOUBT = Failure(
    type="in_doubt",
    message="the daemon stopped while this was under way; it may or may not have happened, "
    "and was not sent again",
)


class Broker:
    """A `resumable` run has its trace on disk before it changes anything."""

    def __init__(
        self,
        ledger: Ledger,
        scope: Scope,
        effects: Mapping[str, Effect],
        *,
        traces: Path,
        resumable: bool,
        mocks: Mocks | None,
        on_cell: Callable[[Json], None],
        before_change: BeforeChange | None,
    ) -> None:
        self._ledger, self._tally = ledger, ledger.tally
        self._scope, self._effects, self._traces = scope, effects, traces
        self._resumable, self._on_cell = resumable, on_cell
        self._before_change, self._announcing = before_change, asyncio.Lock()
        self._announced_bytes = 0
        self.changed = False  # whether it has set about changing anything
        self._mocks = mocks
        self._outer: dict[str, tuple[str | None, Mocks | None]] = {}  # by span: kind, mocks
        self._inherited = dict(ledger.tally.in_flight)  # what a crash left under way
        self._current: EffectRecord | None = None
        self._items: dict[int, EffectRecord] = {}  # of a batch: begun, and not yet recorded
        self._began = 0.0
        self.held_bytes = 0  # the results of the batch under way
        # A resumed program still holds the store's address from before the restart.
        self.moved: dict[str, str] = {}

    async def answer(self, name: str, payload: Object, fuel_used: int) -> Answer:
        self._scope.fuel_used = fuel_used
        if not self._tally.seq % _TURN:
            await asyncio.sleep(0)
        if name == "batch":
            return await self.batch(payload, [])
        if name in ("span.begin", "span.end"):
            return await self._span(name, payload)
        self._current = record = self._draft(name, payload, self._tally.seq + 1)
        self._began = time.monotonic()
        answer = await self._settle(record, payload)
        self._current = None
        if self._resumable:
            self._ledger.add(record)
        else:  # written while the program goes on, and still before its next effect
            answer.afterwards = partial(self._ledger.add, record)
        return answer

    async def batch(self, payload: Object, results: list[Json]) -> Answer:
        """Go on with a batch, of which `results` are already recorded."""
        try:
            batch = calls.parse_batch(payload)
        except EffectError as error:
            return self._refuse("batch", payload, error)
        self._current = record = self._draft("batch", payload, 0)
        self._began = time.monotonic()
        results += await self._each(batch.name, batch.payloads[len(results) :])
        self._current = None
        record.seq, record.meta.dur_ms = self._tally.seq + 1, _ms_since(self._began)
        record.output = Raw(canonical({"results": results}))
        self._ledger.add(record)
        return Answer(record.output)

    def record_cancelled(self) -> None:
        """Note what the end of the run cut short: it may have happened, or in a batch has."""
        for record in filter(None, [*self._items.values(), self._current]):
            record.seq, record.meta.hosted = self._tally.seq + 1, True
            if record.output is NULL and not record.error:
                record.error = Failure(type="cancelled", message="the run ended during this effect")
                record.meta.dur_ms = _ms_since(self._began)
            self._ledger.write(record)

    def _draft(self, name: str, payload: Object, seq: int) -> EffectRecord:
        given = canonical(payload)
        return EffectRecord(
            seq=seq,
            cell="main",
            effect=name,
            input=Raw(given),
            key=key_of(name, given),
            output=NULL,
            error=None,
            meta=EffectMeta(dur_ms=0, mocked=False, class_="read"),
            span=self._ledger.span,
        )

    def _refuse(self, name: str, payload: Object, error: EffectError) -> Answer:
        record = self._draft(name, payload, self._tally.seq + 1)
        record.error = Failure(type=error.type, message=error.message)
        self._ledger.add(record)
        return calls.failed(record.error)

    async def _settle(self, record: EffectRecord, payload: Object) -> Answer:
        """Fill in the record's outcome, and return what the program is to see."""
        began, effect = time.monotonic(), self._effects.get(record.effect)
        served: Json = None
        if self.moved and record.effect.startswith("http."):
            payload = calls.readdressed(payload, self.moved)
        try:
            access = effect.access if effect else None
            if access is not None and not isinstance(access, Access):
                access = await access(payload)
            if access and access.mutates:
                record.meta.class_ = "mutate"
            begun_at = self._note_sleep(record) if record.effect == "sleep" else None
            if not (self._inherit(record) if self._inherited else self._mock(record)):
                if not (effect and access):
                    raise EffectError("unknown_effect", f"no effect {record.effect[:100]!r}")
                if self._resumable and (access.mutates or not access.repeatable):
                    await self._secure(record, access)
                self.changed |= access.mutates
                once = f"{self._scope.run_id}:{record.seq}"
                output = await effect.perform(
                    call := Call(payload, self._scope, once, begun_at, record.effect)
                )
                record.meta.outage = call.outage
                if record.effect in calls.RESHAPED:
                    calls.reshape(record, payload, served := output)
                else:
                    record.output = Raw(canonical(output))
        except EffectError as error:
            record.error = Failure(type=error.type, message=error.message)
            record.meta.outage = is_outage(error.__context__)
        except Stop:
            raise
        except Exception as error:
            log.exception("effect.crashed", run=self._scope.run_id, effect=record.effect)
            message = f"{record.effect} failed with {type(error).__name__}; see the daemon's log"
            record.error = Failure(type="internal", message=message)
        record.meta.dur_ms = _ms_since(began)
        return calls.failed(record.error) if record.error else Answer(served or record.output)

    async def _secure(self, record: EffectRecord, access: Access) -> None:
        """See to it that a resume reaches this very call, and knows if it must not repeat it."""
        if not access.repeatable:
            self._ledger.write(Intent(of=record.seq, effect=record.effect, key=record.key))
        needed_bytes = await self._ledger.sync()
        if self._before_change and access.mutates:
            await self._announce(self._before_change, needed_bytes)

    async def _announce(self, before_change: BeforeChange, needed_bytes: int) -> None:
        """The items of a batch that wait here together share one call."""
        async with self._announcing:
            if needed_bytes > self._announced_bytes:
                synced_bytes = self._ledger.writer.synced_bytes
                try:
                    await before_change(synced_bytes)
                except (AnyrtError, OSError) as error:
                    reason = f"its next change could not be noted, and was not made: {error}"
                    raise interruption(reason, machine_fault=True) from error
                self._announced_bytes = synced_bytes

    def _note_sleep(self, record: EffectRecord) -> float | None:
        """When an earlier attempt began this sleep. If none did, note that this one does."""
        left = self._inherited.get(record.seq)
        if isinstance(left, Intent) and left.key == record.key:
            del self._inherited[record.seq]
            return left.at
        if self._resumable and left is None:
            self._ledger.write(
                Intent(of=record.seq, effect="sleep", key=record.key, at=time.time())
            )
        return None

    def _inherit(self, record: EffectRecord) -> bool:
        """Settle the call by what was left of it before the resume, if anything was."""
        left = self._inherited.pop(record.seq, None)
        if left is None:
            return False
        if left.key != record.key:
            raise _lost_place()
        if isinstance(left, Early):
            left = Trace.of(self._traces, self._scope.run_id).whole(left)
            record.output, record.error = left.output, left.error
            record.meta.outage = left.meta.outage
        else:
            record.error = _IN_DOUBT
        return True

    def _mock(self, record: EffectRecord) -> bool:
        mocks = self._mocks
        if not mocks or not mocks.covers(record.effect, (s.name for s in self._tally.open)):
            return False
        found = mocks.take(record.effect, record.key)
        if found is None:
            record.meta.mock = {"unmatched": True}
            if mocks.fails_unmatched:
                given = bytes(record.input)[:200].decode(errors="ignore")
                raise EffectError("mock_unmatched", f"no mock answers {record.effect} {given}")
            return False
        record.output, record.error = found.output, found.error
        record.meta.mocked, record.meta.mock = True, found.source
        return True

    async def _each(self, name: str, payloads: Sequence[Object]) -> list[Json]:
        """Perform several at a time, and record each as soon as those before it are recorded."""
        queue = enumerate(payloads, self._tally.seq + 1)
        waiting: dict[int, Answer] = {}
        results: list[Json] = []

        async def work() -> None:
            for seq, payload in queue:
                record = self._items[seq] = self._draft(name, payload, seq)
                answer = waiting[seq] = await self._settle(record, payload)
                self.held_bytes += _size(answer.output)
                if self.held_bytes > MAX_TRACE_BYTES // 2:
                    raise too_much()
                if self._resumable and seq > self._tally.seq + 1 and name not in calls.RESHAPED:
                    self._ledger.write(Early(**msgspec.structs.asdict(record)))
                while (due := self._tally.seq + 1) in waiting:
                    self._ledger.add(self._items.pop(due))
                    results.append(calls.slot(waiting.pop(due)))
                if not seq % _TURN:
                    await asyncio.sleep(0)

        try:
            async with asyncio.TaskGroup() as group:
                for _ in payloads[:BATCH_WIDTH]:
                    group.create_task(work())
        except* Stop as stops:
            raise stops.exceptions[0] from None
        self.held_bytes = 0
        return results

    async def _span(self, name: str, payload: Object) -> Answer:
        if self._inherited:
            raise _lost_place()
        try:
            if name == "span.begin":
                return await self._begin(parse(payload, calls.SpanBegin))
            return await self._end(parse(payload, calls.SpanEnd))
        except EffectError as error:
            return self._refuse(name, payload, error)

    async def _begin(self, begin: calls.SpanBegin) -> Answer:
        tally, limit = self._tally, self._scope.cost_limit_usd
        if len(tally.open) >= MAX_OPEN_SPANS:
            raise EffectError("ValueError", f"at most {MAX_OPEN_SPANS} spans may be open at once")
        if begin.name == MODEL_SPAN and limit is not None and (tally.cost_usd or 0) >= limit:
            message = f"model calls have cost ${tally.cost_usd:g}; maxCostPerRun is ${limit:g}"
            raise Stop("CostLimit", message)
        mocks = await self._mocks_in(begin.input)
        span, given = f"s{tally.spans + 1}", canonical(begin.input)
        self._outer[span] = begin.kind, self._mocks
        self._mocks = mocks or self._mocks
        self._ledger.add(
            SpanRecord(
                seq=tally.seq + 1,
                cell="main",
                phase="begin",
                span=span,
                name=begin.name,
                label=begin.label,
                parent=self._ledger.span,
                input=Raw(given),
                key=key_of(begin.name, given),
                mocking=mocks is not None,
            )
        )
        if begin.name == CELL_SPAN:
            self._on_cell(begin.input)
        return Answer({"span": span})

    async def _mocks_in(self, given: Json) -> Mocks | None:
        spec = given.get("mock") if isinstance(given, dict) else None
        if not (isinstance(spec, dict) or (isinstance(spec, str) and RUN_ID.fullmatch(spec))):
            return None
        if sum(span.mocking for span in self._tally.open) >= MAX_NESTED_MOCKS:
            raise EffectError("mock_spec", f"at most {MAX_NESTED_MOCKS} mock specs may be nested")
        try:
            return await asyncio.to_thread(Mocks, spec, self._traces)
        except MockError as error:
            raise EffectError("mock_spec", str(error)) from None

    async def _end(self, end: calls.SpanEnd) -> Answer:
        if not self._tally.open:
            raise EffectError("no_open_span", "span.end has no span to end")
        span, meta = self._tally.open[-1], self._tally.span_meta()
        if span.mocking and self._mocks:
            meta.mock_filter = dict(self._mocks.hits) or None
        meta.kind, self._mocks = self._outer.pop(span.id, (None, None))
        if span.name == MODEL_SPAN:
            await add_usage(meta, end.output)
        output = Raw(canonical(end.output))
        self._ledger.add(self._ledger.span_end(meta, end.ok, output, end.failure()))
        self._scope.cost_usd = self._tally.cost_usd
        return Answer(Raw(canonical(meta)))


def _size(output: Json) -> int:
    return len(output if isinstance(output, Raw) else canonical(output))


def _ms_since(began: float) -> int:
    return int((time.monotonic() - began) * 1000)


def _lost_place() -> Stop:
    return Unresumable("it did not repeat the call that was under way")
