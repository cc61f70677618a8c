"""`notify.send`: text for the operator's targets. It reaches nobody else, so nobody is asked."""

import asyncio
import math
import time
from typing import Annotated

from msgspec import Meta, Struct

from anyrt.agent_space.secrets import Secrets
from anyrt.effects.base import WRITE, Call, Effect, EffectError, parse
from anyrt.notify import targets
from anyrt.notify.limits import MAX_TEXT_BYTES, MAX_TITLE_CHARS, PER_HOUR, Allowance
from anyrt.notify.targets import Target
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError


class _Send(Struct, frozen=True):
    text: str
    title: Annotated[str, Meta(max_length=MAX_TITLE_CHARS)] | None = None
    to: str | None = None


def notify_effect(secrets: Secrets) -> Effect:
    allowance = Allowance()

    async def perform(call: Call) -> Object:
        asked = parse(call.payload, _Send)
        if not (text := asked.text.strip()):
            raise EffectError("ValueError", "a notification needs text")
        if (size := len(text.encode())) > MAX_TEXT_BYTES:
            limit = f"a notification has at most {MAX_TEXT_BYTES:,} bytes of text"
            raise EffectError("too_large", f"{limit}, and this has {size:,}")
        chosen = await _chosen(secrets, asked.to)
        if not allowance.take(now := time.monotonic()):
            wait = f"the next can go in {math.ceil(allowance.wait_s(now))} s"
            raise EffectError("rate_limited", f"{PER_HOUR} notifications went in an hour; {wait}")
        title = " ".join((asked.title or "").split())
        problems = await asyncio.gather(*(_problem(each, text, title) for each in chosen))
        failed = {each.name: why for each, why in zip(chosen, problems, strict=True) if why}
        if len(failed) == len(chosen):
            causes = "; ".join(f"{name}: {why}" for name, why in failed.items())
            raise EffectError("not_sent", f"{causes}; `anyrt notify test` says more")
        return {"sent": [each.name for each in chosen if each.name not in failed], "failed": failed}

    return Effect(perform, WRITE)


async def _chosen(secrets: Secrets, name: str | None) -> list[Target]:
    try:
        known = await targets.read_targets(secrets)
    except WireError as error:
        raise EffectError("unavailable", f"cannot read the targets: {error}") from None
    if not known:
        raise EffectError("no_target", targets.NONE_YET)
    if chosen := [each for each in known if name is None or each.name == name.strip().lower()]:
        return chosen
    names = ", ".join(each.name for each in known)
    raise EffectError("unknown_target", f"`to` is the name of one of the user's targets: {names}")


async def _problem(target: Target, text: str, title: str) -> str | None:
    try:
        await targets.send(target, text, title)
    except AnyrtError as error:
        return str(error)
    return None
