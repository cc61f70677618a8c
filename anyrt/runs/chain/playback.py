"""Answer a run's effects from a trace, in strict order: all of a replay, the start of a resume."""

import asyncio
import itertools
import operator
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import structlog
from msgspec import Raw
from msgspec.structs import replace

from anyrt.effects.base import Call, Effect, EffectError, Perform, Scope
from anyrt.protocol.frames import PACKAGE_PIN, PIN
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs.chain.batches import items_of, result_of
from anyrt.runs.chain.packages import difference
from anyrt.runs.chain.pins import pin_of
from anyrt.runs.chain.recorder import PYTHON, RESHAPED, YIELD_EVERY, Recorder, is_this_kernel
from anyrt.runs.request import Stop, Unresumable, interruption
from anyrt.sandbox import Answer, OnEffect, Outcome
from anyrt.traces.reader import Trace, value_of
from anyrt.traces.records import (
    OPENING_RECORDS,
    CellRecord,
    EffectRecord,
    Numbered,
    Pin,
    Record,
    Resume,
    SpanRecord,
    TraceError,
    key_of,
)

log = structlog.get_logger()

_SHOWN_CHARS = 300
_AHEAD_RECORDS, _AHEAD_BYTES = 1024, 256 * 1024  # the most that are answered in advance
_NOT_AHEAD = RESHAPED | {"batch", "span.begin", "span.end"}


