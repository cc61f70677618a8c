"""What belongs to the whole account: spaces, devices, processes and the UI."""

from typing import Any

from .client import Record, request, space_id


def list_spaces() -> list[Record]:
    """The account's active spaces: [{id, name, description, ownRole}]."""
    return list(request("get", "spaces").get("spaces") or [])


def get_space(sc: Any) -> Record:
    """One space's row, as in list_spaces."""
    return request("get", "spaces", space_id(sc))


def create_space(name: str, description: str = "") -> Record:
    """Create a space, even if one has this name. Returns its row, which works as `sc`."""
    return request("post", "spaces", body={"name": name, "description": description})


def list_devices() -> Record:
    """The account's devices: {devices: [{peerId, name, os}], active: {bao: peerId}, self}."""
    return {"devices": [], "active": {}, **request("get", "devices")}


def list_processes() -> list[Record]:
    """Jobs running or just ended, on any device: [{id, title, state, done, total?, message?}]."""
    return list(request("get", "processes").get("processes") or [])


def cancel_process(process_id: str, identity: str | None = None) -> Record:
    """Ask a process to stop; only an owner that listens for the request will."""
    body = {"identity": identity} if identity else {}
    return {"subscribers": 0, **request("post", "processes", process_id, "cancel", body=body)}


def open_in_ui(sc: Any, object_id: str | None = None) -> Record:
    """Show a space or an object in the app on this device. {subscribers: 0} means none is open."""
    data = {"spaceId": space_id(sc), **({"objectId": object_id} if object_id else {})}
    kind = "ui.open_object" if object_id else "ui.open_space"
    event = {"type": kind, "scope": "device", "data": data}
    return {"subscribers": 0, **request("post", "events", body=event)}
