"""Keep a server up as the process's one job."""

import asyncio
import gc
import resource
import signal
from contextlib import AbstractAsyncContextManager, suppress

import click

from anyrt.cli.common import run_async
from anyrt.daemon.systemd import feed_watchdog, notify


def run_service(service: AbstractAsyncContextManager[dict[str, str]]) -> None:
    """Enter `service`, print what it gives, and leave it on SIGTERM or SIGINT."""
    # Each caller, subscriber and run holds descriptors, and the usual soft limit is 1024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    run_async(_serve(service), log_level="info")


async def _serve(service: AbstractAsyncContextManager[dict[str, str]]) -> None:
    main = asyncio.current_task()
    assert main
    for stop in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(stop, main.cancel)
    watchdog = asyncio.create_task(feed_watchdog(), name="watchdog")
    with suppress(asyncio.CancelledError):
        async with service as facts:
            gc.freeze()  # what boot made stays, so later collections need not visit it
            click.echo("".join(f"{name:8} {value}\n" for name, value in facts.items()) + "ready")
            notify("READY=1", "STATUS=serving")
            try:
                await asyncio.Future()
            finally:
                notify("STOPPING=1")
    watchdog.cancel()
