"""`trigger.check`: whether a record is a valid trigger, and when it would first fire."""

import time

from anyrt.effects.base import Call, Effect, EffectError
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.runs.request import lowered
from anyrt.settings import Limits
from anyrt.triggers.model import Once, Repeat, parse_trigger
from anyrt.triggers.schedules import Every


async def _check_trigger(call: Call) -> Object:
    record = call.payload.get("record")
    if not isinstance(record, dict):
        raise EffectError("TypeError", "trigger.check takes {record}, an object")
    try:
        trigger = parse_trigger({"id": "new", **record})
        lowered(Limits(), trigger.limits)
    except AnyrtError as error:
        raise EffectError("ValueError", str(error)) from None
    when = trigger.when
    if not isinstance(when, Repeat):
        return {"nextRunAt": when.at if isinstance(when, Once) else None}
    now = time.time()
    if isinstance(when.schedule, Every):
        return {"nextRunAt": now + when.schedule.period_ms / 1000}
    if (due := when.schedule.after(now)) is None:
        raise EffectError("ValueError", "spec.cron names no time in the future")
    return {"nextRunAt": due}


EFFECTS = {"trigger.check": Effect(_check_trigger)}
