"""The `/triggers` routes."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt.agent_space.space import AgentSpace
from anyrt.api.http import ApiError, json_reply, read_json
from anyrt.chat.cursor import ChatCursor, Cursor
from anyrt.feeds.feed import Feed
from anyrt.protocol.values import Json, Object
from anyrt.triggers import Triggers
from anyrt.triggers.catalog import Catalog, Conflict, UnknownTrigger

Handler = Callable[[Request], Awaitable[Json]]


class Preview(Struct, forbid_unknown_fields=True):
    kind: Any
    spec: Any
    count: Annotated[int, Meta(ge=1, le=100)] = 3
    program: str | None = None  # if it is not deployed, the reply has a `warning`


class RunNow(Struct, forbid_unknown_fields=True):
    event: Object | None = None  # what an event trigger's program gets as `args["event"]`
    wait: bool = True


class Chosen(Struct, forbid_unknown_fields=True, rename="camel"):
    """Failed events, by the ids of their records; all of them if that is left out."""

    record_ids: list[str] | None = None


def routes(triggers: Triggers, agent: AgentSpace) -> list[Route]:
    election = triggers.election
    chat = ChatCursor(agent, election.coordinator, Feed(agent.messages))

    async def conversation() -> Object:
        cursor = await chat.peek() or Cursor()
        running = cursor.claim.run if cursor.claim and election.alive(cursor.claim.device) else None
        return {"running": running, "answeredThrough": cursor.after.id}

    catalog = Catalog(agent, election, triggers.switches, triggers.timezone, conversation)

    async def create(request: Request) -> Json:
        return await catalog.create(await read_json(request, Object))

    async def preview(request: Request) -> Json:
        body = await read_json(request, Preview)
        due = await catalog.preview(body.kind, body.spec, body.count)
        warning = body.program and await catalog.warning(body.program)
        return {"next": due, "warning": warning} if warning else {"next": due}

    async def edit(request: Request) -> Json:
        return await catalog.edit(_id(request), await read_json(request, Object))

    async def delete(request: Request) -> Json:
        await catalog.delete(_id(request))
        return {"id": _id(request), "deleted": True}

    async def run(request: Request) -> Json:
        body = await read_json(request, RunNow)
        record = await catalog.record(_id(request))
        live = await triggers.run_now(record, body.event)
        if not body.wait:
            return {"traceRef": live.id}
        result = await live.result()
        await triggers.released(record["id"])
        return result.envelope()

    async def retry(request: Request) -> Json:
        return await catalog.retry(_id(request), (await read_json(request, Chosen)).record_ids)

    async def dismiss(request: Request) -> Json:
        return await catalog.dismiss(_id(request), (await read_json(request, Chosen)).record_ids)

    table: dict[str, dict[str, Handler]] = {
        "/triggers": {"GET": lambda _: catalog.all(), "POST": create},
        "/triggers/preview": {"POST": preview},
        "/triggers/{id}": {"GET": lambda r: catalog.one(_id(r)), "PATCH": edit, "DELETE": delete},
        "/triggers/{id}/runs": {"GET": lambda r: catalog.runs(_id(r))},
        "/triggers/{id}/enable": {"POST": lambda r: catalog.enable(_id(r))},
        "/triggers/{id}/disable": {"POST": lambda r: catalog.edit(_id(r), {"enabled": False})},
        "/triggers/{id}/run": {"POST": run},
        "/triggers/{id}/failed": {"GET": lambda r: catalog.failed(_id(r))},
        "/triggers/{id}/retry": {"POST": retry},
        "/triggers/{id}/dismiss": {"POST": dismiss},
    }
    return [_route(path, handlers) for path, handlers in table.items()]


def _id(request: Request) -> str:
    return str(request.path_params["id"])


def _route(path: str, handlers: dict[str, Handler]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            return json_reply(await handlers[request.method.replace("HEAD", "GET")](request))
        except UnknownTrigger as error:
            raise ApiError(404, str(error)) from None
        except Conflict as error:
            raise ApiError(409, str(error)) from None

    return Route(path, endpoint, methods=list(handlers))
