"""What a run is doing, as the `bao.run.*` events that tell of it. Nothing here is recorded."""

import re
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from anyrt.protocol.values import Json, Object, decode
from anyrt.runs.live import LiveRun
from anyrt.runs.reply_text import ReplyText
from anyrt.runs.request import RunResult
from anyrt.traces.records import CELL_SPAN, MODEL_SPAN, EffectRecord, Record, SpanRecord
from anyrt.traces.totals import Totals

MAX_STEPS = 50  # in one event; of more, the latest
TEXT_CHARS = 8000  # in one event
DRAFT_CHARS = 200_000  # of one reply; the rest is shown when it is posted
_CODE_CHARS, _PREVIEW_CHARS, _REF_CHARS, _TITLE_CHARS = 4000, 80, 80, 200
_INPUT_BYTES = 2**16  # of a span; a longer input is not looked into
_PLACEHOLDER = re.compile(r"\{([\w.|]{1,80})\}")
_UNTOLD = ("module.resolve", "runtime.get", "time.", "uuid4", "fuel.state", "cost.state", "pin")

Event = tuple[str, Object]  # the type after `bao.run.`, and its own data


def refs_of(label: str, arguments: Json) -> Object:
    """For each placeholder, the first of its alternatives that the arguments have."""

    def at(path: str) -> Json:
        value = arguments
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value[:_REF_CHARS] if isinstance(value, str) else value

    refs = {}
    for name in _PLACEHOLDER.findall(label)[:4]:
        values = (each for each in map(at, name.split("|")) if isinstance(each, str | int | float))
        if (value := next(values, None)) is not None:
            refs[name] = value
    return refs


def words_of(step: Object) -> str:
    """A step as a person reads it."""
    label, refs = step.get("label"), step.get("refs") or {}
    if not label:
        return str(step["name"])
    return _PLACEHOLDER.sub(lambda found: str(refs.get(found[1], "…")), label)


@dataclass(slots=True)
class _Cell:
    id: str
    span: str
    fuel_before: int
    counts: Counter[str] = field(default_factory=Counter)
    step: Object | None = None  # the call directly inside it that has not ended


