"""Check that what a daemon recorded replays, in a process that has nothing but the traces."""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from anyrt.protocol.values import canonical
from anyrt.runs.local import replay
from anyrt.sandbox import Sandbox
from anyrt.traces.reader import Trace, value_of


def assert_replays(daemon):
    """Every finished trace gives its status, value, error type and fuel again. Returns how many."""
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(
            daemon.traces, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".index")
        )
        done = subprocess.run(
            [sys.executable, "-P", __file__, copy], capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    replayed = int(done.stdout.split()[-1])
    assert replayed > 0
    return replayed


async def replay_all(paths):
    count = 0
    traces = [Trace(path) for path in paths]
    packages = {name for trace in traces for name in trace.survey()[0].packages}
    async with Sandbox(packages=packages) as sandbox:
        for trace in traces:
            if end := trace.survey()[0].ending:
                again = await replay(sandbox, trace)
                assert (
                    again.status,
                    again.error and again.error["type"],
                    canonical(again.value),
                    again.fuel_used,
                ) == (
                    end.status,
                    end.error and end.error.type,
                    canonical(value_of(trace.whole(end).value)),
                    end.metrics.fuel_used,
                ), f"{trace.run.id} of {trace.run.program}: {again.error}"
                count += 1
    return count


if __name__ == "__main__":
    files = [path for path in Path(sys.argv[1]).glob("*.jsonl") if path.stat().st_size]
    print(asyncio.run(replay_all(files)))
