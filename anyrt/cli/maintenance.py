"""`anyrt export`, `import` and `rekey`: work on the embedded store as a whole."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import click

from anyrt.agent_space.space import find_space, set_up_agent_space
from anyrt.cli.common import FILE, run_async, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.run_queue.lifecycle import stop_every
from anyrt.settings import Settings
from anyrt.settings.data_folder import DataFolder
from anyrt.store import Store
from anyrt.store.engines.db import Tx
from anyrt.store.maintenance.backup import check_export, export_store, import_store
from anyrt.wire.connect import open_embedded

# A daemon takes over the runs of a device that is gone, so resuming needs no change.
_WITH_RUNS: dict[str, Callable[[Tx], None]] = {"resume": lambda _: None, "stop": stop_every}


@click.command()
@click.argument("file", type=FILE)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@settings_options
def export(settings: Settings, file: Path, force: bool) -> None:
    """Write the whole store to FILE. The daemon may be running.

    Secret values stay encrypted: keep the store's key file too, somewhere else.
    """

    async def write(out: BinaryIO) -> int:
        async with open_embedded(settings, create=False) as client:
            return await export_store(client.store.db, out)

    if file.exists() and not (force and file.is_file()):
        raise AnyrtError(f"{file} exists; --force replaces a regular file")
    try:
        # FILE appears whole or not at all, readable by its owner alone.
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".export-") as folder:
            draft = Path(folder, file.name)
            draft.touch(mode=0o600)
            with draft.open("wb") as out:
                count = run_async(write(out))
                out.flush()
                os.fsync(out)
            draft.replace(file)
    except OSError as error:
        raise AnyrtError(f"cannot write {file}: {error.strerror}") from None
    click.echo(f"exported {count} records to {file}")


@click.command("import")
@click.argument("file", type=FILE)
@click.option("--source-key", type=FILE, help="The key file of the store that was exported.")
@click.option("--without-secrets", is_flag=True, help="Import though that key file is lost.")
@click.option(
    "--runs",
    type=click.Choice(list(_WITH_RUNS)),
    help="What becomes of runs that had not ended. Resume them only if no daemon has used the "
    "exported store since, or they repeat what they did there.",
)
@settings_options
async def import_(
    settings: Settings, file: Path, source_key: Path | None, without_secrets: bool, runs: str | None
) -> None:
    """Fill a new store from FILE, which `anyrt export` wrote. All of it is imported, or none."""
    try:
        with file.open("rb") as source:
            check_export(source)
            with DataFolder(settings.paths.data).held():
                async with open_embedded(settings, create=True) as client:
                    db, key = client.store.db, client.store.identity.key
                    count = await import_store(
                        db,
                        key,
                        source,
                        source_key=source_key,
                        keyless=without_secrets,
                        with_runs=_WITH_RUNS.get(runs or ""),
                    )
                if without_secrets:
                    await _report_secrets(settings)
    except OSError as error:
        raise AnyrtError(f"cannot read {file}: {error.strerror or error}") from None
    click.echo(f"imported {count} records from {file}")


@click.command()
@click.option("--old-key", type=FILE, help="An earlier key file, to get its secrets back.")
@settings_options
async def rekey(settings: Settings, old_key: Path | None) -> None:
    """Open a store whose key file is lost, with everything in it but its secrets.

    The store takes the key in store.key_file, which is made if it is missing. The secrets are
    kept encrypted, and come back with --old-key if their key turns up.
    """
    if settings.addr is not None:
        raise AnyrtError("only the embedded store has a key file; unset addr")
    folder = DataFolder(settings.paths.data)
    with folder.held():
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
        await _report_secrets(settings)


async def _report_secrets(settings: Settings) -> None:
    """Make each secret's status agree with whether it has a value, and name those that lost it."""
    async with open_embedded(settings, create=False) as client:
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
