"""`anyrt serve` and `anyrt store`: keep a server up as the process's one job."""

import asyncio
import gc
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from anyrt.cli.common import FILE, FOLDER, given, settings_options, single_option
from anyrt.daemon.logs import configure_logs
from anyrt.daemon.systemd import feed_watchdog, notify
from anyrt.settings import Settings
from anyrt.settings.data_folder import writable_base


@click.command()
@settings_options
@click.option("--agent-name", "agent__name", metavar="NAME", help="The name on chat messages.")
@click.option("--control-port", "agent__control_port", type=int, help="0 picks a free port.")
@click.option("--store-port", "store__port", type=int, help="0 picks a free port.")
@click.option("--traces-dir", "paths__traces", type=FOLDER)
@single_option("--config", type=FILE, help="A JSON object of agent config to store.")
@single_option("--secrets-file", type=FILE, help="ref=value lines; wins over .connectors.env.")
async def serve(settings: Settings, config: Path | None, secrets_file: Path | None) -> None:
    """Run the daemon until SIGTERM or Ctrl-C. Runs get 20 s to end; a second signal ends them."""
    if settings.addr and given("store__port") is not None:
        raise click.UsageError("--store-port is for the embedded store, and `addr` names another")
    writable_base(settings.paths.traces, "paths.traces")  # or every run would be refused
    with _service():
        from anyrt.daemon.serve import open_daemon
        from anyrt.deploy.repo import read_object

        values = read_object(config) if config else {}
        async with open_daemon(settings, config=values, secrets_file=secrets_file) as daemon:
            await _announce_and_wait(
                console=f"{daemon.control_url}/",
                control=daemon.control_url,
                store=daemon.store_url,
                **({"hooks": daemon.hooks_url} if daemon.hooks_url else {}),
                space=daemon.agent.space,
                chat=daemon.agent.chat,
            )


@click.command()
@settings_options
@click.option("--port", "store__port", type=int, help="0 picks a free port.")
async def store(settings: Settings) -> None:
    """Serve the embedded store alone, with no agent."""
    with _service():
        from anyrt.daemon.ports import open_store_server
        from anyrt.runs import heap

        heap.use_one_arena()
        async with open_store_server(settings) as url:
            shrinking = asyncio.create_task(heap.keep_small(), name="heap")
            try:
                await _announce_and_wait(store=url)
            finally:
                shrinking.cancel()


@contextmanager
def _service() -> Iterator[None]:
    """Set the process up to serve. SIGTERM or SIGINT cancels the block, which then ends quietly."""
    configure_logs("info")
    # Each caller, subscriber and run holds descriptors, and the usual soft limit is 1024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    main = asyncio.current_task()
    assert main
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, main.cancel)
    watchdog = asyncio.create_task(feed_watchdog(), name="watchdog")
    with suppress(asyncio.CancelledError):
        yield
    watchdog.cancel()


async def _announce_and_wait(**facts: str) -> None:
    gc.freeze()  # what boot made stays, so later collections need not visit it
    click.echo("".join(f"{name:8} {value}\n" for name, value in facts.items()) + "ready")
    notify("READY=1", "STATUS=serving")
    try:
        await asyncio.Future()
    finally:
        notify("STOPPING=1")
