"""The handlers of `/grants`. No program reaches them: `callers` refuses its requests."""

from anyrt.api.handlers import Handlers
from anyrt.client import replies, requests, routes
from anyrt.permissions.grants import Grants, id_of
from anyrt.permissions.needs import CHAT, PROGRAM, Grant


def bind(handle: Handlers, grants: Grants) -> None:
    @handle(routes.list_grants)
    async def listing() -> list[replies.Grant]:
        return list(map(_reply, await grants.all()))

    @handle(routes.add_grant)
    async def add(body: requests.NewGrant) -> replies.Grant:
        return _reply(await grants.add(body.rule, PROGRAM + body.program if body.program else CHAT))

    @handle(routes.revoke_grant)
    async def revoke(grant_id: str) -> replies.Grant:
        return _reply(await grants.revoke(grant_id))


def _reply(grant: Grant) -> replies.Grant:
    holder, _, program = (grant.holder or "all").partition(":")
    return replies.Grant(
        id=id_of(grant),
        rule=grant.rule,
        holder=holder,
        program=program or None,
        source=grant.source,
        key=grant.key,
        at=grant.at,
        run_id=grant.run_id,
    )
