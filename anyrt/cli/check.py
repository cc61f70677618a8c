"""`anyrt check`."""

import os
from pathlib import Path

import click

from anyrt.cli.common import run_async
from anyrt.protocol.errors import AnyrtError
from anyrt.spaces.repo import Repo, read_programs, read_repo, skipped_files


@click.command("check")
@click.argument("folder", default=".", type=click.Path(True, file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Apply a deploy's checks to FOLDER: syntax, refused code, imports and tool docstrings."""
    from anyrt.daemon.lint import checked

    count = len(run_async(checked(read_source(folder))).programs)
    click.echo(f"{count} program{'s' * (count != 1)}, no problems")


def read_source(folder: Path) -> Repo:
    """`folder` holds programs/ and skills/, or is itself a folder of programs."""
    parts = [folder / part for part in ("programs", "skills") if (folder / part).is_dir()]
    for part in parts:
        if not os.access(part, os.R_OK | os.X_OK):  # it would pass for empty
            raise AnyrtError(f"this Unix user may not read {part}")
    if parts:
        repo, programs = read_repo(folder), folder / "programs"
    else:
        repo, programs = Repo(read_programs(folder), {}, None), folder
    for path in skipped_files(programs, folder / "skills"):
        click.echo(f"Skipped {path}: name it like programs/greet@v1.py or skills/tea.md", err=True)
    if not (repo.programs or repo.skills or repo.readme):
        raise AnyrtError(f"{folder.absolute()} has no programs/<name>@v1.py or skills/<name>.md")
    return repo
