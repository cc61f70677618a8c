"""Secrets are written here and never read: no reply holds a value."""

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt.agent_space.keys import check_pasted
from anyrt.agent_space.secrets import Secrets
from anyrt.api.http import json_reply, read_json


class SecretBody(Struct, forbid_unknown_fields=True):
    value: str
    hosts: list[str] = []


def routes(secrets: Secrets) -> list[Route]:
    async def listing(request: Request) -> Response:
        return json_reply(await secrets.rows())

    async def secret(request: Request) -> Response:
        ref = request.path_params["ref"]
        if request.method == "DELETE":
            await secrets.remove(ref)
        else:
            body = await read_json(request, SecretBody)
            await secrets.set(ref, check_pasted(body.value.strip()), body.hosts)
        return Response(status_code=204)

    return [Route("/secrets", listing), Route("/secrets/{ref}", secret, methods=["PUT", "DELETE"])]
