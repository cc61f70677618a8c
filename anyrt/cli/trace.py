"""`anyrt trace`: read what runs did, from the files alone."""

import asyncio
import functools
import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click
import msgspec

from anyrt.cli.columns import local_time, print_columns, shown
from anyrt.cli.common import FILE, FOLDER, config_file_option, given, json_option
from anyrt.cli.timeline import Timeline, dollars, duration
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, encode
from anyrt.settings.load import load_settings
from anyrt.traces import report
from anyrt.traces.blobs import Blobs
from anyrt.traces.files import RUN_ID, RunFiles, names_in
from anyrt.traces.index import Index
from anyrt.traces.reader import Trace
from anyrt.traces.records import SCHEMA, CellRecord, Header, Record, Step
from anyrt.traces.totals import Summary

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


def find_trace(run: str, folders: list[Path]) -> Trace:
    if not RUN_ID.fullmatch(run):
        return Trace(Path(run))
    return Trace.of(_first(folders, lambda each: Path(RunFiles(each, run).trace).exists()), run)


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
    index = _index(folders)
    runs = index.newest(limit or None, lambda run: program in run.program)
    if as_json:
        _print_json(runs)
    elif not runs:
        click.echo(f"no runs in {index.traces}", err=True)
    else:
        head = ("RUN", "STARTED", "STATUS", "TOOK", "TURNS", "PROGRAM", "TITLE")
        zone = _zone()
        print_columns([head, *(_listed(run, zone) for run in runs)])


def _listed(run: Summary, zone: str) -> tuple[object, ...]:
    took = "" if run.duration_ms is None else duration(run.duration_ms)
    status = f"FAILED {run.error_type}" if run.status == "FAILED" else run.status
    started, title = local_time(run.started_at, zone), (run.title or "")[:60]
    return run.run_id, started, status, took, run.turns, run.program, title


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
        (name, row.get("model") or "", *(row.get(c, 0) for c in counts), dollars(row["costUsd"]))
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
        index = _index(folders)
        if not (newest := index.newest(1, lambda row: program in row.program)):
            raise AnyrtError(f"no runs in {index.traces}")
        run, folders = newest[0].run_id, [index.traces]
    timeline = Timeline(find_trace(run, folders), zone=_zone())
    _print_head(timeline, as_json)

    async def watch() -> None:
        ended = False
        async for page in timeline.trace.follow():
            ended = _print_records(timeline, page.records, as_json)
        if not ended:
            raise AnyrtError("the run has no last record, and nothing is running it")

    asyncio.run(watch())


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
            dollars(row["costUsd"] or None),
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
