"""Check programs before they are deployed. A worker does the parsing."""

import asyncio
import os
from collections.abc import Collection
from dataclasses import replace

from anyrt.agent_space.hosts import Host
from anyrt.agent_space.keys import check_ref
from anyrt.deploy.repo import Program, Repo
from anyrt.deploy.stored import source_fields
from anyrt.permissions.rules import HostRule, Rule, parse_rule
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json
from anyrt.protocol.wire import MAX_BODY_BYTES
from anyrt.sandbox import Checked, Sandbox
from anyrt.wire.client import wire_body

HOSTS = "__any_hosts__"
MAX_HOSTS = 20

_MAX_STORED_BYTES = MAX_BODY_BYTES - 1024  # the rest of the request needs room


async def linted(repo: Repo, packages: Collection[str] = ()) -> tuple[Repo, list[str]]:
    """`repo` with each program's declared credentials and its uses, and every problem found."""
    if too_large := [
        f"{name}: over the store's limit of {_MAX_STORED_BYTES:,} bytes as JSON"
        for name, value in _stored(repo).items()
        if len(wire_body(value)) > _MAX_STORED_BYTES
    ]:
        return repo, too_large
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def check(program: Program) -> dict[str, Checked]:
        async with cores:
            return await check_files(sandbox, program)

    async with Sandbox(packages=packages) as sandbox:
        results = await asyncio.gather(*map(check, repo.programs.values()))
    programs, problems = {}, []
    for program, checked in zip(repo.programs.values(), results, strict=True):
        credentials, uses = [], []
        for file, found in checked.items():
            path, declared = program.path.parent / file, found.credentials or []
            problems += [f"{path}:{line}: {message}" for line, message in found.problems]
            problems += [f"{path}: {problem}" for problem in _credential_problems(declared)]
            credentials += declared if isinstance(declared, list) else []
            uses += [(f"{path}:{line}", spec) for line, spec in found.uses]
        whole = program.tool_problems() + host_problems(program, checked)
        problems += [f"{program.path}: {problem}" for problem in whole]
        programs[program.spec] = replace(program, credentials=credentials, uses=uses)
    return replace(repo, programs=programs), problems


async def check_files(sandbox: Sandbox, program: Program) -> dict[str, Checked]:
    """What a worker finds in each of `program.sources`."""
    files = list(program.sources) if program.modules else []
    return {file: await sandbox.check(code, file, files) for file, code in program.sources.items()}


def declared_hosts(declared: Json) -> list[Rule]:
    """What a value of `__any_hosts__` asks for. Raises `AnyrtError`."""
    if declared is None:
        return []
    if not (isinstance(declared, list) and all(isinstance(each, str) for each in declared)):
        raise AnyrtError('it is a list, such as ["read example.com", "write api.example.com"]')
    if len(declared) > MAX_HOSTS:
        raise AnyrtError(f"it takes at most {MAX_HOSTS} hosts")
    rules = [parse_rule(each if len(each.split()) > 1 else f"read {each}") for each in declared]
    if any(isinstance(rule, HostRule) and rule.name == "*" for rule in rules):
        raise AnyrtError("name each host; only a person can grant all of them")
    return list(dict.fromkeys(rules))


def host_problems(program: Program, checked: dict[str, Checked]) -> list[str]:
    main = program.path.name
    others = [file for file, found in checked.items() if file != main and found.hosts is not None]
    try:
        declared_hosts(checked[main].hosts)
    except AnyrtError as error:
        return [f"{HOSTS}: {error}"]
    return [f"{HOSTS} belongs in {main}, not in {file}" for file in others]


def _stored(repo: Repo) -> dict[str, Json]:
    """Each value that a deploy writes with one request, by what an error calls it."""
    programs = repo.programs.values()
    stored: dict[str, Json] = {}
    for program in programs:
        path = program.path.parent if program.modules else program.path
        stored[str(path)] = source_fields(program.code, program.modules)
    stored |= {f"the manifest of {program.spec}": program.manifest for program in programs}
    stored |= {f"skills/{name}.md": text for name, text in repo.skills.items()}
    return stored | {"README.md": repo.readme}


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
