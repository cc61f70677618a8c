"""The handlers with which a person chooses a model in the console, as `anyrt init` does."""

import asyncio
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from anyrt.agent_space.hosts import is_loopback
from anyrt.agent_space.keys import check_pasted, looks_like_key
from anyrt.agent_space.secrets import Secrets
from anyrt.api.handlers import Handlers
from anyrt.client import replies, routes
from anyrt.client.requests import ServerBody, TierBody
from anyrt.durable import Device
from anyrt.effects.http.addresses import Reach
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings
from anyrt.settings.load import load_settings

if TYPE_CHECKING:
    from anyrt.daemon.model_check import Prober
    from anyrt.daemon.model_choice import Choice


class ModelSetup:
    """Its imports wait for a request, since most daemons never get one."""

    def __init__(self, settings: Settings, device: Device, sandbox: Sandbox, reach: Reach) -> None:
        self._settings, self._device, self._sandbox, self._reach = settings, device, sandbox, reach
        self._backends: dict[str, Object] = {}

    def bind(self, handle: Handlers) -> None:
        handle(routes.list_providers)(self.providers)
        handle(routes.list_models)(self.models)
        handle(routes.set_tier)(self.set_tier)

    async def providers(self) -> list[replies.Provider]:
        fields = ("label", "base_url", "model", "local")
        return [
            replies.Provider(name=name, **{key: entry[key] for key in fields})
            for name, entry in (await self._known()).items()
        ]

    async def models(self, body: ServerBody) -> replies.Models:
        async with self._trying(body) as (choice, prober):
            names = await prober.models(choice.row)
        return replies.Models(base_url=choice.row["base_url"], models=names)

    async def set_tier(self, tier: str, body: TierBody) -> replies.Tested:
        from anyrt.daemon import model_choice
        from anyrt.daemon.model_check import TIER, TIERS

        device, key, model = self._device, TIERS + tier, body.model.strip()
        if not re.fullmatch(r"[\w-]{1,64}", tier):
            raise AnyrtError("a tier's name has up to 64 letters, digits, _ and -")
        if looks_like_key(model) and not {*"/:."} & {*model}:
            raise AnyrtError("the model's name looks like a key, which has a field of its own")
        async with self._trying(body) as (choice, prober):
            choice = replace(choice, model=model).keeping((await device.config.all()).get(key))
            found = await replace(prober, tier=key).examine(choice.row)
        choice = replace(choice, fields=found.row)
        if body.key.strip():  # first, since it may be refused
            await model_choice.store_key(device.secrets, choice, body.key.strip())
        file = self._settings.file
        settings = load_settings(file) if file.exists() else self._settings
        allow = await asyncio.to_thread(model_choice.needed_entry, choice.url, self._reach)
        if allow or key in settings.config:
            row = choice.row if key in settings.config else None
            model_choice.write_tier(file, allow, key, row)
            self._reach.allowed.update(Reach.parse([allow] if allow else []).allowed)
        await model_choice.store_tier(device.agent, device.config, choice, settings, tier=key)
        return replies.Tested(summary=found.summary, notes=found.notes if key == TIER else [])

    async def _known(self) -> dict[str, Object]:
        from anyrt.daemon.model_choice import with_others

        if not self._backends:
            async with self._prober(self._settings, {}) as prober:
                self._backends = with_others(await prober.backends())
        return self._backends

    @asynccontextmanager
    async def _trying(self, body: ServerBody) -> AsyncIterator[tuple["Choice", "Prober"]]:
        """A stored key is tried only at the server that it is for."""
        from anyrt.daemon import model_choice

        known, base_url = await self._known(), body.base_url.strip()
        if not (entry := known.get(body.provider)):
            raise AnyrtError(f"provider is one of {', '.join(known)}")
        is_unusual = base_url.rstrip("/") != entry["base_url"] or entry["local"]
        if not (base_url or entry["base_url"]):
            raise AnyrtError(f"{body.provider} needs the address of its server")
        choice = model_choice.server_choice(body.provider, entry, base_url if is_unusual else None)
        if key := check_pasted(body.key.strip()) if body.key.strip() else "":
            if not choice.ref:
                choice = replace(choice, provider=entry["provider"])
            choice = await self._with_own_name(choice)
        else:
            choice, key = await self._with_stored_key(choice, body.provider)
        allow = await asyncio.to_thread(model_choice.needed_entry, choice.url, Reach(set()))
        keys = {choice.ref: key} if choice.ref else {}
        async with self._prober(
            model_choice.reaching(self._settings, choice, allow), keys
        ) as prober:
            yield await model_choice.with_api_path(choice, prober), prober

    async def _with_own_name(self, choice: "Choice") -> "Choice":
        """A new key must not replace that of another server on the same host."""
        url, hosts = choice.url, (await self._device.secrets.get(choice.ref or "")).hosts
        if not hosts or list(map(str, hosts)) == (choice.binding or [url.host]):
            return choice
        ref = f"llm.key.{url.host[:110]}.{url.port}"
        return replace(choice, fields=choice.fields | {"api_key_ref": ref})

    async def _with_stored_key(self, choice: "Choice", provider: str) -> tuple["Choice", str]:
        """That of a tier at the same address, or the host's. One's own server needs none."""
        from anyrt.daemon.model_choice import OTHERS

        here = choice.row["base_url"]
        rows = [row for row in (await self._device.config.all()).values() if isinstance(row, dict)]
        used = [row.get("api_key_ref") for row in rows if row.get("base_url") == here]
        for ref in filter(None, [*used, choice.ref]):
            secret = await self._device.secrets.get(str(ref))
            url, is_private = (
                choice.url,
                choice.url.scheme == "https" or is_loopback(choice.url.host),
            )
            hosts = (host for host in secret.hosts if is_private or host.clear)
            if secret.value and any(host.matches(url.host, url.port) for host in hosts):
                provider = "openai-compat" if choice.provider == "local" else choice.provider
                fields = choice.fields | {"api_key_ref": ref}
                return replace(choice, provider=provider, fields=fields), secret.value
        if choice.ref and provider not in OTHERS and not any(ref is None for ref in used):
            raise AnyrtError(f"{choice.url.host} needs a key")
        keyless = {"provider": choice.row["provider"]} | choice.fields
        return replace(choice, provider="local", fields=keyless), ""

    @asynccontextmanager
    async def _prober(self, settings: Settings, keys: dict[str, str]) -> AsyncIterator["Prober"]:
        from anyrt.daemon.model_check import Prober

        secrets, change = Secrets(None, settings.secret_hosts), msgspec.structs.replace
        await secrets.seed(keys)
        with tempfile.TemporaryDirectory() as traces:
            paths = change(settings.paths, traces=Path(traces))
            yield Prober(change(settings, paths=paths), secrets, self._sandbox)
