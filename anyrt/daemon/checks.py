"""Effects that judge a program or a trigger before it is saved, by the rules that will run it."""

import time
from pathlib import Path

from anyrt.effects.base import Call, Effect, EffectError
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.runs.request import lowered
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from anyrt.spaces.repo import Program
from anyrt.triggers.model import Once, Repeat, parse_trigger
from anyrt.triggers.schedules import Every


def check_effects(sandbox: Sandbox) -> dict[str, Effect]:
    async def check_program(call: Call) -> Object:
        spec, source = call.payload.get("spec"), call.payload.get("source")
        if not (isinstance(spec, str) and isinstance(source, str)):
            raise EffectError("TypeError", "program.check takes {spec, source}, both text")
        program = Program(spec, Path(spec), source)
        checked = await sandbox.check(source, f"<{spec}>")
        problems = [f"line {line}: {message}" for line, message in checked.problems]
        return {
            "problems": problems or program.tool_problems(),
            "isTool": program.is_tool,
            "docstring": program.docstring,
        }

    return {"program.check": Effect(check_program), "trigger.check": Effect(_check_trigger)}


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
