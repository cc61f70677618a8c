"""`trace.*`: a program asks what it, or an earlier run, did."""

import asyncio
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from anyrt.effects.base import Call, Effect, EffectError, parse
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.query import stages
from anyrt.query.filters import Filter
from anyrt.query.limits import Budget, Limits
from anyrt.query.matching import Sort, matcher, ordered
from anyrt.query.pipeline import Pipeline, Rows
from anyrt.query.values import parse_path
from anyrt.traces import report, search
from anyrt.traces.field_stats import ahead_of
from anyrt.traces.files import RUN_ID
from anyrt.traces.index import Index
from anyrt.traces.reader import FetchTrace, Trace, UnknownRun, as_object
from anyrt.traces.records import TraceError
from anyrt.traces.totals import Summary

T = TypeVar("T")

# The run's own timeout bounds the time.
_PIPELINE = Limits(groups=math.inf, memory_bytes=64 * 2**20, row_bytes=4 * 2**20)


@dataclass(frozen=True, kw_only=True)
class SearchLimits:
    listed_runs: int = 1000  # that `trace.runs` gives, and sorts at a time
    queried_runs: int = 100  # whose records a `trace.query` reads when it names no run
    matched_runs: int = 1_000_000  # a search remembers the id of each
    pipeline: Limits = _PIPELINE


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

    def __init__(self, index: Index, limits: SearchLimits, own: str) -> None:
        self._index, self._limits, self._own = index, limits, own
        self.cancelled = threading.Event()  # the run has stopped waiting

    def effects_of(self, asked: _EffectsOf) -> Json:
        trace = self._trace(asked.run)
        return {"records": report.children(trace, asked.cell, asked.span, reads=asked.all)}

    def effect_get(self, asked: _EffectGet) -> Json:
        return self._trace(asked.run).step(asked.seq)

    def stats(self, asked: _OfRun) -> Json:
        return report.usage(self._trace(asked.run))

    def runs(self, asked: _Runs) -> Json:
        most, to_beat = self._limits.listed_runs, tuple[Filter, ...]()
        limit, conditions = min(asked.limit or most, most), stages.conditions_of(asked.filter)
        wanted, ended = self._search(conditions, asked.program or "", lambda: to_beat)
        if not asked.sort:
            return {"runs": self._index.newest(limit, wanted, ended)}
        rows, keys = self._bounded(self._index.rows(wanted, ended)), _sort_keys(asked.sort)
        best: list[Object] = []
        while more := list(itertools.islice(rows, most)):
            best = ordered(best + more, keys)[:limit]
            if len(best) == limit:
                to_beat = ahead_of(best[-1], keys)
        return {"runs": best}

    def query(self, asked: _Query) -> Json:
        if asked.coll == "blobs":
            raise EffectError("not_supported", "blobs cannot be queried; use effects.get(seq)")

        def source(wanted: Sequence[stages.Stage]) -> tuple[Rows, Sequence[stages.Stage]]:
            first = wanted[0] if wanted else None
            conditions = first.conditions if isinstance(first, stages.Match) else ()
            if asked.coll == "runs":
                rows = self._bounded(self._index.rows(*self._search(conditions)))
            else:
                rows = self._records(_run_named(asked))
            return map(self._unless_cancelled, rows), wanted

        limits = self._limits.pipeline
        parsed = stages.parse(asked.pipeline, limits, collection=asked.coll, traces=True)
        pipeline = Pipeline(source, Budget(limits, self.cancelled))
        return {"records": pipeline.gathered(pipeline.rows(parsed))}

    def _search(
        self,
        conditions: tuple[Filter, ...],
        program: str = "",
        narrowed: Callable[[], tuple[Filter, ...]] = tuple,
    ) -> tuple[Callable[[Summary], bool], Iterator[Summary]]:
        """The test of a run, and the finished runs that may pass both it and `narrowed()`."""
        matches = matcher(conditions, null_exists=False)

        def wanted(row: Summary) -> bool:
            named = program in self._unless_cancelled(row).program
            return named and (not conditions or matches(msgspec.to_builtins(row)))

        def current() -> tuple[Filter, ...]:
            return self._unless_cancelled(conditions + narrowed())

        return wanted, search.candidates(self._index, current, program)

    def _bounded(self, rows: Iterator[Summary]) -> Iterator[Object]:
        most = self._limits.matched_runs
        yield from map(msgspec.to_builtins, itertools.islice(rows, most))
        if next(rows, None):
            raise ValueError(f"over {most:,} runs match; narrow them, as by startedAt")

    def _records(self, run_id: Json) -> Iterator[Object]:
        if isinstance(run_id, str):
            traces = iter([self._trace(run_id)])
        else:
            newest = self._index.newest(self._limits.queried_runs, bool)
            traces = self._index.kept(row.run_id for row in reversed(newest))
        for trace in traces:
            facts = {"runId": trace.run.id, "program": trace.run.program}
            yield from (as_object(step) | facts for step in trace.steps())

    def _trace(self, run_id: str | None) -> Trace:
        if run_id and not RUN_ID.fullmatch(run_id):
            raise ValueError(f"{run_id[:80]!r} is not a run id")
        if run_id and run_id != self._own:
            return Trace.fullest(self._index.traces, run_id)
        return Trace.of(self._index.traces, self._own)

    def _unless_cancelled(self, value: T) -> T:
        if self.cancelled.is_set():
            raise EffectError("cancelled", "the run has ended")
        return value


def _sort_keys(keys: list[str] | dict[str, int]) -> list[Sort]:
    """From `["-a", "b"]` or `{"a": -1, "b": 1}`."""
    if isinstance(keys, dict):
        return [Sort(parse_path(path), direction < 0) for path, direction in keys.items()]
    return [Sort(parse_path(key.removeprefix("-")), key.startswith("-")) for key in keys]


def _run_named(asked: object) -> Json:
    match asked:
        case (
            _OfRun(run=run_id)
            | _Query(pipeline=[{"$match": {"runId": run_id}}, *_], coll="records")
        ):
            return run_id
    return None


def trace_effects(
    index: Index, limits: SearchLimits, fetch: FetchTrace | None = None
) -> dict[str, Effect]:
    def threaded(read: Callable[[_Reading, T], Json], shape: type[T]) -> Effect:
        async def perform(call: Call) -> Json:
            reading, asked = _Reading(index, limits, call.scope.run_id), parse(call.payload, shape)
            try:
                run_id = _run_named(asked)
                if fetch and isinstance(run_id, str) and RUN_ID.fullmatch(run_id):
                    await fetch(run_id)
                return await asyncio.wrap_future(_READERS.submit(read, reading, asked))
            except (ValueError, OverflowError, RecursionError) as error:
                raise EffectError("ValueError", str(error)) from None
            except UnknownRun as error:
                raise EffectError("KeyError", str(error)) from None
            except (TraceError, WireError, OSError) as error:
                raise EffectError("IOError", str(error)) from None
            finally:
                reading.cancelled.set()

        return Effect(perform)

    return {
        "trace.effects_of": threaded(_Reading.effects_of, _EffectsOf),
        "trace.effect_get": threaded(_Reading.effect_get, _EffectGet),
        "trace.stats": threaded(_Reading.stats, _OfRun),
        "trace.runs": threaded(_Reading.runs, _Runs),
        "trace.query": threaded(_Reading.query, _Query),
    }
