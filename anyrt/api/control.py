"""The control port's application, and the routes that start and stop runs."""

from collections.abc import Sequence
from typing import Any

import msgspec
import structlog
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from anyrt.api.http import ApiError, json_reply, read_json
from anyrt.api.wire import WireFace
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.runs import Busy, Draining, Runner, RunRequest
from anyrt.sandbox import Sandbox
from anyrt.spaces.client import Transport, is_outage

log = structlog.get_logger()


class RunBody(msgspec.Struct):
    program: str | None = None
    source: str | None = None
    args: Any = {}
    limits: Object | None = None


class BreakBody(msgspec.Struct):
    hard: bool = False


def run_routes(runner: Runner, sandbox: Sandbox) -> list[Route]:
    async def run(request: Request) -> Response:
        body = await read_json(request, RunBody)
        if body.source is None and not body.program:
            raise ApiError(400, "give `program` (a spec such as agent:ui@v1) or `source`")
        live = runner.start(
            RunRequest(
                program=body.program or "adhoc@v1",
                source=None if body.source is None else body.source.removeprefix("\ufeff"),
                args=body.args,
                limits=body.limits or {},
                origin="api",
            )
        )
        result = await live.result()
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
        exception_handlers={AnyrtError: _refusal, HTTPException: _no_route, 500: _fault},
    )
    app.router.redirect_slashes = False
    return app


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
