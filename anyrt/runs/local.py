"""Replay one run, with no daemon and no store."""

import dataclasses

from anyrt.effects import blobs
from anyrt.runs.request import RunRequest, RunResult, lowered
from anyrt.runs.runner import Runner
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from anyrt.traces.files import new_run_id
from anyrt.traces.reader import Trace

_WIDEST = Limits(fuel_per_run=2**62, timeout_s=366 * 86400, memory_mb=2**20)


async def replay(sandbox: Sandbox, trace: Trace, *, timeout_s: float | None = None) -> RunResult:
    """Run the trace's program again under its own limits, into a new trace beside it."""
    request = dataclasses.replace(
        RunRequest.recorded_in(trace.run),
        origin="cli",
        run_id=new_run_id(),
        trigger_id=None,
        limits={},
        replay=trace,
    )
    asked = trace.run.limits | ({"timeoutS": timeout_s} if timeout_s else {})
    runner = Runner(
        sandbox=sandbox,
        effects=blobs.EFFECTS,  # the only ones that a trace does not answer
        traces=trace.folder,
        limits=lowered(_WIDEST, asked) if trace.run.limits else Limits(),
    )
    try:
        return await runner.start(request).result()
    finally:
        await runner.drain(0)
