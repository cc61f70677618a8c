"""`anyrt status`: this device's role, the devices, and the runs under way."""

import click

from anyrt.cli.columns import local_time, print_columns
from anyrt.cli.common import control, print_json, settings_options
from anyrt.protocol.values import Object
from anyrt.settings import Settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@settings_options
def command(settings: Settings, as_json: bool) -> None:
    """Show this device's role, the devices and the live runs."""
    daemon = control(settings)
    status = daemon.call("GET", "/status")
    if as_json:
        print_json(status)
        return
    me = status["envelope"]["data"]
    facts = [("device", "identity"), ("role", "role"), ("state", "state"), ("status", "line")]
    print_columns([(label, me[key]) for label, key in facts if key in me])
    if status["devices"]:
        click.echo()
        print_columns([("DEVICE", "NAME", "ROLE", "VERSION"), *map(_device, status["devices"])])
    click.echo()
    if status["runs"]:
        zone = daemon.call("GET", "/home")["timezone"]
        rows = [_run(run, zone) for run in status["runs"]]
        print_columns([("RUN", "STARTED", "FROM", "TITLE"), *rows])
    else:
        click.echo("no runs are under way here")


def _device(device: Object) -> tuple[object, ...]:
    role = "active" if device["active"] else "standby"
    return (
        device["peerId"] + " (this one)" * device["self"],
        device["name"] or "-",
        role if device["online"] else "offline",
        device["version"] or "-",
    )


def _run(run: Object, zone: str) -> tuple[object, ...]:
    started = local_time(run["startedAt"], zone)
    return run["id"], started, run["triggerId"] or run["origin"], run["title"]
