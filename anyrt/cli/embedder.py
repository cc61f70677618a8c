"""`anyrt embedder`: fetch the model that search uses, and say how search stands."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager

import click
import structlog
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from anyrt.api.embedder import Searching, embedder_of
from anyrt.cli.common import control, is_served, settings_options
from anyrt.cli.saved import SavedSecrets, reader
from anyrt.client import routes
from anyrt.client.replies import EmbedderStatus
from anyrt.daemon.wiring import file_secrets
from anyrt.settings import Settings

Look = Callable[[], Awaitable[EmbedderStatus]]

_LOOK_EVERY_S = 0.2


@click.command("embedder")
@settings_options
async def command(settings: Settings) -> None:
    """Fetch and try the model with which search finds meanings; exit 1 if that fails."""
    status = await tried(settings, download=True)
    click.echo(status.summary, err=status.state == "failed")
    if status.state == "failed":
        raise click.exceptions.Exit(1)


async def tried(settings: Settings, *, download: bool) -> EmbedderStatus:
    """How the daemon's embedder, or with no daemon one of its own, stands once it was started."""
    columns = "{task.description}", BarColumn(), DownloadColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Downloading", total=None, visible=False)
    async with _started(settings, download=download) as look:
        with progress:
            while (status := await look()).state in ("loading", "downloading"):
                if status.state == "downloading":
                    if not download:
                        break
                    done, total = status.downloaded_bytes, status.total_bytes
                    progress.update(bar, completed=done, total=total or None, visible=True)
                await asyncio.sleep(_LOOK_EVERY_S)
    return status


@asynccontextmanager
async def _started(settings: Settings, *, download: bool) -> AsyncIterator[Look]:
    if is_served(settings):
        daemon = control(settings)
        if download or daemon.request(routes.embedder).state == "asleep":
            daemon.request(routes.start_embedder)
        yield lambda: asyncio.to_thread(daemon.request, routes.embedder)
        return
    secrets = SavedSecrets(reader(settings), file_secrets(settings, None), settings)
    embedder = embedder_of(settings, secrets)
    look = Searching(settings, embedder).status
    if not embedder or (embedder.state == "absent" and not download):
        yield look
        return
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the status says it all
    async with aclosing(embedder):
        embedder.begin()
        yield look
