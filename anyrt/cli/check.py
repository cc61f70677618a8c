"""`anyrt check`."""

import os
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED
from anyrt.agent_space.space import AgentSpace, find_space, set_up_agent_space
from anyrt.cli.common import given, has_store, open_store, run_async, settings_options
from anyrt.deploy.repo import (
    SPEC,
    ManifestFile,
    Repo,
    program_files,
    read_manifest,
    read_programs,
    read_repo,
    skipped_files,
)
from anyrt.deploy.resolve import SPEC_RULE, SpaceResolver, UnknownProgram
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

# Why a spec names no program, or None if it does.
Lookup = Callable[[str], Awaitable[AnyrtError | None]]


class _Unchecked(AnyrtError):
    """A spec may be right, but there is no telling."""


@click.command("check")
@click.argument("folder", default=".", type=click.Path(True, file_okay=False, path_type=Path))
@click.option("--target", metavar="ALIAS|SPACE", help="Where it will go. Default: the agent space.")
@settings_options
def command(settings: Settings, folder: Path, target: str | None) -> None:
    """Apply a deploy's checks to FOLDER: syntax, refused code, names, use() and docstrings."""

    async def check() -> Repo:
        repo, problems = await checked_source(folder, settings)
        unknown = await unknown_programs(repo, partial(_look_on_disk, repo, target))
        if (unknown or target or given("agent__space")) and has_store(settings):
            async with open_store(settings) as client:
                if await find_space(client, settings.agent.space):
                    agent = await set_up_agent_space(client, settings)
                    space = await target_space(agent, target)
                    unknown = await unknown_programs(repo, in_store(repo, agent, space))
        for place, reason in unknown:
            if isinstance(reason, _Unchecked):
                click.echo(f"{place}: {reason}", err=True)
            else:
                problems.append(f"{place}: {reason}")
        refuse(problems)
        return repo

    count = len(run_async(check()).programs)
    click.echo(f"{count} program{'s' * (count != 1)}, no problems")


async def checked_source(folder: Path, settings: Settings) -> tuple[Repo, list[str]]:
    """The folder's repo, and the problems that can be found without a store."""
    from anyrt.deploy.lint import linted

    repo, problems = await linted(_read_source(folder))
    return repo, problems + (_manifest_problems(repo.manifest, settings) if repo.manifest else [])


def refuse(problems: list[str]) -> None:
    if problems:
        count = f"{len(problems)} problem{'s' * (len(problems) > 1)}"
        raise AnyrtError("\n".join([count, *problems]))


async def target_space(agent: AgentSpace, target: str | None) -> str:
    if target is None:
        return agent.space
    if found := agent.overlays.get(target) or await find_space(agent.client, target):
        return found
    raise AnyrtError(f"no overlay or space {target!r}; overlays: {', '.join(agent.overlays)}")


async def unknown_programs(repo: Repo, look_up: Lookup) -> list[tuple[str, AnyrtError]]:
    """The place of each `use` that neither the folder nor `look_up` can answer, and why."""
    uses = [use for program in repo.programs.values() for use in program.uses]
    if file := repo.manifest:
        for name, standing in file.parsed.triggers.items():
            uses.append((f"{file.path}: triggers.{name}", standing.program))
    specs = {spec for _, spec in uses} - repo.programs.keys()
    reasons = {spec: await look_up(spec) for spec in specs}
    return [(place, reason) for place, spec in uses if (reason := reasons.get(spec))]


def _manifest_problems(file: ManifestFile, settings: Settings) -> list[str]:
    """What `anyrt config set` and `anyrt trigger add` would refuse."""
    from anyrt.triggers.catalog import check_standing

    problems = []
    try:
        AgentConfig(None, secret_refs=settings.secret_hosts).check(file.parsed.config)
    except AnyrtError as error:
        problems.append(f"{file.path}: config: {error}")
    for name, standing in file.parsed.triggers.items():
        try:
            check_standing(name, standing)
        except AnyrtError as error:
            problems.append(f"{file.path}: triggers.{name}: {error}")
    return problems


def in_store(repo: Repo, agent: AgentSpace, space: str) -> Lookup:
    """Looks as a run will, once `repo` is in `space`."""
    resolver = SpaceResolver(agent.client, agent.space, agent.overlays)
    shipped = program_files(SHIPPED / "programs") if agent.deploys_shipped else {}

    async def look_up(spec: str) -> AnyrtError | None:
        prefix, _, name = spec.rpartition(":")
        where = agent.overlays.get(prefix, prefix) or space
        if where == space and name in repo.programs:
            return None
        if where == agent.overlays["agent"] and name in shipped:
            return None  # the next start deploys it
        try:
            await resolver.resolve(spec, space)
        except UnknownProgram as error:
            return error
        return None

    return look_up


async def _look_on_disk(repo: Repo, target: str | None, spec: str) -> AnyrtError | None:
    prefix, _, name = spec.rpartition(":")
    if not SPEC.fullmatch(name):
        return UnknownProgram(spec, SPEC_RULE)
    shipped = program_files(SHIPPED / "programs")
    known = {*(shipped if (prefix or target) == "agent" else ())}
    known.update(repo.programs if prefix in ("", target) else ())
    if name in known:
        return None
    if prefix not in ("", "agent", target):
        return _Unchecked("not checked, since there is no store here to look for that overlay in")
    meant = f"agent:{name}" if name in shipped else ""
    return UnknownProgram(spec, "not in this folder", known, meant)


def _read_source(folder: Path) -> Repo:
    """`folder` holds programs/ and skills/, or is itself a folder of programs."""
    parts = [folder / part for part in ("programs", "skills") if (folder / part).is_dir()]
    for part in parts:
        if not os.access(part, os.R_OK | os.X_OK):  # it would pass for empty
            raise AnyrtError(f"this Unix user may not read {part}")
    repo = (
        read_repo(folder) if parts else Repo(read_programs(folder), {}, None, read_manifest(folder))
    )
    for path, reason in skipped_files(folder, repo, flat=not parts):
        click.echo(f"Skipped {path}: {reason}", err=True)
    if not (repo.programs or repo.skills or repo.readme or repo.manifest):
        raise AnyrtError(f"{folder.absolute()} has no programs/<name>@v1.py or skills/<name>.md")
    return repo
