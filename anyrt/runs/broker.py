"""Perform and record the effects of one run."""

import asyncio
import time
from collections.abc import Callable, Mapping

import msgspec
from msgspec import Raw

from anyrt.effects.base import READ, Call, Effect, EffectError, Nature
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs.live import LiveRun
from anyrt.sandbox import Answer
from anyrt.settings import Limits
from anyrt.spaces.resolve import Resolved, Resolver, UnknownProgram
from anyrt.traces.records import (
    CELL_SPAN,
    MODEL_SPAN,
    NULL,
    EffectMeta,
    EffectRecord,
    Failure,
    SpanRecord,
    Step,
    Tokens,
    key_of,
)
from anyrt.traces.tally import Tally
from anyrt.traces.writer import Writer


class Broker:
    def __init__(
        self,
        run: LiveRun,
        limits: Limits,
        effects: Mapping[str, Effect],
        resolver: Resolver,
        writer: Writer,
        on_cell: Callable[[], None],
    ) -> None:
        self._run = run
        self._limits = limits
        self._effects = effects
        self._resolver = resolver
        self._writer = writer
        self._on_cell = on_cell
        self._spaces: dict[str, str] = {}
        self._kinds: list[str | None] = []
        self._printed: list[str] = []
        self.tally = Tally()

    def on_print(self, text: str) -> None:
        self._printed.append(text + "\n")

    def append(self, record: Step) -> None:
        record.printed, self._printed = "".join(self._printed), []
        self._writer.append(record)
        self.tally.add(record)

    def record(
        self, name: str, payload: Object, answer: Answer, nature: Nature = READ, ms: int = 0
    ) -> Answer:
        given, error = canonical(payload), answer.error
        self.append(
            EffectRecord(
                seq=self.tally.seq + 1,
                cell="main",
                effect=name,
                input=Raw(given),
                key=key_of(name, given),
                output=NULL if error else Raw(canonical(answer.output)),
                error=error and Failure(type=error[0], message=error[1]),
                meta=EffectMeta(dur_ms=ms, mocked=False, class_="mutate" if nature.mutates else "read"),
                span=self.tally.open[-1].begin.span if self.tally.open else None,
            )
        )
        return answer

    async def on_effect(self, name: str, payload: Object, fuel_used: int) -> Answer:
        if name == "span.begin":
            return self._begin(payload)
        if name == "span.end":
            return self.end_span(payload)
        if name == "batch":
            item, items = payload["name"], payload["payloads"]
            done = await asyncio.gather(*(self._perform(item, p, n, 0) for n, p in enumerate(items)))
            answers = [self.record(item, p, *d) for p, d in zip(items, done, strict=True)]
            results = [
                {"error": {"type": a.error[0], "message": a.error[1]}} if a.error else a.output
                for a in answers
            ]
            return self.record(name, payload, Answer({"results": results}))
        return self.record(name, payload, *await self._perform(name, payload, 0, fuel_used))

    async def _perform(
        self, name: str, payload: Object, ahead: int, fuel_used: int
    ) -> tuple[Answer, Nature, int]:
        start, nature, budget = time.monotonic(), READ, self._limits.fuel_per_run
        try:
            if name == "module.resolve":
                output: Json = await self._resolve(payload["spec"], payload["frm"])
            elif name == "fuel.state":
                output = {"remaining": budget - fuel_used, "budget": budget}
            elif name == "cost.state":
                output = {"costUsd": self.tally.cost_usd, "limitUsd": self._limits.max_cost_per_run}
            elif effect := self._effects.get(name):
                kind = effect.nature
                nature = kind if isinstance(kind, Nature) else await kind(payload)
                once = f"{self._run.id}:{self.tally.seq + 1 + ahead}"
                output = await effect.perform(Call(payload, self._run.scope, once))
            else:
                raise EffectError("unknown_effect", name)
            answer = Answer(output)
        except EffectError as error:
            answer = Answer(error=(error.type, error.message))
        return answer, nature, int((time.monotonic() - start) * 1000)

    async def _resolve(self, spec: str, caller: str | None) -> Object:
        request = self._run.request
        try:
            if request.source is not None and not self._spaces:
                found = Resolved("", "inline", 0, request.source)
            else:
                found = await self._resolver.resolve(spec, self._spaces.get(caller or ""))
        except AnyrtError as error:
            kind = "KeyError" if isinstance(error, UnknownProgram) else "IOError"
            raise EffectError(kind, str(error)) from None
        cache = "hit" if found.object_id in self._spaces else "miss"
        self._spaces[found.object_id] = found.space_id
        return {
            "spaceId": found.space_id,
            "objectId": found.object_id,
            "marker": found.marker,
            "sourceHash": found.source_hash,
            "source": found.source,
            "cache": cache,
        }

    def _begin(self, payload: Object) -> Answer:
        tally, name, given = self.tally, payload["name"], canonical(payload.get("input"))
        span, parent = f"s{tally.spans + 1}", tally.open[-1].begin.span if tally.open else None
        self._kinds.append(payload.get("kind"))
        self.append(
            SpanRecord(
                seq=tally.seq + 1,
                cell="main",
                phase="begin",
                span=span,
                name=name,
                parent=parent,
                input=Raw(given),
                key=key_of(name, given),
            )
        )
        if name == CELL_SPAN:
            self._run.cells, self._run.cell = tally.cells, payload["input"].get("code")
            self._on_cell()
        return Answer({"span": span})

    def end_span(self, payload: Object) -> Answer:
        if not self.tally.open:
            return Answer(error=("no_open_span", "no span is open"))
        begin, meta, output = self.tally.open[-1].begin, self.tally.span_meta(), payload.get("output")
        meta.kind = self._kinds.pop()
        if begin.name == MODEL_SPAN and output:
            meta.usage, meta.model = msgspec.convert(output["usage"], Tokens), output.get("model")
        self.append(
            SpanRecord(
                seq=self.tally.seq + 1,
                cell="main",
                phase="end",
                span=begin.span,
                name=begin.name,
                ok=bool(payload.get("ok")),
                output=Raw(canonical(output)),
                error=msgspec.convert(payload.get("error"), Failure | None),
                meta=meta,
            )
        )
        return Answer(msgspec.to_builtins(meta))
