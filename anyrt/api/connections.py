"""The handler of `/connections`. It shows no address that may hold a key."""

from anyrt.api.handlers import Handlers
from anyrt.channels.records import read_channels
from anyrt.client import routes
from anyrt.client.replies import Connection
from anyrt.durable import Device
from anyrt.effects.mcp.servers import Servers
from anyrt.notify.targets import read_targets
from anyrt.settings import Settings


def bind(handle: Handlers, device: Device, settings: Settings) -> None:
    servers = Servers(settings, device.config)

    @handle(routes.list_connections)
    async def listing() -> list[Connection]:
        found = [
            Connection(
                kind="mcp",
                name=row["id"],
                about=row.get("description", ""),
                problem=row.get("error"),
            )
            for row in await servers.rows()
        ]
        for channel in await read_channels(device.secrets):
            state, people = channel.state, ", ".join(each.name for each in channel.state.people)
            about = f"Paired with {people}" if people else "Nobody is paired"
            problem = "Its token was revoked" if state.revoked else state.problem or None
            found.append(
                Connection(kind="channel", name=channel.name, about=about, problem=problem)
            )
        return found + [
            Connection(
                kind="notify",
                name=target.name,
                about=target.url.partition(":")[0],
                problem=target.problem or None,
            )
            for target in await read_targets(device.secrets)
        ]
