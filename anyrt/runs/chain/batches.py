"""`batch`: many calls of one effect, several at a time. Its record follows those of its items."""

import asyncio
from functools import partial

from msgspec import Raw

from anyrt.effects.base import Call, EffectError, Perform
from anyrt.protocol.values import Json, Object, canonical
from anyrt.runs.chain.calls import YIELD_EVERY, items_of, result_of
from anyrt.runs.chain.context import Context
from anyrt.runs.request import Stop

BATCH_WIDTH = 16


def batched(context: Context, inner: Perform) -> Perform:
    async def split(batch: Call) -> Json:
        try:
            items = items_of(batch)
        except EffectError as error:
            context.recorder.refuse(batch, error)
            raise
        batch.seq += len(items)
        return await context.recorder.record(partial(_gather, context, inner, items), batch)

    return lambda call: split(call) if call.name == "batch" else inner(call)


async def _gather(context: Context, inner: Perform, items: list[Call], batch: Call) -> Object:
    recorder, slot, queue = context.recorder, context.run.slot, iter(items)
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
