"""`anyrt oauth`: connect, status and disconnect. No command prints a token."""

import sys

import click
import msgspec

from anyrt.agent_space.keys import OAUTH, check_pasted
from anyrt.agent_space.secrets import Secrets
from anyrt.cli.columns import print_columns, shown
from anyrt.cli.common import json_option, open_agent_space, print_json, run_async, settings_options
from anyrt.cli.secret import read_value
from anyrt.cli.sign_ins import describe, open_sign_ins
from anyrt.cli.signing_in import sign_in
from anyrt.client.replies import OAuthStatus
from anyrt.settings import Settings


@click.group("oauth")
def command() -> None:
    """Sign in to Google, Microsoft, GitHub and others."""


@command.command("connect")
@click.argument("name", metavar="PROVIDER")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    help="Ask for this, in place of the default; may be repeated.",
)
@click.option("--client-id", help="The id of your app at the provider. Its secret is asked for.")
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@settings_options
def connect(
    settings: Settings, name: str, scopes: tuple[str, ...], client_id: str | None, no_browser: bool
) -> None:
    """Sign in to PROVIDER, in a browser on this machine or on any other."""

    async def current() -> OAuthStatus:
        async with open_sign_ins(settings) as sign_ins:
            return await sign_ins.status(name)

    async def store(client_id: str, secret: str | None) -> None:
        async with open_agent_space(settings, create=True) as agent:
            secrets, ref = Secrets(agent.secrets, settings.secret_hosts), OAUTH + name
            await secrets.set(f"{ref}.client_id", check_pasted(client_id.strip()))
            if secret:
                await secrets.set(f"{ref}.client_secret", secret)
            elif secret is not None:
                await secrets.remove(f"{ref}.client_secret")

    async def run() -> OAuthStatus:
        async with open_sign_ins(settings, create=True) as sign_ins:
            return await sign_in(sign_ins, name, scopes, browser=not no_browser)

    if not (run_async(current()).configured or client_id) and sys.stdin.isatty():
        click.echo(f"Register an app at {name} first; docs/oauth.md has the steps.", err=True)
        client_id = click.prompt("Its client id", err=True)
    if client_id:
        asks = sys.stdin.isatty()
        run_async(store(client_id, read_value("Its client secret, if any") if asks else None))
    click.echo(shown(f"{name} is {describe(run_async(run()))}"))


@command.command("status")
@click.argument("name", metavar="[PROVIDER]", required=False)
@json_option
@settings_options
async def status(settings: Settings, name: str | None, as_json: bool) -> None:
    """Show what is connected, as whom, and with which scopes."""
    async with open_sign_ins(settings) as sign_ins:
        found = [await sign_ins.status(name)] if name else await sign_ins.statuses()
    if as_json:
        print_json(msgspec.to_builtins(found[0] if name else found))
    else:
        print_columns([(each.provider, describe(each)) for each in found])


@command.command("disconnect")
@click.argument("name", metavar="PROVIDER")
@settings_options
async def disconnect(settings: Settings, name: str) -> None:
    """Revoke the tokens of PROVIDER, and forget them."""
    async with open_sign_ins(settings) as sign_ins:
        was_connected = (await sign_ins.status(name)).connected
        revoked = (await sign_ins.disconnect(name)).revoked
    if revoked or not was_connected:
        click.echo(f"{name} is disconnected{', and its tokens are revoked' * revoked}")
    else:
        advice = "to end its access there too, remove the app in your account's settings"
        click.echo(f"{name} is disconnected here, but did not revoke its tokens; {advice}")
