"""The stage that counts what model calls cost, and holds them to the run's and the day's limits."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from anyrt.effects.base import Call, CutShort, EffectError, Perform, parse
from anyrt.protocol.values import Json, Object
from anyrt.run_queue.spend import Standing
from anyrt.runs.chain.context import Context
from anyrt.runs.request import Stop, Suspension, interruption
from anyrt.spend.budget import Day, LimitReached, dollars
from anyrt.spend.meter import Meter
from anyrt.spend.requests import ModelRequest
from anyrt.store.engines.db import Unavailable
from anyrt.traces.records import Charge

if TYPE_CHECKING:
    from anyrt.spend.prices import Quote


class _Nothing(Struct):
    pass


def metered(context: Context, inner: Perform) -> Perform:
    meter, posts = context.services.meter, None

    def post(call: Call) -> Awaitable[Json]:
        nonlocal posts
        if meter is None or meter.is_for_store(call.payload):
            return inner(call)
        posts = posts or _Posts(context, meter, inner)
        return posts.send(call)

    answers: dict[str, Perform] = {"http.post": post, "cost.state": partial(_state, context)}
    return lambda call: answers.get(call.name, inner)(call)


async def _state(context: Context, call: Call) -> Object:
    """The limit is what the other runs of its tree have left for this one."""
    parse(call.payload, _Nothing)
    own, limit = context.recorder.totals.cost_usd, context.run.limits.max_cost_per_run
    if limit and call.scope.has_row and (meter := context.services.meter):
        with _unless_store_is_down(context):
            others = await meter.budget.spent_by_tree(call.scope.run_id) - (own or 0)
        limit = max(0, round(limit - max(0, others), 8))
    return {"costUsd": own, "limitUsd": limit}


class _Posts:
    """One run's POSTs to other servers. Those of a batch are admitted one at a time."""

    def __init__(self, context: Context, meter: Meter, inner: Perform) -> None:
        self._context, self._meter, self._inner = context, meter, inner
        self._turn = asyncio.Lock()
        self._in_flight: set[asyncio.Future[None]] = set()
        self._stop: Stop | None = None

    async def send(self, call: Call) -> Json:
        request = await self._meter.recognise(call.payload, call.scope.blobs)
        quote = request and await self._meter.quote(request)
        async with AsyncExitStack() as stack:
            answered = asyncio.get_running_loop().create_future()
            stack.callback(answered.set_result, None)
            stack.callback(self._in_flight.discard, answered)
            async with self._turn:
                if self._stop:
                    raise self._stop
                try:
                    if quote and quote.most_usd:
                        await self._admit(call, quote, stack)
                except Stop as stop:
                    self._stop = stop
                    raise
                self._in_flight.add(answered)
            if request and quote:
                return await self._charged(call, request, quote.unanswered)
            return await self._inner(call)

    async def _charged(self, call: Call, request: ModelRequest, unanswered: Charge) -> Json:
        """If the run is stopped meanwhile, the record keeps the estimate."""
        call.meta.charge = unanswered if unanswered.usd else None
        try:
            output = await self._inner(call)
        except CutShort:
            raise
        except (EffectError, Stop):  # it was not sent
            call.meta.charge = None
            raise
        call.meta.charge = await self._meter.charge(request, output, call.scope.blobs)
        return output

    async def _admit(self, call: Call, quote: "Quote", stack: AsyncExitStack) -> None:
        """Leave a hold on `stack`."""
        budget, per_run = self._meter.budget, self._context.run.limits.max_cost_per_run
        amounts = per_run, quote.most_usd, quote.unanswered.usd
        with _unless_store_is_down(self._context):
            while True:
                hold = budget.holding(call.scope.run_id, *amounts, lambda: call.meta.charge)
                try:
                    return await stack.enter_async_context(hold)
                except LimitReached as error:
                    standing, day = error.standing, error.day
                # They are paid for, and would be lost if the run ended or were parked now.
                if self._in_flight:
                    await asyncio.wait(self._in_flight)
                elif day:
                    await self._wait_for_money(call, day, standing)
                else:
                    spent, limit = dollars(standing.spent_usd), dollars(standing.limit_usd)
                    whose = " with those of related runs" * call.scope.has_row
                    message = f"model calls{whose} have cost {spent}; maxCostPerRun is {limit}"
                    raise Stop("CostLimit", message)

    async def _wait_for_money(self, call: Call, day: Day, standing: Standing) -> None:
        raise EffectError("budget_exceeded", _exceeded(standing))


def _exceeded(standing: Standing) -> str:
    return (
        f"model calls have cost {dollars(standing.spent_usd)} today, and maxCostPerDay is "
        f"{dollars(standing.limit_usd)}; `anyrt spend --limit DOLLARS` raises it for today"
    )


@contextmanager
def _unless_store_is_down(context: Context) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        reason = f"what it has spent cannot be counted: {error.message}"
        raise (Suspension if context.run.request.journal else interruption)(reason) from None
