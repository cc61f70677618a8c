"""`anyrt deploy`."""

import json
import shlex
from pathlib import Path

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import FILE_NAME
from anyrt.cli.check import checked_source, refuse, target_space, unknown_programs
from anyrt.cli.common import open_agent_space, settings_options, single_option
from anyrt.deploy.deployer import Deployer, Origin
from anyrt.deploy.history import History
from anyrt.deploy.repo import Repo, read_shipped
from anyrt.deploy.versions import Edit, edits_in_the_way
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings


@click.command("deploy")
@settings_options
@single_option(
    "--source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Holds programs/, skills/ and README.md. Default: this folder.",
)
@single_option("--target", metavar="ALIAS|SPACE", help="Default: the agent space.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--force", is_flag=True, help="Overwrite what the agent has edited.")
@click.option("--remove", multiple=True, metavar="NAME", help="Delete a program or skill.")
@click.option(
    "--reset",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="[NAME]",
    help="Return a program or skill, or all, to the shipped one. The target defaults to `agent`.",
)
async def command(
    settings: Settings,
    source: Path | None,
    target: str | None,
    dry_run: bool,
    force: bool,
    remove: tuple[str, ...],
    reset: tuple[str, ...],
) -> None:
    """Check a folder and write what changed to a space. The next use() sees it."""
    if sum(map(bool, (source, remove, reset))) > 1:
        raise click.UsageError("give only one of --source, --remove and --reset")
    repo = _shipped(reset) if reset else None
    if not (reset or remove):
        repo, problems = await checked_source(source or Path(), settings)
        refuse(problems)
    async with open_agent_space(settings, existing=dry_run or bool(remove)) as agent:
        space = await target_space(agent, "agent" if reset and target is None else target)
        # What is missing may be the next thing deployed, and two folders may use each other.
        for place, reason in await unknown_programs(repo, space, agent) if repo else ():
            click.echo(f"warning: {place}: {reason}", err=True)
        history, origin = History(agent.versions), Origin.RESET if reset else Origin.USER
        if repo and not (reset or force):
            _stop_at(await edits_in_the_way(history, space, repo), target, source)
        deployer = Deployer(agent.client, space, origin, dry_run, history)
        report = await (deployer.deploy(repo) if repo else deployer.remove(remove))
        for name in report.manifests:
            if not agent.manifests.counts(name, space):
                click.echo(f"warning: the manifest {name} has no effect in that space", err=True)
            elif not dry_run:  # for the next run, with a daemon or without
                await agent.manifests.load()
                config = AgentConfig(agent.config, secret_refs=settings.secret_hosts)
                await config.apply_defaults(agent.manifests, keep=settings.config)
    click.echo(f"deploy → {json.dumps(report.programs, ensure_ascii=False)}")
    click.echo(f"skills → {json.dumps(report.skills, ensure_ascii=False)}")
    if report.manifests:
        click.echo(f"manifest → {json.dumps(report.manifests)}")
    if report.readme:
        click.echo(f"readme → {report.readme}")
    if dry_run:
        click.echo("Dry run: nothing was written.", err=True)


def _stop_at(edits: list[Edit], target: str | None, source: Path | None) -> None:
    if not edits:
        return
    prefix, where = f"{target}:" if target else "", ["--source", str(source)] if source else []
    pulls = []
    for edit in edits:
        name = edit.version.name
        click.echo(f"{name} was edited by {edit.version.author}. This deploy would change it so:")
        click.echo(f"{edit.diff}\n")
        pulls.append(shlex.join(["anyrt", "program", "pull", prefix + name, *where]))
    raise AnyrtError(
        "nothing was deployed, since that would overwrite the agent's edit.\n"
        f"To keep it, copy it over your file and deploy again: {' && '.join(pulls)}\n"
        "To overwrite it, add --force; it stays in `anyrt program history`."
    )


def _shipped(names: tuple[str, ...]) -> Repo:
    repo = read_shipped()
    wanted = {name.removeprefix("agent:") for name in names if name}
    if unknown := wanted - {*repo.programs, *repo.skills, FILE_NAME}:
        raise AnyrtError(f"anyrt ships no {', '.join(sorted(unknown))}")
    if "" in names:
        return repo
    return Repo(
        {spec: program for spec, program in repo.programs.items() if spec in wanted},
        {name: text for name, text in repo.skills.items() if name in wanted},
        None,
        repo.manifest if FILE_NAME in wanted else None,
    )
