"""`anyrt deploy`."""

import json
from pathlib import Path

import click

from anyrt.cli.check import read_source
from anyrt.cli.common import open_home, run_async, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.spaces.deploy import Deployer, Origin, Report
from anyrt.spaces.home import Home, find_space
from anyrt.spaces.repo import Repo, read_shipped


@click.command("deploy")
@settings_options
@click.option(
    "--source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Holds programs/, skills/ and README.md. Default: this folder.",
)
@click.option("--target", metavar="ALIAS|SPACE", help="Default: the agent space.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@click.option("--remove", multiple=True, metavar="NAME", help="Delete a program or skill.")
@click.option(
    "--reset",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="[NAME]",
    help="Return a program or skill, or all, to the shipped one. The target defaults to `agent`.",
)
def command(
    settings: Settings,
    source: Path | None,
    target: str | None,
    dry_run: bool,
    remove: tuple[str, ...],
    reset: tuple[str, ...],
) -> None:
    """Check a folder and write what changed to a space. The next use() sees it."""
    if sum(map(bool, (source, remove, reset))) > 1:
        raise click.UsageError("give only one of --source, --remove and --reset")

    async def deploy() -> Report:
        from anyrt.daemon.lint import checked

        repo = None
        if not remove:
            repo = _shipped(reset) if reset else await checked(read_source(source or Path()))
        async with open_home(settings, existing=dry_run or bool(remove)) as home:
            space = await _space(home, target or ("agent" if reset else None))
            deployer = Deployer(home.client, space, Origin.RESET if reset else Origin.USER, dry_run)
            return await (deployer.deploy(repo) if repo else deployer.remove(remove))

    report = run_async(deploy())
    click.echo(f"deploy → {json.dumps(report.programs, ensure_ascii=False)}")
    click.echo(f"skills → {json.dumps(report.skills, ensure_ascii=False)}")
    if report.readme:
        click.echo(f"readme → {report.readme}")
    if dry_run:
        click.echo("Dry run: nothing was written.", err=True)


async def _space(home: Home, target: str | None) -> str:
    if target is None:
        return home.space
    if found := home.overlays.get(target) or await find_space(home.client, target):
        return found
    raise AnyrtError(f"no overlay or space {target}; overlays: {', '.join(home.overlays)}")


def _shipped(names: tuple[str, ...]) -> Repo:
    repo = read_shipped()
    if "" in names:
        return repo
    wanted = {name.removeprefix("agent:") for name in names}
    if unknown := wanted - {*repo.programs, *repo.skills}:
        raise AnyrtError(f"anyrt ships no {', '.join(sorted(unknown))}")
    return Repo(
        {spec: program for spec, program in repo.programs.items() if spec in wanted},
        {name: text for name, text in repo.skills.items() if name in wanted},
        None,
    )
