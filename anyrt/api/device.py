"""The handlers for this device's role, the agent's ids, and secrets. No reply holds a secret."""

from anyrt import __version__
from anyrt.agent_space.keys import check_pasted, refuse_hosts_own
from anyrt.agent_space.secrets import WELL_KNOWN
from anyrt.api.handlers import Handlers
from anyrt.client import replies, requests, routes
from anyrt.durable import Device


def bind(handle: Handlers, device: Device) -> None:
    agent, election, secrets = device.agent, device.election, device.secrets
    handle(routes.election)(election.view)
    handle(routes.activate)(election.activate)
    handle(routes.status)(election.status)
    handle(routes.list_secrets)(secrets.rows)
    handle(routes.delete_secret)(secrets.remove)

    @handle(routes.set_secret)
    async def set_secret(ref: str, body: requests.SecretBody) -> None:
        refuse_hosts_own(ref)
        await secrets.set(ref, check_pasted(body.value.strip()), body.hosts, body.place)

    @handle(routes.home)
    def home() -> replies.Home:
        datasets = {"config": agent.config, "triggers": agent.triggers, "runs": agent.runs}
        return replies.Home(
            version=__version__,
            agent_name=agent.name,
            timezone=device.timezone,
            space=agent.space,
            chat=agent.chat,
            overlays=dict(agent.overlays),
            several_chats=agent.can.coordinate,
            known_keys={ref: host for ref, (_, host) in WELL_KNOWN.items()},
            datasets={
                name: replies.Address(object_id=dataset.object_id, dataset=dataset.collection)
                for name, dataset in datasets.items()
            },
        )
