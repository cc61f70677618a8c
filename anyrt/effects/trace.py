"""`trace.*`: a program asks what it, or an earlier run on this device, did."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from anyrt.effects.base import Call, Effect, EffectError, parse
from anyrt.protocol.values import Json, Object
from anyrt.traces import pipeline, report
from anyrt.traces.files import RUN_ID
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace, UnknownRun, as_object
from anyrt.traces.records import TraceError

T = TypeVar("T")

MAX_RUNS = 1000
MAX_QUERIED_RUNS = 100  # whose records a `trace.query` reads when it names no run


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
    """Each method blocks, and takes the id of the run that asks."""

    def __init__(self, traces: Path) -> None:
        self._index = Index(traces)

    def effects_of(self, asked: _EffectsOf, own: str) -> Json:
        trace = self._trace(asked.run or own)
        return {"records": report.children(trace, asked.cell, asked.span, reads=asked.all)}

    def effect_get(self, asked: _EffectGet, own: str) -> Json:
        return self._trace(asked.run or own).step(asked.seq)

    def stats(self, asked: _OfRun, own: str) -> Json:
        return report.usage(self._trace(asked.run or own))

    def runs(self, asked: _Runs, own: str) -> Json:
        limit, matches = (
            min(asked.limit or MAX_RUNS, MAX_RUNS),
            pipeline.matcher(asked.filter or {}),
        )
        found = self._index.newest(
            None if asked.sort else limit,
            lambda row: (asked.program or "") in row.program and matches(msgspec.to_builtins(row)),
        )
        return {"runs": pipeline.ordered(msgspec.to_builtins(found), asked.sort or [])[:limit]}

    def query(self, asked: _Query, own: str) -> Json:
        if asked.coll == "blobs":
            raise EffectError("not_supported", "blobs cannot be queried; use effects.get(seq)")
        if asked.coll == "runs":
            rows = map(msgspec.to_builtins, self._index.newest(None, lambda row: True))
            return {"records": pipeline.run(asked.pipeline, rows)}
        return {"records": pipeline.run(asked.pipeline, self._records(asked.pipeline))}

    def _records(self, stages: list[Object]) -> Iterator[Object]:
        first = stages[0].get("$match") if stages else None
        if isinstance(first, dict) and isinstance(first.get("runId"), str):
            traces = iter([self._trace(first["runId"])])
        else:
            newest = self._index.newest(MAX_QUERIED_RUNS, lambda row: True)
            traces = self._index.kept(row.run_id for row in reversed(newest))
        for trace in traces:
            facts = {"runId": trace.run.id, "program": trace.run.program}
            yield from (as_object(step) | facts for step in trace.steps())

    def _trace(self, run_id: str) -> Trace:
        if not RUN_ID.fullmatch(run_id):
            raise ValueError(f"{run_id[:80]!r} is not a run id")
        return Trace.of(self._index.traces, run_id)


def _threaded(read: Callable[[T, str], Json], shape: type[T]) -> Effect:
    async def perform(call: Call) -> Json:
        try:
            return await asyncio.to_thread(read, parse(call.payload, shape), call.scope.run_id)
        except ValueError as error:
            raise EffectError("ValueError", str(error)) from None
        except UnknownRun as error:
            raise EffectError("KeyError", str(error)) from None
        except (TraceError, OSError) as error:
            raise EffectError("IOError", str(error)) from None

    return Effect(perform)


def trace_effects(traces: Path) -> dict[str, Effect]:
    reading = _Reading(traces)
    return {
        "trace.effects_of": _threaded(reading.effects_of, _EffectsOf),
        "trace.effect_get": _threaded(reading.effect_get, _EffectGet),
        "trace.stats": _threaded(reading.stats, _OfRun),
        "trace.runs": _threaded(reading.runs, _Runs),
        "trace.query": _threaded(reading.query, _Query),
    }
