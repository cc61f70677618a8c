"""Answers to questions about traces, as plain values."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

import msgspec
from msgspec.structs import replace

from anyrt.protocol.values import Object
from anyrt.traces.reader import Trace, UnknownRun, value_of
from anyrt.traces.records import CELL_SPAN, MODEL_SPAN, Charge, EffectRecord, SpanRecord
from anyrt.traces.totals import Summary

MAX_CHILDREN = 100_000


def children(
    trace: Trace, cell: str | int | None, span: str | None, *, reads: bool
) -> list[Object]:
    """One row for each effect and span directly inside a cell or span.

    With neither, those of the whole run, less its successful reads unless `reads`.
    """
    scoped = cell is not None or span is not None
    inside: set[str | None] = {span} if span is not None or cell in (None, "main") else set()
    rows: list[Object] = []
    begun: dict[str, Object] = {}
    found = None in inside
    for step in trace.steps():
        if isinstance(step, EffectRecord):
            notable = scoped or reads or step.error or step.meta.class_ == "mutate"
            if step.span in inside and notable:
                rows.append(_effect_row(step))
        elif isinstance(step, SpanRecord) and step.phase == "begin":
            if step.parent in inside:
                begun[step.span] = _span_row(step)
                rows.append(begun[step.span])
            elif span is None and cell is not None and _is_cell(trace, step, cell):
                inside.add(step.span)
            found = found or step.span in inside
        elif isinstance(step, SpanRecord) and step.span in begun:
            begun.pop(step.span).update(_span_row(step))
        if len(rows) > MAX_CHILDREN:
            raise ValueError(f"over {MAX_CHILDREN:,} records; name a span, or use effects.query")
    if not found and span is not None:
        raise UnknownRun(f"{trace.run.id} has no span {span[:80]}")
    return rows


def _is_cell(trace: Trace, begin: SpanRecord, cell: str | int) -> bool:
    given = value_of(trace.whole(begin).input) if begin.name == CELL_SPAN else None
    return isinstance(given, dict) and given.get("id") == cell


def _effect_row(record: EffectRecord) -> Object:
    return {
        "seq": record.seq,
        "effect": record.effect,
        "class": record.meta.class_,
        "mocked": record.meta.mocked,
        "unmatched": "unmatched" in (record.meta.mock or {}),
        "error": record.error and record.error.type,
        "span": record.span,
    }


def _span_row(record: SpanRecord) -> Object:
    meta = record.meta
    return {
        "seq": record.seq,
        "span": record.span,
        "name": record.name,
        "kind": meta and meta.kind,
        "class": "mutate" if meta and meta.mutations else "read",
        "ok": record.ok,
        "mutations": meta.mutations if meta else 0,
        "effects": meta.effects if meta else 0,
        "mocked": meta.mocked if meta else 0,
        "error": record.error.type if record.error else None,
    }


def usage(trace: Trace) -> Object:
    """The run's summary, with the tokens and cost of each model call and of all."""
    turns: list[Object] = []
    begun: list[int] = []  # how many calls came before each open model span
    for step in trace.steps():
        if isinstance(step, EffectRecord) and (charge := step.meta.charge):
            usd = 0 if step.meta.mocked else charge.usd
            turns.append(_turn(step.seq, step.meta.dur_ms, replace(charge, usd=usd)))
        elif isinstance(step, SpanRecord) and step.name == MODEL_SPAN:
            if step.phase == "begin":
                begun.append(len(turns))
            elif begun and begun.pop() == len(turns) and step.meta:
                turns.append(_turn(step.seq, step.meta.dur_ms, step.meta.charge()))
    run = msgspec.to_builtins(trace.summary())
    total = {"turns": run["turns"], **run["tokens"], "costUsd": run["costUsd"]}
    total["estimated"] = run["estimatedUsd"] > 0
    return {"run": run, "turns": turns, "total": total}


def _turn(seq: int, dur_ms: int, charge: Charge) -> Object:
    cost = {"costUsd": charge.usd or None, "estimated": charge.estimated}
    tokens: Object = msgspec.to_builtins(charge.tokens)
    return {"seq": seq, "model": charge.model, "durMs": dur_ms, **tokens, **cost}


def spread(runs: Sequence[Summary]) -> Object:
    """How many of these ended runs failed, and the p50 and p95 of what they used."""

    def percentiles(values: list[int]) -> Object:
        values.sort()
        return {f"p{p}": values[math.ceil(len(values) * p / 100) - 1] for p in (50, 95)}

    return {
        "runs": len(runs),
        "failed": sum(run.status != "ok" for run in runs),
        "fuel": percentiles([run.fuel_used or 0 for run in runs]),
        "durationMs": percentiles([run.duration_ms or 0 for run in runs]),
        "tokens": percentiles([sum(msgspec.structs.astuple(run.tokens)) for run in runs]),
        "costUsd": round(sum(run.cost_usd or 0 for run in runs), 6),
        "estimatedUsd": round(sum(run.estimated_usd for run in runs), 6),
    }


Pair = tuple[EffectRecord | None, EffectRecord | None]


def differences(a: Trace, b: Trace) -> list[Pair]:
    """Calls that only one run made, or that came out differently, paired in order by key."""
    calls: dict[str, tuple[list[EffectRecord], list[EffectRecord]]] = defaultdict(lambda: ([], []))
    for side, trace in enumerate((a, b)):
        for step in trace.steps():
            if isinstance(step, EffectRecord):
                calls[step.key][side].append(step)
    pairs = [
        (one, other)
        for sides in calls.values()
        for one, other in zip_longest(*sides)
        if not (one and other and (one.output, one.error) == (other.output, other.error))
    ]
    return sorted(pairs, key=lambda pair: next(record.seq for record in pair if record))
