"""Retention for a traces folder that no daemon looks after."""

import time
from collections.abc import Collection
from pathlib import Path

import click

from anyrt.cli.common import has_store, is_served, open_store, run_async
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.traces.index import Index
from anyrt.traces.totals import Summary

LAST_PRUNED = ".index/swept"
EVERY_S = 86400


def _is_daemons(run: Summary) -> bool:
    """The children of `anyrt run` have no device."""
    return run.origin != "cli" and not (run.origin == "child" and not run.device)


def prune_daily(traces: Path, settings: Settings) -> None:
    """A folder that holds any run of a daemon is left to that daemon, whose limits may differ."""
    mark, now = traces / LAST_PRUNED, time.time()
    if is_served(settings) or (mark.exists() and abs(now - mark.stat().st_mtime) < EVERY_S):
        return
    from anyrt.retention.blobs import named_blobs
    from anyrt.traces.retention import sweep_in_thread

    async def named(digests: Collection[str]) -> Collection[str]:
        if not has_store(settings):
            return ()
        async with open_store(settings) as client:
            return await named_blobs(client, digests)

    async def parked(run_ids: Collection[str]) -> Collection[str]:
        return [each.run.id for each in Index(traces).kept(run_ids) if each.state() == "waiting"]

    try:
        mark.touch(0o600)
        if not any(Index(traces).rows(_is_daemons)):
            run_async(sweep_in_thread(traces, settings.traces, named, parked, now))
    except (AnyrtError, OSError) as error:
        click.echo(f"note: old traces in {traces} were not removed: {error}", err=True)
