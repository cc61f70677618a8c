"""`span.begin` and `span.end`, which group the records between them and may bring mocks."""

from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.structs import asdict

from anyrt.effects.base import Call, EffectError, Perform, parse
from anyrt.protocol.values import Json, canonical
from anyrt.runs.chain.context import Context
from anyrt.runs.chain.recovery import lost_place
from anyrt.runs.mocks import MockError, Mocks, load_mocks
from anyrt.traces.files import RUN_ID
from anyrt.traces.records import CELL_SPAN, Failure, SpanRecord, key_of

MAX_OPEN_SPANS = 1000
MAX_NESTED_MOCKS = 4

Name = Annotated[str, Meta(max_length=1000)]


class _Begin(Struct):
    name: Name
    input: Json = None
    kind: Name | None = None
    label: Name | None = None


class _Error(Struct):
    type: str = "Error"
    message: str = ""
    traceback: str | None = None


class _End(Struct):
    ok: bool
    output: Json = None
    error: _Error | str | None = None

    def failure(self) -> Failure | None:
        error = _Error(message=self.error) if isinstance(self.error, str) else self.error
        return Failure(**asdict(error)) if error else None


def spanned(context: Context, inner: Perform) -> Perform:
    answer = _Spans(context).answer
    return lambda call: answer(call) if call.name in ("span.begin", "span.end") else inner(call)


class _Spans:
    def __init__(self, context: Context) -> None:
        self._context, self._run = context, context.run
        self._recorder, self._totals = context.recorder, context.recorder.totals
        self._outer_mocks: list[Mocks | None] = []  # to put back as each span with mocks ends

    async def answer(self, call: Call) -> Json:
        if self._totals.in_flight:
            raise lost_place()
        try:
            if call.name == "span.begin":
                return await self._begin(parse(call.payload, _Begin))
            return await self._end(parse(call.payload, _End))
        except EffectError as error:
            self._recorder.refuse(call, error)
            raise

    async def _begin(self, begin: _Begin) -> Json:
        context, totals = self._context, self._totals
        if len(totals.open) >= MAX_OPEN_SPANS:
            raise EffectError("ValueError", f"at most {MAX_OPEN_SPANS} spans may be open at once")
        fields = begin.input if isinstance(begin.input, dict) else {}
        mocks = await self._mocks(fields.get("mock"))
        span, given = f"s{totals.spans + 1}", canonical(begin.input)
        self._recorder.span_kinds.append(begin.kind)
        if mocks:
            self._outer_mocks.append(context.mocks)
            context.mocks = mocks
        self._recorder.add(
            SpanRecord(
                seq=totals.seq + 1,
                cell="main",
                phase="begin",
                span=span,
                name=begin.name,
                label=begin.label,
                parent=totals.innermost(),
                input=Raw(given),
                key=key_of(begin.name, given),
                mocking=mocks is not None,
            )
        )
        if begin.name == CELL_SPAN:
            code = fields.get("code")
            self._run.cells, self._run.cell = totals.cells, code if isinstance(code, str) else None
            context.services.on_cell(self._run)
        return {"span": span}

    async def _mocks(self, spec: Json) -> Mocks | None:
        if not (isinstance(spec, dict) or (isinstance(spec, str) and RUN_ID.fullmatch(spec))):
            return None
        if sum(span.mocking for span in self._totals.open) >= MAX_NESTED_MOCKS:
            raise EffectError("mock_spec", f"at most {MAX_NESTED_MOCKS} mock specs may be nested")
        services = self._context.services
        try:
            return await load_mocks(spec, services.traces, services.fetch_trace)
        except MockError as error:
            raise EffectError("mock_spec", str(error)) from None

    async def _end(self, end: _End) -> Json:
        context, totals, recorder = self._context, self._totals, self._recorder
        if not totals.open:
            raise EffectError("no_open_span", "span.end has no span to end")
        span, meta = totals.open[-1], totals.span_meta()
        if span.mocking and context.mocks:
            meta.mock_filter = dict(context.mocks.hits) or None
            context.mocks = self._outer_mocks.pop()
        meta.kind = recorder.span_kinds.pop()
        recorder.add(recorder.span_end(meta, end.ok, Raw(canonical(end.output)), end.failure()))
        return Raw(canonical(meta))
