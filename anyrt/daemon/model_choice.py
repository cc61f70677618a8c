"""The model that `anyrt init` or the console was given, and how that is stored."""

import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs

import msgspec
from tomlkit.items import Table

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.hosts import Host, authority, is_loopback
from anyrt.agent_space.keys import looks_like_key
from anyrt.agent_space.manifest import shipped_manifest
from anyrt.agent_space.secrets import WELL_KNOWN, Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.daemon.model_check import TIER, TIERS, Prober
from anyrt.effects.base import EffectError
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.url import Url, parse_url
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.settings import Settings
from anyrt.settings.editing import editing, inline, parsed

# While one of these holds its default or None, llm@v1 has it follow the main tier.
DEFAULT_TIERS = {
    key: row
    for key, row in shipped_manifest().config.items()
    if key.startswith(TIERS) and key != TIER
}
# For a server that llm@v1's table lacks: the entry whose address is offered, and a label.
OTHERS = {
    "openai-compat": ("openai", "another server with OpenAI's API and a key"),
    "local": ("ollama", "another server with OpenAI's API"),
}
_ENDPOINTS = ("/chat/completions", "/responses", "/v1/messages")
_OF_THE_SERVER = ("backend", "headers", "fallback", "timeout", "backoff")  # fields of a tier


@dataclass(frozen=True)
class Choice:
    provider: str  # a tier's, or "local" for one with no key
    url: Url
    model: str
    fields: Object = field(default_factory=dict)  # further ones of the tier

    @property
    def ref(self) -> str | None:
        """Each host has a key of its own, so that a change of provider re-aims none."""
        if self.provider == "local":
            return None
        if own := self.fields.get("api_key_ref"):
            return str(own)
        known = (ref for ref, (_, host) in WELL_KNOWN.items() if host == self.url.host)
        return next(known, f"llm.key.{self.url.host[:120]}")

    @property
    def binding(self) -> list[str]:
        """Empty where the built-in one does."""
        clear = self.url.scheme == "http" and not is_loopback(self.url.host)
        if self.ref is None or (self.ref in WELL_KNOWN and not clear):
            return []
        return [str(Host(self.url.host, self.url.port, clear))]

    @property
    def row(self) -> Object:
        return {
            "provider": "openai-compat" if self.provider == "local" else self.provider,
            "model": self.model,
            "base_url": str(self.url).rstrip("/"),
            **({"api_key_ref": self.ref} if self.ref else {}),
            **self.fields,
        }

    def follower(self, tier: str) -> Object | None:
        """What a following tier is to hold: its default, if that is at the chosen server."""
        default: Object = DEFAULT_TIERS[tier]
        return default if default["base_url"] == self.row["base_url"] else None

    def keeping(self, old: Json) -> Self:
        """With what the user added to the tier before, as far as the choice is the same."""
        if not isinstance(old, dict) or old.get("base_url") != self.row["base_url"]:
            return self
        kept = {key: value for key, value in old.items() if key in _OF_THE_SERVER}
        if old.get("model") == self.model:
            kept = {key: value for key, value in old.items() if key not in self.row}
            kept.pop("api_key_ref", None)
        if (old.get("provider"), self.row["provider"]) == ("openai-responses", "openai-compat"):
            kept["provider"] = old["provider"]  # no option of init chooses it
        return replace(self, fields=kept | self.fields)


def with_others(backends: Mapping[str, Object]) -> dict[str, Object]:
    return dict(backends) | {
        other: {**backends[like], "label": label, "model": None}
        for other, (like, label) in OTHERS.items()
    }


def server_choice(name: str, entry: Object, base_url: str | None) -> Choice:
    """It has no model yet. `entry` is that of `name` among the backends."""
    kind = "local" if entry["local"] else str(entry["provider"])
    # At its usual address a hosted provider is known by that.
    named = {"backend": name} if base_url and name not in (*OTHERS, kind) else {}
    return Choice(kind, _parsed(str(base_url or entry["base_url"])), "", named)


def _parsed(base_url: str) -> Url:
    text, mark, query = base_url.strip().partition("?")
    text = text.rstrip("/")
    if "://" not in text and looks_like_key(text):
        raise AnyrtError("the base URL looks like a key, which has a question of its own")
    for endpoint in _ENDPOINTS:
        text = text.removesuffix(endpoint)
    if parse_qs(query, keep_blank_values=True).keys() - {"api-version"}:  # another may be a key
        raise AnyrtError("the base URL cannot have a query, except for Azure's api-version")
    try:
        return parse_url(text + mark + query)
    except EffectError as error:
        raise AnyrtError(error.message) from None


