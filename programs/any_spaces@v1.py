"""Part of any@v1: what spans the account, namely spaces, devices, processes and the UI."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyrt.guest.api import use

Record = dict[str, Any]

_any = use("any@v1")


def find_space(name: str) -> str:
    """The id of the one active space with this id or name; letter case only breaks a tie."""
    spaces = {space["id"]: space.get("name", "") for space in list_spaces()}
    if name in spaces:
        return name
    exact = [space for space, its in spaces.items() if its == name]
    found = exact or [space for space, its in spaces.items() if its.casefold() == name.casefold()]
    if len(found) > 1:
        raise ValueError(f"{len(found)} spaces are named {name!r}; use an id: {found}")
    if not found:
        raise ValueError(f"no space is named {name!r}; there are {sorted(spaces.values())}")
    return str(found[0])


def list_spaces() -> list[Record]:
    """The account's active spaces: [{id, name, description, ownRole}]."""
    return list(_any._call("get", "spaces").get("spaces") or [])


def get_space(sc: Any) -> Record:
    """One space's row, as in list_spaces."""
    return dict(_any._call("get", "spaces", _any._space_id(sc)))


def create_space(name: str, description: str = "") -> Record:
    """Create a space, even if one has this name. Returns its row, which works as `sc`."""
    body = {"name": name, "description": description}
    return dict(_any._call("post", "spaces", body=body))


def list_devices() -> Record:
    """The account's devices: {devices: [{peerId, name, os}], active: {bao: peerId}, self}."""
    return {"devices": [], "active": {}, **_any._call("get", "devices")}


def list_processes() -> list[Record]:
    """Jobs running or just ended, on any device: [{id, title, state, done, total?, message?}]."""
    return list(_any._call("get", "processes").get("processes") or [])


def cancel_process(process_id: str, identity: str | None = None) -> Record:
    """Ask a process to stop; only an owner that listens for the request will."""
    body = {"identity": identity} if identity else {}
    return {"subscribers": 0, **_any._call("post", "processes", process_id, "cancel", body=body)}


def open_in_ui(sc: Any, object_id: str | None = None) -> Record:
    """Show a space or an object in the app on this device. {subscribers: 0} means none is open."""
    data = {"spaceId": _any._space_id(sc), **({"objectId": object_id} if object_id else {})}
    kind = "ui.open_object" if object_id else "ui.open_space"
    event = {"type": kind, "scope": "device", "data": data}
    return {"subscribers": 0, **_any._call("post", "events", body=event)}
