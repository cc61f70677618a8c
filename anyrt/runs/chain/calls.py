"""The calls whose records differ from what the program gives or gets.

A batch has a record for each item. A module's source is recorded once per run, and a blob's bytes
never: they are on the disk.
"""

import functools
from collections.abc import Awaitable
from typing import Annotated

from msgspec import Meta, Raw, Struct

from anyrt.effects.base import Call, EffectError, parse
from anyrt.effects.modules import INLINE
from anyrt.protocol.values import Json, Object, canonical
from anyrt.traces.records import Performed

MAX_BATCH_ITEMS = 1000
YIELD_EVERY = 64  # records between two chances for the event loop's other tasks
_CACHED_SOURCE_CHARS = 2**16

RESHAPED = frozenset({"module.resolve", "blob.put", "blob.read"})
_NOT_IN_A_BATCH = ("batch", "span.begin", "span.end", "module.resolve")


class _Batch(Struct):
    name: str
    payloads: Annotated[list[Object], Meta(max_length=MAX_BATCH_ITEMS)]


def items_of(call: Call) -> list[Call]:
    """Those of a batch that have not been replayed. Raises `EffectError` for a bad batch."""
    batch = parse(call.payload, _Batch)
    if batch.name in _NOT_IN_A_BATCH:
        raise EffectError("TypeError", f"{batch.name} cannot be batched")
    rest = enumerate(batch.payloads[len(call.replayed) :], call.seq)
    return [Call(payload, call.scope, batch.name, seq) for seq, payload in rest]


async def result_of(item: Awaitable[Json]) -> Json:
    """What stands for an item in the results of its batch."""
    try:
        return await item
    except EffectError as error:
        return {"error": {"type": error.type, "message": error.message}}


def reshape(record: Performed, payload: Object, output: Object) -> None:
    """Fill in the record of one of the `RESHAPED` effects."""
    if record.effect == "blob.put":
        record.input, record.output = Raw(canonical({"ref": output})), Raw(canonical(output))
    elif record.effect == "blob.read":
        record.output = Raw(canonical({"bytes": output["bytes"]}))
        record.blobs = (payload["hash"],)
    elif output["cache"] == "hit":
        record.output = Raw(canonical({k: v for k, v in output.items() if k != "source"}))
    elif (
        "saved" in output
        or output["objectId"] == INLINE
        or len(output["source"]) > _CACHED_SOURCE_CHARS
    ):
        record.output = Raw(canonical(output))
    else:
        record.output = _encoded_module(tuple(output.items()))


@functools.lru_cache(maxsize=64)
def _encoded_module(fields: tuple[tuple[str, Json], ...]) -> Raw:
    return Raw(canonical(dict(fields)))
