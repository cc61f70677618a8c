"""`anyrt serve`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click

from anyrt.cli.common import FILE, FOLDER, given, settings_options, single_option
from anyrt.cli.service import run_service
from anyrt.settings import Settings
from anyrt.settings.data_folder import writable_base


@click.command("serve")
@settings_options
@click.option("--agent-name", "agent__name", metavar="NAME", help="The name on chat messages.")
@click.option("--control-port", "agent__control_port", type=int, help="0 picks a free port.")
@click.option("--store-port", "store__port", type=int, help="0 picks a free port.")
@click.option("--traces-dir", "paths__traces", type=FOLDER)
@single_option("--config", type=FILE, help="A JSON object of agent config to store.")
@single_option("--secrets-file", type=FILE, help="ref=value lines; wins over .connectors.env.")
def command(settings: Settings, config: Path | None, secrets_file: Path | None) -> None:
    """Run the daemon until SIGTERM or Ctrl-C. Runs get 20 s to end; a second signal ends them."""
    if settings.addr and given("store__port") is not None:
        raise click.UsageError("--store-port is for the embedded store, and `addr` names another")
    writable_base(settings.paths.traces, "paths.traces")  # or every run would be refused

    @asynccontextmanager
    async def service() -> AsyncIterator[dict[str, str]]:
        from anyrt.daemon.serve import open_daemon
        from anyrt.deploy.repo import read_object

        values = read_object(config) if config else {}
        async with open_daemon(settings, config=values, secrets_file=secrets_file) as daemon:
            yield {
                "console": f"{daemon.control_url}/",
                "control": daemon.control_url,
                "store": daemon.store_url,
                "space": daemon.agent.space,
                "chat": daemon.agent.chat,
            }

    run_service(service())
