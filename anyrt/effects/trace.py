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
from anyrt.protocol.values import Json, Object
from anyrt.traces import pipeline, report, search
from anyrt.traces.files import RUN_ID
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace, UnknownRun, as_object
from anyrt.traces.records import TraceError
from anyrt.traces.totals import Summary

T = TypeVar("T")

MAX_RUNS = 1000
MAX_QUERIED_RUNS = 100  # whose records a `trace.query` reads when it names no run
MAX_MATCHED_RUNS = 1_000_000  # a search remembers the id of each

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
        limit, conditions = min(asked.limit or MAX_RUNS, MAX_RUNS), asked.filter or {}
        program, matches = asked.program or "", pipeline.matcher(conditions)
        to_beat: Object = {}

        def wanted(row: Summary) -> bool:
            self._stop_if_unwanted()
            return program in row.program and matches(msgspec.to_builtins(row))

        ended = self._candidates(lambda: {"$and": [conditions, to_beat]}, program)
        if not asked.sort:
            return {"runs": self._index.newest(limit, wanted, ended)}
        rows = _bounded(self._index.rows(wanted, ended))
        best: list[Object] = []
        while more := list(itertools.islice(rows, MAX_RUNS)):
            best = pipeline.ordered(best + more, asked.sort)[:limit]
            if len(best) == limit:
                to_beat = pipeline.ahead_of(best[-1], asked.sort)
        return {"runs": best}

    def query(self, asked: _Query) -> Json:
        if asked.coll == "blobs":
            raise EffectError("not_supported", "blobs cannot be queried; use effects.get(seq)")
        stages = asked.pipeline
        rows = self._summaries(stages) if asked.coll == "runs" else self._records(stages)
        return {"records": pipeline.run(stages, self._while_wanted(rows))}

    def _summaries(self, stages: list[Object]) -> Iterator[Object]:
        conditions = _first_match(stages)
        matches = pipeline.matcher(conditions)

        def wanted(row: Summary) -> bool:
            self._stop_if_unwanted()
            return not conditions or matches(msgspec.to_builtins(row))

        return _bounded(self._index.rows(wanted, self._candidates(lambda: conditions, "")))

    def _candidates(self, conditions: Callable[[], Object], program: str) -> Iterator[Summary]:
        def for_next_part() -> Object:
            self._stop_if_unwanted()
            return conditions()

        return search.candidates(self._index, for_next_part, program)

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


def _bounded(rows: Iterator[Summary]) -> Iterator[Object]:
    yield from map(msgspec.to_builtins, itertools.islice(rows, MAX_MATCHED_RUNS))
    if next(rows, None):
        raise ValueError(f"over {MAX_MATCHED_RUNS:,} runs match; narrow them, as by startedAt")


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
