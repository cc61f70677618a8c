"""`batch`: many calls of one effect, several at a time. Its record follows those of its items."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

from msgspec import Meta, Raw, Struct

from anyrt.effects.base import Call, EffectError, Perform, parse
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs.admission import Slot
from anyrt.runs.chain.recorder import YIELD_EVERY, Recorder
from anyrt.runs.request import Stop

BATCH_WIDTH = 16
MAX_BATCH_ITEMS = 1000
_NOT_IN_A_BATCH = ("batch", "span.begin", "span.end", "module.resolve")
_WAITS = ("runs.wait", "runs.ask", "runs.result", "runs.map")

Prepare = Callable[[Call, list[Call]], Awaitable[None]]  # given a batch before any of its items


class _Batch(Struct):
    name: str
    payloads: Annotated[list[Object], Meta(max_length=MAX_BATCH_ITEMS)]


def items_of(call: Call) -> list[Call]:
    """Those of a batch that have not been replayed. Raises `EffectError` for a bad batch."""
    batch = parse(call.payload, _Batch)
    # A run waits for one thing at a time.
    if batch.name in _NOT_IN_A_BATCH or batch.name in _WAITS:
        raise EffectError("TypeError", f"{batch.name} cannot be batched")
    rest = enumerate(batch.payloads[len(call.replayed) :], call.seq)
    return [Call(payload, call.scope, batch.name, seq, in_batch=True) for seq, payload in rest]


async def result_of(item: Awaitable[Json]) -> Json:
    """What stands for an item in the results of its batch."""
    try:
        return await item
    except EffectError as error:
        return {"error": {"type": error.type, "message": error.message}}


async def split(
    recorder: Recorder, slot: Slot, prepare: Prepare, inner: Perform, batch: Call
) -> Json:
    try:
        items = items_of(batch)
    except EffectError as error:
        recorder.refuse(batch, error)
        raise
    batch.seq += len(items)

    async def perform(batch: Call) -> Object:
        with suppress(EffectError):  # each item meets it again, and has it in its own record
            await prepare(batch, items)
        return await _gather(recorder, slot, inner, items, batch)

    return await recorder.record(perform, batch)


async def _gather(
    recorder: Recorder, slot: Slot, inner: Perform, items: list[Call], batch: Call
) -> Object:
    queue = iter(items)
    results: dict[int, Json] = {}

    async def work() -> None:
        for item in queue:
            result = results[item.seq] = await result_of(inner(item))
            slot.batch_bytes += len(result if isinstance(result, Raw) else canonical(result))
            if slot.batch_bytes > recorder.caps.trace_bytes // 2:
                raise recorder.overflow()
            recorder.flush()
            if not item.seq % YIELD_EVERY:
                await asyncio.sleep(0)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in items[:BATCH_WIDTH]:
                group.create_task(work())
    except* Stop as stops:
        raise stops.exceptions[0] from None
    slot.batch_bytes = 0
    return {"results": [*batch.replayed, *(results[item.seq] for item in items)]}