async def with_api_path(choice: Choice, prober: Prober) -> Choice:
    """Most servers have their API under /v1, which is easy to leave out of an address."""
    if choice.url.path != "/" or choice.provider == "anthropic" or await prober.models(choice.row):
        return choice
    longer = replace(choice, url=replace(choice.url, path="/v1"))
    return longer if await prober.models(longer.row) else choice


def needed_entry(url: Url, reach: Reach) -> str | None:
    """What `http.allow` lacks for programs to get there."""
    try:
        found = socket.getaddrinfo(url.host, url.port, type=socket.SOCK_STREAM)
    except OSError:
        return None  # the test will say that the name is unknown
    is_open = any(reach.permits(url.host, url.port, ip_address(info[4][0])) for info in found)
    return None if is_open else authority(url.host, url.port)


def reaching(settings: Settings, choice: Choice, allow: str | None) -> Settings:
    """The settings with the entries that will be written for the chosen server."""
    change = msgspec.structs.replace
    http = change(settings.http, allow=(*settings.http.allow, allow)) if allow else settings.http
    bound = {choice.ref: tuple(choice.binding)} if choice.ref and choice.binding else {}
    return change(settings, http=http, secret_hosts=settings.secret_hosts | bound)


async def store_key(secrets: Secrets, choice: Choice, key: str) -> None:
    """With no `key`, the one that is stored is bound to the chosen server."""
    if choice.ref and key:
        await secrets.set(choice.ref, key, choice.binding)
    elif choice.ref and choice.binding:
        await secrets.bind(choice.ref, choice.binding)


async def store_tier(
    agent: AgentSpace,
    config: AgentConfig,
    choice: Choice,
    settings: Settings,
    dropped: Collection[str] = (),
    tier: str = TIER,
) -> None:
    """A running daemon reads these rows on every call. `dropped` have left `[config]`."""
    following = {*dropped, *following_tiers(await config.all())} - settings.config.keys()
    followers = {each: choice.follower(each) for each in following if tier == TIER}
    await config.update(followers | {tier: choice.row})
    await agent.manifests.load()
    await config.apply_defaults(agent.manifests, keep=settings.config)


def following_tiers(config: Mapping[str, Json]) -> list[str]:
    """The tiers that hold no choice of the user's, and so change along with the main one."""
    return [
        tier
        for tier, default in DEFAULT_TIERS.items()
        if tier in config and config[tier] in (config.get(TIER), default, None)
    ]


def write_choice(path: Path, choice: Choice, allow: str | None) -> None:
    with editing(path, "add the model to") as document:
        dropped = following_tiers(parsed(document, path).config)
        if allow:
            document.setdefault("http", {}).setdefault("allow", []).append(allow)
        if choice.binding:
            _put(document.setdefault("secret_hosts", {}), choice.ref or "", choice.binding)
        config = document.setdefault("config", {})
        for tier in dropped:
            holder, name = _place(config, tier)
            del holder[name]
        _put(config, TIER, inline(choice.row))
        written = parsed(document, path).config
        if written.get(TIER) != choice.row or written.keys() & dropped:
            raise ValueError("remove its llm.tier entries and try again")


def write_tier(path: Path, allow: str | None, tier: str, row: Object | None) -> None:
    """`row` is for a tier that the file names, which would else be set back at the next start."""
    with editing(path, "add the model to") as document:
        if allow:
            document.setdefault("http", {}).setdefault("allow", []).append(allow)
        if row:
            _put(document["config"], tier, inline(row))


def _place(table: Any, key: str) -> tuple[Any, str]:
    """The table and name of a dotted key, which the file may hold without quotes."""
    *parents, name = key.split(".")
    holder = table
    for parent in parents:
        holder = holder.get(parent) if isinstance(holder, dict) else None
    return (holder, name) if isinstance(holder, dict) and name in holder else (table, key)


def _put(table: Any, key: str, value: object) -> None:
    holder, name = _place(table, key)
    if holder is not table and isinstance(holder[name], Table) and isinstance(value, dict):
        holder[name].clear()  # its header stays
        holder[name].update(dict(value))
    else:
        holder[name] = value
