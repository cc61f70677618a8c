"""The handlers that start and interrupt runs, and say whether one could start."""

import asyncio

import msgspec

from anyrt.api.handlers import Handlers, current_request
from anyrt.api.http import ApiError, caller_left, release_body
from anyrt.client import replies, requests, routes
from anyrt.protocol.values import Object, encode
from anyrt.runs import LiveRun, Runner, RunRequest, RunResult
from anyrt.sandbox import Sandbox


def bind(handle: Handlers, runner: Runner, sandbox: Sandbox) -> None:
    @handle(routes.run)
    async def run(body: requests.RunBody) -> Object:
        if body.source is None and not body.program:
            raise ApiError(400, "give `program` (a spec such as agent:ui@v1) or `source`")
        # `body` lives as long as the run, and decoded args can take thirty times the room.
        body.args = msgspec.Raw(encode(body.args))
        request = RunRequest(
            program=body.program or "adhoc@v1",
            source=None if body.source is None else body.source.removeprefix("\ufeff"),
            args=body.args,
            limits=body.limits or {},
            origin="api",
        )
        live = runner.start(request)
        release_body()
        result = await (_result_unless_left(live) if live.slot.waiting else live.result())
        if result.error and not result.has_trace:
            raise ApiError(503, result.error["message"])
        return result.envelope()

    @handle(routes.break_run)
    def interrupt(run_id: str, body: requests.InterruptBody) -> replies.Interrupted:
        if run_id not in runner.live:
            raise ApiError(404, f"no live run: {run_id}")
        runner.live[run_id].interrupt(hard=body.hard)
        return replies.Interrupted(run=run_id, hard=body.hard)

    @handle(routes.health)
    async def health() -> replies.Health:
        if runner.draining:
            raise ApiError(503, "not ready: shutting down")
        if not sandbox.ready:
            raise ApiError(503, "not ready: the sandbox is restarting")
        if problem := await runner.write_problem():
            raise ApiError(503, f"not ready: {problem}")
        return replies.Health(status="ok")


async def _result_unless_left(live: LiveRun) -> RunResult:
    """A run that has got its turn goes on whatever its caller does."""

    async def watch() -> None:
        await caller_left(current_request.get().receive)
        live.withdraw("its caller hung up before it began")

    watching = asyncio.create_task(watch())
    try:
        return await live.result()
    finally:
        watching.cancel()
