"""Answer a run's effects from a trace, in strict order: all of a replay, the start of a resume."""

import asyncio
import itertools
import operator
from collections.abc import Mapping

from msgspec import Raw
from msgspec.structs import replace

from anyrt.effects.base import Call, Effect, EffectError, Scope
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs import calls
from anyrt.runs.broker import Broker
from anyrt.runs.ledger import PYTHON, Ledger
from anyrt.runs.request import Stop, Unresumable, interruption
from anyrt.sandbox import Answer, Outcome
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import (
    OPENING_RECORDS,
    CellRecord,
    EffectRecord,
    Numbered,
    SpanRecord,
    TraceError,
    key_of,
)

_TURN = 64
_SHOWN_CHARS = 300


class Playback:
    """Given a `live` broker it hands over where the trace ends; else it copies what it serves.

    A divergence ends the run: the program cannot catch it.
    """

    def __init__(
        self,
        trace: Trace,
        ledger: Ledger,
        scope: Scope,
        effects: Mapping[str, Effect],
        live: Broker | None,
    ) -> None:
        self._trace, self._ledger, self._live = trace, ledger, live
        self._scope, self._effects = scope, effects
        self._steps = (step for step in trace.steps() if _seen_by_program(step))
        self._next = next(self._steps, None)

    def print(self, text: str) -> None:
        if not self._live or self._next is None:
            self._ledger.print(text)

    async def answer(self, name: str, payload: Object, fuel_used: int) -> Answer:
        if self._live and self._next is None:
            return await self._live.answer(name, payload, fuel_used)
        self._scope.fuel_used = fuel_used
        results: list[Json] = []
        if name == "batch":
            for item_name, item in _items(payload):
                if self._live and self._next is None:
                    break
                results.append(calls.slot(await self._serve(item_name, item)))
            if self._live and self._next is None:
                return await self._live.batch(payload, results)
        return await self._serve(name, payload)

    def check(self, outcome: Outcome) -> None:
        """Raise `Stop` unless the program ended where and how the trace says."""
        end = self._next
        if end is None and self._live:
            return
        self._stop_if_due()
        value = Raw(canonical(outcome.value))
        error = outcome.error["type"] if outcome.error else None
        if not isinstance(end, CellRecord):
            raise self._divergence(_ending(value, error, outcome.fuel_used))
        end = self._trace.whole(end)
        recorded = end.value, end.error and end.error.type, end.metrics.fuel_used
        if recorded != (value, error, outcome.fuel_used):
            raise self._divergence(_ending(value, error, outcome.fuel_used))

    async def _serve(self, name: str, payload: Object) -> Answer:
        self._stop_if_due()
        record = self._next
        if not isinstance(record, EffectRecord | SpanRecord) or not _matches(record, name, payload):
            raise self._divergence(_call(name, payload))
        record = self._trace.whole(record)
        self._next = next(self._steps, None)
        if isinstance(record, EffectRecord):
            answer = await self._recall(record, payload)
            record = replace(record, meta=replace(record.meta, mocked=True))
        elif record.phase == "begin":
            answer = Answer({"span": record.span})
        else:
            answer = Answer(Raw(canonical(record.meta)))
        if not self._live:
            self._ledger.write(replace(record, printed=""))
            self._stop_if_due()
        if not record.seq % _TURN:
            await asyncio.sleep(0)
        return answer

    async def _recall(self, record: EffectRecord, payload: Object) -> Answer:
        if record.error:
            return calls.failed(record.error)
        if record.effect == "module.resolve":
            return Answer(self._module(record))
        if self._live and (record.effect, payload) == ("runtime.get", {"key": "any.base_url"}):
            now = await self._effects[record.effect].perform(Call(payload, self._scope, ""))
            old, new = (told["value"].rstrip("/") for told in (value_of(record.output), now))
            self._live.moved[old] = new
        if record.effect not in calls.RESHAPED:
            return Answer(record.output)
        try:
            again = await self._effects[record.effect].perform(Call(payload, self._scope, ""))
        except EffectError as error:
            raise TraceError(f"record #{record.seq} needs a blob: {error.message}") from None
        return Answer(again)

    def _module(self, record: EffectRecord) -> Object:
        modules = self._scope.modules
        try:
            output: Object = value_of(record.output)
            if "source" in output:
                modules[output["objectId"]] = output
            output = output | {"source": modules[output["objectId"]]["source"]}
            return dict(sorted(output.items()))
        except (KeyError, TypeError):
            raise TraceError(f"record #{record.seq} does not hold its module") from None

    def _stop_if_due(self) -> None:
        """A run that was stopped from outside is stopped in the same place, in the same way."""
        end = self._next
        if end is None:
            raise interruption(f"the trace of {self._trace.run.id} ends here: the run did not")
        if isinstance(end, CellRecord) and end.stopped and end.error:
            self._scope.fuel_used = end.metrics.fuel_used
            raise Stop(end.error.type, end.error.message, interrupted=end.interrupted)

    def _divergence(self, got: str) -> Stop:
        assert self._next
        record = self._trace.whole(self._next)
        expected, got = _around_difference(_describe(record), got)
        text = f"replay divergence: expected #{record.seq} {expected}, got {got}"
        if (python := self._trace.run.python) not in ("", PYTHON):
            text += f" (recorded on Python {python}; this is {PYTHON})"
        if self._live:
            return Unresumable(text)
        return Stop("EffectError", f"DivergenceError: {text}")


def _seen_by_program(step: Numbered) -> bool:
    if isinstance(step, CellRecord):
        return True
    return step.seq > OPENING_RECORDS and not (step.meta and step.meta.hosted)


def _items(payload: Object) -> list[tuple[str, Object]]:
    try:
        batch = calls.parse_batch(payload)
    except EffectError:
        return []
    return [(batch.name, item) for item in batch.payloads]


def _matches(record: EffectRecord | SpanRecord, name: str, payload: Object) -> bool:
    if isinstance(record, EffectRecord):
        return record.key == key_of(name, canonical(payload))
    if name != f"span.{record.phase}":
        return False
    if record.phase == "end":
        return record.ok == payload.get("ok")
    return record.key == key_of(str(payload.get("name")), canonical(payload.get("input")))


def _describe(record: Numbered) -> str:
    if isinstance(record, CellRecord):
        error = record.error.type if record.error else None
        return _ending(record.value, error, record.metrics.fuel_used)
    if isinstance(record, EffectRecord):
        return f"{record.effect} {_text(record.input)}"
    detail = _text(record.input) if record.phase == "begin" else f"with ok={record.ok}"
    return f"span.{record.phase} of {record.name} {detail}"


def _call(name: str, payload: Object) -> str:
    if name == "span.begin":
        return f"span.begin of {payload.get('name')} {_text(canonical(payload.get('input')))}"
    return f"{name} {_text(canonical(payload))}"


def _ending(value: Raw, error: str | None, fuel_used: int) -> str:
    return f"the end, with {error or f'value {_text(value)}'} after {fuel_used} fuel"


def _text(encoded: Raw | bytes) -> str:
    return bytes(encoded).decode(errors="replace")


def _around_difference(*texts: str) -> list[str]:
    """Each text clipped so that its start shows, and the first place where they differ."""
    same = sum(itertools.takewhile(bool, map(operator.eq, *texts)))
    keep = _SHOWN_CHARS // 4
    if same > 3 * keep:
        texts = tuple(f"{text[:keep]}…{text[same - keep :]}" for text in texts)
    return [text[:_SHOWN_CHARS] + "…" * (len(text) > _SHOWN_CHARS) for text in texts]
