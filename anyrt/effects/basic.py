"""The clock, the run's own state, and what the host knows about itself."""

import base64
import time
import uuid
import zlib
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from msgspec import Meta, Struct

from anyrt.agent_space.config import AgentConfig
from anyrt.effects.base import IDEMPOTENT_WRITE, Call, Effect, EffectError, Pending, parse
from anyrt.effects.undoable import undoable
from anyrt.permissions.needs import Need
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.settings.zones import no_such_zone, zone_file, zone_name, zone_names

ConfigNeeds = Callable[[str, Json], Awaitable[Sequence[Need]]]
StatusLine = Callable[[str], Object]
WaitSeconds = Annotated[float, Meta(ge=0, le=1000 * 366 * 86400)]  # its end must be a date


class _Nothing(Struct):
    pass


class _Named(Struct):
    name: str


class _Status(Struct):
    line: Json = None


class _Drain(Struct):
    kind: Literal["break"] | None = None  # take only these


class _Sleep(Struct):
    seconds: WaitSeconds
    retry: bool = False  # before a model is asked again


class _Keyed(Struct):
    key: str


class _Setting(_Keyed):
    value: Json


def clock_effect(timezone: str) -> Effect:
    zone = ZoneInfo(timezone)

    async def now(call: Call) -> Object:
        take_nothing(call)
        epoch = time.time()
        offset = datetime.fromtimestamp(epoch, zone).utcoffset()
        return {
            "epoch": epoch,
            "offset_s": int(offset.total_seconds()) if offset else 0,
            "tz": timezone,
        }

    return Effect(now)


def take_nothing(call: Call) -> None:
    if call.payload:
        parse(call.payload, _Nothing)


async def _zone(call: Call) -> Object:
    name = parse(call.payload, _Named).name
    if zone_name(name) != name:
        raise EffectError("KeyError", no_such_zone(name))
    return {"tzif": base64.b64encode(zlib.compress(zone_file(name))).decode()}


async def _zones(call: Call) -> Object:
    take_nothing(call)
    return {"names": zone_names()}


async def _sleep(call: Call) -> Object:
    sleep = parse(call.payload, _Sleep)
    until = call.begun_at + sleep.seconds
    if time.time() < until:
        raise Pending({"kind": "sleep", "until": until, **({"retry": True} if sleep.retry else {})})
    return {"slept": call.payload["seconds"]}


async def _uuid4(call: Call) -> Object:
    take_nothing(call)
    return {"hex": str(uuid.uuid4())}


async def _env(call: Call) -> Object:
    """A program's environment is empty: the daemon's own is where keys are often kept."""
    parse(call.payload, _Named)
    return {"present": False, "value": None}


async def _fuel(call: Call) -> Object:
    take_nothing(call)
    budget = call.scope.fuel_budget
    return {"remaining": budget - call.scope.fuel_used, "budget": budget}


async def _drain(call: Call) -> Object:
    kind, mailbox = parse(call.payload, _Drain).kind, call.scope.mailbox
    items = [item for item in mailbox if kind in (None, item.get("kind"))]
    mailbox[:] = [item for item in mailbox if kind not in (None, item.get("kind"))]
    return {"items": items}


async def _no_shell(call: Call) -> Object:
    raise EffectError("not_supported", f"{call.name}: anyrt has no shell effects")


STANDALONE = {
    "time.now": clock_effect("UTC"),
    "time.zone": Effect(_zone),
    "time.zones": Effect(_zones),
    "sleep": Effect(_sleep, waits=True),
    "uuid4": Effect(_uuid4),
    "env.get": Effect(_env),
    "fuel.state": Effect(_fuel),
    "mailbox.drain": Effect(_drain),
    **{n: Effect(_no_shell) for n in ("sh.run", "fs.read", "fs.list", "fs.write", "fs.edit")},
}


def host_effects(runtime: Object, status_line: StatusLine | None) -> dict[str, Effect]:
    async def runtime_get(call: Call) -> Object:
        key = parse(call.payload, _Keyed).key
        facts = {"run.origin": call.scope.origin, "run.chat": call.scope.context.get("chat")}
        facts |= runtime
        if key not in facts:
            known = ", ".join(sorted(facts))
            raise EffectError("KeyError", f"no runtime value {key[:100]!r}; there are {known}")
        return {"value": facts[key]}

    async def status(call: Call) -> Object:
        if status_line is None:
            raise EffectError("not_configured", "only `anyrt serve` has a status line")
        if not isinstance(line := parse(call.payload, _Status).line, str):
            raise EffectError("ValueError", "`line` must be text")
        return status_line(line)

    return {
        "time.now": clock_effect(runtime["agent.timezone"]),
        "runtime.get": Effect(runtime_get),
        "bao.status": Effect(status, IDEMPOTENT_WRITE),
    }


def config_effects(config: AgentConfig, needs_of: ConfigNeeds | None = None) -> dict[str, Effect]:
    async def get(call: Call) -> Object:
        try:
            return {"value": await config.get(parse(call.payload, _Keyed).key)}
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None

    async def set_(call: Call) -> Object:
        setting = parse(call.payload, _Setting)
        try:
            with undoable(call.scope):
                await config.set(setting.key, setting.value)
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None
        return {"ok": True}

    async def needs(call: Call) -> Sequence[Need]:
        setting = parse(call.payload, _Setting)
        try:
            config.check({setting.key: setting.value})
        except AnyrtError as error:
            raise EffectError("ConfigError", str(error)) from None
        return await needs_of(setting.key, setting.value) if needs_of else ()

    return {"config.get": Effect(get), "config.set": Effect(set_, IDEMPOTENT_WRITE, needs=needs)}
