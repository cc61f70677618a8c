"""`anyrt rekey`."""

from pathlib import Path

import click

from anyrt.agent_space.space import find_space, set_up_agent_space
from anyrt.cli.common import FILE, run_async, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.settings.data_folder import DataFolder
from anyrt.store import Store
from anyrt.wire.connect import open_client


@click.command()
@click.option("--old-key", type=FILE, help="An earlier key file, to get its secrets back.")
@settings_options
def command(settings: Settings, old_key: Path | None) -> None:
    """Open a store whose key file is lost, with everything in it but its secrets.

    The store takes the key in store.key_file, which is made if it is missing. The secrets are
    kept encrypted, and come back with --old-key if their key turns up.
    """
    if settings.addr is not None:
        raise AnyrtError("only the embedded store has a key file; unset addr")
    folder = DataFolder(settings.paths.data)

    async def rekey() -> None:
        done = await Store.rekey(
            settings.store.url or "",
            key_file=settings.store.key_file,
            old_key=old_key,
            device_id=folder.device_id(),
        )
        click.echo(f"the store's key is {done.key_file}; keep a copy of it somewhere else")
        click.echo(f"sealed values: {done.readable} readable, {done.aside} set aside")
        if done.aside:
            click.echo("if their key turns up, `anyrt rekey --old-key FILE` brings them back")
        await report_secrets(settings)

    with folder.held():
        run_async(rekey())


async def report_secrets(settings: Settings) -> None:
    """Make each secret's status agree with whether it has a value, and name those that lost it."""
    async with open_client(settings, create=False) as client:
        if await find_space(client, settings.agent.space) is None:
            return
        secrets = (await set_up_agent_space(client, settings)).secrets
        for row in await secrets.query():
            missing = not row.get("value")
            if missing != (row.get("status") == "missing"):
                status = "missing" if missing else "set"
                await secrets.set(row["id"], {"status": status}, unset=["requestedIn"])
                if missing:
                    click.echo(f"set again with: anyrt secret set {row['id']}")
