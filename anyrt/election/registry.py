"""The store's registry of devices."""

from dataclasses import dataclass

from anyrt import __version__
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.wire.client import Client, route

APP = "bao"


@dataclass(frozen=True)
class Registry:
    winner: str | None = None
    devices: tuple[Object, ...] = ()  # those that have the app, each with its `peerId`

    @property
    def members(self) -> frozenset[str]:
        return frozenset(device["peerId"] for device in self.devices)


async def read_device_id(client: Client, fallback: str) -> str:
    """This device's id, which an `any` server chooses; `fallback` if it has no registry."""
    try:
        return (await client.get(route("devices"))).get("self") or fallback
    except WireError as error:
        if error.status != 404:
            raise
        return fallback


async def register(client: Client) -> None:
    await client.call("PUT", route("devices", "me"), {"apps": {APP: {"version": __version__}}})


async def read_registry(client: Client) -> Registry:
    reply = await client.get(route("devices"))
    devices = tuple(
        row | {"peerId": row.get("peerId") or row["id"]}
        for row in reply.get("devices") or ()
        if (row.get("apps") or {}).get(APP) is not None
    )
    return Registry((reply.get("active") or {}).get(APP) or None, devices)


async def claim_role(client: Client) -> None:
    await client.post(route("devices", "activate"), {"app": APP})
