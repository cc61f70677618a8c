"""`program.check`: what is wrong with a program, by the rules that will run it."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from anyrt.deploy.lint import check_files
from anyrt.deploy.repo import MAIN, MAX_MODULES, Program
from anyrt.effects.base import Call, Effect, EffectError, parse
from anyrt.protocol.values import Object
from anyrt.sandbox import Sandbox

_Modules = Annotated[dict[str, str], Meta(max_length=MAX_MODULES)]


def check_effects(sandbox: Sandbox) -> dict[str, Effect]:
    async def check_program(call: Call) -> Object:
        spec, source = call.payload.get("spec"), call.payload.get("source")
        if not (isinstance(spec, str) and isinstance(source, str)):
            raise EffectError("TypeError", "program.check takes {spec, source}, both text")
        modules = parse(call.payload.get("modules") or {}, _Modules)
        program = Program(spec, Path(MAIN), source, modules=modules)
        problems = [
            f"{'' if file == MAIN else f'{file}, '}line {line}: {message}"
            for file, checked in (await check_files(sandbox, program)).items()
            for line, message in checked.problems
        ]
        return {
            "problems": problems or program.tool_problems(),
            "isTool": program.is_tool,
            "docstring": program.docstring,
        }

    return {"program.check": Effect(check_program)}
