"""The routes that show and move the active role."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt.api.http import json_reply
from anyrt.election import Election


def routes(election: Election) -> list[Route]:
    async def view(_: Request) -> Response:
        return json_reply(election.view())

    async def activate(_: Request) -> Response:
        await election.activate()
        return json_reply(election.view())

    async def status(_: Request) -> Response:
        return json_reply(election.status())

    return [
        Route("/election", view),
        Route("/election/activate", activate, methods=["POST"]),
        Route("/status", status),
    ]
