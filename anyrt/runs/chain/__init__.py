"""The chain of stages that answers a run's effects.

An effect is a `Perform`: it takes a `Call`, and gives an output or raises `EffectError`. A stage
wraps a `Perform` in another. It may answer the call, refuse it or pass it inward, and it returns
`inner` itself if it has no work in this run, so that it then costs nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from anyrt.effects.base import READ, Access, Call, Effect, EffectError, Perform
from anyrt.protocol.frames import PIN
from anyrt.protocol.values import Json, Object
from anyrt.runs.chain import batches
from anyrt.runs.chain.context import Context
from anyrt.runs.chain.metering import metered
from anyrt.runs.chain.permits import confining, permit_batch, permitted
from anyrt.runs.chain.pins import Pins
from anyrt.runs.chain.recorder import YIELD_EVERY
from anyrt.runs.chain.recovery import journaled, readdressed, recovered
from anyrt.runs.chain.spans import spanned
from anyrt.runs.chain.waiting import waited
from anyrt.sandbox import Answer, OnEffect

Stage = Callable[[Context, Perform], Perform]


def replayed(context: Context, inner: Perform) -> Perform:
    return partial(context.playback.answer, inner) if context.playback else inner


def pinned(context: Context, inner: Perform) -> Perform:
    answer = Pins(context.recorder).answer
    return lambda call: answer(call) if call.name == PIN else inner(call)


def batched(context: Context, inner: Perform) -> Perform:
    async def prepare(batch: Call, items: list[Call]) -> None:
        await permit_batch(context, batch, items)

    split = partial(batches.split, context.recorder, context.run.slot, prepare, inner)
    return lambda call: split(call) if call.name == "batch" else inner(call)


def recorded(context: Context, inner: Perform) -> Perform:
    return partial(context.recorder.record, inner)


def classified(context: Context, inner: Perform) -> Perform:
    effects = context.services.effects

    def classify(call: Call) -> Awaitable[Json]:
        effect = effects.get(call.name)
        return inner(call) if effect is None or effect.access is READ else ask(effect, call)

    async def ask(effect: Effect, call: Call) -> Json:
        access = effect.access
        call.access = access if isinstance(access, Access) else await access(call.payload)
        call.meta.class_ = "mutate" if call.access.mutates else "read"
        return await inner(call)

    return classify


def mocked(context: Context, inner: Perform) -> Perform:
    spans = context.recorder.totals.open
    return lambda call: context.mocks.answer(inner, call, spans) if context.mocks else inner(call)


def performed(context: Context) -> Perform:
    def perform(call: Call) -> Awaitable[Json]:
        if not (effect := context.services.effects.get(call.name)):
            raise EffectError("unknown_effect", f"no effect {call.name[:100]!r}")
        context.changed |= call.access.mutates
        return waited(context, effect.perform, call) if effect.waits else effect.perform(call)

    return perform


# Outermost first. Those below `recorded` see each item of a batch as a call of its own, and what
# they answer or raise is in the trace, so a replay never asks them again. A stage that permits or
# meters calls goes below `mocked`: it then has `call.access`, and sees only what is really done.
STAGES: tuple[Stage, ...] = (
    confining,  # hears that the run is about to run a cell
    replayed,  # answers from a trace: all of a replay, and the start of a resume
    pinned,  # records a value that depends on the worker's interpreter
    spanned,  # answers `span.begin` and `span.end`
    batched,  # splits a `batch` into its items
    recorded,  # writes the call and its outcome to the trace
    readdressed,  # after a resume, follows the store to its new address
    classified,  # works out whether the call changes anything, and may be repeated
    recovered,  # after a resume, settles a call that the crash cut short
    mocked,  # answers from the mocks
    permitted,  # asks a person for what a confined run has not been granted
    metered,  # counts what model calls cost, and holds them to the limits
    journaled,  # saves a durable run's trace in the database before a change
)


def compose(context: Context) -> OnEffect:
    """The whole chain, as the sandbox calls it."""
    scope, recorder, yield_at = context.run.scope, context.recorder, YIELD_EVERY
    perform = performed(context)
    for stage in reversed(STAGES):
        perform = stage(context, perform)

    async def answer(name: str, payload: Object, fuel_used: int) -> Answer:
        """The record may be written while the program goes on, but always before its next call."""
        nonlocal yield_at
        scope.fuel_used, seq = fuel_used, recorder.totals.seq + 1
        if seq > yield_at:
            yield_at = seq + YIELD_EVERY
            await asyncio.sleep(0)
        try:
            return Answer(await perform(Call(payload, scope, name, seq)), None, recorder.flush)
        except EffectError as error:
            return Answer(None, (error.type, error.message), recorder.flush)

    return context.playback.looking_ahead(answer) if context.playback else answer
