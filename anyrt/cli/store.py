"""`anyrt store`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click

from anyrt.cli.common import settings_options
from anyrt.cli.service import run_service
from anyrt.settings import Settings


@click.command("store")
@settings_options
@click.option("--port", "store__port", type=int, help="0 picks a free port.")
def command(settings: Settings) -> None:
    """Serve the embedded store alone, with no agent."""

    @asynccontextmanager
    async def service() -> AsyncIterator[dict[str, str]]:
        from anyrt.daemon.ports import open_store_server
        from anyrt.runs import heap

        heap.use_one_arena()
        async with open_store_server(settings) as url:
            shrinking = asyncio.create_task(heap.keep_small(), name="heap")
            try:
                yield {"store": url}
            finally:
                shrinking.cancel()

    run_service(service())
