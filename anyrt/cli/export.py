"""`anyrt export`."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO

import click

from anyrt.cli.common import FILE, run_async, settings_options
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.store.maintenance.backup import export_store
from anyrt.wire.connect import open_embedded


@click.command()
@click.argument("file", type=FILE)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@settings_options
def command(settings: Settings, file: Path, force: bool) -> None:
    """Write the whole store to FILE. The daemon may be running.

    Secret values stay encrypted: keep the store's key file too, somewhere else.
    """

    async def export(out: BinaryIO) -> int:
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
                count = run_async(export(out))
                out.flush()
                os.fsync(out)
            draft.replace(file)
    except OSError as error:
        raise AnyrtError(f"cannot write {file}: {error.strerror}") from None
    click.echo(f"exported {count} records to {file}")