class Playback:
    """A resume goes live where its own trace ends. A replay copies the records that it serves.

    A divergence ends the run: the program cannot catch it.
    """

    def __init__(
        self,
        trace: Trace,
        records: Iterator[Record],
        recorder: Recorder,
        scope: Scope,
        effects: Mapping[str, Effect],
    ) -> None:
        self._trace, self._recorder, self._scope, self._effects = trace, recorder, scope, effects
        self._resuming = trace.run.id == scope.run_id
        self._unread = self._read(records)
        self._coming: deque[Numbered] = deque()  # read, and not yet served
        self._pins: dict[int, list[Pin]] = {}  # by the seq of the record that they come before
        self._wakes: set[int] = set()  # the seq of each first record after a resume
        self._sent_through = 0  # the seq of the last record that the worker has in advance
        self._differences: list[str] = []  # between the packages of the trace and those here
        self._next = next(self._unread, None)
        self.moved: dict[str, str] = {}  # the store's address, by each that the program was given

    @property
    def _is_live(self) -> bool:
        return self._resuming and self._next is None

    def print(self, text: str) -> None:
        if self._is_live or not self._resuming:
            self._recorder.print(text)

    def looking_ahead(self, on_effect: OnEffect) -> OnEffect:
        """Have the answers that follow sent along, up to and with the first live call."""
        caught_up = False

        def ahead(was_live: bool) -> list[Json] | None:
            nonlocal caught_up
            caught_up = was_live
            return self._ahead()

        async def answer(name: str, payload: Object, fuel_used: int) -> Answer:
            was_live = self._is_live
            given = await on_effect(name, payload, fuel_used)
            if not caught_up:
                given.ahead = partial(ahead, was_live)
            return given

        return answer

    async def answer(self, live: Perform, call: Call) -> Json:
        if call.name == PIN:
            return await self._pin(live, call)
        if call.name == "batch":
            with suppress(EffectError):  # a bad batch has no items, and its refusal is recorded
                items = itertools.takewhile(lambda _: not self._is_live, items_of(call))
                call.replayed = [await result_of(self._serve(item)) for item in items]
        return await (live(call) if self._is_live else self._serve(call))

    def check(self, outcome: Outcome) -> None:
        """Raise `Stop` unless the program ended where and how the trace says."""
        end = self._next
        if self._is_live:
            return
        self._stop_if_due()
        value = Raw(canonical(outcome.value))
        error = outcome.error["type"] if outcome.error else None
        if not isinstance(end, CellRecord):
            raise self._divergence(_ending(value, error, outcome.fuel_used))
        end = self._trace.whole(end)
        same = (end.value, end.error and end.error.type) == (value, error)
        # Another version's libraries may take a step more or less in the program's own code.
        alike = self._trace.run.python == PYTHON and is_this_kernel(self._trace)
        if not same or (alike and end.metrics.fuel_used != outcome.fuel_used):
            raise self._divergence(_ending(value, error, outcome.fuel_used))

    def _read(self, records: Iterator[Record]) -> Iterator[Numbered]:
        """The records that the program saw. The other lines are noted on the way."""
        seq = 0
        for record in records:
            if isinstance(record, Numbered):
                seq = record.seq
                if _seen_by_program(record):
                    yield record
            elif isinstance(record, Pin):
                self._pins.setdefault(record.seq, []).append(record)
            elif isinstance(record, Resume):
                self._wakes.add(seq + 1)

    def _ahead(self) -> list[Json] | None:
        """The next effects' answers, if the worker has none left.

        They stay within one attempt, whose timeout then covers their replay.
        """
        if self._next is None:
            return []
        if self._next.seq <= self._sent_through:
            return None
        answers: list[Json] = []
        size = 0
        for record in itertools.chain([self._next], self._peek()):
            if isinstance(record, CellRecord) or record.spilled or record.seq in self._wakes:
                break
            size += len(record.input) + len(record.output)
            if size > _AHEAD_BYTES or record.seq >= self._next.seq + _AHEAD_RECORDS:
                break
            if isinstance(record, EffectRecord):
                if record.effect in _NOT_AHEAD:
                    break
                error = record.error and (record.error.type, record.error.message)
                answers.append((record.effect, record.output, error))
                self._sent_through = record.seq
        return answers

    def _peek(self) -> Iterator[Numbered]:
        yield from self._coming
        for record in self._unread:
            self._coming.append(record)
            yield record

    async def _pin(self, live: Perform, call: Call) -> Json:
        asked = pin_of(call)
        here = self._pins.get(self._next.seq if self._next else call.seq, [])
        index = next((index for index, pin in enumerate(here) if pin.key == asked.key), None)
        if index is None:
            return await live(call) if self._is_live else None
        pin = self._trace.whole(here.pop(index))
        if not self._resuming:
            self._recorder.write(pin)
        if pin.name == PACKAGE_PIN:
            self._compare_packages(pin, asked)
        return pin.output

    def _compare_packages(self, recorded: Pin, asked: Pin) -> None:
        """Another version may well give the same results, so only a missing package ends it."""
        then, now = recorded.package(), asked.package()
        if not (then and now and (text := difference(then, now))) or text in self._differences:
            return
        if now.refusal:
            raise Unresumable(text) if self._resuming else Stop("ImportError", text)
        self._differences.append(text)
        self._recorder.print(f"[{text}]")
        log.warning("run.packages_differ", run=self._trace.run.id, difference=text)

    async def _serve(self, call: Call) -> Json:
        self._stop_if_due()
        record = self._next
        if record is None or isinstance(record, CellRecord) or not _matches(record, call):
            raise self._divergence(_call(call.name, call.payload))
        record = self._trace.whole(record)
        self._next = self._coming.popleft() if self._coming else next(self._unread, None)
        if not self._resuming:
            if isinstance(record, EffectRecord):
                record.meta.mocked = True
            self._recorder.write(replace(record, printed=""))
            self._stop_if_due()
        if not record.seq % YIELD_EVERY:
            await asyncio.sleep(0)
        if isinstance(record, EffectRecord):
            return await self._output(record, call)
        if record.phase == "begin":
            self._recorder.span_kinds.append(call.payload.get("kind"))
            return {"span": record.span}
        del self._recorder.span_kinds[-1:]
        return Raw(canonical(record.meta))

    async def _output(self, record: EffectRecord, call: Call) -> Json:
        if record.error:
            raise EffectError(record.error.type, record.error.message)
        if call.name == "module.resolve":
            return self._module(record, call)
        if self._resuming and (call.name, call.payload) == ("runtime.get", {"key": "any.base_url"}):
            now = await self._again(record, call)
            old, new = (told["value"].rstrip("/") for told in (value_of(record.output), now))
            self.moved[old] = new
        return await self._again(record, call) if call.name in RESHAPED else record.output

    async def _again(self, record: EffectRecord, call: Call) -> Json:
        try:
            return await self._effects[call.name].perform(call)
        except EffectError as error:
            raise TraceError(f"record #{record.seq} cannot be replayed: {error.message}") from None

    def _module(self, record: EffectRecord, call: Call) -> Object:
        loaded = self._scope.modules
        try:
            output: Object = value_of(record.output)
            if "source" not in output:
                output["source"] = loaded.by_id[output["objectId"]]["source"]
            loaded.add(call.payload, output)
        except (KeyError, TypeError):
            raise TraceError(f"record #{record.seq} does not hold its module") from None
        return dict(sorted(output.items()))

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
        text += "".join(f" ({each})" for each in self._differences)
        if self._resuming:
            return Unresumable(text)
        return Stop("EffectError", f"DivergenceError: {text}")


def _seen_by_program(step: Numbered) -> bool:
    if isinstance(step, CellRecord):
        return True
    return step.seq > OPENING_RECORDS and not (step.meta and step.meta.hosted)


def _matches(record: EffectRecord | SpanRecord, call: Call) -> bool:
    """A span's input and output only describe a call, so they may differ. They reach nobody."""
    name, payload = call.name, call.payload
    if isinstance(record, EffectRecord):
        return record.key == key_of(name, canonical(payload))
    if name != f"span.{record.phase}":
        return False
    if record.phase == "end":
        return record.ok == payload.get("ok")
    return record.name == payload.get("name")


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
