"""Tells calls to models from other requests, and prices them."""

import asyncio
import socket
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address
from typing import TYPE_CHECKING

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.hosts import literal
from anyrt.agent_space.space import AgentSpace
from anyrt.effects.base import EffectError
from anyrt.effects.blobs import read_blob
from anyrt.effects.http.addresses import Reach, is_public
from anyrt.effects.http.models import endpoint_at, model_entries, serves
from anyrt.effects.http.request import Options, parse_options
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Json, Object, decode, encode
from anyrt.protocol.wire import WireError
from anyrt.settings import Settings
from anyrt.spend import requests
from anyrt.spend.budget import Budget
from anyrt.spend.replies import read_reply
from anyrt.spend.requests import ModelRequest
from anyrt.traces.blobs import Blobs
from anyrt.traces.records import UNREADABLE, Charge

if TYPE_CHECKING:
    from anyrt.spend.prices import Prices, Quote

_MODEL_KEYS = ("llm.key.", "google.key.")
_MAX_BODY_BYTES = 8 * 2**20  # that are read of a request's blob


class Meter:
    def __init__(
        self,
        settings: Settings,
        budget: Budget,
        config: AgentConfig,
        agent: AgentSpace | None,
        store_url: Url | None,
        reach: Reach,
    ) -> None:
        self.budget = budget
        self._settings, self._config, self._agent = settings, config, agent
        self._reach = reach
        self._store = (f"{store_url.scheme}://{store_url.authority}/",) if store_url else ()

    def is_for_store(self, payload: Object) -> bool:
        """A quick test, which may miss an unusual spelling of the store's address."""
        return isinstance(url := payload.get("url"), str) and url.startswith(self._store)

    async def recognise(self, payload: Object, blobs: Blobs) -> ModelRequest | None:
        """A POST is a model call if it shows two of three signs.

        They are a model endpoint's path, a body that asks a model, and a model's key or server.
        One alone is common in other APIs: `/messages`, or a `model` that is a car's.
        """
        try:
            options = parse_options(payload)
            url = options.full_url()
        except EffectError:
            return None  # it will not be sent
        by_path = requests.is_endpoint(url) or endpoint_at(url, self._agent) is not None
        if not (by_path or options.credential) or requests.is_free_endpoint(url):
            return None
        body = options.json or await asyncio.to_thread(_body_of, options, blobs)
        body = body if isinstance(body, dict) else {}
        signs = by_path + bool(requests.model_of(url, body))
        if signs == 2 or (signs == 1 and await self._is_configured(url, options)):
            has_key, is_private = options.credential is not None, await self._is_private(url)
            return requests.describe(url, body, has_key=has_key, is_private=is_private)
        return None

    async def quote(self, request: ModelRequest) -> "Quote":
        # In a thread, since the first call loads the price table.
        return await asyncio.to_thread(lambda: self._prices.quote(request))

    async def charge(self, request: ModelRequest, output: Json, blobs: Blobs) -> Charge | None:
        """The cost of the call that `http.post` answered so; None if the provider refused it."""
        if not (isinstance(output, dict) and output.get("status") in range(200, 300)):
            return None

        def read() -> Charge | None:
            reply = read_reply(_bytes_of(output.get("body"), blobs))
            return None if reply.is_refusal else self._prices.charge(request, reply)

        return await asyncio.to_thread(read)

    @cached_property
    def _prices(self) -> "Prices":
        from anyrt.spend.prices import Prices

        return Prices(self._settings.prices)

    async def _is_configured(self, url: Url, options: Options) -> bool:
        """Whether it has the key or the server of a model or a search provider."""
        ref = options.credential and options.credential.ref
        if ref and ref.startswith(_MODEL_KEYS):
            return True
        try:
            entries = model_entries(await self._config.all())
        except WireError:
            return True
        return any(
            serves(each, url) or (ref and each.get("api_key_ref") == ref) for each in entries
        )

    async def _is_private(self, url: Url) -> bool:
        if address := literal(url.host):
            return not is_public(address)
        if self._reach.may_be_private(url.port):  # or only a public address would be connected to
            with suppress(OSError):
                lookup = asyncio.get_running_loop().getaddrinfo
                found = await lookup(url.host, None, type=socket.SOCK_STREAM)
                return not any(is_public(ip_address(info[4][0])) for info in found)
        return url.host.endswith(".test")  # reserved, and the scripted model's


def _body_of(options: Options, blobs: Blobs) -> Json:
    """One that cannot be read still has a size."""
    data = _bytes_of(options.body, blobs, _MAX_BODY_BYTES)
    try:
        return decode(data)
    except UNREADABLE:
        return {"text": data.decode(errors="replace")}


def _bytes_of(body: Json, blobs: Blobs, most: int | None = None) -> bytes:
    if isinstance(body, dict) and isinstance(body.get("__blob"), str):
        with suppress(EffectError):
            return read_blob(blobs, body["__blob"], 0, most)
    return body.encode(errors="replace") if isinstance(body, str) else encode(body)
