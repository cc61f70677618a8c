"""Check programs before they are deployed. A worker does the parsing."""

import asyncio
import os
from dataclasses import replace

from anyrt.agent_space.hosts import Host
from anyrt.agent_space.keys import check_ref
from anyrt.deploy.repo import Program, Repo
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json
from anyrt.protocol.wire import MAX_BODY_BYTES
from anyrt.sandbox import Checked, Sandbox
from anyrt.wire.client import wire_body

_MAX_STORED_BYTES = MAX_BODY_BYTES - 1024  # the rest of the request needs room


async def linted(repo: Repo) -> tuple[Repo, list[str]]:
    """`repo` with each program's declared credentials and its uses, and every problem found."""
    programs, problems = {}, []
    for program, found in zip(repo.programs.values(), await _check_each(repo), strict=True):
        problems += [f"{program.path}:{line}: {message}" for line, message in found.problems]
        whole = program.tool_problems() + _credential_problems(found.credentials or [])
        problems += [f"{program.path}: {problem}" for problem in whole]
        programs[program.spec] = replace(
            program, credentials=found.credentials or [], uses=found.uses
        )
    problems += [
        f"{name}: over the store's limit of {_MAX_STORED_BYTES:,} bytes as JSON"
        for name, value in _stored(repo).items()
        if len(wire_body(value)) > _MAX_STORED_BYTES
    ]
    return replace(repo, programs=programs), problems


def refuse(problems: list[str]) -> None:
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise AnyrtError("\n".join([count, *problems]))


async def _check_each(repo: Repo) -> list[Checked]:
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def check(program: Program) -> Checked:
        async with cores:
            return await sandbox.check(program.code, f"<{program.spec}>")

    async with Sandbox() as sandbox:
        return await asyncio.gather(*map(check, repo.programs.values()))


def _stored(repo: Repo) -> dict[str, Json]:
    return {
        **{str(program.path): program.code for program in repo.programs.values()},
        **{f"the manifest of {spec}": program.manifest for spec, program in repo.programs.items()},
        **{f"skills/{name}.md": text for name, text in repo.skills.items()},
        "README.md": repo.readme,
    }


def _credential_problems(declared: Json) -> list[str]:
    problems = []
    for entry in declared if isinstance(declared, list) else [None]:
        match entry:
            case {"ref": str(ref)} if ref.startswith("local.key."):
                problems.append(f"{ref}: local.key.* refs are the user's and cannot be declared")
            case {"ref": str(ref), "about": {"hosts": [_, *_] as hosts}} if all(
                isinstance(host, str) for host in hosts
            ):
                try:
                    check_ref(ref)
                    for host in hosts:
                        Host.parse(str(host))
                except AnyrtError as error:
                    problems.append(f"__any_credentials__: {error}")
            case _:
                problems.append(
                    '__any_credentials__ is a list of {"ref": …, "about": {"hosts": […]}}, '
                    "each with at least one host"
                )
    return problems
