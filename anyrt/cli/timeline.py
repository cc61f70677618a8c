"""A trace's records as lines for a terminal. Recorded text is shown, never obeyed."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from click import style
from msgspec import Raw

from anyrt.cli.columns import local_time, shown
from anyrt.protocol.values import Json, Object, encode
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import (
    CELL_SPAN,
    MODEL_SPAN,
    Answered,
    Asked,
    CellRecord,
    Charge,
    Confined,
    Damaged,
    EffectRecord,
    Failure,
    Intent,
    Parked,
    Record,
    Resume,
    SpanMeta,
    SpanRecord,
    Step,
)

_PIPED_WIDTH = 240
_LEAST_CHARS = 20  # of a value, however narrow the terminal
_MESSAGE_CHARS = 400
_TRIMMINGS = 26  # a line's number, mark, arrow, ellipses and duration
_BLOCK_LINES = 20
_MAX_INDENT = 20
_CONFINED_BY = {
    "conversation": "it is a conversation",
    "subcell": "it runs a cell",
    "parent": "a confined run started it",
    "program": "it loads a program that a confined run wrote",
    "trigger": "a confined run wrote its trigger",
}
_AWAITED = {
    "signal": "for the signal {name!r}",
    "question": "for an answer to {id}",
    "run": "for {id}",
    "children": "for {count} child runs",
}


def duration(ms: int) -> str:
    return f"{ms} ms" if ms < 1000 else f"{ms / 1000:.1f} s"


def dollars(cost: float | None, estimated: bool) -> str:
    return f"{'~' * estimated}${cost:.4f}" if cost else "-"


def _spent(charge: Charge) -> str:
    used, cost = charge.tokens, dollars(charge.usd, charge.estimated)
    return f"  {shown(charge.model or '')} {used.in_} in {used.out} out {cost}"


def awaited(waits_for: Object, zone: str) -> str:
    """Such as "for the signal 'go' until …"."""
    words = _AWAITED.get(str(waits_for.get("kind")), "").format_map(defaultdict(str, waits_for))
    until = waits_for.get("until")
    end = f"until {local_time(until, zone)}" if isinstance(until, int | float) else ""
    return f"{words} {end}".strip()


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPED_WIDTH


@dataclass
class Timeline:
    trace: Trace
    full: bool = False
    system: bool = False  # show the first model call's system prompt
    boot: bool = False  # and its messages
    unmocked: bool = False  # leave out the effects that were mocked
    zone: str = "UTC"
    width: int = field(default_factory=_width)  # values are clipped to fit it
    _depth: int = 0
    _is_parked: bool = False
    _is_confined: bool = False
    _device: str = ""  # of the last resume

    def head(self) -> Iterator[str]:
        run = self.trace.run
        facts = [run.program, run.origin, run.trigger_id, local_time(run.started_at, self.zone)]
        facts.append(run.replay_of and f"replay of {run.replay_of}")
        yield f"{style(shown(run.id), bold=True)}  {shown('  '.join(filter(None, facts)))}"
        if run.args:
            yield f"args {self._value(encode(run.args), self._room())}"

    def lines(self, record: Record) -> Iterator[str]:
        if isinstance(record, Step):
            record = self.trace.whole(record) if self.full else record
            yield from self._block(record.printed, margin="»")
        if isinstance(record, EffectRecord):
            yield from self._effect(record)
        elif isinstance(record, SpanRecord):
            yield from self._begin(record) if record.phase == "begin" else self._end(record)
        elif isinstance(record, CellRecord):
            yield from self._ending(record)
        elif isinstance(record, Intent) and self.full:
            yield self._line(None, " ", style(f"about to {shown(record.effect)}", dim=True))
        elif isinstance(record, Parked):
            waits_for = shown(awaited(record.waits_for, self.zone))
            yield style(
                f"parked {local_time(record.at, self.zone)}, to wait {waits_for}", fg="yellow"
            )
            self._is_parked = True
        elif isinstance(record, Resume):
            how = f"{'woke' if self._is_parked else 'resumed'} {local_time(record.at, self.zone)}"
            moved = record.device not in ("", self._device or self.trace.run.device)
            yield style(how + f" on {shown(record.device)}" * moved, fg="yellow")
            self._is_parked, self._device = False, record.device
        elif isinstance(record, Confined):
            if not self._is_confined:
                why = _CONFINED_BY.get(record.why) or shown(record.why)
                yield style(f"confined, because {why}", fg="yellow")
            self._is_confined = True
        elif isinstance(record, Asked):
            yield style(f"asked {shown(record.id)}, about {shown(record.about)}:", fg="yellow")
            yield from self._block(record.text)
        elif isinstance(record, Answered):
            answer = f"answered {shown(record.answer)}" if record.answer else "closed unanswered"
            yield style(f"{answer}, {local_time(record.at, self.zone)}", fg="yellow")
        elif isinstance(record, Damaged):
            yield style(f"unreadable line at byte {record.offset}", fg="red")

    def _effect(self, record: EffectRecord) -> Iterator[str]:
        meta = record.meta
        if not (self.unmocked and meta.mocked):
            mark = "≈" if meta.mocked else style("*", fg="yellow") * (meta.class_ == "mutate")
            spent = _spent(meta.charge) if meta.charge else ""
            room = self._room(record.effect + spent)
            given = self._value(record.input, max(room // 2, room - len(record.output)))
            call = f"{style(shown(record.effect), fg='cyan')} {given}"
            result = self._result(record.output, record.error, meta.dur_ms, room - len(given))
            result += spent and style(spent, dim=True)
            yield self._line(record.seq, mark or " ", f"{call} → {result}")

    def _begin(self, record: SpanRecord) -> Iterator[str]:
        told = record.name == CELL_SPAN or (
            record.name == MODEL_SPAN and (self.system or self.boot)
        )
        given = value_of(self.trace.whole(record).input) if told else None
        given = given if isinstance(given, dict) else {}
        detail = "" if "code" in given else f" {self._value(record.input, self._room(record.name))}"
        if record.label:
            detail += style(f"  {self._value(record.label.encode(), _MESSAGE_CHARS)}", dim=True)
        yield self._line(record.seq, "~", style(shown(record.name), bold=True) + detail)
        self._depth += 1
        if record.name == CELL_SPAN:
            yield from self._block(str(given.get("code", "")))
        elif told:
            parts = [given.get("system")] * self.system + [given.get("messages")] * self.boot
            for part in filter(None, parts):
                yield from self._block(_as_text(part), whole=True)
            self.system = self.boot = False

    def _end(self, record: SpanRecord) -> Iterator[str]:
        self._depth = max(0, self._depth - 1)
        meta = record.meta or SpanMeta(dur_ms=0, effects=0, mutations=0)
        spent = _spent(meta.charge()) if meta.usage else ""
        room = self._room(record.name + spent)
        result = self._result(record.output, record.error or None, meta.dur_ms, room)
        text = f"{shown(record.name)} → {result}{style(spent, dim=True)}"
        yield self._line(record.seq, "~", text)

    def _ending(self, record: CellRecord) -> Iterator[str]:
        metrics = record.metrics
        status = style(record.status, fg="green" if record.ok else "red", bold=True)
        result = self._result(record.value, record.error, 0, _MESSAGE_CHARS)
        yield f"{status} in {duration(metrics.duration_ms)}, {metrics.fuel_used:,} fuel: {result}"
        if record.error and record.error.traceback:
            yield from self._block(record.error.traceback, whole=True)

    def _result(self, output: Raw, error: Failure | None, ms: int, room: int) -> str:
        if error:
            message = f"{error.type}: {error.message}".encode()
            text = style(self._value(message, _MESSAGE_CHARS), fg="red")
        else:
            text = self._value(output, room)
        return text + style(f"  {duration(ms)}", dim=True) if ms else text

    def _room(self, beside: str = "") -> int:
        return self.width - _TRIMMINGS - 2 * min(self._depth, _MAX_INDENT) - len(beside)

    def _value(self, raw: Raw | bytes, room: int) -> str:
        limit = len(raw) if self.full else max(room, _LEAST_CHARS)
        return shown(bytes(raw)[:limit].decode(errors="ignore")) + "…" * (len(raw) > limit)

    def _block(self, text: str, *, whole: bool = False, margin: str = "│") -> Iterator[str]:
        lines = text.removesuffix("\n").split("\n") if text else []
        kept = lines if whole or self.full else lines[:_BLOCK_LINES]
        for line in kept:
            clipped = (
                shown(line.expandtabs(4)) if whole else self._value(line.encode(), _PIPED_WIDTH)
            )
            yield self._line(None, " ", style(f"{margin} ", dim=True) + clipped)
        if more := len(lines) - len(kept):
            yield self._line(None, " ", style(f"{margin} {more} more lines (--full)", dim=True))

    def _line(self, seq: int | None, mark: str, text: str) -> str:
        number = style(f"{'' if seq is None else f'#{seq}':>6}", dim=True)
        return f"{number} {mark} {'  ' * min(self._depth, _MAX_INDENT)}{text}"


def _as_text(part: Json) -> str:
    if isinstance(part, list):
        return "\n".join(encode(each).decode() for each in part)
    return str(part)
