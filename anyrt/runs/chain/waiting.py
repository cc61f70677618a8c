"""Effects that wait. A short wait is spent in place; for a longer one, a durable run is parked."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from anyrt.effects.base import Call, Pending, Perform
from anyrt.protocol.values import Json, Object
from anyrt.runs.chain.context import Context
from anyrt.runs.request import Suspension
from anyrt.traces.records import Intent

IN_PLACE_S = 2.0  # or a quarter of the run's timeout, if that is less


async def waited(context: Context, perform: Perform, call: Call) -> Json:
    """Perform the call until it raises `Pending` no more."""
    resumed, now = bool(call.begun_at), time.time()
    call.begun_at = call.begun_at or now
    if context.recorder.durable and not resumed:
        context.recorder.write(Intent(of=call.seq, effect=call.name, key=call.key, at=now))
    return await until_ready(context, partial(perform, call))


async def until_ready(
    context: Context, look: Callable[[], Awaitable[Json]], *, may_park: bool = True
) -> Json:
    stay_until = time.time() + min(IN_PLACE_S, context.run.limits.timeout_s / 4)
    while True:
        context.run.scope.news = news = asyncio.Event()
        try:
            return await look()
        except Pending as pending:
            waits_for = pending.waits_for
        look_at = waits_for["until"] or math.inf
        if journal := context.run.request.journal:
            journal.save_soon(at_once=False)  # with when the wait began
            if may_park and _can_park(context):
                is_long = look_at > stay_until and (
                    _is_not_worth_staying(context, waits_for) or time.time() >= stay_until
                )
                if is_long or _is_short_of_time(context, waits_for):
                    raise Suspension("it is parked", waits_for)
                look_at = min(look_at, stay_until)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(look_at - time.time(), 3600)):
                await news.wait()


def _can_park(context: Context) -> bool:
    """A resume could not bring back its mocks, nor a request to finish that it has not read."""
    return not (context.mocks or context.run.is_asked_to_finish)


def _is_not_worth_staying(context: Context, waits_for: Object) -> bool:
    """A sleep will not end early. Where many runs want a place, none is kept on the off chance."""
    crowded = context.services.admission.is_crowded(context.run.request.origin)
    return waits_for["kind"] == "sleep" or crowded


def _is_short_of_time(context: Context, waits_for: Object) -> bool:
    """Waits for others must not add up to a timeout. Short sleeps may, so that a poll ends."""
    spent_s = time.monotonic() - context.began_at
    return waits_for["kind"] != "sleep" and spent_s > context.run.limits.timeout_s / 2
