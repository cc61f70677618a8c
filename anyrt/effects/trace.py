"""`trace.*`: a program asks what it, or an earlier run on this device, did."""

import asyncio
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from anyrt.effects.base import Call, Effect, EffectError, parse
from anyrt.protocol.values import Json, Object, encode
from anyrt.traces import pipeline, report
from anyrt.traces.files import RUN_ID
from anyrt.traces.index import Index, Needles
from anyrt.traces.reader import Trace, UnknownRun, as_object
from anyrt.traces.records import TraceError
from anyrt.traces.tally import Summary

T = TypeVar("T")

MAX_RUNS = 1000
MAX_QUERIED_RUNS = 100  # whose records a `trace.query` reads when it names no run
MAX_SEARCHED_RUNS = 100_000  # whose summaries one call decodes
_MAX_NEEDLES = 8  # each is a pass over the index
_OUT_OF_ORDER_RUNS = 1000  # that a clock which was set back may have dated too early

# Not the loop's own threads, which every write of a resumable run waits for.
_READERS = ThreadPoolExecutor(4, thread_name_prefix="traces")


class _OfRun(Struct, kw_only=True):
    run: str | None = None


class _EffectsOf(_OfRun):
    cell: str | int | None = None
    span: str | None = None
    all: bool = False


class _EffectGet(_OfRun):
    seq: Annotated[int, Meta(ge=0)]


class _Runs(Struct):
    program: str | None = None
    filter: Object | None = None
    sort: list[str] | dict[str, int] | None = None
    limit: Annotated[int, Meta(ge=0)] = 50


class _Query(Struct):
    pipeline: list[Object]
    coll: Literal["records", "runs", "blobs"] = "records"


class _Reading:
    """One call of the run `own`. Its methods block."""

    def __init__(self, traces: Path, own: str) -> None:
        self._index, self._own = Index(traces), own
        self.unwanted = threading.Event()  # the run has stopped waiting

    def effects_of(self, asked: _EffectsOf) -> Json:
        trace = self._trace(asked.run)
        return {"records": report.children(trace, asked.cell, asked.span, reads=asked.all)}

    def effect_get(self, asked: _EffectGet) -> Json:
        return self._trace(asked.run).step(asked.seq)

    def stats(self, asked: _OfRun) -> Json:
        return report.usage(self._trace(asked.run))

    def runs(self, asked: _Runs) -> Json:
        limit, matches = (
            min(asked.limit or MAX_RUNS, MAX_RUNS),
            pipeline.matcher(asked.filter or {}),
        )

        def wanted(row: Summary) -> bool:
            return (asked.program or "") in row.program and matches(msgspec.to_builtins(row))

        ended = self._candidates(asked.filter or {}, asked.program or "")
        if not asked.sort:
            return {"runs": self._index.newest(limit, wanted, ended)}
        rows = map(msgspec.to_builtins, self._index.rows(wanted, ended))
        best: list[Object] = []
        while more := list(itertools.islice(rows, MAX_RUNS)):
            best = pipeline.ordered(best + more, asked.sort)[:limit]
        return {"runs": best}

    def query(self, asked: _Query) -> Json:
        if asked.coll == "blobs":
            raise EffectError("not_supported", "blobs cannot be queried; use effects.get(seq)")
        stages = asked.pipeline
        rows = self._summaries(stages) if asked.coll == "runs" else self._records(stages)
        return {"records": pipeline.run(stages, self._while_wanted(rows))}

    def _summaries(self, stages: list[Object]) -> Iterator[Object]:
        ended = self._candidates(_first_match(stages), "")
        return map(msgspec.to_builtins, self._index.rows(bool, ended))

    def _candidates(self, conditions: Object, program: str) -> Iterator[Summary]:
        """The finished runs that may match, last ended first."""
        rows = self._index.finished(_needles(conditions, program))
        since, too_old = _ended_after(conditions), 0
        for row in itertools.islice(rows, MAX_SEARCHED_RUNS):
            self._stop_if_unwanted()
            too_old = too_old + 1 if since and (row.ended_at or since) < since else 0
            if too_old > _OUT_OF_ORDER_RUNS:
                return
            yield row

    def _records(self, stages: list[Object]) -> Iterator[Object]:
        if isinstance(run_id := _first_match(stages).get("runId"), str):
            traces = iter([self._trace(run_id)])
        else:
            newest = self._index.newest(MAX_QUERIED_RUNS, bool)
            traces = self._index.kept(row.run_id for row in reversed(newest))
        for trace in traces:
            facts = {"runId": trace.run.id, "program": trace.run.program}
            yield from (as_object(step) | facts for step in trace.steps())

    def _trace(self, run_id: str | None) -> Trace:
        if run_id and not RUN_ID.fullmatch(run_id):
            raise ValueError(f"{run_id[:80]!r} is not a run id")
        return Trace.of(self._index.traces, run_id or self._own)

    def _while_wanted(self, rows: Iterable[Object]) -> Iterator[Object]:
        for row in rows:
            self._stop_if_unwanted()
            yield row

    def _stop_if_unwanted(self) -> None:
        if self.unwanted.is_set():
            raise EffectError("cancelled", "the run has ended")


def _first_match(stages: list[Object]) -> Object:
    first = stages[0].get("$match") if stages else None
    return first if isinstance(first, dict) else {}


def _needles(conditions: Object, program: str) -> Needles:
    """Texts that the line of every matching summary holds."""
    choices = [[encode(program)[1:-1]]] if program else []
    for _, operator, operand in pipeline.required(conditions):
        options = {"$eq": [operand], "$in": operand}.get(operator)
        if isinstance(options, list) and all(isinstance(option, str) for option in options):
            choices.append(list(map(encode, options)))
    return [choice for choice in choices if len(choice) <= _MAX_NEEDLES][:_MAX_NEEDLES]


def _ended_after(conditions: Object) -> float | None:
    """A time before which no matching run has ended."""
    bounds = (
        operand
        for key, operator, operand in pipeline.required(conditions)
        if key in ("startedAt", "endedAt") and operator in ("$gt", "$gte", "$eq")
    )
    return max((bound for bound in bounds if type(bound) in (int, float)), default=None)


def trace_effects(traces: Path) -> dict[str, Effect]:
    def threaded(read: Callable[[_Reading, T], Json], shape: type[T]) -> Effect:
        async def perform(call: Call) -> Json:
            reading, asked = _Reading(traces, call.scope.run_id), parse(call.payload, shape)
            try:
                return await asyncio.wrap_future(_READERS.submit(read, reading, asked))
            except ValueError as error:
                raise EffectError("ValueError", str(error)) from None
            except UnknownRun as error:
                raise EffectError("KeyError", str(error)) from None
            except (TraceError, OSError) as error:
                raise EffectError("IOError", str(error)) from None
            finally:
                reading.unwanted.set()

        return Effect(perform)

    return {
        "trace.effects_of": threaded(_Reading.effects_of, _EffectsOf),
        "trace.effect_get": threaded(_Reading.effect_get, _EffectGet),
        "trace.stats": threaded(_Reading.stats, _OfRun),
        "trace.runs": threaded(_Reading.runs, _Runs),
        "trace.query": threaded(_Reading.query, _Query),
    }
