"""`anyrt status` and `anyrt activate`: see which device is active, and change it."""

from contextlib import suppress

import click

from anyrt.cli.columns import local_time, print_columns
from anyrt.cli.common import control, json_option, print_json, settings_options
from anyrt.cli.spend import describe
from anyrt.cli.timeline import awaited
from anyrt.client import Client, ClientError, routes
from anyrt.client.replies import Device
from anyrt.client.requests import ListQuery, QuestionQuery
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings

_WAITING_SHOWN = 10


@click.command()
@json_option
@settings_options
def status(settings: Settings, as_json: bool) -> None:
    """Show this device's role, today's spend, the devices and the live runs."""
    daemon = control(settings)
    if as_json:
        print_json(daemon.request_json(routes.status))
        return
    state = daemon.status()
    me = state.envelope["data"]
    facts = [("device", "identity"), ("role", "role"), ("state", "state"), ("status", "line")]
    rows: list[tuple[object, ...]] = [(label, me[key]) for label, key in facts if key in me]
    with suppress(AnyrtError):  # the rest can be told while the store is down
        rows.append(("spend", describe(daemon.request(routes.spend))))
    print_columns(rows)
    if state.devices:
        click.echo()
        print_columns([("DEVICE", "NAME", "ROLE", "VERSION"), *map(_device, state.devices)])
    click.echo()
    if state.runs:
        zone = daemon.home().timezone
        rows = [_run(run, zone) for run in state.runs]
        print_columns([("RUN", "STARTED", "FROM", "TITLE"), *rows])
    else:
        click.echo("no runs are under way here")
    with suppress(ClientError):  # the rest is worth having while the store is down
        _show_waiting(daemon)


def _show_waiting(daemon: Client) -> None:
    query = ListQuery(status="waiting", limit=_WAITING_SHOWN)
    if (page := daemon.request_json(routes.list_runs, query))["live"]:
        zone = daemon.home().timezone
        rows = [
            (run["runId"], run["title"], awaited(run.get("waitingFor", {}), zone) or "for a device")
            for run in page["live"]
        ]
        click.echo()
        print_columns([("PARKED RUN", "TITLE", "WAITS"), *rows])
        if page["next"]:
            click.echo("These are the newest; the console lists all.")
    if daemon.request(routes.list_questions, QuestionQuery(limit=1)):
        click.echo("\nA question is open: see `anyrt answer`.")


@click.command()
@settings_options
def activate(settings: Settings) -> None:
    """Make this device the active one: it takes the chat and every trigger that is not pinned."""
    election = control(settings).request(routes.activate)
    if not election.active:
        raise AnyrtError(f"this device is still a standby; the role is with {election.winner}")
    click.echo(f"{election.peer_id} is active")


def _device(device: Device) -> tuple[object, ...]:
    name = device.peer_id + " (this one)" * device.self
    role = "active" if device.active else "standby"
    return name, device.name or "-", role if device.online else "offline", device.version or "-"


def _run(run: Object, zone: str) -> tuple[object, ...]:
    started = local_time(run["startedAt"], zone)
    return run["id"], started, run["triggerId"] or run["origin"], run["title"]
