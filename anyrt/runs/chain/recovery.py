"""The stages that let a durable run go on after a crash, with no change made twice."""

import asyncio
import time
from collections.abc import Awaitable

from anyrt.effects.base import Call, EffectError, Perform
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json
from anyrt.runs.chain.context import Context
from anyrt.runs.request import BeforeChange, Stop, Unresumable, interruption
from anyrt.traces.reader import Trace
from anyrt.traces.records import Early, Intent

_IN_DOUBT = (
    "the daemon stopped while this was under way; it may or may not have happened, "
    "and was not sent again"
)


def journaled(context: Context, inner: Perform) -> Perform:
    """Write ahead, so that a resume reaches this call and knows if it must not repeat it."""
    recorder, before_change = context.recorder, context.run.request.before_change
    if not recorder.durable:
        return inner
    announcing, announced_bytes = asyncio.Lock(), 0

    async def journal(call: Call) -> Json:
        access = call.access
        began_at = time.time() if call.name == "sleep" and not call.begun_at else None
        if began_at or not access.repeatable:
            recorder.write(Intent(of=call.seq, effect=call.name, key=call.key, at=began_at))
        if access.mutates or not access.repeatable:
            needed_bytes = await recorder.sync()
            if before_change and access.mutates:
                await announce(before_change, needed_bytes)
        return await inner(call)

    async def announce(before_change: BeforeChange, needed_bytes: int) -> None:
        """The items of a batch that wait here together share one call."""
        nonlocal announced_bytes
        async with announcing:
            if needed_bytes > announced_bytes:
                synced_bytes = recorder.writer.synced_bytes
                try:
                    await before_change(synced_bytes)
                except (AnyrtError, OSError) as error:
                    reason = f"its next change could not be noted, and was not made: {error}"
                    raise interruption(reason, machine_fault=True) from error
                announced_bytes = synced_bytes

    return journal


def recovered(context: Context, inner: Perform) -> Perform:
    """Settle a call by what the trace holds of it: its outcome, or only that it had begun."""
    if not (in_flight := context.recorder.totals.in_flight):
        return inner

    async def recover(call: Call) -> Json:
        if (left := in_flight.get(call.seq)) is None:
            return await inner(call)
        if left.key != call.key:
            raise lost_place()
        if isinstance(left, Early):
            left = Trace.of(context.services.traces, context.run.id).whole(left)
            call.meta.outage = left.meta.outage
            if left.error:
                raise EffectError(left.error.type, left.error.message)
            return left.output
        if left.at is None:
            raise EffectError("in_doubt", _IN_DOUBT)
        call.begun_at = left.at
        return await inner(call)

    return recover


def readdressed(context: Context, inner: Perform) -> Perform:
    """A resumed program still holds the store's address from before the restart."""
    if not (playback := context.playback):
        return inner

    def readdress(call: Call) -> Awaitable[Json]:
        url = call.payload.get("url")
        for old, new in playback.moved.items():
            if call.name.startswith("http.") and isinstance(url, str) and url.startswith(f"{old}/"):
                call.payload = call.payload | {"url": new + url.removeprefix(old)}
        return inner(call)

    return readdress


def lost_place() -> Stop:
    return Unresumable("it did not repeat the call that was under way")
