"""The control API as an OpenAPI document, made from the types that the routes read and answer."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import msgspec

from anyrt import __version__
from anyrt.api.control import BreakBody, RunBody
from anyrt.api.markdown import MarkdownBody
from anyrt.api.runs import DailyQuery, ListQuery, StreamQuery, TraceQuery
from anyrt.api.secrets import SecretBody
from anyrt.api.triggers import Chosen, Preview, RunNow
from anyrt.client import replies as r
from anyrt.protocol.values import Json, Object

_JSON, _EVENTS, _TEXT = "application/json", "text/event-stream", "text/plain"
_REFS = "#/components/schemas/{name}"
_EVENT = {
    "type": "object",
    "properties": {
        "event": {"type": "string"},
        "data": {"type": "string", "contentMediaType": _JSON},
    },
}
_REFUSALS = {
    400: "The request is not valid.",
    401: "The caller is another Unix user, and showed no token or a wrong one.",
    403: "The Host or Origin is not allowed.",
    404: "There is no such thing.",
    409: "It cannot be done to the thing as it is now.",
    413: "The body is too large.",
    429: "The queue of runs is full, or too many large bodies or replies are under way.",
    503: "The store is out of reach, or the daemon is stopping.",
}


class TriggerEdit(msgspec.Struct, rename="camel"):
    """`spec` is {cron, tz?} or {every_s} for cron, {at} for once, {dataset, objectId} for event."""

    name: str | msgspec.UnsetType = msgspec.UNSET
    kind: Literal["cron", "once", "event"] | msgspec.UnsetType = msgspec.UNSET
    spec: Object | msgspec.UnsetType = msgspec.UNSET
    program: str | msgspec.UnsetType = msgspec.UNSET
    args: Json = msgspec.UNSET
    limits: Object | msgspec.UnsetType = msgspec.UNSET
    owner: str | msgspec.UnsetType = msgspec.UNSET
    enabled: bool | msgspec.UnsetType = msgspec.UNSET
    max_consecutive_failures: int | msgspec.UnsetType = msgspec.UNSET


class NewTrigger(TriggerEdit, kw_only=True, forbid_unknown_fields=True):
    """Without an `id`, one is made up."""

    kind: Literal["cron", "once", "event"]
    spec: Object
    program: str
    id: str | msgspec.UnsetType = msgspec.UNSET


@dataclass(frozen=True)
class Operation:
    name: str
    summary: str
    replies: tuple[Any, ...] = ()  # the shapes that a JSON reply can have; none for a 204
    body: Any = None
    example: Json = None  # of the body
    query: Any = None
    media: str = _JSON
    refusals: tuple[int, ...] = ()


_HOURLY = {"kind": "cron", "spec": {"cron": "0 * * * *"}}
_FAILED = list[r.FailedEvent]
OPERATIONS = {
    "POST /run": Operation(
        "run",
        "Run a deployed program, or inline source. A run that fails is still a 200.",
        (r.Envelope,),
        body=RunBody,
        example={"source": "def main(args):\n    return args['n'] * 2", "args": {"n": 21}},
        refusals=(429,),
    ),
    "POST /break/{run_id}": Operation(
        "breakRun", "Ask a live run to wrap up, or stop it.", (r.Broken,), body=BreakBody
    ),
    "GET /runs": Operation("listRuns", "Live and finished runs.", (r.RunList,), query=ListQuery),
    "GET /runs/stream": Operation(
        "streamRuns",
        "A `runs` event with the reply of GET /runs, now and after each change.",
        query=ListQuery,
        media=_EVENTS,
    ),
    "GET /runs/daily": Operation(
        "dailyFigures", "Runs, failures and spend by day.", (list[r.Day],), query=DailyQuery
    ),
    "GET /runs/{run_id}": Operation(
        "getRun", "A run's summary and a page of its trace.", (r.RunDetail,), query=TraceQuery
    ),
    "GET /runs/{run_id}/stream": Operation(
        "streamRun",
        "`records` events with {records, next} as the trace grows, then `end`.",
        query=StreamQuery,
        media=_EVENTS,
    ),
    "GET /runs/{run_id}/records/{seq}": Operation(
        "getRecord", "One record of a trace, with its large values in place.", (Object,)
    ),
    "GET /triggers": Operation("listTriggers", "Every trigger, by id.", (list[r.Trigger],)),
    "POST /triggers": Operation(
        "createTrigger",
        "Create a trigger.",
        (r.Trigger,),
        body=NewTrigger,
        example=_HOURLY | {"program": "report@v1"},
        refusals=(404, 409),
    ),
    "POST /triggers/preview": Operation(
        "previewTrigger",
        "When a trigger made now would fire.",
        (r.DueTimes,),
        body=Preview,
        example=_HOURLY,
        refusals=(404,),
    ),
    "GET /triggers/{id}": Operation("getTrigger", "One trigger.", (r.Trigger,)),
    "PATCH /triggers/{id}": Operation(
        "editTrigger", "Change a trigger.", (r.Trigger,), body=TriggerEdit, refusals=(409,)
    ),
    "DELETE /triggers/{id}": Operation(
        "deleteTrigger", "Delete a trigger.", (r.Deleted,), refusals=(409,)
    ),
    "GET /triggers/{id}/runs": Operation("triggerRuns", "Its last 20 runs.", (list[r.Run],)),
    "POST /triggers/{id}/enable": Operation(
        "enableTrigger", "Resume it and reset its breaker.", (r.Trigger,), refusals=(409,)
    ),
    "POST /triggers/{id}/disable": Operation(
        "disableTrigger", "Pause it.", (r.Trigger,), refusals=(409,)
    ),
    "POST /triggers/{id}/run": Operation(
        "runTrigger",
        "Run it now, on this device.",
        (r.Envelope, r.Started),
        body=RunNow,
        refusals=(409,),
    ),
    "GET /triggers/{id}/failed": Operation(
        "failedEvents", "Its events whose run did not end ok, oldest first.", (_FAILED,)
    ),
    "POST /triggers/{id}/retry": Operation(
        "retryEvents", "Run failed events again.", (_FAILED,), body=Chosen, refusals=(409,)
    ),
    "POST /triggers/{id}/dismiss": Operation(
        "dismissEvents", "Take failed events off the list.", (_FAILED,), body=Chosen
    ),
    "GET /secrets": Operation("listSecrets", "Secrets, without values.", (list[r.Secret],)),
    "PUT /secrets/{ref}": Operation(
        "setSecret", "Store a secret, and the hosts that it may go to.", body=SecretBody
    ),
    "DELETE /secrets/{ref}": Operation("deleteSecret", "Forget a secret and its hosts."),
    "GET /election": Operation("election", "Which device is active.", (r.Election,)),
    "POST /election/activate": Operation("activate", "Make this device active.", (r.Election,)),
    "GET /status": Operation("status", "Presence, devices and live runs.", (r.Status,)),
    "GET /home": Operation("home", "The ids of the agent's space and stores.", (r.Home,)),
    "POST /markdown": Operation(
        "renderMarkdown", "Markdown as HTML that is safe to show.", (r.Rendered,), body=MarkdownBody
    ),
    "GET /healthz": Operation("health", "Whether a run could start.", (r.Health,)),
    "GET /metrics": Operation("metrics", "Figures for Prometheus.", media=_TEXT),
    "GET /openapi.json": Operation("openapi", "This document.", (Object,)),
}


@cache
def document() -> Object:
    used = [shape for each in OPERATIONS.values() for shape in (*each.replies, each.body) if shape]
    shapes = list(dict.fromkeys([r.Refusal, *used]))
    schemas, components = msgspec.json.schema_components(shapes, ref_template=_REFS)
    schema_of = dict(zip(shapes, schemas, strict=True))
    paths: Object = {}
    for route, operation in OPERATIONS.items():
        method, path = route.split()
        paths.setdefault(path, {})[method.lower()] = _describe(path, operation, schema_of)
    about = "The store's own routes, under /v1, are served on this port too."
    return {
        "openapi": "3.1.0",
        "info": {"title": "anyrt control API", "version": __version__, "description": about},
        "security": [{}, {"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe(path: str, operation: Operation, schema_of: dict[Any, Object]) -> Object:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _segment(name)}
        for name in re.findall(r"{(\w+)}", path)
    ]
    statuses = {400, 401, 403, 503, *operation.refusals, *([404] if parameters else [])}
    described: Object = {"operationId": operation.name, "summary": operation.summary}
    if operation.query:
        (query,) = msgspec.json.schema_components([operation.query])[1].values()
        parameters += [
            {"name": name, "in": "query", "schema": schema}
            for name, schema in query["properties"].items()
        ]
    if operation.body:
        statuses.add(413)
        example = {"example": operation.example} if operation.example else {}
        content = {_JSON: {"schema": schema_of[operation.body], **example}}
        described["requestBody"] = {"content": content}
    refusal = {_JSON: {"schema": schema_of[r.Refusal]}}
    responses = _success(operation, schema_of) | {
        str(status): {"description": _REFUSALS[status], "content": refusal}
        for status in sorted(statuses)
    }
    return described | {"parameters": parameters, "responses": responses}


def _segment(name: str) -> Object:
    return {"type": "integer", "minimum": 0} if name == "seq" else {"type": "string"}


def _success(operation: Operation, schema_of: dict[Any, Object]) -> Object:
    schemas = [schema_of[shape] for shape in operation.replies]
    if operation.media == _JSON and not schemas:
        return {"204": {"description": "Done."}}
    schemas = schemas or [_EVENT if operation.media == _EVENTS else {"type": "string"}]
    schema = {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
    return {"200": {"description": "Done.", "content": {operation.media: {"schema": schema}}}}
