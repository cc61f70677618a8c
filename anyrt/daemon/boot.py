"""Bring the agent space to the state that the settings describe."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import structlog

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import AGENT, FILE_NAME
from anyrt.agent_space.secrets import Secrets
from anyrt.agent_space.space import AgentSpace, join_overlays, set_up_agent_space
from anyrt.daemon.systemd import notify
from anyrt.deploy.deployer import Deployer, Origin
from anyrt.deploy.history import History
from anyrt.deploy.repo import read_shipped
from anyrt.deploy.resolve import SpaceResolver, UnknownProgram
from anyrt.election import read_device_id
from anyrt.protocol.retry import retry
from anyrt.protocol.values import Json
from anyrt.protocol.wire import WireError
from anyrt.run_queue.entries import any_unended
from anyrt.settings import Settings
from anyrt.settings.data_folder import DataFolder
from anyrt.traces.index import Index
from anyrt.wire.client import Client, is_outage

log = structlog.get_logger()

_REMINDER_S = 30


@dataclass(frozen=True, kw_only=True)
class Booted:
    agent: AgentSpace
    device_id: str
    config: AgentConfig
    secrets: Secrets
    resolver: SpaceResolver
    follow_manifests: Callable[[], Awaitable[None]]  # a service: it never returns


class _NotYet(Exception):
    pass


async def boot(
    client: Client,
    settings: Settings,
    *,
    config: Mapping[str, Json],
    secrets: Mapping[str, str],
    waiting: Callable[[str], None],
) -> Booted:
    """Waits, and tells `waiting` why, while an `any` server is down or an overlay is joining."""
    asked: set[str] = set()
    remind_at = 0.0

    async def attempt() -> Booted:
        try:
            return await _boot(client, settings, config, secrets, asked)
        except WireError as error:
            if settings.addr is None or not is_outage(error):
                raise
            raise _NotYet(f"waiting for the `any` server: {error.message}") from None

    def report(reason: _NotYet) -> None:
        nonlocal remind_at
        waiting(str(reason))
        notify(f"STATUS={reason}", "EXTEND_TIMEOUT_USEC=120000000")
        if time.monotonic() >= remind_at:
            log.warning("boot.waiting", reason=str(reason))
            remind_at = time.monotonic() + _REMINDER_S

    return await retry(attempt, _NotYet, on_error=report)


async def _has_unended_runs(client: Client, settings: Settings) -> bool:
    db = client.database()
    return bool(Index(settings.paths.traces).unfinished() or (db and await db.read(any_unended)))


async def _boot(
    client: Client,
    settings: Settings,
    values: Mapping[str, Json],
    keys: Mapping[str, str],
    asked: set[str],
) -> Booted:
    agent = await set_up_agent_space(client, settings)
    secrets = Secrets(agent.secrets, settings.secret_hosts)
    await secrets.seed(keys)
    config = AgentConfig(agent.config, secret_refs={*keys, *settings.secret_hosts})
    await config.update(given := {**settings.config, **values})
    if joining := await join_overlays(client, settings.overlays, asked):
        names = ", ".join(f"{alias} ({status})" for alias, status in joining.items())
        raise _NotYet(f"waiting to be let into the space of overlay {names}")

    if agent.deploys_shipped:
        deployer = Deployer(
            client, agent.overlays["agent"], Origin.BOOT, history=History(agent.versions)
        )
        report = await deployer.deploy(shipped := read_shipped())
        # A run that is parked or about to resume may still load what the last release shipped.
        if not await _has_unended_runs(client, settings) and (
            old := await deployer.withdraw(shipped)
        ):
            log.info("boot.withdrawn", programs=old)
        outcomes = report.programs | report.skills | {FILE_NAME: report.manifests[AGENT]}
        if kept := [name for name, outcome in outcomes.items() if outcome == "kept"]:
            log.info("boot.kept_yours", names=kept, undo="anyrt deploy --reset <name>")
    await agent.manifests.load()
    apply_defaults = partial(config.apply_defaults, agent.manifests, keep=given)
    await apply_defaults()

    resolver = SpaceResolver(client, agent.space, agent.overlays)
    if not agent.deploys_shipped:
        try:
            await resolver.resolve(agent.manifests.agent.conversation, None)
        except UnknownProgram:
            log.warning("boot.no_agent_programs", mend="anyrt deploy --reset")
    return Booted(
        agent=agent,
        device_id=await read_device_id(client, DataFolder(settings.paths.data).device_id()),
        config=config,
        secrets=secrets,
        resolver=resolver,
        follow_manifests=partial(agent.manifests.serve, apply_defaults),
    )
