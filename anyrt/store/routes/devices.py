"""The registry of devices, and which of them is active for an app."""

import re
import socket
import sys

from anyrt import __version__
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.query.values import same
from anyrt.store.bodies import Body, check_match, check_size, invalid, parse, refusal, require
from anyrt.store.data.catalog import DEVICES, public
from anyrt.store.data.records import Session, is_live
from anyrt.store.router import Call, route

_APP = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Description(Body, frozen=True):
    name: str = ""
    apps: Object | None = None


class Activation(Body, frozen=True):
    app: str = ""


def winners(rows: list[Object]) -> dict[str, str]:
    """For each app, the device with the best claim among those that have the app."""
    claims = sorted(
        (claim["seq"], claim["at"], row["id"], app)
        for row in rows
        for app, claim in row["activeClaims"].items()
        if app in row["apps"]
    )
    return {app: device for _, _, device, app in claims}


def _own_row(session: Session) -> Object:
    row = session.get(DEVICES, session.device)
    if row and not is_live(row):
        raise WireError(409, "device.pruned", "this device was removed from the account")
    fresh = {"id": session.device, "name": socket.gethostname(), "apps": {}, "activeClaims": {}}
    return (row or fresh) | {"os": sys.platform, "version": __version__}


@route("GET /v1/devices")
def listing(call: Call) -> Object:
    rows = call.session.all(DEVICES)
    devices = [{"peerId": row["id"], **public(row, "id")} for row in rows]
    return {"devices": devices, "active": winners(rows), "self": call.session.device}


@route("PUT /v1/devices/me")
def describe(call: Call) -> None:
    session, body = call.session, parse(call.body, Description, bad_date="request.invalid_field")
    require(**{"name or apps": body.name or body.apps})
    check_size("name", body.name, 256)
    row = _own_row(session)
    row["name"] = body.name or row["name"]
    for app, details in (body.apps or {}).items():
        check_match("an app's name", app, _APP)
        if details is None:
            row["apps"].pop(app, None)
        elif type(details) is dict and not {dict, list} & set(map(type, details.values())):
            row["apps"][app] = details
        else:
            raise invalid(f"apps.{app} must be an object of scalars, or null")
    if not same(row, session.get(DEVICES, session.device)):
        session.put(DEVICES, [row])


@route("POST /v1/devices/activate")
def activate(call: Call) -> None:
    session, app = call.session, parse(call.body, Activation).app
    require(app=app)
    check_match("an app's name", app, _APP)
    row = _own_row(session)
    claims = [other["activeClaims"].get(app, {"seq": 0}) for other in session.all(DEVICES)]
    highest = max((claim["seq"] for claim in claims), default=0)
    row["apps"].setdefault(app, {})
    row["activeClaims"][app] = {"seq": highest + 1, "at": int(session.now)}
    session.put(DEVICES, [row])


@route("DELETE /v1/devices/:device")
def remove(call: Call, device: str) -> None:
    if device == call.session.device:
        raise refusal("device.self_delete", "a device cannot remove itself")
    row = call.session.get(DEVICES, device)
    if row is None or not is_live(row):
        raise WireError(404, "device.not_found", f"there is no device {device!r}")
    call.session.put(DEVICES, [call.session.tombstone(row)])
