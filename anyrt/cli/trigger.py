"""`anyrt trigger`: schedule programs, through the running daemon."""

import re
import time
from typing import Any

import click
from click import Option

from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import control, json_option, parse_json, print_json, settings_options
from anyrt.client import Client, routes
from anyrt.client.replies import Deliveries, Trigger
from anyrt.client.requests import Preview, RunNow
from anyrt.protocol.values import Object
from anyrt.settings import Settings

_UNIT_S = {"w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]+)?"
_TERM = rf"({_NUMBER}) *((?:week|day|hour|hr|minute|min|second|sec)s?|[wdhms]) *"

# For each option that says when: the kind, the spec's key, and the options that go with it.
_WHEN = {
    "cron": ("cron", "cron", ("tz", "catch_up")),
    "every": ("cron", "every_s", ("catch_up",)),
    "at": ("once", "at", ("tz",)),
    "in": ("once", "at", ()),
    "on": ("event", "dataset", ("object", "in_space", "filter")),
    "webhook": ("webhook", "verify", ("secret",)),
}
_SPEC_KEYS = {
    "tz": "tz",
    "catch_up": "catchUpS",
    "object": "objectId",
    "in_space": "spaceId",
    "filter": "filter",
    "secret": "secret",
}


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        text = str(value).strip().lower()
        if re.fullmatch(_NUMBER, text):  # only alone: in 1h30, no one means seconds
            return float(text)
        if not re.fullmatch(f"(?:{_TERM})+", text):
            self.fail(f"{value!r} is not a time such as 90, 90s, 15m, 1h30m or 2d", param, ctx)
        return sum(float(amount) * _UNIT_S[unit[0]] for amount, unit in re.findall(_TERM, text))


_id_argument = click.argument("trigger_id", metavar="ID")
_records_argument = click.argument("records", metavar="[RECORD]...", nargs=-1)


@click.group()
def command() -> None:
    """Schedule programs."""


@command.command("ls")
@json_option
@settings_options
def list_(settings: Settings, as_json: bool) -> None:
    """List the triggers of all devices."""
    daemon = control(settings)
    if as_json:
        print_json(daemon.request_json(routes.list_triggers))
        return
    header = ("ID", "WHEN", "PROGRAM", "NEXT", "MISSED", "FAILED", "LAST")
    zone = daemon.home().timezone  # the daemon may have been started in another environment
    print_columns([header, *(_row(trigger, zone) for trigger in daemon.triggers())])


def _row(trigger: Trigger, zone: str) -> tuple[object, ...]:
    return (
        trigger.id,
        _when(trigger.kind, trigger.spec),
        trigger.program,
        _next(trigger, zone),
        trigger.missed_slots or "-",
        trigger.failed_events or "-",
        ": ".join(filter(None, (trigger.last_status, trigger.last_error))) or "-",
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
        case "webhook", {"verify": verify}:
            return f"{verify} webhook"
    return str(kind)


def _next(trigger: Trigger, zone: str) -> str:
    if trigger.running:
        return trigger.run_status or "running"
    if not trigger.enabled:
        return "off"
    if trigger.next_run_at is None:
        return "-"
    attempt = f" (attempt {trigger.attempt})" if trigger.attempt else ""
    return local_time(trigger.next_run_at, zone) + attempt


_DEFINITION = (
    Option(["--cron"], metavar="EXPR", help='A crontab expression, such as "15 6 * * mon".'),
    Option(["--every"], type=Duration(), help="A period, such as 10m."),
    Option(["--at"], metavar="TIME", help="Once, at an ISO 8601 time or unix seconds."),
    Option(["--in"], type=Duration(), help="Once, after this long."),
    Option(["--on"], metavar="DATASET", help="On each new record: chat_messages, …"),
    Option(["--webhook"], metavar="KIND", help="github, stripe, slack, standard or bearer."),
    Option(["--secret"], metavar="REF", help="The stored secret that verifies a webhook."),
    Option(["--tz"], metavar="ZONE", help="For --cron and --at. Default: agent.timezone."),
    Option(["--catch-up"], type=Duration(), help="Run a missed slot up to this late."),
    Option(["--object"], metavar="ID", help="The object that holds the dataset."),
    Option(["--in-space"], metavar="ID", help="That object's space. Default: the agent's."),
    Option(["--filter"], metavar="JSON", help="Only records that match."),
    Option(["--args"], metavar="JSON", help="What main(args) gets."),
    Option(["--limits"], metavar="JSON", help="Such as '{\"timeoutS\": 60}'."),
    Option(["--attempts"], type=int, help="Retry a failed run, up to this many runs in all."),
    Option(
        ["--backoff"], type=Duration(), help="Before the first retry; it doubles. Default: 10s."
    ),
    Option(["--max-failures"], type=int, help="Switch it off after this many in a row."),
    Option(["--name"], help="A label."),
    Option(["--pin"], metavar="DEVICE", help="Run on this device, active or not."),
)


@command.command(params=[Option(["--id"], help="Default: a random one."), *_DEFINITION])
@click.argument("program")
@settings_options
def add(settings: Settings, **options: Any) -> None:
    """Schedule PROGRAM, and print the next times at which it will fire."""
    timing, daemon = _timing(options, None), control(settings)
    preview = daemon.request(routes.preview_trigger, Preview(**timing, program=options["program"]))
    created = daemon.create_trigger(**timing, **_fields(options), **_retry(options, {}))
    click.echo(f"added {created.id}")
    _report(daemon, created, preview.next, preview.warning, options)


@command.command(params=[Option(["--program"], help="Run this one instead."), *_DEFINITION])
@_id_argument
@settings_options
def edit(settings: Settings, trigger_id: str, **options: Any) -> None:
    """Change what the options name, and keep the rest. --pin "" removes a pin."""
    daemon, changes = control(settings), _fields(options)
    if any(options[name] is not None for name in (*_WHEN, *_SPEC_KEYS)):
        changes |= _timing(options, daemon.request(routes.get_trigger, trigger_id).spec)
    if options["attempts"] is not None or options["backoff"] is not None:
        changes |= _retry(options, daemon.request(routes.get_trigger, trigger_id).retry)
    if not changes:
        raise click.UsageError("give what to change, such as --cron or --args")
    edited = daemon.edit_trigger(trigger_id, **changes)
    click.echo(f"edited {trigger_id}" + ("" if edited.enabled else "; it is switched off"))
    warning = None
    if changes.keys() & {"spec", "program"}:
        asked = Preview(edited.kind, edited.spec, program=edited.program)
        warning = daemon.request(routes.preview_trigger, asked).warning
    # An interval counts from when it was armed, which the preview does not know.
    due = [] if edited.next_run_at is None else [edited.next_run_at]
    _report(daemon, edited, due, warning, options)


def _report(
    daemon: Client, trigger: Trigger, due: list[float], warning: str | None, options: Object
) -> None:
    zone = daemon.home().timezone
    for moment in due:
        click.echo(f"  {local_time(moment, zone)}")
    if trigger.kind == "webhook":
        _show_address(daemon.request(routes.list_deliveries, trigger.id), trigger)
    if warning:
        _warn(warning)
    if options["at"] is not None and any(moment < time.time() for moment in due):
        _warn("that time has passed, so it fires now")
    if trigger.pinned and trigger.owner.strip() not in (d.peer_id for d in daemon.status().devices):
        _warn("no device has that id, so nothing fires it; `anyrt status` lists them")


def _show_address(found: Deliveries, trigger: Trigger) -> None:
    if found.address:
        click.echo(f"  POST {found.address}")
    else:
        _warn('nothing listens; set listen = "127.0.0.1:7020" under [hooks], and restart')
    if not found.has_secret:
        _warn(f"its secret is not set; run `anyrt secret set {trigger.spec['secret']}`")


def _warn(text: str) -> None:
    click.echo(f"warning: {shown(text)}", err=True)


def _fields(options: Object) -> Object:
    fields = {key: options.get(key) for key in ("id", "name", "program", "args", "limits")}
    fields |= {"owner": options["pin"], "maxConsecutiveFailures": options["max_failures"]}
    return {key: _value(key, text) for key, text in fields.items() if text is not None}


def _retry(options: Object, current: object) -> Object:
    """The field `retry`, if an option sets it. What the `current` one has stays."""
    given = {"attempts": options["attempts"], "backoffS": options["backoff"]}
    if not (given := {key: value for key, value in given.items() if value is not None}):
        return {}
    retry = (current if isinstance(current, dict) else {}) | given
    if "attempts" not in retry:
        raise click.UsageError("--backoff needs --attempts")
    return {"retry": retry}


def _value(option: str, given: Any) -> Any:
    return parse_json(given, f"--{option}") if option in ("args", "limits", "filter") else given


def _timing(options: Object, current: object) -> Object:
    """The `kind` and `spec`. What the `current` spec has of that kind stays, unless given anew."""
    old = current if isinstance(current, dict) else {}
    chosen = [name for name in _WHEN if options[name] is not None]
    held = [name for name, (_, key, _) in _WHEN.items() if old.get(key) is not None]
    if len(chosen) > 1 or not (chosen or held):
        raise click.UsageError("give one of --cron, --every, --at, --in, --on and --webhook")
    way = chosen[0] if chosen else "every" if "every" in held else held[0]
    kind, key, companions = _WHEN[way]
    value = options[way] if chosen else old[key]
    if way == "on" and value != old.get(key):
        old = {}  # another dataset has another object, and other fields
    spec = {key: time.time() + value if way == "in" else value}
    for name, spec_key in _SPEC_KEYS.items():
        if options[name] is not None and name not in companions:
            raise click.UsageError(f"--{name.replace('_', '-')} does not go with --{way}")
        if options[name] is not None:
            spec[spec_key] = _value(name, options[name])
        elif name in companions and name != "tz" and spec_key in old:  # the daemon keeps a zone
            spec[spec_key] = old[spec_key]
    if way == "webhook" and "secret" not in spec:
        raise click.UsageError("--webhook needs --secret, the name of the secret that verifies it")
    return {"kind": kind, "spec": spec}


@command.command("rm")
@_id_argument
@settings_options
def remove(settings: Settings, trigger_id: str) -> None:
    """Delete a trigger."""
    control(settings).delete_trigger(trigger_id)
    click.echo(f"deleted {trigger_id}")


@command.command()
@_id_argument
@settings_options
def enable(settings: Settings, trigger_id: str) -> None:
    """Switch a trigger on. The events that its breaker held back then run."""
    daemon = control(settings)
    trigger = daemon.request(routes.enable_trigger, trigger_id)
    due = trigger.next_run_at
    when = f"; next at {local_time(due, daemon.home().timezone)}" if due else ""
    click.echo(f"enabled {trigger_id}{when}")
    if count := trigger.failed_events:
        click.echo(f"{count} failed; to run them again: anyrt trigger retry {trigger_id}")


@command.command()
@_id_argument
@settings_options
def disable(settings: Settings, trigger_id: str) -> None:
    """Switch a trigger off. A run that is under way goes on."""
    control(settings).request(routes.disable_trigger, trigger_id)
    click.echo(f"disabled {trigger_id}")


@command.command()
@_id_argument
@click.option("--event", metavar="JSON", help='For an event trigger: its args["event"].')
@settings_options
def run(settings: Settings, trigger_id: str, event: str | None) -> None:
    """Run a trigger now and print the result. Its schedule does not change."""
    body = RunNow(None if event is None else parse_json(event, "--event"))
    envelope = control(settings).request_json(routes.run_trigger, trigger_id, body)
    print_json(envelope)
    raise SystemExit(envelope["status"] != "ok")


@command.command()
@_id_argument
@json_option
@settings_options
def failed(settings: Settings, trigger_id: str, as_json: bool) -> None:
    """List the events whose run did not end ok."""
    daemon = control(settings)
    if as_json:
        print_json(daemon.request_json(routes.failed_events, trigger_id))
        return
    zone, rows = daemon.home().timezone, []
    for event in daemon.failed_events(trigger_id):
        when, status = local_time(event.at, zone), "queued" if event.queued else event.status
        rows.append((event.record_id, when, event.run_id, status, event.error or "-"))
    print_columns([("RECORD", "WHEN", "RUN", "STATUS", "ERROR"), *rows])


@command.command()
@_id_argument
@_records_argument
@settings_options
def retry(settings: Settings, trigger_id: str, records: tuple[str, ...]) -> None:
    """Run failed events again: those of these records, or all."""
    events = control(settings).retry_events(trigger_id, records or None)
    click.echo(f"{sum(event.queued for event in events)} queued")


@command.command()
@_id_argument
@_records_argument
@settings_options
def dismiss(settings: Settings, trigger_id: str, records: tuple[str, ...]) -> None:
    """Take failed events off the list, without running them: these, or all."""
    events = control(settings).dismiss_events(trigger_id, records or None)
    click.echo(f"{len(events)} left")


@command.command()
@_id_argument
@json_option
@settings_options
def deliveries(settings: Settings, trigger_id: str, as_json: bool) -> None:
    """Show a webhook's address, and what it has lately taken and refused."""
    daemon = control(settings)
    if as_json:
        print_json(daemon.request_json(routes.list_deliveries, trigger_id))
        return
    found, zone = daemon.request(routes.list_deliveries, trigger_id), daemon.home().timezone
    _show_address(found, daemon.request(routes.get_trigger, trigger_id))
    rows = [(each.at, each.id, each.status, each.topic or "-") for each in found.accepted]
    rows += [(each.at, "-", f"refused {each.status}", each.reason) for each in found.refused]
    shown_rows = [(local_time(at, zone), *rest) for at, *rest in sorted(rows, reverse=True)]
    print_columns([("WHEN", "DELIVERY", "STATUS", "ABOUT"), *shown_rows])


@command.command()
@_id_argument
@click.argument("delivery")
@settings_options
def resend(settings: Settings, trigger_id: str, delivery: str) -> None:
    """Run a webhook's program again with an earlier DELIVERY."""
    copy = control(settings).request(routes.resend_delivery, trigger_id, delivery)
    click.echo(f"queued as {copy.id}")
