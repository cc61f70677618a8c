"""The routes that UIs and operators build on, put together."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt import __version__
from anyrt.api import markdown, metrics, runs, secrets
from anyrt.api.daily import Daily
from anyrt.api.http import json_reply
from anyrt.election import Election
from anyrt.runs import Runner
from anyrt.settings import Settings
from anyrt.spaces.home import Home
from anyrt.spaces.secrets import Secrets


def routes(
    *,
    home: Home,
    runner: Runner,
    election: Election,
    keys: Secrets,
    daily: Daily,
    settings: Settings,
) -> list[Route]:
    async def describe_home(request: Request) -> Response:
        stores = {"config": home.config, "triggers": home.triggers, "runs": home.runs}
        return json_reply(
            {
                "version": __version__,
                "agentName": home.agent_name,
                "timezone": settings.agent.timezone,
                "space": home.space,
                "chat": home.chat,
                "overlays": home.overlays,
                "datasets": {
                    name: {"objectId": dataset.object_id, "dataset": dataset.collection}
                    for name, dataset in stores.items()
                },
            }
        )

    async def describe_api(request: Request) -> Response:
        from anyrt.api.openapi import document  # it loads the client, which boot can do without

        return json_reply(document())

    reader = runs.Runs(runner, home.runs, settings.paths.traces, election.peer_id)
    return [
        Route("/home", describe_home),
        Route("/openapi.json", describe_api),
        *runs.routes(reader, daily, settings.agent.timezone),
        *secrets.routes(keys),
        *markdown.routes(),
        *metrics.routes(runner, election, home),
    ]
