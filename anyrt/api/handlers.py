"""Bind handlers to the route table: parse each request as declared, and encode each reply."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from inspect import isawaitable
from typing import Any, TypeAlias, is_typeddict

import msgspec
from starlette import routing
from starlette.requests import Request
from starlette.responses import Response

from anyrt.api.http import ApiError, json_reply, read_body
from anyrt.client.replies import Accepted
from anyrt.client.routes import ROUTES, P, R, Route
from anyrt.protocol.frames import check_shape, may_be_misshapen
from anyrt.protocol.keys import convert
from anyrt.protocol.values import Json, Object, decode

MAX_BODY_BYTES = 16 * 2**20

# A response that is sent as it is, or the declared reply, which may be given as plain JSON.
Reply: TypeAlias = Response | Object | list[Json] | R
Handler: TypeAlias = Callable[P, Reply[R] | Awaitable[Reply[R]]]

current_request: ContextVar[Request] = ContextVar("request")  # to see whether its caller leaves


class Handlers:
    """`@handle(route)` gives a route its handler."""

    def __init__(self) -> None:
        self._bound: dict[Route[..., Any], Handler[..., Any]] = {}

    def __call__(self, route: Route[P, R]) -> Callable[[Handler[P, R]], None]:
        def bind(handler: Handler[P, R]) -> None:
            if self._bound.setdefault(route, handler) is not handler:
                raise LookupError(f"{route.method} {route.path} has a handler already")

        return bind

    def routes(self) -> list[routing.Route]:
        """For Starlette, one for each path. Raises `LookupError` if a handler is missing."""
        by_path: dict[str, dict[str, Route[..., Any]]] = {}
        for route in ROUTES:
            if route not in self._bound:
                raise LookupError(f"{route.method} {route.path} has no handler")
            by_path.setdefault(route.path, {})[route.method] = route
        return [self._serving(path, by_method) for path, by_method in by_path.items()]

    def _serving(self, path: str, by_method: dict[str, Route[..., Any]]) -> routing.Route:
        async def endpoint(request: Request) -> Response:
            current_request.set(request)
            route = by_method[request.method.replace("HEAD", "GET")]
            reply = self._bound[route](**await _arguments(route, request))
            if isawaitable(reply):
                reply = await reply
            if isinstance(reply, Response):
                return reply
            if reply is None:
                return Response(status_code=204)
            return json_reply(reply, 202 if type(reply) is Accepted else 200)

        if any(route.open_ended for route in by_method.values()):
            path = path.removesuffix("}") + ":path}"
        return routing.Route(path, endpoint, methods=list(by_method))


async def _arguments(route: Route[..., Any], request: Request) -> Object:
    if request.scope["query_string"] and not ("query" in route.parameters or route.ignores_query):
        raise ApiError(400, f"{request.scope['path']} takes no query string")
    arguments = {}
    for name, shape in route.parameters.items():
        if name == "body":
            arguments[name] = _body(await read_body(request, MAX_BODY_BYTES), shape)
        elif name == "query":
            arguments[name] = _query(request, shape)
        elif name in route.headers:
            arguments[name] = _header(request, route.headers[name], shape)
        else:
            arguments[name] = _segment(request, name, shape)
    return arguments


def _body(body: bytes, shape: Any) -> Json:
    """It is JSON whatever its content type. No body reads as `{}`, or as null where any will do."""
    if not body and shape is Any:
        return None
    try:
        value = decode(body or b"{}")
        if may_be_misshapen(body):
            check_shape(value)
        return convert(value, Object if is_typeddict(shape) else shape)
    except (msgspec.DecodeError, ValueError) as error:
        raise ApiError(400, f"bad request body: {error}") from None
    except RecursionError:
        raise ApiError(400, "bad request body: it is nested too deeply") from None


def _query(request: Request, shape: Any) -> Json:
    query = request.query_params
    try:
        parsed = convert(dict(query), shape, strict=False)
    except msgspec.ValidationError as error:
        raise ApiError(400, f"bad query: {error}") from None
    for key in query:
        if len(query.getlist(key)) > 1:
            raise ApiError(400, f"bad query: `{key}` is given more than once")
    return parsed


def _header(request: Request, name: str, shape: Any) -> Json:
    if not (values := request.headers.getlist(name)):
        return None
    if len(values) > 1:
        raise ApiError(400, f"bad header: {name} is given more than once")
    try:
        return msgspec.convert(values[0].strip(), shape)
    except msgspec.ValidationError as error:
        raise ApiError(400, f"bad header {name}: {error}") from None


def _segment(request: Request, name: str, shape: Any) -> Json:
    try:
        return msgspec.convert(request.path_params[name], shape, strict=False)
    except msgspec.ValidationError as error:
        raise ApiError(404, f"bad `{name}` in {request.scope['path'][:200]}: {error}") from None
