"""The handlers of `/grants`. No program reaches them: `callers` refuses its requests."""

import re

from anyrt.api.handlers import Handlers
from anyrt.client import replies, requests, routes
from anyrt.permissions.grants import Grants, id_of
from anyrt.permissions.needs import CHAT, PROGRAM, Grant
from anyrt.protocol.errors import AnyrtError


def bind(handle: Handlers, grants: Grants) -> None:
    @handle(routes.list_grants)
    async def listing() -> list[replies.Grant]:
        return list(map(_reply, await grants.all()))

    @handle(routes.add_grant)
    async def add(body: requests.NewGrant) -> replies.Grant:
        if body.program is None:
            return _reply(await grants.add(body.rule, CHAT))
        if not re.fullmatch(r"\S+@\S+", body.program):
            raise AnyrtError(f"name a program with its version, as digest@v1, not {body.program!r}")
        return _reply(await grants.add(body.rule, PROGRAM + body.program))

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
