"""Health, the account, and spaces with their invites."""

import secrets

from anyrt import __version__
from anyrt.protocol.values import Object
from anyrt.protocol.wire import OVER_HTTP, WireError
from anyrt.query.values import timestamp
from anyrt.store.bodies import Body, check_size, parse, refusal, require
from anyrt.store.data.catalog import SPACES, active_space, find_space, public
from anyrt.store.data.records import Session
from anyrt.store.ids import derived_id, new_id
from anyrt.store.router import SPACE, Call, route

DERIVED_NAMES = ("bao", "shipped")


class NewSpace(Body, frozen=True):
    name: str = ""
    description: str = ""
    icon_cid: str = ""
    space_type: str = ""


class Join(Body, frozen=True):
    invite_token: str = ""
    metadata: Object | None = None


def _rfc_3339(seconds: float) -> str:
    return str(timestamp(int(seconds))["$date"]).replace(".000", "")


@route("GET /v1/health")
def health(call: Call) -> Object:
    return {
        "status": "ok",
        "version": f"anyrt {__version__}",
        "startedAt": _rfc_3339(call.started_at),
        "networkId": "embedded",
        "account": call.session.account,
        "bootstrapping": False,
        "capabilities": OVER_HTTP,
    }


@route("GET /v1/auth")
def auth(call: Call) -> Object:
    return {
        "authorized": True,
        "accountId": call.session.account,
        "mode": "standalone",
        "capabilities": {"deauthorize": False, "switchAccount": False, "shutdown": False},
        "accounts": [{"id": call.session.account, "default": True}],
    }


@route("GET /v1/account")
def account(call: Call) -> Object:
    return {"id": call.session.account, "techSpaceId": derived_id(call.session.account, "tech")}


def _add(session: Session, space: str, body: NewSpace, **more: object) -> Object:
    row = {
        "id": space,
        "name": body.name,
        "description": body.description,
        "iconCid": body.icon_cid,
        "spaceType": body.space_type or "any.space",
        "status": "active",
        "ownRole": "owner",
        "author": session.account,
        "createdAt": _rfc_3339(session.now),
        **more,
    }
    session.put(SPACES, [row])
    return public(row)


@route("POST /v1/spaces", 201)
def create(call: Call) -> Object:
    body = parse(call.body, NewSpace)
    for name in ("name", "description", "icon_cid", "space_type"):
        check_size(name, getattr(body, name), 4096)
    return _add(call.session, new_id(), body)


@route("GET /v1/spaces")
def listing(call: Call) -> Object:
    status = call.match.query.get("status", ["active"])[0]
    rows = call.session.all(SPACES)
    return {"spaces": [public(row) for row in rows if status in ("all", row["status"])]}


@route(f"GET {SPACE}")
def show(call: Call, space: str) -> Object:
    return public(find_space(call.session, space))


@route(f"DELETE {SPACE}")
def delete(call: Call, space: str) -> None:
    row = find_space(call.session, space)
    if row.get("derived"):
        raise WireError(409, "space.derived_undeletable", "a derived space cannot be deleted")
    call.session.erase(space)
    call.session.put(SPACES, [row | {"status": "deleted"}])


@route("GET /v1/spaces/derived")
def derived(call: Call) -> Object:
    entries = []
    for name in DERIVED_NAMES:
        space = derived_id(call.session.account, "space", name)
        row = call.session.get(SPACES, space)
        status = {"status": row["status"]} if row else {}
        entries.append({"name": name, "spaceId": space, "created": bool(row), **status})
    return {"spaces": entries}


@route("POST /v1/spaces/derived/:name", 201)
def derive(call: Call, name: str) -> Object:
    if name not in DERIVED_NAMES:
        raise WireError(404, "space.derived_unknown", f"no space is derived from {name!r}")
    space = derived_id(call.session.account, "space", name)
    row = call.session.get(SPACES, space)
    return public(row) if row else _add(call.session, space, NewSpace(name=name), derived=True)


@route(f"POST {SPACE}/invites", 201)
def invite(call: Call, space: str) -> Object:
    row = find_space(call.session, space)
    if "_invite" in row:
        raise WireError(409, "invite.duplicate", "the space already has an invite")
    token = secrets.token_hex(24)
    call.session.put(SPACES, [row | {"_invite": token}])
    return {"spaceId": space, "inviteToken": token}


@route("POST /v1/spaces/join", reads=True)
def join(call: Call) -> None:
    """The store has one account, which owns every space that an invite can name."""
    token = parse(call.body, Join).invite_token
    require(inviteToken=token)
    for row in call.session.all(SPACES):
        if row.get("_invite") == token:
            active_space(call.session, row["id"])
            details = {"spaceId": row["id"]}
            raise WireError(409, "space.already_member", "the account owns this space", details)
    raise refusal("invite.invalid", "this store issued no such invite, and cannot reach others")
