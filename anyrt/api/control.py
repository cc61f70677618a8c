"""The control port's application, and the routes that start and stop runs."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from anyrt.api.http import ApiError, json_reply, read_json, release_body
from anyrt.api.wire import WireFace
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object, encode
from anyrt.protocol.wire import WireError
from anyrt.runs import Busy, Draining, LiveRun, Runner, RunRequest, RunResult
from anyrt.sandbox import Sandbox
from anyrt.wire.client import Transport, is_outage

# These read their own query, or are asked by browsers and monitors, which add to it.
_WITH_QUERY = re.compile(r"/v1/.*|/runs(/[^/]+(/stream)?)?|/(console/.*|healthz|metrics)?")


class RunBody(msgspec.Struct):
    program: str | None = None
    source: str | None = None
    args: Any = {}
    limits: Object | None = None


class BreakBody(msgspec.Struct):
    hard: bool = False


def _run_request(body: RunBody) -> RunRequest:
    if body.source is None and not body.program:
        raise ApiError(400, "give `program` (a spec such as agent:ui@v1) or `source`")
    return RunRequest(
        program=body.program or "adhoc@v1",
        source=None if body.source is None else body.source.removeprefix("\ufeff"),
        args=msgspec.Raw(encode(body.args)),  # decoded, they can take thirty times the room
        limits=body.limits or {},
        origin="api",
    )


async def _result_unless_left(live: LiveRun, request: Request) -> RunResult:
    """A run that has got its turn goes on whatever its caller does."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        live.withdraw("its caller hung up before it began")

    watching = asyncio.create_task(watch())
    try:
        return await live.result()
    finally:
        watching.cancel()


def run_routes(runner: Runner, sandbox: Sandbox) -> list[Route]:
    async def run(request: Request) -> Response:
        live = runner.start(_run_request(await read_json(request, RunBody)))
        release_body()
        result = await (_result_unless_left(live, request) if live.slot.waiting else live.result())
        if result.error and not result.has_trace:
            raise ApiError(503, result.error["message"])
        return json_reply(result.envelope())

    async def break_run(request: Request) -> Response:
        body = await read_json(request, BreakBody)
        run_id = request.path_params["run_id"]
        if run_id not in runner.live:
            raise ApiError(404, f"no live run: {run_id}")
        runner.live[run_id].interrupt(hard=body.hard)
        return json_reply({"run": run_id, "hard": body.hard})

    async def healthz(request: Request) -> Response:
        if runner.draining:
            raise ApiError(503, "not ready: shutting down")
        if not sandbox.ready:
            raise ApiError(503, "not ready: the sandbox is restarting")
        if problem := await runner.write_problem():
            raise ApiError(503, f"not ready: {problem}")
        return json_reply({"status": "ok"})

    return [
        Route("/run", run, methods=["POST"]),
        Route("/break/{run_id}", break_run, methods=["POST"]),
        Route("/healthz", healthz),
    ]


def control_app(routes: Sequence[BaseRoute], store: Transport) -> Starlette:
    """`/v1` is passed to the store, so that a page needs one origin only."""
    app = Starlette(
        routes=[*routes, Route("/v1/{rest:path}", WireFace(store))],
        middleware=[Middleware(_refusing_stray_queries)],
        exception_handlers={AnyrtError: _refusal, HTTPException: _no_route, 500: _fault},
    )
    app.router.redirect_slashes = False
    return app


def _refusing_stray_queries(app: ASGIApp) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["query_string"] and not _WITH_QUERY.fullmatch(scope["path"]):
            answer = json_reply({"error": f"{scope['path']} takes no query string"}, 400)
        await answer(scope, receive, send)

    return checked


def _status(error: Exception) -> int:
    match error:
        case ApiError():
            return error.status
        case Busy():
            return 429
        case Draining():
            return 503
        case WireError():
            return 503 if is_outage(error) else error.status
    return 400


async def _refusal(request: Request, error: Exception) -> Response:
    status = _status(error)
    headers = {"retry-after": "1"} if status in (429, 503) else None
    return json_reply({"error": str(error)}, status, headers)


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    text = f"no route: {request.method} {request.scope['path']}"
    return json_reply({"error": text}, error.status_code, error.headers)


async def _fault(request: Request, error: Exception) -> Response:
    return json_reply({"error": "a fault in anyrt; its log has the details"}, 500)
