"""Sends each request its way: to the store as a guest's, or out to the network."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from anyrt.effects.base import READ, WRITE, Call, Effect, EffectError, Nature
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.credentials import Credentials
from anyrt.effects.http.request import Options, build_request, parse_options
from anyrt.effects.http.response import to_output
from anyrt.effects.http.store_route import StoreRoute, fence_of
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.protocol.wire import WireError
from anyrt.settings import Settings
from anyrt.spaces.config import AgentConfig
from anyrt.spaces.home import Home
from anyrt.spaces.secrets import Secrets

if TYPE_CHECKING:
    from anyrt.effects.http.network import Network

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
MODEL_KEYS = ("llm.tier.", "search.provider.")
MODEL_PATHS = (
    "/v1/messages",
    "/chat/completions",
    "/v1/complete",
    "/v1/systemone",
    ":generateContent",
)
INLINE_BYTES = 2**17  # a larger reply is masked and decoded off the event loop


@asynccontextmanager
async def open_http(
    *,
    settings: Settings,
    home: Home | None,
    base_url: str | None,
    secrets: Secrets,
    config: AgentConfig,
) -> AsyncIterator[dict[str, Effect]]:
    """The `http.*` effects. Raises `AnyrtError` for a bad `http.allow` or `base_url`."""
    try:
        base = None if base_url is None else parse_url(str(base_url))
    except EffectError as error:
        raise AnyrtError(f"any.base_url: {error.message}") from None
    store = StoreRoute(home, await fence_of(home), base) if home and base else None
    http = _Http(Reach.parse(settings.http.allow), base, store, Credentials(secrets, home), config)
    try:
        yield {
            f"http.{method.lower()}": Effect(
                partial(http.perform, method), partial(http.nature, method)
            )
            for method in METHODS
        }
    finally:
        await http.aclose()


def is_configured_model(url: Url, config: Mapping[str, Json]) -> bool:
    """Whether `url` is under the `base_url` of a model tier or a search provider."""
    for key, entry in config.items():
        if key.startswith(MODEL_KEYS) and isinstance(entry, dict):
            try:
                base = parse_url(str(entry.get("base_url")))
            except EffectError:
                continue
            if base.origin == url.origin and url.path.startswith(base.path.rstrip("/") + "/"):
                return True
    return False


class _Http:
    def __init__(
        self,
        reach: Reach,
        base: Url | None,
        store: StoreRoute | None,
        credentials: Credentials,
        config: AgentConfig,
    ) -> None:
        self._reach = reach
        self._base = base
        self._store = store
        self._credentials = credentials
        self._config = config
        self._network: Network | None = None
        self._opening = asyncio.Lock()

    async def aclose(self) -> None:
        if self._network:
            await self._network.aclose()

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
        return await self._send(method, url, options, call)

    async def _send(self, method: str, url: Url, options: Options, call: Call) -> Object:
        scope, secret = call.scope, None
        request = await build_request(method, url, options, scope.blobs)
        if options.credential:
            request, secret = await self._credentials.attach(request, options.credential, scope)
        mask = await self._credentials.mask()
        network = self._network or await self._open_network()
        response = await network.fetch(request, mask, has_credential=secret is not None)
        if secret:
            await self._credentials.observe(secret, response, scope)
        force_text = bool(options.response or options.stream)
        output = partial(to_output, response, mask, scope.blobs, force_text=force_text)
        return output() if len(response.body) < INLINE_BYTES else await asyncio.to_thread(output)

    async def _open_network(self) -> "Network":
        """On first use and in a thread: the imports and the trust store take a while to load."""

        def load() -> "Network":
            from anyrt.effects.http.network import Network

            return Network(self._reach, self._base)

        async with self._opening:
            self._network = self._network or await asyncio.to_thread(load)
        return self._network
