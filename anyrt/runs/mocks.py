"""Loose mocks: answer some effects from earlier runs or given records, in any order."""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType, field

from anyrt.effects.base import Call, EffectError, Perform
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.keys import convert
from anyrt.protocol.values import Json, Object, canonical, encode
from anyrt.protocol.wire import WireError
from anyrt.traces.reader import FetchTrace, Trace
from anyrt.traces.records import NULL, EffectRecord, Failure, TraceError, key_of
from anyrt.traces.totals import OpenSpan

MAX_MOCK_BYTES = 64 * 2**20
_RECORD_BYTES = 500  # about what an answer takes in memory beside its text

# These are about the run itself, or about bytes that must really be on the disk.
_NEVER_MOCKED = (
    *("span.", "trace.", "blob.", "module.resolve", "kernel.boot", "runtime.get"),
    *("mailbox.drain", "fuel.state", "cost.state", "time.zone"),
)
_ANSWERS = ("runs.ask", "runs.wait")  # what people approve things by

Globs = Annotated[list[Annotated[str, Meta(max_length=200)]], Meta(max_length=100)]


class MockError(AnyrtError):
    def __init__(self, problem: object) -> None:
        super().__init__(f"bad mock spec: {problem}")


class _Inline(Struct):
    effect: str
    input: Object | None = None
    output: Json | UnsetType = UNSET
    error: Failure | None = None
    repeat: bool = False

    def __post_init__(self) -> None:
        if (self.output is UNSET) == (self.error is None):
            raise ValueError("a record has exactly one of `output` and `error`")
        if self.effect == "batch":
            raise ValueError("a batch is mocked by a record for each of its items")
        if self.effect.startswith(_NEVER_MOCKED):
            raise ValueError(f"{self.effect[:100]} is never mocked")


class _Spec(Struct):
    from_: str | Annotated[list[str], Meta(max_length=16)] = field(
        default_factory=list, name="from"
    )
    only: Globs = []
    except_: Globs = field(default_factory=list, name="except")
    records: list[_Inline] = []
    unmatched: Literal["fail", "live"] = "fail"


class Mocked(NamedTuple):
    output: Raw
    error: Failure | None
    source: Object  # the record's `meta.mock`
    repeat: bool = False


async def load_mocks(spec: Json, traces: Path, fetch: FetchTrace | None) -> "Mocks":
    """With the traces of other devices' runs too. Raises `MockError`."""
    try:
        if fetch:
            for run_id in runs_in(spec):
                await fetch(run_id)
    except (TraceError, WireError) as error:
        raise MockError(error) from None
    return await asyncio.to_thread(Mocks, spec, traces)


def runs_in(spec: Json) -> list[str]:
    runs = _parsed(spec).from_
    return [runs] if isinstance(runs, str) else runs


def _parsed(spec: Json) -> _Spec:
    try:
        return convert({"from": spec} if isinstance(spec, str) else spec, _Spec)
    except msgspec.ValidationError as error:
        raise MockError(error) from None


class Mocks:
    """Building one reads traces, so it blocks. Raises `MockError`."""

    def __init__(self, spec: Json, traces: Path) -> None:
        self._spec = _parsed(spec)
        self.hits = Counter(dict.fromkeys(self._spec.only + self._spec.except_, 0))
        self._lets_some_through = bool(self.hits) or self._spec.unmatched == "live"
        # By key; records that take any input are under their effect's name.
        self._queues: dict[str, deque[Mocked]] = defaultdict(deque)
        for number, given in enumerate(self._spec.records):
            exact = given.input is not None
            key = key_of(given.effect, canonical(given.input)) if exact else given.effect
            if self._queues[key] and self._queues[key][-1].repeat:
                raise MockError(f"record {number} is never reached: an earlier one has `repeat`")
            output = NULL if given.error else Raw(canonical(given.output))
            self._queues[key].append(Mocked(output, given.error, {"inline": number}, given.repeat))
        self._bytes = 0
        try:
            for run_id in runs_in(spec):
                self._add(Trace.fullest(traces, run_id))
        except AnyrtError as error:
            raise MockError(error) from None

    async def answer(self, live: Perform, call: Call, spans: Iterable[OpenSpan]) -> Json:
        # A confined run must not act in earnest on an approval that it made up.
        is_forged = call.scope.confined and call.name in _ANSWERS and self._lets_some_through
        if is_forged or not self._covers(call.name, spans):
            return await live(call)
        if not (queue := self._queues.get(call.key) or self._queues.get(call.name)):
            call.meta.mock = {"unmatched": True}
            if self._spec.unmatched == "live":
                return await live(call)
            given = canonical(call.payload)[:200].decode(errors="ignore")
            raise EffectError("mock_unmatched", f"no mock answers {call.name} {given}")
        found = queue[0] if queue[0].repeat else queue.popleft()
        call.meta.mocked, call.meta.mock = True, found.source
        if found.error:
            raise EffectError(found.error.type, found.error.message)
        return found.output

    def _covers(self, effect: str, spans: Iterable[OpenSpan]) -> bool:
        if effect.startswith(_NEVER_MOCKED):
            return False
        names = [effect, *(span.name for span in spans)]
        hit = {glob for glob in self.hits if any(fnmatchcase(name, glob) for name in names)}
        self.hits.update(hit)
        only = self._spec.only
        return hit.isdisjoint(self._spec.except_) and not (only and hit.isdisjoint(only))

    def _add(self, trace: Trace) -> None:
        for step in trace.steps():
            if isinstance(step, EffectRecord) and not step.meta.hosted:
                output = trace.whole(step).output.copy()  # or it would keep its whole line
                source = {"from": trace.run.id, "seq": step.seq}
                self._queues[step.key].append(Mocked(output, step.error, source))
                self._bytes += len(output) + len(encode(step.error)) + _RECORD_BYTES
                if self._bytes > MAX_MOCK_BYTES:
                    raise AnyrtError(f"the runs in `from` hold over {MAX_MOCK_BYTES >> 20} MiB")
