"""`trigger.check`: whether a record is a valid trigger, and when it would first fire."""

import time

from anyrt.effects.base import Call, Effect, EffectError
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.triggers.model import NO_TIME_LEFT, Repeat, parse_trigger
from anyrt.triggers.progress import first_slots


async def _check_trigger(call: Call) -> Object:
    record = call.payload.get("record")
    if not isinstance(record, dict):
        raise EffectError("TypeError", "trigger.check takes {record}, an object")
    try:
        trigger = parse_trigger({"id": "new", **record})
    except AnyrtError as error:
        raise EffectError("ValueError", str(error)) from None
    due = first_slots(trigger.when, time.time(), 1)
    if isinstance(trigger.when, Repeat) and not due:
        raise EffectError("ValueError", NO_TIME_LEFT)
    return {"nextRunAt": due[0] if due else None}


EFFECTS = {"trigger.check": Effect(_check_trigger)}
