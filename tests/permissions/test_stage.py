"""The stage itself, with an effect of the test's own."""

import pytest

from anyrt.effects.base import WRITE, Effect
from anyrt.permissions.needs import Need
from anyrt.permissions.rules import ToolRule
from anyrt.traces.records import Answered, Asked, Confined, Parked

USE = """
def main(args):
    try:
        return effect("test.use", args)
    except EffectError as error:
        return error.type
"""
used = []


@pytest.fixture(scope="module")
async def device(open_guarded):
    async def use(call):
        used.append(call.payload["tool"])
        return "done"

    async def needs(call):
        tool = call.payload["tool"]
        return [Need(what=f"use {tool}", shown=str(call.payload), rules=(ToolRule(tool),))]

    async with open_guarded() as device:
        device.daemon.runner.effects["test.use"] = Effect(use, WRITE, needs=needs)
        yield device


async def test_a_trusted_run_is_not_asked(device):
    assert await device.run(USE, {"tool": "a.trusted"}) == "done"


@pytest.mark.parametrize("answer", ["once", "run", "always", "deny"])
async def test_a_confined_run_is_parked_until_the_person_answers(device, answer):
    tool = f"a.{answer}"
    run_id = await device.confined(USE, {"tool": tool})
    assert await device.scheduler.parked_or_ended(run_id) is None
    assert tool not in used
    question = await device.answer(answer)
    assert (question.kind, question.choices) == ("permission", ["once", "run", "always", "deny"])

    assert await device.value(run_id) == ("permission_denied" if answer == "deny" else "done")
    assert used.count(tool) == (answer != "deny")
    confined, asked, _, answered = device.lines(run_id, Confined | Asked | Parked | Answered)
    assert (confined.why, asked.text, answered.answer) == ("subcell", question.text, answer)
    granted = [grant.rule for grant in await device.grants.all()]
    assert (f"mcp {tool}" in granted) == (answer == "always")
