"""`anyrt undo`: take back what a confined run wrote to the store."""

from collections.abc import Sequence

import click

from anyrt.cli.columns import local_time, shown
from anyrt.cli.common import control, json_option, print_json, settings_options
from anyrt.client.replies import Undo, Undoable, UndoLine
from anyrt.settings import Settings

_UNDONE = {
    "deleted": "restored",
    "overwrote": "reverted",
    "added to": "reverted",
    "created": "removed",
}
_PLANNED = {"restored": "restore", "reverted": "revert", "removed": "remove"}


@click.command()
@click.argument("run_id", required=False)
@click.option("-n", "--dry-run", is_flag=True, help="Show what it would do, and change nothing.")
@click.option(
    "--force", is_flag=True, help="Also put back what has changed since, losing that change."
)
@click.option("--forget", is_flag=True, help="Undo nothing, and drop for good what is kept.")
@json_option
@settings_options
def command(
    settings: Settings, run_id: str | None, dry_run: bool, force: bool, forget: bool, as_json: bool
) -> None:
    """Restore what a conversation or other confined run deleted or overwrote, and remove what it
    created. Without RUN_ID, list the runs that can be undone.
    """
    if (dry_run or force or forget) and run_id is None:
        raise click.UsageError("name the run; `anyrt undo` alone lists them")
    if forget and (dry_run or force):
        raise click.UsageError("--forget goes with neither --dry-run nor --force")
    daemon = control(settings)
    if run_id is None:
        found = daemon.undoable()
        if as_json:
            print_json(found)
        else:
            click.echo(_runs(found, daemon.home().timezone) or "no run can be undone")
    elif forget:
        daemon.forget(run_id)
        click.echo(f"nothing is kept of {run_id} any more")
    elif as_json:
        print_json(daemon.undo(run_id, dry_run=dry_run, force=force))
    else:
        undo = daemon.undo(run_id, dry_run=dry_run, force=force)
        click.echo("\n".join(_report(undo, daemon.home().timezone, dry_run=dry_run)))


def _runs(found: Sequence[Undoable], zone: str) -> str:
    return "\n".join(
        f"{run.run_id}  {local_time(run.at, zone)}  writes: {run.writes:<4,}"
        f"  {shown(run.title or run.program)[:60]}"
        for run in found
    )


def _report(undo: Undo, zone: str, *, dry_run: bool) -> list[str]:
    lines = [f"{'would stop' if dry_run else 'stopped'} {run}" for run in undo.unended]
    for change in undo.changes:
        if not change.stays:
            verb = _UNDONE[change.did]
            lines.append(f"{f'would {_PLANNED[verb]}' if dry_run else verb} {_named(change)}")
    if undo.more_changes:
        lines.append(f"and {undo.more_changes:,} more")
    if not lines:
        lines.append(f"{undo.run_id} was undone already" if undo.was_undone else "nothing to undo")
    if staying := [change for change in undo.changes if change.stays]:
        lines += ["", "These stay as they are:"]
        lines += [f"  {_named(c)}, which the run {c.did}: {c.stays}" for c in staying]
        if any(str(change.stays).endswith("since") for change in staying):
            lines.append("Undo the later run first, or add --force and lose the later change.")
    if undo.triggered:
        lines += ["", "Triggers that it wrote have started these runs, which you can undo too:"]
        lines.append(_runs(undo.triggered, zone))
    return lines


def _named(change: UndoLine) -> str:
    names = ", ".join([*change.names, *["…"] * (len(change.names) < change.count)])
    return shown(f"{change.what} ({names})" if change.names else change.what)
