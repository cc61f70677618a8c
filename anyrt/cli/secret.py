"""`anyrt secret`: set, list, bind and remove. No command prints a value."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from anyrt.agent_space.hosts import Host
from anyrt.agent_space.keys import (
    MAX_VALUE_CHARS,
    OAUTH,
    check_pasted,
    check_ref,
    refuse_hosts_own,
    shown_ref,
)
from anyrt.agent_space.places import parse_place
from anyrt.agent_space.secrets import Secret, Secrets, read_secrets_file
from anyrt.cli.columns import print_columns
from anyrt.cli.common import json_option, open_agent_space, print_json, run_async, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings


@click.group("secret")
def command() -> None:
    """Manage keys that programs can use but not read."""


@asynccontextmanager
async def open_secrets(settings: Settings, *, existing: bool = False) -> AsyncIterator[Secrets]:
    async with open_agent_space(settings, existing=existing) as agent:
        yield Secrets(agent.secrets, settings.secret_hosts)


def read_value(prompt: str) -> str:
    """A checked value or "": from an unechoed prompt at a terminal, else from standard input."""
    try:
        if sys.stdin.isatty():
            text: str = click.prompt(prompt, "", hide_input=True, show_default=False, err=True)
        else:
            text = sys.stdin.read(2 * MAX_VALUE_CHARS)
        text.encode()  # fails for the bytes that a lenient locale let through
    except UnicodeError:
        raise AnyrtError("the key is not UTF-8; save it as UTF-8, or paste it") from None
    value = text.removeprefix("\ufeff").strip()
    return value and check_pasted(value)


def refuse_value_argument(*, given: bool = False) -> None:
    """For a command that allows extra arguments, since click's own refusal would quote them."""
    if click.get_current_context().args or given:
        raise click.UsageError(
            "a value is never an argument, where other users and the shell's history see it: "
            "leave it out to be asked, or pipe it in"
        )


def warn_if_seeded(settings: Settings, ref: str, value: str) -> None:
    path = settings.file.with_name(".connectors.env")
    if path.exists() and read_secrets_file(path).get(ref, value) != value:
        click.echo(f"note: {path} also names {ref}, and will win at the next start", err=True)


place_option = click.option(
    "--in",
    "place",
    metavar="PLACE",
    help="Where in a request it goes: query:NAME, form:NAME, path:/bot{key}, basic:USER, "
    "header:NAME, or header for the one that the program names.",
)


@command.command("set", context_settings={"allow_extra_args": True})
@click.argument("ref")
@click.option("--host", "hosts", multiple=True, metavar="HOST[:PORT]", help="Bind it too.")
@place_option
@settings_options
def set_(settings: Settings, ref: str, hosts: tuple[str, ...], place: str | None) -> None:
    """Store the value of REF, read from a prompt or standard input."""
    refuse_value_argument(given="=" in ref)
    refuse_hosts_own(check_ref(ref))
    parse_place(place or "header")
    named = [str(Host.parse(host)) for host in hosts]

    async def current() -> Secret:
        async with open_secrets(settings) as secrets:
            return await secrets.get(ref)

    async def store() -> None:
        async with open_secrets(settings) as secrets:
            await secrets.set(ref, value, named, place)
            _report(await secrets.get(ref))

    asked = sys.stdin.isatty() and not named and run_async(current())
    if asked and asked.unconfirmed:
        question = f"A program asked to send {ref} to {_hosts(asked)}. Allow that?"
        if click.confirm(question, err=True):
            named = list(map(str, asked.hosts))
    if not (value := read_value(f"Value of {ref}")):
        raise AnyrtError(f"no value was given for {ref}: type it at the prompt, or pipe it in")
    run_async(store())
    warn_if_seeded(settings, ref, value)


@command.command("list")
@json_option
@settings_options
async def list_(settings: Settings, as_json: bool) -> None:
    """Show each secret's status and hosts."""
    async with open_secrets(settings, existing=True) as secrets:
        rows = await secrets.rows()
    if as_json:
        print_json(rows)
    elif rows:
        print_columns([(row["ref"], row["status"], _where(row)) for row in rows])
    else:
        click.echo("no secrets; add one with `anyrt secret set REF`", err=True)


@command.command("bind")
@click.argument("ref")
@click.argument("hosts", nargs=-1, metavar="HOST[:PORT]...")
@place_option
@settings_options
async def bind(settings: Settings, ref: str, hosts: tuple[str, ...], place: str | None) -> None:
    """Let REF be sent to these hosts and no others.

    Write http://HOST to allow it without TLS; loopback hosts need no such mark.
    """
    if not (hosts or place):
        raise click.UsageError("give the hosts, or --in, or both")
    async with open_secrets(settings) as secrets:
        await secrets.bind(ref, hosts, place)
        _report(await secrets.get(ref))


@command.command("remove")
@click.argument("ref")
@settings_options
async def remove(settings: Settings, ref: str) -> None:
    """Forget the value of REF and the hosts it was bound to."""
    async with open_secrets(settings, existing=True) as secrets:
        if not (await secrets.get(ref)).row:
            raise AnyrtError(f"there is no secret {check_ref(ref)}; see `anyrt secret list`")
        await secrets.remove(ref)
    click.echo(f"{shown_ref(ref)} is removed")
    warn_if_seeded(settings, ref, "")


def _hosts(secret: Secret) -> str:
    return ", ".join(map(str, secret.hosts))


def _where(row: Object) -> str:
    hosts: str = " ".join(row["hosts"]) or "(no hosts)"
    return hosts if row["place"] == "header" else f"{hosts}  in {row['place']}"


def _report(secret: Secret) -> None:
    if secret.ref.startswith(OAUTH):
        click.echo(f"{secret.ref} is {secret.status}")
        return
    where = (
        f"goes only to {_hosts(secret)}"
        if secret.hosts
        else f"no program can send it; if one should, run `anyrt secret bind {secret.ref} HOST`"
    )
    place = f", in {secret.place}" if secret.place else ""
    click.echo(f"{secret.ref} is {secret.status}, and {where}{place}")
