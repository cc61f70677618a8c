"""The effects that need no network."""

import asyncio
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from anyrt.effects.base import IDEMPOTENT_WRITE, Call, Effect, EffectError
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.spaces.config import AgentConfig
from anyrt.spaces.dataset import Dataset


def basic_effects(
    *,
    config: AgentConfig,
    runtime: Object,
    status_line: Callable[[str], Object] | None,
    traces: Path,
    summaries: Dataset | None,
) -> dict[str, Effect]:
    async def now(call: Call) -> Json:
        return {"epoch": time.time(), "offset_s": time.localtime().tm_gmtoff, "tz": None}

    async def sleep(call: Call) -> Json:
        await asyncio.sleep(min(call.payload["seconds"], 300))
        return {"slept": call.payload["seconds"]}

    async def uuid4(call: Call) -> Json:
        return {"hex": str(uuid.uuid4())}

    async def env(call: Call) -> Json:
        return {"present": False, "value": None}

    async def runtime_get(call: Call) -> Json:
        if call.payload["key"] not in runtime:
            raise EffectError("KeyError", call.payload["key"])
        return {"value": runtime[call.payload["key"]]}

    async def config_get(call: Call) -> Json:
        try:
            return {"value": await config.get(call.payload["key"])}
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None

    async def config_set(call: Call) -> Json:
        try:
            await config.set(call.payload["key"], call.payload["value"])
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None
        return {"ok": True}

    async def drain(call: Call) -> Json:
        items = call.scope.mailbox[:]
        call.scope.mailbox.clear()
        return {"items": items}

    async def status(call: Call) -> Json:
        if status_line is None:
            raise EffectError("not_configured", "only a daemon has a status line")
        return status_line(call.payload["line"])

    return {
        "time.now": Effect(now),
        "sleep": Effect(sleep),
        "uuid4": Effect(uuid4),
        "env.get": Effect(env),
        "runtime.get": Effect(runtime_get),
        "config.get": Effect(config_get),
        "config.set": Effect(config_set, IDEMPOTENT_WRITE),
        "mailbox.drain": Effect(drain),
        "bao.status": Effect(status, IDEMPOTENT_WRITE),
    }
