"""The `http.*` effects, which hand each request to the destination that serves its URL."""

import asyncio
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import READ, WRITE, Access, Call, Effect, EffectError
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.methods import GETS, METHODS, OTHER, is_safe, other_method
from anyrt.effects.http.models import endpoint_at, model_entries, serves
from anyrt.effects.http.permits import WebPermits
from anyrt.effects.http.proxy import parse_proxy
from anyrt.effects.http.request import Options, parse_options
from anyrt.effects.http.url import Url
from anyrt.oauth.service import OAuth
from anyrt.permissions.grants import Grants
from anyrt.permissions.needs import Need
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.settings.model import Http

if TYPE_CHECKING:
    from anyrt.effects.http.client import WebClient


class Destination(Protocol):
    def serves(self, url: Url) -> bool: ...
    async def access(self, method: str, url: Url) -> Access: ...
    async def needs(
        self, method: str, url: Url, options: Options, call: Call
    ) -> Sequence[Need]: ...
    async def send(self, method: str, url: Url, options: Options, call: Call) -> Object: ...


def http_effects(web: "Web", store: Destination | None = None) -> dict[str, Effect]:
    def destination(url: Url) -> Destination | Web:
        return store if store and store.serves(url) else web

    def asked(named: str | None, payload: Object) -> tuple[str, Url, Options]:
        method = named or other_method(payload.get("method"))
        options = parse_options(payload if named else _without_method(payload))
        return method, options.full_url(), options

    async def access(named: str | None, payload: Object) -> Access:
        try:
            method, url, options = asked(named, payload)
            if is_safe(method, options.headers or ()):
                return READ
            return await destination(url).access(method, url)
        except EffectError:
            return READ  # `send` will refuse it too, having done nothing

    async def needs(named: str | None, call: Call) -> Sequence[Need]:
        method, url, options = asked(named, call.payload)
        return await destination(url).needs(method, url, options, call)

    def send(named: str | None, call: Call) -> Awaitable[Object]:
        method, url, options = asked(named, call.payload)
        return destination(url).send(method, url, options, call)

    return {
        f"http.{method.lower()}" if method else OTHER: Effect(
            partial(send, method),
            READ if method in GETS else partial(access, method),
            needs=partial(needs, method),
        )
        for method in (*METHODS, None)
    }


def _without_method(payload: Object) -> Object:
    return {key: value for key, value in payload.items() if key != "method"}


class Web:
    """Every server but the one at `store_url`. Raises `AnyrtError` for bad `settings`."""

    def __init__(
        self,
        settings: Http,
        store_url: Url | None,
        agent: AgentSpace | None,
        secrets: Secrets,
        config: AgentConfig,
        grants: Grants,
        oauth: OAuth,
        reach: Reach,
    ) -> None:
        self._reach, self._proxy = reach, parse_proxy(settings.proxy)
        self._store_url, self._oauth = store_url, oauth
        self._agent, self._secrets, self._config = agent, secrets, config
        self._permits = WebPermits(grants, self._reach, agent, config)
        self._client: WebClient | None = None
        self._opening = asyncio.Lock()

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()

    async def access(self, method: str, url: Url) -> Access:
        if method != "POST" or endpoint_at(url, self._agent) is None:
            return WRITE
        try:
            models = model_entries(await self._config.all())
        except WireError:
            return WRITE
        return READ if any(serves(model, url) for model in models) else WRITE

    async def needs(self, method: str, url: Url, options: Options, call: Call) -> Sequence[Need]:
        if await self._permits.is_model_call(method, url, options):
            return ()
        place = await (await self._client_for(url)).check(url, options, call.scope)
        return [await self._permits.need(method, url, options, place, call.scope)]

    async def send(self, method: str, url: Url, options: Options, call: Call) -> Object:
        scope, client = call.scope, await self._client_for(url)
        judge = partial(self._permits.may_follow, method, url, options, scope)
        return await client.send(method, url, options, scope, judge if scope.confined else None)

    async def _client_for(self, url: Url) -> "WebClient":
        if self._store_url and url.origin == self._store_url.origin:
            raise EffectError("not_configured", "this run has no store; run it with --from-space")
        if self._client is None:
            # On first use and in a thread: the imports and the trust store take a while to load.
            async with self._opening:
                self._client = self._client or await asyncio.to_thread(self._open)
        return self._client

    def _open(self) -> "WebClient":
        from anyrt.effects.http.client import WebClient
        from anyrt.effects.http.connections import Connector
        from anyrt.effects.http.credentials import Credentials

        connector = Connector(self._reach, self._store_url, self._proxy)
        credentials = Credentials(self._secrets, self._agent, self._config, self._oauth)
        return WebClient(connector, credentials)
