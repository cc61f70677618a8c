"""`anyrt import`."""

from pathlib import Path
from typing import BinaryIO

import click

from anyrt.cli.common import FILE, run_async, settings_options
from anyrt.cli.rekey import report_secrets
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.settings.data_folder import DataFolder
from anyrt.store.maintenance.backup import check_export, import_store
from anyrt.wire.connect import open_embedded


@click.command()
@click.argument("file", type=FILE)
@click.option("--source-key", type=FILE, help="The key file of the store that was exported.")
@click.option("--without-secrets", is_flag=True, help="Import though that key file is lost.")
@settings_options
def command(settings: Settings, file: Path, source_key: Path | None, without_secrets: bool) -> None:
    """Fill a new store from FILE, which `anyrt export` wrote. All of it is imported, or none."""

    async def load(source: BinaryIO) -> int:
        async with open_embedded(settings, create=True) as client:
            db, key = client.store.db, client.store.identity.key
            return await import_store(
                db, key, source, source_key=source_key, keyless=without_secrets
            )

    try:
        with file.open("rb") as source:
            check_export(source)
            with DataFolder(settings.paths.data).held():
                count = run_async(load(source))
                if without_secrets:
                    run_async(report_secrets(settings))
    except OSError as error:
        raise AnyrtError(f"cannot read {file}: {error.strerror or error}") from None
    click.echo(f"imported {count} records from {file}")
