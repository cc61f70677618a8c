"""Runs that only their own device can see: those with an `any` server, and those in no queue.

Another device takes the claim of such a run when it finds this one dead, and goes on to the next
input. So the run may go on only while the cursor still has its claim.
"""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace

from anyrt.durable.claims import Claim
from anyrt.durable.cursors import Cursor
from anyrt.durable.dispatcher import Device
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.retry import retry, warn_once
from anyrt.protocol.wire import WireError
from anyrt.run_queue import entries, views
from anyrt.runs import Draining, LiveRun, RunRequest
from anyrt.runs.request import interruption
from anyrt.traces.records import Origin

log = structlog.get_logger()

T = TypeVar("T")

CHECK_S = 1.0
TAKEN = "another device has taken this run over"


async def guard(
    device: Device, tasks: asyncio.TaskGroup, cursor: Cursor[Any], run: LiveRun
) -> None:
    """Stop the run if it has lost its claim, now or later, and note its first change there."""
    if device.scheduler.queue.shared:
        return
    me, looking, held_at = device.election.device_id, asyncio.Lock(), 0.0

    async def before_change() -> None:
        """The items of a batch that wait here together share one look."""
        nonlocal held_at
        asked_at = time.monotonic()
        async with looking:
            if held_at > asked_at:
                return
            value = await cursor.load()
            if not _holds(value, run.id, me):
                raise AnyrtError(TAKEN)
            if _is_claimed(value, run.id, me) and not value.claim.acted:
                await cursor.update(partial(_changed, run_id=run.id, me=me, acted=1))
            held_at = time.monotonic()

    async def check() -> None:
        while not (await asyncio.wait([run.task], timeout=CHECK_S))[0]:
            with suppress(WireError):
                if not _holds(await cursor.peek(), run.id, me):
                    stop()
                    return

    def stop() -> None:
        log.warning("run.taken_over", run=run.id)
        run.stop(interruption(TAKEN))

    run.before_change = partial(_persist, before_change)
    if not _holds(await _persist(cursor.peek), run.id, me):
        stop()
    tasks.create_task(check(), name=f"guard {run.id}")


async def take_up(cursor: Cursor[Any], run_id: str, me: str | None = None) -> bool:
    """Whether the cursor's `claim` is for the run. If so, swaps that were decided before fail."""
    await _persist(cursor.load)
    value = await _persist(partial(cursor.update, partial(_changed, run_id=run_id, me=me)))
    return _is_claimed(value, run_id, me)


async def submit_open_traces(
    device: Device, origin: Origin, cursor_of: Callable[[RunRequest], Cursor[Any]]
) -> None:
    """Give the scheduler the runs that a release with no queue left open, or close them."""
    queue, me = device.scheduler.queue, device.election.device_id
    for run in device.runner.unfinished():
        request = run.request
        entry = await queue.read(entries.find, request.run_id)
        if entry or request.origin != origin:
            continue
        if not await take_up(cursor := cursor_of(request), request.run_id, me):
            await device.runner.abandon(run, "its trigger was deleted, or its claim was taken over")
        elif run.trace.path.stat().st_size < cursor.value.claim.acted:  # then a count of bytes
            await device.runner.abandon(run, "it had already made changes, and its trace is cut")
        else:
            try:  # pinned, since the queue has none of its trace at first
                await device.scheduler.submit(request, pinned=True)
            except Draining:
                return


async def stop_unclaimed(
    device: Device, origin: Origin, read_claims: Callable[[], Awaitable[Iterable[Claim]]]
) -> None:
    """At boot, stop the parked runs whose claims were taken while this device was down."""
    queue, me = device.scheduler.queue, device.election.device_id
    if queue.shared:
        return
    waiting = views.Selection(space=queue.space, states=["waiting"])
    page = await queue.read(views.page, waiting, views.Place(), sys.maxsize - 1)
    parked = {e.id for e in page.entries if e.origin == origin and e.trigger_id and e.is_parked}
    if parked:
        held = {claim.run for claim in await read_claims() if claim.device == me}
        for run_id in parked - held:
            await device.scheduler.stop(run_id)


def _holds(value: Any, run_id: str, me: str) -> bool:
    return any(claim.is_for(run_id, me) and not claim.lost_on for claim in value.claims)


def _is_claimed(value: Any, run_id: str, me: str | None) -> bool:
    claim = value.claim
    return bool(claim and claim.is_for(run_id, me or claim.device) and not claim.lost_on)


def _changed(value: Any, run_id: str, me: str | None, acted: int = 0) -> Any:
    if not _is_claimed(value, run_id, me):
        return value
    claim = replace(value.claim, attempt=value.claim.attempt + 1, acted=value.claim.acted or acted)
    return replace(value, claim=claim)


async def _persist(work: Callable[[], Awaitable[T]]) -> T:
    return await retry(work, WireError, on_error=warn_once("run.waiting_for_store"))
