"""The stages that let a durable run go on after a crash, with no change made twice."""

import time
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from anyrt.effects.base import IDEMPOTENT_WRITE, Call, EffectError, Perform
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json
from anyrt.protocol.wire import OTHER_WRITE
from anyrt.runs.chain.context import Context
from anyrt.runs.request import Stop, Suspension, Unresumable, interruption
from anyrt.traces.reader import Trace
from anyrt.traces.records import Early, Intent

if TYPE_CHECKING:
    from anyrt.run_queue import Journal

_COSTLY_S = 0.2  # a call that took longer, such as a model's, is not one to make twice
_IN_DOUBT = (
    "the daemon stopped while this was under way; it may or may not have happened, "
    "and was not sent again"
)


def journaled(context: Context, inner: Perform) -> Perform:
    """Write ahead, so that a resume reaches this call and knows if it must not repeat it.

    Writes to the store that follow each other need only one save, before the first. The
    store keeps the reply to each with the write itself, so a resume that makes them again gets the
    same replies, changes nothing, and arrives at the same next call.
    """
    run, journal = context.run, context.run.request.journal
    if not context.recorder.durable:
        return inner
    reachable = 0  # the call that a resume would come to from what the database has

    async def write_ahead(call: Call) -> Json:
        nonlocal reachable
        access, kept = call.access, _store_keeps_reply(call)
        if not access.repeatable:
            context.recorder.write(Intent(of=call.seq, effect=call.name, key=call.key))
        if (
            journal
            and (access.mutates or not access.repeatable)
            and not (kept and call.seq == reachable)
        ):
            follows = call.seq == context.recorder.totals.seq + 1  # in a batch, it may not
            # A change that can be repeated is one to the store, whose commit will be durable.
            await save(journal, durable=not (access.repeatable and journal.queue.shared))
            reachable = call.seq if follows else 0
        if journal and journal.is_stale:  # this device may have been frozen
            await save(journal)
        if run.before_change and access.mutates:
            try:
                await run.before_change()
            except (AnyrtError, OSError) as error:
                reason = f"its next change could not be noted, and was not made: {error}"
                raise interruption(reason, machine_fault=True) from error
        began = time.monotonic()
        try:
            output = await inner(call)
            if kept and output["status"] == OTHER_WRITE:
                raise lost_place()
            if kept and call.seq == reachable and output["status"] < 300:
                reachable += 1
            return output
        finally:  # until its outcome is saved, another device would find such a call in doubt
            if journal:
                journal.save_soon(
                    at_once=not access.repeatable or time.monotonic() > began + _COSTLY_S
                )

    return write_ahead


def _store_keeps_reply(call: Call) -> bool:
    """If it succeeds. With a timeout of its own, it could fail the second time."""
    to_store = call.access is IDEMPOTENT_WRITE and call.name.startswith("http.")
    return to_store and call.payload.get("timeout") is None


async def save(journal: "Journal", *, durable: bool = False) -> None:
    """Raises `Suspension` if the run cannot go on here."""
    try:
        await journal.save(durable=durable)
    except (AnyrtError, OSError) as error:
        raise Suspension(str(error)) from None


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
            call.meta.outage, call.meta.charge = left.meta.outage, left.meta.charge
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
