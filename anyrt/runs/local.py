"""Run or replay one program with no daemon and no store."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from anyrt.effects import blobs
from anyrt.effects.base import Effect
from anyrt.runs.request import RunRequest, RunResult, lowered
from anyrt.runs.runner import Runner
from anyrt.sandbox import Sandbox
from anyrt.settings import Limits
from anyrt.spaces.resolve import FolderResolver, Resolver
from anyrt.traces.files import new_run_id
from anyrt.traces.reader import Trace

_WIDEST = Limits(fuel_per_run=2**62, timeout_s=366 * 86400, memory_mb=2**20)


async def run_alone(
    sandbox: Sandbox,
    request: RunRequest,
    *,
    resolver: Resolver,
    effects: Mapping[str, Effect],
    traces: Path,
    limits: Limits,
) -> RunResult:
    runner = Runner(
        sandbox=sandbox,
        effects={**blobs.EFFECTS, **effects},
        resolver=resolver,
        traces=traces,
        limits=limits,
        device="",
        summaries=None,
    )
    try:
        return await runner.start(request).result()
    finally:
        await runner.drain(0)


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
    return await run_alone(
        sandbox,
        request,
        resolver=FolderResolver(),
        effects={},
        traces=trace.path.parent,
        limits=lowered(_WIDEST, asked) if trace.run.limits else Limits(),
    )
