"""`trigger.check`: whether a record is a valid trigger, and when it would first fire."""

import time

from anyrt.effects.base import Call, Effect, EffectError
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.triggers.model import NO_TIME_LEFT, Once, Repeat, parse_trigger
from anyrt.triggers.progress import Progress, next_slot


async def _check_trigger(call: Call) -> Object:
    record = call.payload.get("record")
    if not isinstance(record, dict):
        raise EffectError("TypeError", "trigger.check takes {record}, an object")
    try:
        trigger = parse_trigger({"id": "new", **record})
    except AnyrtError as error:
        raise EffectError("ValueError", str(error)) from None
    when, now = trigger.when, time.time()
    if not isinstance(when, Repeat | Once):
        return {"nextRunAt": None}
    if (due := next_slot(when, Progress(origin=now, through=now), now)) is None:
        raise EffectError("ValueError", NO_TIME_LEFT)
    return {"nextRunAt": due}


EFFECTS = {"trigger.check": Effect(_check_trigger)}
