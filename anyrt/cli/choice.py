"""The model that `anyrt init` was given, and how it is written into anybao.toml."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from tomlkit.items import Table

from anyrt.agent_space.hosts import Host, is_loopback
from anyrt.agent_space.manifest import shipped_manifest
from anyrt.agent_space.secrets import WELL_KNOWN
from anyrt.cli.model_check import TIER, TIERS
from anyrt.cli.settings_file import editing, inline, parsed
from anyrt.effects.http.url import Url
from anyrt.protocol.values import Json, Object

# While one of these holds its default or None, llm@v1 has it follow the main tier.
DEFAULT_TIERS = {
    key: row
    for key, row in shipped_manifest().config.items()
    if key.startswith(TIERS) and key != TIER
}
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

    def tiers(self) -> dict[str, Object]:
        return {TIER: self.row}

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
