"""`anyrt activate`: move the active role to this device."""

import click

from anyrt.cli.common import control, settings_options
from anyrt.client import routes
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings


@click.command()
@settings_options
def command(settings: Settings) -> None:
    """Make this device the active one: it takes the chat and every trigger that is not pinned."""
    election = control(settings).request(routes.activate)
    if not election.active:
        raise AnyrtError(f"this device is still a standby; the role is with {election.winner}")
    click.echo(f"{election.peer_id} is active")
