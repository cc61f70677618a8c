"""What a model call cost, by the prices bundled with genai-prices. Nothing is fetched."""

import asyncio
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from anyrt.protocol.values import Json
from anyrt.traces.records import SpanMeta, Tokens

_OWN_HARDWARE = ("ollama", "lmstudio", "llamacpp", "vllm")
_PRICED_AS = {"gemini": "google", "xai": "x-ai"}  # where the price table has another name

Label = Annotated[str, Meta(max_length=200)]


class _Reply(Struct):
    usage: Tokens
    model: Label | None = None
    backend: Label | None = None
    local: bool = False


async def add_usage(meta: SpanMeta, output: Json) -> None:
    """Note in `meta` the model, tokens and cost of the reply that a model span ended with."""
    meta.cost_usd = None
    with suppress(msgspec.ValidationError):
        reply = msgspec.convert(output, _Reply)
        meta.model, meta.usage = reply.model, reply.usage
        if reply.model and not (reply.local or reply.backend in _OWN_HARDWARE):
            # In a thread, since the first call loads the price table.
            meta.cost_usd = await asyncio.to_thread(price, reply.model, reply.backend, reply.usage)


def price(model: str, backend: str | None, tokens: Tokens) -> float | None:
    """US dollars, at the backend's price if it has one, else at the maker's; None if unknown."""
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.in_ + tokens.cache_read + tokens.cache_write,  # it counts cached ones
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.out,
    )
    for provider in (_PRICED_AS.get(backend or "", backend), None):
        with suppress(LookupError, ValueError):
            return float(calc_price(usage, model, provider_id=provider).total_price)
    return None
