"""The handlers of `/oauth`. No program reaches them, so only a person gets a consent address."""

from anyrt.api.handlers import Handlers
from anyrt.client import replies, requests, routes
from anyrt.oauth.service import OAuth


def bind(handle: Handlers, oauth: OAuth) -> None:
    handle(routes.list_oauth)(oauth.statuses)
    handle(routes.get_oauth)(oauth.status)
    handle(routes.check_oauth)(oauth.check)
    handle(routes.disconnect_oauth)(oauth.disconnect)

    @handle(routes.connect_oauth)
    async def connect(name: str, body: requests.ConnectBody) -> replies.SignIn:
        return await oauth.begin(name, body.scopes)

    @handle(routes.finish_oauth)
    async def finish(name: str, body: requests.FinishBody) -> None:
        await oauth.finish(name, body.address)
