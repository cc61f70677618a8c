"""The payloads that the broker itself reads, and the effects recorded in another form than served.

A module's source is recorded once per run, and a blob's bytes never: they are on the disk.
"""

import functools
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Raw, Struct
from msgspec.structs import asdict

from anyrt.effects.base import EffectError, parse
from anyrt.effects.modules import INLINE
from anyrt.protocol.values import Json, Object, canonical
from anyrt.sandbox import Answer
from anyrt.traces.records import Failure, Performed

MAX_BATCH_ITEMS = 1000
_CACHED_SOURCE_CHARS = 2**16

RESHAPED = frozenset({"module.resolve", "blob.put", "blob.read"})
_NOT_IN_A_BATCH = ("batch", "span.begin", "span.end", "module.resolve")

Name = Annotated[str, Meta(max_length=1000)]


class Batch(Struct):
    name: str
    payloads: Annotated[list[Object], Meta(max_length=MAX_BATCH_ITEMS)]


class SpanBegin(Struct):
    name: Name
    input: Json = None
    kind: Name | None = None
    label: Name | None = None


class SpanError(Struct):
    type: str = "Error"
    message: str = ""
    traceback: str | None = None


class SpanEnd(Struct):
    ok: bool
    output: Json = None
    error: SpanError | str | None = None

    def failure(self) -> Failure | None:
        error = SpanError(message=self.error) if isinstance(self.error, str) else self.error
        return Failure(**asdict(error)) if error else None


def parse_batch(payload: Object) -> Batch:
    batch = parse(payload, Batch)
    if batch.name in _NOT_IN_A_BATCH:
        raise EffectError("TypeError", f"{batch.name} cannot be batched")
    return batch


def readdressed(payload: Object, moved: Mapping[str, str]) -> Object:
    """An HTTP payload whose URL, if it is under a key of `moved`, is under that key's value."""
    url = payload.get("url")
    for old, new in moved.items():
        if isinstance(url, str) and url.startswith(f"{old}/"):
            return payload | {"url": new + url.removeprefix(old)}
    return payload


def failed(error: Failure) -> Answer:
    return Answer(error=(error.type, error.message))


def slot(answer: Answer) -> Json:
    """An item's place in the results of its batch."""
    if answer.error is None:
        return answer.output
    return {"error": {"type": answer.error[0], "message": answer.error[1]}}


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
