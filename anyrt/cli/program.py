"""`anyrt program`: who wrote each program and skill, and its earlier versions."""

import difflib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click
import msgspec

from anyrt.cli.check import target_space
from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import open_agent_space, print_json, settings_options, single_option
from anyrt.deploy.history import History, Version
from anyrt.deploy.repo import program_files
from anyrt.deploy.stored import PROGRAM, SKILL
from anyrt.deploy.versions import Versions, diff
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group("program")
def command() -> None:
    """See who wrote programs and skills, and go back to earlier versions.

    NAME is a program, such as digest@v1, or a skill. One in an overlay is agent:_core.
    """


@command.command("list")
@settings_options
@single_option("--target", metavar="ALIAS|SPACE", help="Default: the agent space.")
@as_json
async def list_(settings: Settings, target: str | None, as_json: bool) -> None:
    """List a space's programs and skills, each with its last version."""
    last: dict[str, Version | None] = {}
    async with open_agent_space(settings, existing=True) as agent:
        history, space = History(agent.versions), await target_space(agent, target)
        for xkey in (PROGRAM.xkey, SKILL.xkey):
            for item in await history.library.named(space, xkey):
                if item.name not in last:
                    versions = await history.versions(space, item.name, item)
                    last[item.name] = versions[-1] if versions else None
    _print(sorted(filter(None, last.values()), key=lambda each: each.name), settings, as_json)


@command.command()
@click.argument("name")
@settings_options
@as_json
async def history(settings: Settings, name: str, as_json: bool) -> None:
    """List the versions that are kept, oldest first. Those of a deleted one stay."""
    async with _versions(settings, name) as versions:
        _print(versions.all, settings, as_json)


@command.command("diff")
@click.argument("name")
@click.argument("old", type=int, required=False)
@click.argument("new", type=int, required=False)
@settings_options
async def diff_(settings: Settings, name: str, old: int | None, new: int | None) -> None:
    """Compare version OLD with NEW. Default: the one before the last, and the last."""
    async with _versions(settings, name) as versions:
        after = versions.numbered(new)
        before = versions.before(after) if old is None else versions.numbered(old)
        files = await versions.files(before), await versions.files(after)
    labels = (f"version {v.number}, by {v.author}" if v else "nothing" for v in (before, after))
    click.echo(diff(versions.name, *files, *labels) or "Their text is the same.")


@command.command()
@click.argument("name")
@click.argument("number", type=int, required=False)
@click.option("--trust", is_flag=True, help="Run it as your own, though a confined run wrote it.")
@settings_options
async def rollback(settings: Settings, name: str, number: int | None, trust: bool) -> None:
    """Store version NUMBER again. Default: the one before the last, or a deleted one's last."""
    async with _versions(settings, name) as versions:
        version = versions.numbered(number)
        if number is None and versions.item:
            if (earlier := versions.before(version)) is None:
                raise AnyrtError(f"{name} has only version {version.number}")
            version = earlier
        await versions.roll_back(version, trust=trust)
    click.echo(f"{name} has the text of version {version.number}, by {version.author}.")
    if version.confined_by and not trust:
        vouch = f"anyrt program rollback {name} {version.number} --trust"
        click.echo(f"Runs that load it are confined. To vouch for it, read it and run `{vouch}`.")


@command.command()
@click.argument("name")
@click.argument("number", type=int, required=False)
@single_option(
    "--source",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that you deploy. Default: this one.",
)
@settings_options
async def pull(settings: Settings, name: str, number: int | None, source: Path | None) -> None:
    """Copy version NUMBER over the files in your folder. Default: the last."""
    async with _versions(settings, name) as versions:
        version = versions.numbered(number)
        folder = source or Path()
        is_flat = program_files(folder) and not (folder / "programs").is_dir()
        if not (versions.is_program and is_flat):
            folder /= "programs" if versions.is_program else "skills"
        for path in await versions.pull(version, folder):
            click.echo(f"wrote {path}")
    if version.confined_by:
        click.echo(
            "A confined run wrote this. Read it first: a deploy makes it your own.", err=True
        )


@asynccontextmanager
async def _versions(settings: Settings, given: str) -> AsyncIterator[Versions]:
    async with open_agent_space(settings, existing=True) as agent:
        history, (prefix, _, name) = History(agent.versions), given.partition(":")
        versions = await Versions.of(history, agent.space, given)
        if name and not versions.all:
            versions = await Versions.of(history, await target_space(agent, prefix), name)
        if not versions.all:
            known = [
                alias + item.name
                for alias, space in (("", agent.space), ("agent:", agent.overlays["agent"]))
                for xkey in (PROGRAM.xkey, SKILL.xkey)
                for item in await history.library.named(space, xkey)
            ]
            meant = [each for each in known if given in (_stem(each), each.removeprefix("agent:"))]
            meant = meant or difflib.get_close_matches(given, known, n=1, cutoff=0.8)
            hint = f"did you mean {shown(meant[0])}?" if meant else "see `anyrt program list`"
            raise AnyrtError(f"there is no program or skill {given}; {hint}")
        yield versions


def _stem(name: str) -> str:
    return name.removeprefix("agent:").partition("@")[0]


def _print(versions: list[Version], settings: Settings, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(versions))
        return
    rows = [
        (
            version.name,
            str(version.number),
            local_time(version.at, settings.agent.timezone),
            str(version.author),
            "" if "@" not in version.name else "confined" if version.confined_by else "trusted",
        )
        for version in versions
    ]
    print_columns([("NAME", "VERSION", "WRITTEN", "BY", "RUNS"), *rows])
