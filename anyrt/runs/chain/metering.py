"""The stage that counts what model calls cost, and holds them to the run's and the day's limits."""

import asyncio
import secrets
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from anyrt.effects.base import Call, CutShort, EffectError, Perform
from anyrt.effects.basic import take_nothing
from anyrt.protocol.values import Json, Object
from anyrt.run_queue import spend
from anyrt.run_queue.host_questions import Asking
from anyrt.runs.chain.asking import Answers, ask
from anyrt.runs.chain.context import Context
from anyrt.runs.request import Stop, Suspension, interruption
from anyrt.spend import wording
from anyrt.spend.budget import LimitReached
from anyrt.spend.meter import Meter
from anyrt.spend.requests import ModelRequest
from anyrt.store.engines.db import Unavailable
from anyrt.traces.records import Charge

if TYPE_CHECKING:
    from anyrt.spend.prices import Quote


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
    take_nothing(call)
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
                        with _unless_store_is_down(self._context):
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
        context, budget = self._context, self._meter.budget
        per_run = context.run.limits.max_cost_per_run
        whose = context.run.id, call.scope.token or ""
        if "budget" in context.recorder.totals.unanswered.values():  # it was parked there
            await self._wait_for_money(call)
        while True:
            hold = spend.Hold(secrets.token_hex(8), *whose, quote.most_usd, quote.unanswered.usd)
            holding = budget.holding(hold, per_run, lambda: call.meta.charge)
            try:
                return await stack.enter_async_context(holding)
            except LimitReached as error:
                standing, is_daily = error.standing, error.is_daily
            if not is_daily:
                await self._finish_others()
                raise Stop("CostLimit", wording.over_run_limit(standing))
            if not (context.run.request.journal and budget.can_ask):
                raise EffectError("budget_exceeded", wording.over_day_limit(standing))
            await self._wait_for_money(call)

    async def _finish_others(self) -> None:
        """They are paid for, and would be lost if the run ended or were parked now."""
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    async def _wait_for_money(self, call: Call) -> None:
        """Until a person raises the day's limit, or the day ends."""
        journal, budget, is_stopped = self._context.run.request.journal, self._meter.budget, False
        assert journal
        queue = journal.queue

        async def decide(_: Answers) -> Asking | None:
            nonlocal is_stopped
            day, standing = await queue.persist(budget.today)
            if standing.spent_usd < standing.limit_usd:
                return None
            is_stopped = await queue.read(spend.was_told_to_stop, day.account, call.scope.run_id)
            return None if is_stopped else wording.question(day, standing, budget.per_day)

        await self._finish_others()
        call.in_batch = False  # no other item is under way, so the run may be parked
        await ask(self._context, queue, call, "budget", decide)
        if is_stopped:
            raise interruption("a person stopped it at the day's limit on spend")


@contextmanager
def _unless_store_is_down(context: Context) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        reason = f"what it has spent cannot be counted: {error.message}"
        raise (Suspension if context.run.request.journal else interruption)(reason) from None
