"""Traces for the commands: from a folder, or else from the database of durable runs."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from anyrt.cli.common import given, has_store, run_async, token
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings
from anyrt.settings.load import load_settings
from anyrt.traces.files import RUN_ID, RunFiles
from anyrt.traces.reader import Trace, UnknownRun
from anyrt.traces.records import TraceError

if TYPE_CHECKING:
    from anyrt.run_queue import RunQueue

T = TypeVar("T")


def folder_of(run_id: str, folders: list[Path]) -> Path:
    """The first that has the run's trace, or else the first of all."""
    having = (each for each in folders if Path(RunFiles(each, run_id).trace).exists())
    return next(having, folders[0])


def find_trace(run: str, folders: list[Path]) -> Trace:
    """`run` is a file or an id. The database is opened only if no folder has the whole trace."""
    if not RUN_ID.fullmatch(run):
        return Trace(Path(run))
    folder = folder_of(run, folders)
    with suppress(UnknownRun):
        if (trace := Trace.of(folder, run)).has_ended():
            return trace

    async def fetch(queue: "RunQueue") -> Trace:
        from anyrt.run_queue.copies import fetch_trace

        return await fetch_trace(queue, folder, run)

    return ask_queue(fetch) or Trace.fullest(folder, run)


def check_mocks(spec: Object, folder: Path) -> None:
    """Raises `MockError`. Other devices' runs that the spec names are fetched to the folder."""
    from anyrt.runs.mocks import Mocks, runs_in

    for run_id in filter(RUN_ID.fullmatch, runs_in(spec)):
        with suppress(UnknownRun):
            find_trace(run_id, [folder])
    Mocks(spec, folder)


def ask_queue(question: Callable[["RunQueue"], Awaitable[T]]) -> T | None:
    """None if there is no database, or it cannot be read. The files then have to do."""

    async def ask() -> T:
        async with _open_queue(settings) as queue:
            return await question(queue)

    settings = load_settings(given("config_file"))
    try:
        return run_async(ask()) if _has_queue(settings) else None
    except TraceError:
        raise
    except AnyrtError as error:
        click.echo(f"note: only this device's files are read: {error}", err=True)
        return None


def _has_queue(settings: Settings) -> bool:
    if token():  # another Unix user cannot open the database
        return False
    if settings.addr is None:
        return has_store(settings)
    from anyrt.run_queue.queue import PRIVATE_FILE

    return (settings.paths.data / PRIVATE_FILE).exists()


@asynccontextmanager
async def _open_queue(settings: Settings) -> AsyncIterator["RunQueue"]:
    """Only for reading, which needs no space."""
    from anyrt.run_queue import open_queue
    from anyrt.wire.connect import open_client

    async with (
        open_client(settings, create=False) as client,
        open_queue(client.database(), settings.paths.data, "") as queue,
    ):
        yield queue