class Activity:
    """`told` is called when there are events to `take`."""

    def __init__(self, run: LiveRun, about: Object, told: Callable[["Activity"], None]) -> None:
        self.run, self._told = run, told
        self._about = about | {
            "id": run.id,
            "title": (run.request.title or run.request.program)[:_TITLE_CHARS],
            "startedAt": run.started_at,
            "program": run.request.program[:_TITLE_CHARS],
            "trigger": run.request.trigger_id,
        }
        self._events: list[Event] = []
        self._cell: _Cell | None = None
        self._reply = 0  # counts the replies of the model, retries among them
        self.draft = ""  # of the reply that is being written
        self.steps: list[Object] = []  # the latest
        self._add("started", {})

    @property
    def _totals(self) -> Totals:
        return self.run.recorder.totals

    @property
    def is_first_text(self) -> bool:
        """Whether the latest event has the first words of a reply."""
        return self._events[-1][1].get("offset") == 0

    def take(self) -> list[Event]:
        events, self._events = self._events, []
        totals, limits, tokens = self._totals, self.run.limits, self._totals.tokens
        elapsed_s = round(time.time() - self.run.started_at - totals.parked_s, 3)
        budget = {
            "fuel": {"used": self.run.fuel_used, "limit": limits.fuel_per_run},
            "wall": {"elapsedS": elapsed_s, "limitS": limits.timeout_s},
            "turns": {"n": totals.turns},
            "tokens": {"in": tokens.in_, "out": tokens.out, "cacheRead": tokens.cache_read},
        }
        return [(kind, data | {"run": self._about, "budget": budget}) for kind, data in events]

    def now(self) -> Object:
        """For someone who has missed the events so far."""
        return {"reply": self._reply, "text": self.draft, "steps": self.steps}

    def reading(self, mask: Callable[[bytes], bytes]) -> Callable[[bytes], None] | None:
        """What takes the chunks of a reply, if that is the model's own answer in a conversation."""
        if [span.name for span in self._totals.open] != [MODEL_SPAN]:
            return None
        reader, failed, self.draft, self._reply = ReplyText(mask), self.draft, "", self._reply + 1
        if failed:  # which takes its words off the screen
            self._add("text", {"text": "", **self._place()})
        return lambda chunk: self._write(reader.feed(chunk)[: DRAFT_CHARS - len(self.draft)])

    def began(self, effect: EffectRecord) -> None:
        if (cell := self._cell) and effect.span == cell.span and _is_told(effect.effect):
            self._step(cell, _effect_step(effect))

    def recorded(self, record: Record) -> None:
        cell = self._cell
        if isinstance(record, EffectRecord):
            if cell and record.span == cell.span and _is_told(record.effect):
                self._done(cell, _effect_step(record), record, record.error is None)
        elif isinstance(record, SpanRecord) and record.phase == "begin":
            if cell and record.parent == cell.span:
                cell.step = _span_step(record)
                self._step(cell, cell.step)
            elif not cell and record.name == CELL_SPAN:
                self._begin_cell(record)
        elif isinstance(record, SpanRecord) and record.meta:
            if cell and record.span == cell.span:
                self._end_cell(cell, record)
            elif cell and cell.step and record.span == cell.step["id"]:
                changed = "mutate" if record.meta.mutations else "read"
                step = cell.step | {"class": changed, "kind": record.meta.kind}
                self._done(cell, step, record, bool(record.ok))
            elif not cell and record.name == MODEL_SPAN:
                usage = msgspec.to_builtins(record.meta.usage)
                stop = _value(record.output).get("stop")
                self._add("turn", {"turn": {"n": self._totals.turns, "stop": stop, "usage": usage}})

    def ended(self, result: RunResult) -> None:
        totals = self._totals
        stop = result.value.get("stop") if isinstance(result.value, dict) else None
        counts = {"mutations": totals.mutations, "cells": totals.cells, "turns": totals.turns}
        used = {"durMs": result.duration_ms, "fuelUsed": result.fuel_used}
        told = {"stop": stop[:_REF_CHARS]} if isinstance(stop, str) else {}
        self._add("ended", {"status": result.status, **told, **used, **counts})

    def _place(self) -> Object:
        return {"turn": self._totals.turns, "reply": self._reply, "offset": len(self.draft)}

    def _write(self, text: str) -> None:
        for start in range(0, len(text), TEXT_CHARS):
            piece, (kind, last) = text[start : start + TEXT_CHARS], (self._events or [("", {})])[-1]
            if (
                kind == "text"
                and last["reply"] == self._reply
                and len(last["text"]) < TEXT_CHARS // 4
            ):
                last["text"] += piece
            else:
                self._add("text", {"text": piece, **self._place()})
            self.draft += piece

    def _begin_cell(self, record: SpanRecord) -> None:
        given = _value(record.input)
        code, cell_id = str(given.get("code", "")), str(given.get("id", record.span))[:_REF_CHARS]
        self._cell, self.draft = _Cell(cell_id, record.span, self.run.fuel_used), ""
        preview = " ".join(code[: 20 * _PREVIEW_CHARS].split())[:_PREVIEW_CHARS]
        shown = {"turn": self._totals.turns, "preview": preview, "code": code[:_CODE_CHARS]}
        self._add("cell", {"cell": {"id": cell_id, **shown}})

    def _end_cell(self, cell: _Cell, record: SpanRecord) -> None:
        assert record.meta
        self._cell, counts = None, dict(cell.counts.most_common(MAX_STEPS))
        ended = {
            "id": cell.id,
            "ok": bool(record.ok),
            **({"error": _brief(record)} if record.error else {}),
            "interrupted": self.run.stopping is not None,
            "counts": counts,
            "mutations": record.meta.mutations,
            "durMs": record.meta.dur_ms,
            "fuelUsed": self.run.fuel_used - cell.fuel_before,
            "digest": ", ".join(f"{name} ×{count}" for name, count in counts.items()),
        }
        self._add("cell_end", {"cell": ended})

    def _done(self, cell: _Cell, step: Object, record: EffectRecord | SpanRecord, ok: bool) -> None:
        assert record.meta
        cell.counts[step["name"]] += 1
        outcome = {"ok": ok, "error": _brief(record), "durMs": record.meta.dur_ms}
        self._step(cell, step | {"state": "done", **outcome})

    def _step(self, cell: _Cell, step: Object) -> None:
        if not (self._events and self._events[-1][0] == "steps"):
            self._add("steps", {"cell": {"id": cell.id}, "steps": []})
        for steps in (self._events[-1][1]["steps"], self.steps):
            if steps and steps[-1]["id"] == step["id"]:
                steps.pop()
            steps.append(step)
            del steps[:-MAX_STEPS]

    def _add(self, kind: str, data: Object) -> None:
        self._events.append((kind, data))
        self._told(self)


def _is_told(effect: str) -> bool:
    return not effect.startswith(_UNTOLD)


def _value(raw: msgspec.Raw | msgspec.UnsetType | None) -> Object:
    is_small = isinstance(raw, msgspec.Raw) and 0 < len(raw) <= _INPUT_BYTES
    value = decode(bytes(raw)) if is_small else None  # type: ignore[arg-type]
    return value if isinstance(value, dict) else {}


def _brief(record: EffectRecord | SpanRecord) -> Object | None:
    error = record.error
    return {"type": error.type[:_REF_CHARS], "message": error.message[:160]} if error else None


def _span_step(record: SpanRecord) -> Object:
    label = record.label[:_TITLE_CHARS] if record.label else None
    refs = refs_of(label, _value(record.input)) if label else {}
    named = {"id": record.span, "name": record.name[:_REF_CHARS], "label": label, "refs": refs}
    return {"state": "running", "class": None, "kind": None, **named}


def _effect_step(record: EffectRecord) -> Object:
    is_request = record.effect.startswith("http.")
    label = "Calling {host}" if is_request else None
    url = str(_value(record.input).get("url", "")) if is_request else ""
    refs = {"host": url.partition("//")[2].partition("/")[0][:_REF_CHARS]} if url else {}
    named = {"id": f"e{record.seq}", "name": record.effect[:_REF_CHARS], "label": label}
    return {"state": "running", "class": record.meta.class_, "kind": None, "refs": refs, **named}
