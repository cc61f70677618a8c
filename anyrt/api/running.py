"""The handlers that start, signal and interrupt runs, and say whether one could start."""

import asyncio
import hashlib
from collections.abc import Coroutine

import msgspec

from anyrt.api.handlers import Handlers, current_request
from anyrt.api.http import ApiError, caller_left, release_body
from anyrt.client import replies, requests, routes
from anyrt.durable import Device
from anyrt.protocol.values import Json, Object, canonical, encode
from anyrt.run_queue import Refused
from anyrt.run_queue.lifecycle import Key
from anyrt.runs import LiveRun, RunRequest, RunResult
from anyrt.sandbox import Sandbox


def bind(handle: Handlers, device: Device, sandbox: Sandbox) -> None:
    runner, scheduler = device.runner, device.scheduler

    @handle(routes.run)
    async def run(
        body: requests.RunBody, idempotency_key: str | None = None
    ) -> Object | replies.Accepted:
        key = Key(idempotency_key, _digest(body)) if idempotency_key else None
        request = _request(body)
        if body.wait and not key:
            live = runner.start(request)
            release_body()
            result = await (_result_unless_left(live) if live.slot.waiting else live.result())
            if result.error and not result.has_trace:
                raise ApiError(503, result.error["message"])
            return result.envelope()
        run_id = await scheduler.submit(request, key=key)
        if not body.wait:
            return replies.Accepted(trace_ref=run_id)
        if run_id in runner.live:  # whose lane counts it from here on
            release_body()
        return (await _unless_left(scheduler.ended(run_id))).envelope()

    @handle(routes.break_run)
    async def interrupt(run_id: str, body: requests.InterruptBody) -> replies.Interrupted:
        if not await scheduler.stop(run_id, hard=body.hard):
            raise ApiError(404, f"no live run: {run_id}")
        return replies.Interrupted(run=run_id, hard=body.hard)

    @handle(routes.send_signal)
    async def signal(
        run_id: str, name: str, body: Json = None, idempotency_key: str | None = None
    ) -> replies.Signalled:
        try:
            await scheduler.signal(run_id, name, encode(body), idempotency_key)
        except Refused as error:
            if error.code == "unknown_run" and await device.agent.runs.get(run_id):
                raise ApiError(409, f"{run_id} has ended, and takes no more signals") from None
            raise
        return replies.Signalled(run=run_id, signal=name)

    @handle(routes.health)
    async def health() -> replies.Health:
        if runner.draining:
            raise ApiError(503, "not ready: shutting down")
        if not sandbox.ready:
            raise ApiError(503, "not ready: the sandbox is restarting")
        if problem := await runner.write_problem():
            raise ApiError(503, f"not ready: {problem}")
        return replies.Health(status="ok")


def _request(body: requests.RunBody) -> RunRequest:
    if body.source is None and not body.program:
        raise ApiError(400, "give `program` (a spec such as agent:ui@v1) or `source`")
    # `body` lives as long as the run, and decoded args can take thirty times the room.
    body.args = msgspec.Raw(encode(body.args))
    return RunRequest(
        program=body.program or "adhoc@v1",
        source=None if body.source is None else body.source.removeprefix("\ufeff"),
        args=body.args,
        limits=body.limits or {},
        origin="api" if body.wait else "background",
    )


def _digest(body: requests.RunBody) -> str:
    """The same for bodies that differ only in `wait`, or in the order of their keys."""
    asked = [body.program, body.source, body.args, body.limits or {}]
    return hashlib.sha256(canonical(asked)).hexdigest()


async def _result_unless_left(live: LiveRun) -> RunResult:
    """A run that has got its turn goes on whatever its caller does."""
    try:
        return await _unless_left(live.result())
    finally:
        live.withdraw("its caller hung up before it began")


async def _unless_left(ending: Coroutine[None, None, RunResult]) -> RunResult:
    result = asyncio.create_task(ending)
    leaving = asyncio.create_task(caller_left(current_request.get().receive))
    try:
        await asyncio.wait([result, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ApiError(400, "the caller left before the run ended")
        return result.result()
    finally:
        result.cancel()
        leaving.cancel()
