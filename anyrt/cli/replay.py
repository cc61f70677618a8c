"""`anyrt replay`: a recorded run again, from its trace alone."""

from pathlib import Path

import click

from anyrt.cli.common import run_async
from anyrt.cli.fetching import find_trace
from anyrt.cli.run import SECONDS, finish
from anyrt.cli.trace import folder_options
from anyrt.runs import RunResult
from anyrt.runs.local import replay
from anyrt.sandbox import Sandbox


@click.command()
@click.argument("run", metavar="RUN_ID|FILE")
@folder_options
@click.option("--timeout-s", type=SECONDS, help="Default: that of the recorded run.")
def command(run: str, folders: list[Path], timeout_s: float | None) -> None:
    """Run a recorded run again, with every effect answered from its trace.

    It needs no network or program files. Prints the result as `anyrt run` does.
    """
    trace = find_trace(run, folders)

    async def again() -> RunResult:
        async with Sandbox(packages=trace.survey()[0].packages) as sandbox:
            return await replay(sandbox, trace, timeout_s=timeout_s)

    finish(run_async(again()))
