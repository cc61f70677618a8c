"""`anyrt status`: this device's role, the devices, and the runs under way."""

import click

from anyrt.cli.columns import local_time, print_columns
from anyrt.cli.common import control, json_option, print_json, settings_options
from anyrt.client import routes
from anyrt.client.replies import Device
from anyrt.protocol.values import Object
from anyrt.settings import Settings


@click.command()
@json_option
@settings_options
def command(settings: Settings, as_json: bool) -> None:
    """Show this device's role, the devices and the live runs."""
    daemon = control(settings)
    if as_json:
        print_json(daemon.request_json(routes.status))
        return
    status = daemon.status()
    me = status.envelope["data"]
    facts = [("device", "identity"), ("role", "role"), ("state", "state"), ("status", "line")]
    print_columns([(label, me[key]) for label, key in facts if key in me])
    if status.devices:
        click.echo()
        print_columns([("DEVICE", "NAME", "ROLE", "VERSION"), *map(_device, status.devices)])
    click.echo()
    if status.runs:
        zone = daemon.home().timezone
        rows = [_run(run, zone) for run in status.runs]
        print_columns([("RUN", "STARTED", "FROM", "TITLE"), *rows])
    else:
        click.echo("no runs are under way here")


def _device(device: Device) -> tuple[object, ...]:
    name = device.peer_id + " (this one)" * device.self
    role = "active" if device.active else "standby"
    return name, device.name or "-", role if device.online else "offline", device.version or "-"


def _run(run: Object, zone: str) -> tuple[object, ...]:
    started = local_time(run["startedAt"], zone)
    return run["id"], started, run["triggerId"] or run["origin"], run["title"]
