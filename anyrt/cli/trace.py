"""`anyrt trace`: read what runs did, with no daemon."""

import asyncio
import functools
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import FILE, FOLDER, config_file_option, given, json_option
from anyrt.cli.fetching import ask_queue, find_trace, folder_of
from anyrt.cli.timeline import Timeline, awaited, dollars, duration
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object, encode
from anyrt.settings.load import load_settings
from anyrt.traces import report
from anyrt.traces.blobs import HASH, Blobs
from anyrt.traces.files import RUN_ID, names_in
from anyrt.traces.index import Index
from anyrt.traces.reader import NotBegun, Page, Trace
from anyrt.traces.records import SCHEMA, CellRecord, Header, Record, Run, Step
from anyrt.traces.totals import Summary, Totals

if TYPE_CHECKING:
    from anyrt.run_queue import Entry, RunQueue

# JSON escapes the other control characters itself.
_C1_CONTROLS = re.compile("[\x7f-\x9f]")

program_option = click.option(
    "--program", default="", metavar="TEXT", help="In the program's name."
)


def folder_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --traces-dir and --config-file, and pass the `folders` to look in, in their place."""

    @click.option(
        "--traces-dir", "--dir", type=FOLDER, help="Default: paths.traces, then ./traces."
    )
    @config_file_option
    @functools.wraps(command)
    def wrapper(traces_dir: Path | None, config_file: Path | None, **options: Any) -> None:
        if named := options.pop("folder", None) or traces_dir:
            folders = [named]
        else:  # where the daemon writes, then where `anyrt run` does
            folders = [load_settings(config_file, {}).paths.traces, Path("traces")]
        command(folders=folders, **options)

    return wrapper


def _zone() -> str:
    """The user's, by the settings that `folder_options` was given."""
    return load_settings(given("config_file")).agent.timezone


def _first(folders: list[Path], having: Callable[[Path], bool]) -> Path:
    return next(filter(having, folders), folders[0])


def _index(folders: list[Path]) -> Index:
    if not (found := _first(folders, os.path.isdir)).is_dir():
        raise AnyrtError(f"there is no traces folder {found}")
    return Index(found)


def _print_json(value: Json, *, indent: int = -1) -> None:
    try:
        text = msgspec.json.format(encode(value), indent=indent).decode(errors="replace")
    except (msgspec.DecodeError, RecursionError) as error:
        raise AnyrtError(f"a recorded value is damaged: {error}") from None
    click.echo(_C1_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text))


def _print_records(timeline: Timeline, records: Iterable[Record], as_json: bool) -> bool:
    """Whether the run's last record was among them."""
    record = None
    for record in records:
        if as_json:
            _print_json(timeline.trace.whole(record) if isinstance(record, Step) else record)
        else:
            for line in timeline.lines(record):
                click.echo(line)
    return isinstance(record, CellRecord)


def _print_head(timeline: Timeline, as_json: bool) -> None:
    if as_json:
        _print_json(Header(schema=SCHEMA, run=timeline.trace.run))
    else:
        click.echo("\n".join(timeline.head()))


@click.group()
def command() -> None:
    """Read what runs did."""


