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
from anyrt.agent_space.space import AgentSpace, find_space, set_up_agent_space
from anyrt.cli.common import has_store, is_served, open_store
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object
from anyrt.settings import Settings


@dataclass(frozen=True)
class Saved:
    config: Object
    secrets: dict[str, Secret] = field(default_factory=dict)


Reader = Callable[[], Awaitable[Saved]]


def reader(settings: Settings, agent: AgentSpace | None) -> Reader:
    @cache
    def reading() -> asyncio.Task[Saved]:
        return asyncio.create_task(_read(settings, agent) if agent else _open_and_read(settings))

    return lambda: asyncio.shield(reading())


async def _open_and_read(settings: Settings) -> Saved:
    try:
        if has_store(settings):
            async with open_store(settings) as client:
                if await find_space(client, settings.agent.space):
                    return await _read(settings, await set_up_agent_space(client, settings))
                raise AnyrtError(f"there is no space {settings.agent.space}")
    except AnyrtError as error:
        # The program may need neither: every request asks whether it goes to a model.
        click.echo(f"note: running without the store's config and keys: {error}", err=True)
    return Saved(settings.config)


async def _read(settings: Settings, agent: AgentSpace) -> Saved:
    config = AgentConfig(agent.config)
    if is_served(settings):  # the daemon has stored [config], and what was set since is newer
        values = settings.config | await config.all()
    else:
        values = await config.merged_with(settings.config)
    secrets = await Secrets(agent.secrets, settings.secret_hosts).all()
    return Saved(values, {secret.ref: secret for secret in secrets})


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
