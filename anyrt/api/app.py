"""The control port's application: the route table's handlers, the store and the console."""

from collections.abc import Callable, Iterable

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from anyrt import console
from anyrt.api import (
    device,
    grants,
    markdown,
    metrics,
    oauth,
    openapi,
    questions,
    running,
    runs,
    spend,
    undo,
)
from anyrt.api import triggers as trigger_handlers
from anyrt.api.daily import Daily
from anyrt.api.handlers import Handlers
from anyrt.api.http import ApiError, json_reply
from anyrt.api.wire import WireApp
from anyrt.chat.directory import NoChange, UnknownChat
from anyrt.chat.service import Chats
from anyrt.client import routes
from anyrt.deploy.by_hand import KeepingVersions
from anyrt.durable import Device
from anyrt.hooks.history import History
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.wire import WireError
from anyrt.run_queue import Refused
from anyrt.runs import Busy, Draining, Suspended
from anyrt.sandbox import Sandbox
from anyrt.traces.reader import UnknownRun
from anyrt.triggers.catalog import UnknownTrigger
from anyrt.triggers.model import Conflict
from anyrt.triggers.service import Triggers
from anyrt.undo.undoer import NoUndo
from anyrt.wire.client import is_outage

_STATUSES = {
    UnknownRun: 404,
    UnknownTrigger: 404,
    UnknownChat: 404,
    NoChange: 409,
    Conflict: 409,
    NoUndo: 409,
    Busy: 429,
    Draining: 503,
    Suspended: 503,
}
_QUEUE_STATUSES = {
    "unknown_run": 404,
    "unknown_question": 404,
    "unknown_grant": 404,
    "not_revocable": 409,
    "run_ended": 409,
    "question_closed": 409,
    "key_reused": 409,
    "too_large": 413,
    "too_many": 429,
}


def control_app(
    here: Device,
    sandbox: Sandbox,
    triggers: Triggers,
    chats: Chats,
    daily: Daily,
    hooks: History,
    mcp: ASGIApp,
    others: Iterable[Callable[[Handlers], None]],
) -> Starlette:
    """`/v1` is passed to the store, so that a page needs one origin only.

    `others` give the routes that need the settings their handlers.
    """
    handle = Handlers()
    running.bind(handle, here, sandbox)
    questions.bind(handle, here.scheduler.queue, here.runner.grants)
    grants.bind(handle, here.runner.grants)
    runs.bind(handle, here, daily)
    trigger_handlers.bind(handle, here, triggers, chats.general, hooks)
    undo.bind(handle, here)
    device.bind(handle, here)
    oauth.bind(handle, here.oauth)
    spend.bind(handle, here)
    handle(routes.list_chats)(lambda query: chats.directory.listing(query.q))
    handle(routes.get_chat)(chats.directory.one)
    handle(routes.delete_chat)(chats.directory.delete)
    handle(routes.create_chat)(
        lambda body, idempotency_key=None: chats.directory.create(body.title, idempotency_key)
    )
    handle(routes.rename_chat)(lambda chat_id, body: chats.directory.rename(chat_id, body.title))
    for bind in others:
        bind(handle)
    metrics.bind(handle, here)
    handle(routes.render_markdown)(markdown.render_texts)
    handle(routes.openapi)(openapi.document)

    store = Route("/v1/{rest:path}", WireApp(KeepingVersions.of(here.agent)))
    app = Starlette(
        routes=[*handle.routes(), *console.routes(), store, Route("/mcp", mcp)],
        exception_handlers={AnyrtError: _refusal, HTTPException: _no_route, 500: _fault},
    )
    app.router.redirect_slashes = False
    return app


def _status(error: Exception) -> int:
    if isinstance(error, ApiError):
        return error.status
    if isinstance(error, Refused):
        return _QUEUE_STATUSES.get(error.code, 400)
    if isinstance(error, WireError):
        return 503 if is_outage(error) else error.status
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)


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