@command.command()
@click.argument("folder", type=FOLDER, required=False, metavar="[DIR]")
@program_option
@folder_options
@click.option("-n", "--limit", type=click.IntRange(0, 2**31), default=30, help="0 lists all.")
@json_option
def ls(folders: list[Path], program: str, limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    runs, entries = _newest(folders, program, limit or None)
    if as_json:
        _print_json([msgspec.to_builtins(run) | _waiting(entries.get(run.run_id)) for run in runs])
    elif not runs:
        click.echo(f"no runs in {_first(folders, os.path.isdir)}", err=True)
    else:
        head = ("RUN", "STARTED", "STATUS", "TOOK", "TURNS", "PROGRAM", "TITLE")
        zone = _zone()
        print_columns([head, *(_listed(run, entries.get(run.run_id), zone) for run in runs)])


def _newest(
    folders: list[Path], program: str, limit: int | None
) -> tuple[list[Summary], dict[str, "Entry"]]:
    """The folder's runs and, in the daemon's folder, the queue's, whose rows are given too."""

    async def queued(queue: "RunQueue") -> list[tuple["Entry", str]]:
        from anyrt.run_queue.copies import newest, state_of

        found = await queue.db.read(lambda tx: newest(tx, program, limit))
        return [(entry, state_of(entry)) for entry in found]

    is_daemons = folders[0].resolve() == load_settings(given("config_file")).paths.traces.resolve()
    rows = (ask_queue(queued) if is_daemons else None) or []
    index = Index(folders[0]) if rows else _index(folders)
    runs = {run.run_id: run for run in index.newest(limit, lambda run: program in run.program)}
    for entry, state in rows:
        known = runs.get(entry.id)
        if known is None or known.status == "incomplete":
            runs[entry.id] = _summary(entry, state)
    listed = sorted(runs.values(), key=lambda run: run.started_at, reverse=True)
    return listed[:limit], {entry.id: entry for entry, _ in rows}


def _summary(entry: "Entry", state: str) -> Summary:
    """What the queue knows of a run. It has no counts."""
    run = Run(
        id=entry.id,
        program=entry.program,
        host="",
        started_at=entry.created_at,
        seed="",
        origin=entry.origin,
        device=entry.device or "",
        trigger_id=entry.trigger_id,
        title=entry.title,
    )
    status = (entry.status or state).replace("error", "FAILED")
    summary = Totals().summary(run, ended_at=None, unended=status)
    return msgspec.structs.replace(summary, ended_at=entry.ended_at)


def _waiting(entry: "Entry | None") -> Object:
    return {"waitingFor": entry.waits_for} if entry and entry.is_parked else {}


def _listed(run: Summary, entry: "Entry | None", zone: str) -> tuple[object, ...]:
    took = "" if run.duration_ms is None else duration(run.duration_ms)
    status = f"FAILED {run.error_type or ''}" if run.status == "FAILED" else run.status
    started, notes = local_time(run.started_at, zone), [run.title, run.error_message]
    if waits_for := _waiting(entry).get("waitingFor"):
        notes.append(f"waits {awaited(waits_for, zone)}")
    title = ": ".join(note[:100] for note in notes if note)
    turns = run.turns if run.effects else ""  # the queue has no counts
    return run.run_id, started, status, took, turns, run.program, title


@command.command()
@click.argument("run", metavar="RUN_ID|FILE")
@click.option("--full", is_flag=True, help="Clip nothing.")
@click.option("--system", is_flag=True, help="Show the system prompt.")
@click.option("--boot", is_flag=True, help="Show the messages of the first model call.")
@click.option("--unmocked", is_flag=True, help="Leave out mocked effects.")
@click.option("--stats", is_flag=True, help="Show tokens and cost by model call instead.")
@click.option("--seq", type=int, help="Print this one record, whole.")
@folder_options
@json_option
def show(
    run: str, stats: bool, seq: int | None, folders: list[Path], as_json: bool, **view: Any
) -> None:
    """Show a run as a timeline: * changed something, ~ is a span, ≈ was mocked."""
    trace = find_trace(run, folders)
    if seq is not None:
        _print_json(trace.step(seq), indent=-1 if as_json else 2)
    elif stats:
        _show_usage(trace, as_json)
    else:
        timeline = Timeline(trace, zone=_zone(), **view)
        _print_head(timeline, as_json)
        if not _print_records(timeline, trace.records(), as_json) and not as_json:
            click.secho(trace.state(), fg="yellow")


def _show_usage(trace: Trace, as_json: bool) -> None:
    usage = report.usage(trace)
    if as_json:
        _print_json(usage)
        return
    counts = ("in", "out", "cacheRead", "cacheWrite")
    named = [(f"#{turn['seq']}", turn) for turn in usage["turns"]] + [("total", usage["total"])]
    rows = [
        (
            name,
            row.get("model") or "",
            *(row.get(c, 0) for c in counts),
            dollars(row["costUsd"], row["estimated"]),
        )
        for name, row in named
    ]
    print_columns([("CALL", "MODEL", "IN", "OUT", "CACHE READ", "CACHE WRITE", "COST"), *rows])


@command.command()
@click.argument("run", metavar="[RUN_ID|FILE]", required=False)
@program_option
@folder_options
@json_option
def follow(run: str | None, program: str, folders: list[Path], as_json: bool) -> None:
    """Show a run, the newest by default, as it goes."""
    if run is None:
        if not (newest := _newest(folders, program, 1)[0]):
            raise AnyrtError(f"no runs in {_first(folders, os.path.isdir)}")
        run = newest[0].run_id
    timeline, offset, ended = None, 0, False

    def show(trace: Trace, page: Page) -> None:
        nonlocal timeline, offset, ended
        if timeline is None:
            _print_head(timeline := Timeline(trace, zone=_zone()), as_json)
        timeline.trace, offset = trace, page.next
        ended = _print_records(timeline, page.records, as_json)

    async def follow_file(trace: Trace) -> None:
        show(trace, Page([], 0))
        async for page in trace.follow():
            show(trace, page)

    async def follow_run(queue: "RunQueue") -> None:
        from anyrt.run_queue.copies import follow_trace

        async for trace, page in follow_trace(queue, folder_of(run, folders), run, offset):
            show(trace, page)

    with suppress(NotBegun):
        asyncio.run(follow_file(find_trace(run, folders)))
    if not ended and RUN_ID.fullmatch(run):
        ask_queue(follow_run)
    if not ended:
        raise AnyrtError("the run has no last record, and nothing is running it")


@command.command()
@click.argument("folder", type=FOLDER, required=False, metavar="[DIR]")
@program_option
@folder_options
@json_option
def stats(folders: list[Path], program: str, as_json: bool) -> None:
    """Show p50 and p95 of fuel, duration and tokens, by program."""
    runs = _index(folders).newest(None, lambda run: program in run.program and bool(run.ended_at))
    groups: dict[str, list[Summary]] = defaultdict(list)
    for run in runs:
        groups[run.program].append(run)
    spreads = {name: report.spread(of) for name, of in (groups | {"(all)": runs}).items() if of}
    if as_json:
        _print_json(spreads)
        return
    measures = ("fuel", "durationMs", "tokens")
    rows = [
        (
            name,
            row["runs"],
            row["failed"],
            *("{p50:,} / {p95:,}".format_map(row[measure]) for measure in measures),
            dollars(row["costUsd"], row["estimatedUsd"] > 0),
        )
        for name, row in spreads.items()
    ]
    head = ("PROGRAM", "RUNS", "FAILED", "FUEL p50/p95", "MS p50/p95", "TOKENS p50/p95", "COST")
    print_columns([head, *rows])


@command.command()
@click.argument("a")
@click.argument("b")
@folder_options
@json_option
def diff(a: str, b: str, folders: list[Path], as_json: bool) -> None:
    """Show the effects that only run A (-) or run B (+) had, and those that differed (- then +)."""
    traces = find_trace(a, folders), find_trace(b, folders)
    pairs = report.differences(*traces)
    if as_json:
        _print_json([{"a": one, "b": other} for one, other in pairs])
        return
    for pair in pairs:
        for sign, colour, trace, record in zip("-+", ("red", "green"), traces, pair, strict=True):
            if record:
                *_, line = Timeline(trace).lines(record)
                click.echo(click.style(sign, fg=colour, bold=True) + line)
    click.echo(
        f"{len(pairs)} effects differ" if pairs else "the same effects, with the same outcomes"
    )


@command.command()
@click.argument("hash_", metavar="HASH")
@folder_options
@click.option("-o", "--out", type=FILE, help="Write to this file.")
def blob(hash_: str, folders: list[Path], out: Path | None) -> None:
    """Print a raw blob's bytes; a terminal gets them with control characters escaped."""
    digest = hash_.lower().removeprefix("sha256:")
    traces = _first(folders, lambda each: digest in names_in(Blobs(each).folder))
    if HASH.fullmatch(f"sha256:{digest}") and digest not in names_in(Blobs(traces).folder):
        ask_queue(functools.partial(_download, traces, f"sha256:{digest}"))
    try:
        path = Blobs(traces).path(f"sha256:{digest}")
        if out:
            shutil.copyfile(path, out)
    except KeyError:
        hint = "a value that spilled from a record is shown by `anyrt trace show RUN --seq N`"
        raise AnyrtError(f"no blob {shown(hash_)} in {traces}; {hint}") from None
    except OSError as error:
        raise AnyrtError(f"cannot write {out}: {error.strerror}") from None
    if out is None and sys.stdout.isatty():
        click.echo("\n".join(map(shown, path.read_text(errors="replace").split("\n"))))
    elif out is None:
        click.echo(path.read_bytes(), nl=False)


async def _download(traces: Path, hash_: str, queue: "RunQueue") -> None:
    from anyrt.run_queue.blobs import download

    await download(queue, Blobs(traces), hash_)
