"""Sends each request its way: to the store as a guest's, or out to the network."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import READ, WRITE, Call, Effect, EffectError, Nature
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.models import MODEL_PATHS, is_configured_model
from anyrt.effects.http.proxy import parse_proxy
from anyrt.effects.http.request import parse_options
from anyrt.effects.http.store_route import StoreRoute, fence_of
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.protocol.wire import WireError
from anyrt.settings import Settings

if TYPE_CHECKING:
    from anyrt.effects.http.web_route import WebRoute

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")


@asynccontextmanager
async def open_http(
    *,
    settings: Settings,
    agent: AgentSpace | None,
    base_url: str | None,
    secrets: Secrets,
    config: AgentConfig,
) -> AsyncIterator[dict[str, Effect]]:
    """The `http.*` effects. Raises `AnyrtError` for a bad `[http]` or `base_url`."""
    try:
        base = None if base_url is None else parse_url(str(base_url))
    except EffectError as error:
        raise AnyrtError(f"any.base_url: {error.message}") from None
    store = StoreRoute(agent, await fence_of(agent), base) if agent and base else None
    reach, proxy = Reach.parse(settings.http.allow), parse_proxy(settings.http.proxy)

    def open_web() -> "WebRoute":
        from anyrt.effects.http.credentials import Credentials
        from anyrt.effects.http.network import Network
        from anyrt.effects.http.web_route import WebRoute

        return WebRoute(Network(reach, base, proxy), Credentials(secrets, agent, config))

    http = _Http(base, store, open_web, config)
    try:
        yield {
            f"http.{method.lower()}": Effect(
                partial(http.perform, method), partial(http.nature, method)
            )
            for method in METHODS
        }
    finally:
        await http.aclose()


class _Http:
    def __init__(
        self,
        base: Url | None,
        store: StoreRoute | None,
        open_web: Callable[[], "WebRoute"],
        config: AgentConfig,
    ) -> None:
        self._base = base
        self._store = store
        self._open_web = open_web
        self._config = config
        self._web: WebRoute | None = None
        self._opening = asyncio.Lock()

    async def aclose(self) -> None:
        if self._web:
            await self._web.aclose()

    async def nature(self, method: str, payload: Object) -> Nature:
        if method in ("GET", "HEAD"):
            return READ
        try:
            url = parse_options(payload).full_url()
            if self._store and self._store.serves(url):
                return self._store.nature(method, url)
        except EffectError:
            return READ  # `perform` will refuse it too, having done nothing
        if method != "POST" or not url.path.endswith(MODEL_PATHS):
            return WRITE
        try:
            return READ if is_configured_model(url, await self._config.all()) else WRITE
        except WireError:
            return WRITE

    async def perform(self, method: str, call: Call) -> Object:
        options = parse_options(call.payload)
        url = options.full_url()
        if self._store and self._store.serves(url):
            return await self._store.send(method, url, options, call)
        if self._base and url.origin == self._base.origin:
            raise EffectError("not_configured", "this run has no store; run it with --from-space")
        if self._web is None:
            # On first use and in a thread: the imports and the trust store take a while to load.
            async with self._opening:
                self._web = self._web or await asyncio.to_thread(self._open_web)
        return await self._web.send(method, url, options, call.scope)
