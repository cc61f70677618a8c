"""The clock, the run's own state, and what the host knows about itself."""

import asyncio
import os
import time
import uuid
from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct

from anyrt.effects.base import IDEMPOTENT_WRITE, Call, Effect, EffectError, parse
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.spaces.config import AgentConfig

MAX_SLEEP_S = 300

_ZONE = os.environ.get("TZ")

StatusLine = Callable[[str], Object]


class _Sleep(Struct):
    seconds: Annotated[float, Meta(ge=0)]


class _Keyed(Struct):
    key: str


class _Setting(_Keyed):
    value: Json


async def _now(call: Call) -> Object:
    epoch = time.time()
    return {"epoch": epoch, "offset_s": time.localtime(epoch).tm_gmtoff, "tz": _ZONE}


async def _sleep(call: Call) -> Object:
    await asyncio.sleep(min(parse(call.payload, _Sleep).seconds, MAX_SLEEP_S))
    return {"slept": call.payload["seconds"]}


async def _uuid4(call: Call) -> Object:
    return {"hex": str(uuid.uuid4())}


async def _env(call: Call) -> Object:
    """A program's environment is empty: the daemon's own is where keys are often kept."""
    return {"present": False, "value": None}


async def _fuel(call: Call) -> Object:
    budget = call.scope.fuel_budget
    return {"remaining": budget - call.scope.fuel_used, "budget": budget}


async def _cost(call: Call) -> Object:
    return {"costUsd": call.scope.cost_usd, "limitUsd": call.scope.cost_limit_usd}


async def _drain(call: Call) -> Object:
    items = call.scope.mailbox.copy()
    call.scope.mailbox.clear()
    return {"items": items}


STANDALONE = {
    "time.now": Effect(_now),
    "sleep": Effect(_sleep),
    "uuid4": Effect(_uuid4),
    "env.get": Effect(_env),
    "fuel.state": Effect(_fuel),
    "cost.state": Effect(_cost),
    "mailbox.drain": Effect(_drain),
}


def host_effects(runtime: Object, status_line: StatusLine | None) -> dict[str, Effect]:
    async def runtime_get(call: Call) -> Object:
        key = parse(call.payload, _Keyed).key
        if key not in runtime:
            known = ", ".join(sorted(runtime))
            raise EffectError("KeyError", f"no runtime value {key[:100]!r}; there are {known}")
        return {"value": runtime[key]}

    async def status(call: Call) -> Object:
        if status_line is None:
            raise EffectError("not_configured", "only `anyrt serve` has a status line")
        if not isinstance(line := call.payload.get("line"), str):
            raise EffectError("ValueError", "`line` must be text")
        return status_line(line)

    return {"runtime.get": Effect(runtime_get), "bao.status": Effect(status, IDEMPOTENT_WRITE)}


def config_effects(config: AgentConfig) -> dict[str, Effect]:
    async def get(call: Call) -> Object:
        try:
            return {"value": await config.get(parse(call.payload, _Keyed).key)}
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None

    async def set_(call: Call) -> Object:
        setting = parse(call.payload, _Setting)
        try:
            await config.set(setting.key, setting.value)
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None
        return {"ok": True}

    return {"config.get": Effect(get), "config.set": Effect(set_, IDEMPOTENT_WRITE)}
