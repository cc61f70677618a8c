"""The route table as an OpenAPI document."""

import re
from functools import cache
from typing import Any, get_args

import msgspec

from anyrt import __version__
from anyrt.client.replies import Accepted, Refusal
from anyrt.client.routes import ROUTES, Events, Route
from anyrt.protocol.values import Object

_JSON = "application/json"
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
    409: "It cannot be done to the thing as it is now, or the key had another body.",
    413: "The body is too large.",
    429: "The queue of runs is full, or too many large bodies or replies are under way.",
    503: "The store is out of reach, or the daemon is stopping.",
}


@cache
def document() -> Object:
    shapes = [Refusal, *(shape for route in ROUTES for shape in _json_shapes(route))]
    schemas, components = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    schema_of = dict(zip(shapes, schemas, strict=True))
    paths: Object = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of)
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


def _json_shapes(route: Route[..., Any]) -> list[Any]:
    shapes = (route.parameters.get("body"), *route.replies)
    return [shape for shape in shapes if shape not in (None, Events)]


def _operation(route: Route[..., Any], schema_of: dict[Any, Object]) -> Object:
    camel_case = re.sub(r"_(.)", lambda found: found[1].upper(), route.name)
    operation: Object = {"operationId": camel_case, "summary": route.summary}
    parameters: list[Object] = []
    statuses = {400, 401, 403, 503, *route.refusals}
    for name, shape in route.parameters.items():
        if name == "body":
            statuses.add(413)
            example = {"example": route.example} if route.example else {}
            operation["requestBody"] = {"content": {_JSON: {"schema": schema_of[shape], **example}}}
        elif name == "query":
            fields = msgspec.json.schema(shape)["$defs"][shape.__name__]["properties"]
            parameters += [{"name": key, "in": "query", "schema": fields[key]} for key in fields]
        elif header := route.headers.get(name):
            schema = msgspec.json.schema(get_args(shape)[0])  # without its `| None`
            parameters.append({"name": header, "in": "header", "schema": schema})
        else:
            statuses.add(404)
            schema = msgspec.json.schema(shape)
            parameters.append({"name": name, "in": "path", "required": True, "schema": schema})
    refusal = {_JSON: {"schema": schema_of[Refusal]}}
    responses = _success(route.replies, schema_of) | {
        str(status): {"description": _REFUSALS[status], "content": refusal}
        for status in sorted(statuses)
    }
    return operation | {"parameters": parameters, "responses": responses}


def _success(shapes: tuple[Any, ...], schema_of: dict[Any, Object]) -> Object:
    if shapes == (None,):
        return {"204": {"description": "Done."}}
    if Accepted in shapes:
        content = {_JSON: {"schema": schema_of[Accepted]}}
        done = _success(tuple(shape for shape in shapes if shape is not Accepted), schema_of)
        return done | {"202": {"description": "The run has not ended.", "content": content}}
    media = {Events: "text/event-stream", str: "text/plain"}.get(shapes[0], _JSON)
    schemas = [_EVENT if shape == Events else schema_of[shape] for shape in shapes]
    schema = {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
    return {"200": {"description": "Done.", "content": {media: {"schema": schema}}}}
