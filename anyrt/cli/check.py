"""`anyrt check`."""

import os
from collections import defaultdict
from pathlib import Path

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import SHIPPED
from anyrt.agent_space.space import AgentSpace, find_space, set_up_agent_space
from anyrt.cli.common import given, has_store, open_store, settings_options
from anyrt.deploy.repo import (
    MAIN,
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


class _Unchecked(AnyrtError):
    """A spec may be right, but there is no telling."""


@click.command("check")
@click.argument("folder", default=".", type=click.Path(True, file_okay=False, path_type=Path))
@click.option("--target", metavar="ALIAS|SPACE", help="Where it will go. Default: the agent space.")
@settings_options
async def command(settings: Settings, folder: Path, target: str | None) -> None:
    """Apply a deploy's checks to FOLDER: syntax, refused code, names, use() and docstrings."""
    repo, problems = await checked_source(folder, settings)
    alias = target if target and target != settings.agent.space else ""
    unknown = await unknown_programs(repo, alias, None)
    if (unknown or target or given("agent__space")) and has_store(settings):
        async with open_store(settings) as client:
            if await find_space(client, settings.agent.space):
                agent = await set_up_agent_space(client, settings)
                unknown = await unknown_programs(repo, await target_space(agent, target), agent)
    for place, reason in unknown:
        if isinstance(reason, _Unchecked):
            click.echo(f"{place}: {reason}", err=True)
        else:
            problems.append(f"{place}: {reason}")
    refuse(problems)
    count = len(repo.programs)
    click.echo(f"{count} program{'s' * (count != 1)}, no problems")


async def checked_source(folder: Path, settings: Settings) -> tuple[Repo, list[str]]:
    """The folder's repo, and the problems that can be found without a store."""
    from anyrt.deploy.lint import linted

    repo, problems = await linted(_read_source(folder), settings.programs.packages)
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


async def unknown_programs(
    repo: Repo, target: str, agent: AgentSpace | None
) -> list[tuple[str, AnyrtError]]:
    """Each place that names a program which a run will not find once `repo` is in `target`.

    With no `agent` there is no store to ask: a space goes by its alias, and the agent's by "".
    """
    overlays, agent_space = (agent.overlays, agent.space) if agent else ({"agent": "agent"}, "")
    resolver = agent and SpaceResolver(agent.client, agent_space, overlays)
    coming = defaultdict(set, {target: set(repo.programs)})  # by space
    if not agent or agent.deploys_shipped:  # at the next start
        coming[overlays["agent"]].update(program_files(SHIPPED / "programs"))

    async def why_unknown(spec: str, from_space: str) -> AnyrtError | None:
        prefix, _, name = spec.rpartition(":")
        space = overlays.get(prefix, prefix) or from_space
        if name in coming[space]:
            return None
        if not SPEC.fullmatch(name):
            return UnknownProgram(spec, SPEC_RULE, coming[space])
        where = "this folder goes elsewhere" if name in repo.programs else "not in this folder"
        meant = f"agent:{name}" if name in coming[overlays["agent"]] else ""
        if resolver:
            try:
                await resolver.resolve(spec, from_space)
            except UnknownProgram as error:
                return UnknownProgram(spec, where, meant=meant) if meant else error
            return None
        if space not in ("", "agent", target):
            return _Unchecked(
                "not checked, since there is no store here to look for that overlay in"
            )
        return UnknownProgram(spec, where, coming[space], meant)

    uses = [(place, (spec, target)) for p in repo.programs.values() for place, spec in p.uses]
    if file := repo.manifest:  # the daemon looks from the agent space, wherever the manifest is
        named = file.parsed.programs()
        uses += [(f"{file.path}: {key}", (spec, agent_space)) for key, spec in named.items()]
    reasons = {use: await why_unknown(*use) for use in {use for _, use in uses}}
    return [(place, reason) for place, use in uses if (reason := reasons[use])]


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


def _read_source(folder: Path) -> Repo:
    """`folder` holds programs/ and skills/, or is itself a folder of programs."""
    if SPEC.fullmatch(folder.resolve().name) and (folder / MAIN).exists():
        raise AnyrtError(f"{folder} is one program; name the folder that it is in")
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
