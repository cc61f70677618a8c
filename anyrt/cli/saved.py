"""The store's config and secrets, for a run that does not otherwise use the store.

They are read once, and only if the program asks. Nothing is written back.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import click

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secret, Secrets
from anyrt.agent_space.space import AgentSpace
from anyrt.cli.common import has_store, is_served, open_agent_space
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings


@dataclass(frozen=True)
class Saved:
    config: Object
    secrets: dict[str, Secret] = field(default_factory=dict)


Reader = Callable[[], Awaitable[Saved]]


def reader(settings: Settings, agent: AgentSpace | None = None) -> Reader:
    @cache
    def reading() -> asyncio.Task[Saved]:
        return asyncio.create_task(_read(settings, agent) if agent else _open_and_read(settings))

    return lambda: asyncio.shield(reading())


async def _open_and_read(settings: Settings) -> Saved:
    try:
        if has_store(settings):
            async with open_agent_space(settings, existing=True) as agent:
                return await _read(settings, agent)
    except AnyrtError as error:
        # The program may need neither: every request asks whether it goes to a model.
        click.echo(f"note: running without the store's config and keys: {error}", err=True)
    return Saved(settings.config)


async def _read(settings: Settings, agent: AgentSpace) -> Saved:
    config, served = dict(settings.config), is_served(settings)
    for row in await agent.config.query():
        key, value = row["id"], row.get("value")
        # A daemon has stored `[config]`, so its rows are newer. With none, a row is newer only
        # if `anyrt config set` replaced the very value that the file still has.
        if served or key not in config or row.get("overrides") == [config[key], value]:
            config[key] = value
    secrets = await Secrets(agent.secrets, settings.secret_hosts).all()
    return Saved(config, {secret.ref: secret for secret in secrets})


class SavedConfig(AgentConfig):
    """`given` wins over what is saved, that over `defaults`, and those over the shipped ones."""

    def __init__(
        self, read: Reader, defaults: Object, given: Object, secret_refs: Collection[str]
    ) -> None:
        super().__init__(None, shadows=given, secret_refs=secret_refs)
        self._read, self._defaults = read, defaults

    async def all(self) -> Object:
        return await super().all() | self._defaults | (await self._read()).config | self._shadows


class SavedSecrets(Secrets):
    """A value that is `given` replaces the saved one, and goes to the same hosts."""

    def __init__(self, read: Reader, given: Mapping[str, str], settings: Settings) -> None:
        super().__init__(None, settings.secret_hosts)
        self._read, self._given = read, given

    async def get(self, ref: str) -> Secret:
        secret = (await self._read()).secrets.get(ref) or await super().get(ref)
        if ref not in self._given:
            return secret
        hosts = () if secret.unconfirmed else secret.hosts
        return replace(secret, value=self._given[ref], status="set", hosts=hosts, declared=True)

    async def all(self) -> list[Secret]:
        refs = {*(await self._read()).secrets, *self._given}
        return [await self.get(ref) for ref in sorted(refs)]
