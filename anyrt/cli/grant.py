"""`anyrt grant`: what the agent and its programs may do unasked, through the running daemon."""

import click

from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import control, json_option, print_json, settings_options
from anyrt.client.replies import Grant
from anyrt.settings import Settings


@click.group("grant")
def command() -> None:
    """Manage what the agent may do without asking."""


@command.command("list")
@json_option
@settings_options
def listing(settings: Settings, as_json: bool) -> None:
    """List the grants, with who holds each and where it comes from."""
    daemon = control(settings)
    grants = daemon.grants()
    if as_json:
        print_json(grants)
    elif grants:
        zone = daemon.home().timezone
        rows = [(each.id, each.rule, _holder(each), _source(each, zone)) for each in grants]
        print_columns([("ID", "RULE", "HELD BY", "FROM"), *rows])
    else:
        click.echo("there are no grants")


@command.command()
@click.argument("words", metavar="RULE", nargs=-1, required=True)
@click.option("--program", metavar="NAME@VERSION", help="Grant it to this program, not the chat.")
@json_option
@settings_options
def add(settings: Settings, words: tuple[str, ...], program: str | None, as_json: bool) -> None:
    """Grant RULE to the chat agent, such as `read '*.wikipedia.org'` or `write example.com`."""
    _tell("granted", control(settings).grant(" ".join(words), program=program), as_json)


@command.command()
@click.argument("grant_id")
@json_option
@settings_options
def revoke(settings: Settings, grant_id: str, as_json: bool) -> None:
    """Take a grant back, at once and on every device."""
    _tell("revoked", control(settings).revoke(grant_id), as_json)


def _tell(verb: str, grant: Grant, as_json: bool) -> None:
    if as_json:
        print_json(grant)
    else:
        click.echo(shown(f"{verb} {grant.id}: {grant.rule}, for {_holder(grant)}"))


def _holder(grant: Grant) -> str:
    return grant.program or ("the chat agent" if grant.holder == "chat" else "every run")


def _source(grant: Grant, zone: str) -> str:
    if grant.at is not None:
        return f"you, {local_time(grant.at, zone)}"
    return f"the key {grant.key}" if grant.key else "anybao.toml"
