"""Agent config: the values that programs read with `config.get`."""

import re
from collections.abc import Collection, Mapping

import structlog

from anyrt.agent_space.keys import NAMESPACES, check_config_entry
from anyrt.agent_space.manifest import shipped_manifest
from anyrt.agent_space.manifests import Manifests
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.wire.dataset import Dataset

log = structlog.get_logger()

_MODEL_FIELDS = ("provider", "model", "base_url", "api_key_ref")
_KEY = re.compile(r"[A-Za-z0-9._:-]{1,128}")


def _misplaced(key: str, value: Json) -> str | None:
    """The shipped key that this entry holds, or is a field of."""
    tier, _, field = key.rpartition(".")
    if tier.startswith("llm.tier.") and field in _MODEL_FIELDS:
        return tier
    for known in shipped_manifest().config:
        if key.startswith(f"{known}.") or _holds(key, value, known):
            return known
    return None


def _holds(key: str, value: Json, known: str) -> bool:
    return (
        known.startswith(f"{key}.")
        and isinstance(value, dict)
        and any(f"{key}.{k}" == known or _holds(f"{key}.{k}", v, known) for k, v in value.items())
    )


class AgentConfig:
    """The `agent_config` rows, read on every call; with no dataset, the shipped defaults.

    On reads, `shadows` win over both. Store failures are raised as `WireError`.
    """

    def __init__(
        self,
        dataset: Dataset | None,
        *,
        shadows: Mapping[str, Json] | None = None,
        secret_refs: Collection[str] = (),
    ) -> None:
        self._dataset = dataset
        self._shadows = dict(shadows or {})
        self._secret_refs = secret_refs

    async def get(self, key: str) -> Json:
        self._check(key)
        if key in self._shadows:
            values = self._shadows
        elif self._dataset is None:
            values = await self.all()
        else:
            row = await self._dataset.get(key)
            values = {key: row.get("value")} if row else {}
        if key not in values:
            raise AnyrtError(f'no config value for "{key}"')
        check_config_entry(key, values[key])
        return values[key]

    async def all(self) -> Object:
        if self._dataset is None:
            return shipped_manifest().config | self._shadows
        rows = await self._dataset.query(sort=["id"])
        return {row["id"]: row.get("value") for row in rows} | self._shadows

    async def set(self, key: str, value: Json) -> None:
        await self.update({key: value})

    async def update(self, values: Mapping[str, Json], **more: Json) -> None:
        """`more` are further fields for each row."""
        self.check(values)
        if self._dataset is None:
            raise AnyrtError("config cannot be changed in a run that has no store")
        await self._dataset.upsert({k: {"key": k, "value": v, **more} for k, v in values.items()})

    async def apply_defaults(self, manifests: Manifests, *, keep: Collection[str]) -> None:
        """Store each default where its key is unset, or holds the default before it.

        The keys in `keep` are the operator's, whatever they hold.
        """
        defaults, held = manifests.config, await self.all()
        async with manifests.applying("config", defaults) as before:
            outdated = [key for key in before if held.get(key) == before[key] != defaults.get(key)]
            for key, value in defaults.items():
                if key in keep or (key in held and key not in outdated):
                    continue
                try:
                    self.check({key: value})
                except AnyrtError as error:
                    log.warning("manifest.default_skipped", error=str(error))
                else:
                    await self.set(key, value)

    def check(self, values: Mapping[str, Json]) -> None:
        """Refuse what cannot be stored, or would be stored where its reader never looks."""
        for key, value in values.items():
            self._check(key)
            check_config_entry(key, value)
            if meant := _misplaced(key, value):
                raise AnyrtError(
                    f'"{key}" would have no effect: set the key "{meant}", to one whole object'
                )

    def _check(self, key: str) -> None:
        check_config_entry(key, None)  # first, since the errors below quote it
        if key.startswith(NAMESPACES) or key in self._secret_refs:
            raise AnyrtError(f'"{key}" is a secret, not config; use `anyrt secret set {key}`')
        if not _KEY.fullmatch(key):
            raise AnyrtError(f"config key {key[:140]!r} must be 1-128 letters, digits or ._:-")
