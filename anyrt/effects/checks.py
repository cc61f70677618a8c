"""`program.check`: what is wrong with a program, by the rules that will run it."""

from pathlib import Path

from anyrt.deploy.repo import Program
from anyrt.effects.base import Call, Effect, EffectError
from anyrt.protocol.values import Object
from anyrt.sandbox import Sandbox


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

    return {"program.check": Effect(check_program)}
