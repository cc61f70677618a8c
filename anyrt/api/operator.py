"""The routes that UIs and operators build on, put together."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from anyrt import __version__
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.api import markdown, metrics, runs, secrets
from anyrt.api.daily import Daily
from anyrt.api.http import json_reply
from anyrt.election import Election
from anyrt.runs import Runner
from anyrt.settings import Settings


def routes(
    *,
    agent: AgentSpace,
    runner: Runner,
    election: Election,
    keys: Secrets,
    daily: Daily,
    settings: Settings,
) -> list[Route]:
    async def describe_home(request: Request) -> Response:
        stores = {"config": agent.config, "triggers": agent.triggers, "runs": agent.runs}
        return json_reply(
            {
                "version": __version__,
                "agentName": agent.name,
                "timezone": settings.agent.timezone,
                "space": agent.space,
                "chat": agent.chat,
                "overlays": agent.overlays,
                "datasets": {
                    name: {"objectId": dataset.object_id, "dataset": dataset.collection}
                    for name, dataset in stores.items()
                },
            }
        )

    async def describe_api(request: Request) -> Response:
        from anyrt.api.openapi import document  # it loads the client, which boot can do without

        return json_reply(document())

    reader = runs.Runs(runner, agent.runs, settings.paths.traces, election.device_id)
    return [
        Route("/home", describe_home),
        Route("/openapi.json", describe_api),
        *runs.routes(reader, daily, settings.agent.timezone),
        *secrets.routes(keys),
        *markdown.routes(),
        *metrics.routes(runner, election, agent),
    ]
