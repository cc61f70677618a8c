"""`anyrt notify`: add, list, test and remove targets. No command prints a target's URL."""

import time

import click

from anyrt.agent_space.keys import TARGET_REFS
from anyrt.cli.columns import print_columns, shown
from anyrt.cli.common import json_option, print_json, run_async, settings_options, token
from anyrt.cli.secret import open_secrets, read_value, refuse_value_argument, warn_if_seeded
from anyrt.notify import targets
from anyrt.notify.targets import NONE_YET, NotSent, Target, ref_of
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings

_TEST = "This is a test from anyrt. Notifications will arrive here."


@click.group("notify")
def command() -> None:
    """Manage where notifications go: ntfy, mail, Slack and Apprise's other services."""


@command.command(context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option(
    "--keep-links",
    is_flag=True,
    help="Send links as they are, though the service may open them to make a preview.",
)
@settings_options
def add(settings: Settings, name: str, keep_links: bool) -> None:
    """Add or replace the target NAME. Its Apprise URL is read from a prompt or standard input."""
    from anyrt.notify.sending import service_of

    refuse_value_argument()
    ref = ref_of(name)
    if not (url := read_value("Apprise URL, such as ntfys://ntfy.sh/TOPIC")):
        raise AnyrtError("no URL was given: type it at the prompt, or pipe it in")
    target = Target(name=ref.removeprefix(TARGET_REFS), url=url)
    service = service_of(target)

    async def store() -> None:
        async with open_secrets(settings) as secrets:
            old = await secrets.get(ref)  # what waits for it goes to the new URL
            since = Target.of(old).since if old.value else time.time()
            await secrets.set(ref, url, meta={"keepLinks": keep_links, "since": since})

    run_async(store())
    click.echo(f"added {target.name} ({service}); try it with `anyrt notify test {target.name}`")
    warn_if_seeded(settings, ref, url)


@command.command("list")
@json_option
@settings_options
async def list_(settings: Settings, as_json: bool) -> None:
    """Show each target's name and service."""
    rows = list(map(_row, await _read(settings)))
    if as_json:
        print_json(rows)
    elif rows:
        print_columns(
            [
                (r["name"], r["service"], "keeps links" * r["keepLinks"], r["problem"] or "")
                for r in rows
            ]
        )
    else:
        click.echo(NONE_YET, err=True)


@command.command()
@click.argument("name", required=False)
@settings_options
async def test(settings: Settings, name: str | None) -> None:
    """Send a test to the target NAME, or to all; exit 1 if one does not take it."""
    ref, failed = name and ref_of(name), False
    chosen = [each for each in await _read(settings) if ref in (None, TARGET_REFS + each.name)]
    if not chosen:
        raise _unknown(name) if name else AnyrtError(NONE_YET)
    for target in chosen:
        try:
            await targets.send(target, _TEST, settings.agent.name)
            click.echo(f"{target.name}: sent")
        except AnyrtError as error:
            details = error.details if isinstance(error, NotSent) else []
            click.echo("\n  ".join(map(shown, [f"{target.name}: {error}", *details])), err=True)
            failed = True
    if failed:
        raise click.exceptions.Exit(1)


@command.command()
@click.argument("name")
@settings_options
async def remove(settings: Settings, name: str) -> None:
    """Forget the target NAME."""
    ref = ref_of(name)
    async with open_secrets(settings, existing=True) as secrets:
        if (await secrets.get(ref)).row.get("status") != "set":
            raise _unknown(name)
        await secrets.remove(ref)
    click.echo(f"removed {name}")
    warn_if_seeded(settings, ref, "")


async def examine(target: Target) -> str:
    """For `anyrt doctor`. Nothing is sent."""
    row, advice = _row(target), f"`anyrt notify test {target.name}` sends to it"
    if row["problem"]:
        raise AnyrtError(f"{row['problem']}; {advice}")
    return f"{row['service']}; {advice}"


def _row(target: Target) -> Object:
    from anyrt.notify.sending import service_of

    row = {"name": target.name, "keepLinks": target.keep_links, "problem": target.problem or None}
    try:
        return row | {"service": service_of(target)}
    except AnyrtError as error:
        return row | {"service": "", "problem": str(error)}


async def _read(settings: Settings) -> list[Target]:
    if token():
        raise AnyrtError("only the daemon's Unix user can read a target; run this as that user")
    async with open_secrets(settings, existing=True) as secrets:
        return await targets.read_targets(secrets)


def _unknown(name: str) -> AnyrtError:
    return AnyrtError(f"there is no target {name}; see `anyrt notify list`")
