"""`anyrt trigger`: schedule programs, through the running daemon."""

import re
import time
from typing import Any
from urllib.parse import quote

import click

from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import control, parse_json, print_json, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings

_UNIT_S = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_TERM = rf"({_NUMBER}) *((?:week|day|hour|hr|minute|min|second|sec)s?|[wdhms]) *"


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip().lower()
        if re.fullmatch(_NUMBER, text):  # only alone: in 1h30, no one means seconds
            return float(text)
        if not re.fullmatch(f"(?:{_TERM})+", text):
            self.fail(f"{value!r} is not a time such as 90, 90s, 15m, 1h30m or 2d", param, ctx)
        return sum(float(amount) * _UNIT_S[unit[0]] for amount, unit in re.findall(_TERM, text))


def _path(trigger_id: str, action: str = "") -> str:
    return f"/triggers/{quote(trigger_id, safe='')}{action}"


@click.group()
def command() -> None:
    """Schedule programs."""


@command.command("ls")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@settings_options
def list_(settings: Settings, as_json: bool) -> None:
    """List the triggers of all devices."""
    triggers = control(settings).call("GET", "/triggers")
    if as_json:
        print_json(triggers)
        return
    header = ("ID", "WHEN", "PROGRAM", "NEXT", "MISSED", "LAST")
    print_columns([header, *map(_row, triggers)])


def _row(trigger: Object) -> tuple[object, ...]:
    last = [trigger["lastStatus"], trigger["lastError"]]
    return (
        trigger["id"],
        _when(trigger["kind"], trigger["spec"]),
        trigger["program"],
        _next(trigger),
        trigger["missedSlots"] or "-",
        ": ".join(str(part) for part in last if part) or "-",
    )


def _when(kind: object, spec: object) -> str:
    match kind, spec:
        case "cron", {"every_s": int(period) | float(period)}:
            unit = next((unit for unit, size in _UNIT_S.items() if period % size == 0), "s")
            return f"every {period / _UNIT_S[unit]:.12g}{unit}"
        case "cron", {"cron": expression, **rest}:
            return f"{expression} {rest.get('tz') or 'UTC'}"
        case "event", {"dataset": dataset}:
            return f"on {dataset}"
    return str(kind)


def _next(trigger: Object) -> str:
    if trigger["running"]:
        return "running"
    if not trigger["enabled"]:
        return "off"
    return "-" if trigger["nextRunAt"] is None else local_time(trigger["nextRunAt"])


@command.command()
@click.argument("program")
@click.option("--cron", metavar="EXPR", help='A crontab expression, such as "15 6 * * mon-fri".')
@click.option("--every", type=Duration(), help="A period, such as 10m.")
@click.option("--at", metavar="TIME", help="Once, at an ISO 8601 time or unix seconds.")
@click.option("--in", "delay", type=Duration(), help="Once, after this long.")
@click.option("--on", metavar="DATASET", help="On each new record: chat_messages, agent_runs, …")
@click.option("--tz", metavar="ZONE", help="For --cron, and --at with no offset. Default: UTC.")
@click.option("--catch-up", type=Duration(), help="Run a missed slot up to this late.")
@click.option("--object", "object_id", metavar="ID", help="The object that holds the dataset.")
@click.option("--in-space", metavar="ID", help="That object's space. Default: the agent's.")
@click.option("--filter", "conditions", metavar="JSON", help="Only records that match.")
@click.option("--args", metavar="JSON", help="What main(args) gets.")
@click.option("--limits", metavar="JSON", help="Such as '{\"timeoutS\": 60}'.")
@click.option("--id", "trigger_id", help="Default: a random one.")
@click.option("--name", help="A label.")
@click.option("--pin", metavar="PEER", help="Run on this device, active or not.")
@settings_options
def add(settings: Settings, program: str, **options: Any) -> None:
    """Schedule PROGRAM, and print the next times at which it will fire."""
    timing = _timing(options) | {"program": program}
    fields = {"id": options["trigger_id"], "name": options["name"], "owner": options["pin"]}
    fields |= {key: _json(options, key, f"--{key}") for key in ("args", "limits")}
    daemon = control(settings)
    preview = daemon.call("POST", "/triggers/preview", timing)
    created = daemon.call("POST", "/triggers", timing | _given(fields))
    click.echo(f"added {created['id']}")
    for moment in preview["next"]:
        click.echo(f"  {local_time(moment)}")
    if "warning" in preview:
        _warn(preview["warning"])
    if options["at"] is not None and preview["next"][0] < time.time():
        _warn("that time has passed, so it fires now")
    if created["pinned"]:
        devices = daemon.call("GET", "/status")["devices"]
        if created["owner"].strip() not in (device["peerId"] for device in devices):
            _warn("no device has that peer id, so nothing fires it; `anyrt status` lists them")


def _warn(text: str) -> None:
    click.echo(f"warning: {shown(text)}", err=True)


def _timing(options: Object) -> Object:
    delay = options["delay"]
    choices = {
        ("cron", "cron"): options["cron"],
        ("cron", "every_s"): options["every"],
        ("once", "at"): options["at"] if delay is None else time.time() + delay,
        ("event", "dataset"): options["on"],
    }
    if sum(options[key] is not None for key in ("cron", "every", "at", "delay", "on")) != 1:
        raise click.UsageError("give one of --cron, --every, --at, --in and --on")
    (kind, key), value = next(item for item in choices.items() if item[1] is not None)
    extras = {
        "tz": options["tz"],
        "catchUpS": options["catch_up"],
        "objectId": options["object_id"],
        "spaceId": options["in_space"],
        "filter": _json(options, "conditions", "--filter"),
    }
    return {"kind": kind, "spec": {key: value, **_given(extras)}}


def _json(options: Object, key: str, flag: str) -> object:
    return None if options[key] is None else parse_json(options[key], flag)


def _given(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


@command.command("rm")
@click.argument("trigger_id", metavar="ID")
@settings_options
def remove(settings: Settings, trigger_id: str) -> None:
    """Delete a trigger. Its id cannot be used again."""
    control(settings).call("DELETE", _path(trigger_id))
    click.echo(f"deleted {trigger_id}")


@command.command()
@click.argument("trigger_id", metavar="ID")
@settings_options
def enable(settings: Settings, trigger_id: str) -> None:
    """Switch a trigger on, and forget its failures."""
    trigger = control(settings).call("POST", _path(trigger_id, "/enable"))
    if not trigger["enabled"]:
        raise AnyrtError(f"{trigger_id} has fired and stays off; add another, or use `trigger run`")
    due = trigger["nextRunAt"]
    click.echo(f"enabled {trigger_id}" + (f"; next at {local_time(due)}" if due else ""))


@command.command()
@click.argument("trigger_id", metavar="ID")
@settings_options
def disable(settings: Settings, trigger_id: str) -> None:
    """Switch a trigger off. A run that is under way goes on."""
    control(settings).call("POST", _path(trigger_id, "/disable"))
    click.echo(f"disabled {trigger_id}")


@command.command()
@click.argument("trigger_id", metavar="ID")
@click.option("--event", metavar="JSON", help='For an event trigger: its args["event"].')
@settings_options
def run(settings: Settings, trigger_id: str, event: str | None) -> None:
    """Run a trigger now and print the result. Its schedule does not change."""
    body = {} if event is None else {"event": parse_json(event, "--event")}
    envelope = control(settings).call("POST", _path(trigger_id, "/run"), body)
    print_json(envelope)
    if envelope["status"] != "ok":
        raise SystemExit(1)
