"""`program.check`: what is wrong with a program, by the rules that will run it."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from anyrt.deploy.lint import check_files
from anyrt.deploy.repo import MAIN, MAX_MODULES, Program
from anyrt.effects.base import Call, Effect, parse
from anyrt.protocol.values import Object
from anyrt.sandbox import Sandbox


class _Draft(Struct):
    spec: str
    source: str
    modules: Annotated[dict[str, str], Meta(max_length=MAX_MODULES)] = {}


def check_effects(sandbox: Sandbox) -> dict[str, Effect]:
    async def check_program(call: Call) -> Object:
        draft = parse(call.payload, _Draft)
        program = Program(draft.spec, Path(MAIN), draft.source, modules=draft.modules)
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
