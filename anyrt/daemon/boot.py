"""Bring the agent space to the state that the settings describe."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import structlog

from anyrt.daemon.folder import DataFolder
from anyrt.daemon.systemd import notify
from anyrt.election import device_id
from anyrt.protocol.values import Json
from anyrt.protocol.wire import WireError
from anyrt.settings import Settings
from anyrt.spaces.client import Client, backoff_s, is_outage
from anyrt.spaces.config import AgentConfig
from anyrt.spaces.deploy import Deployer, Origin
from anyrt.spaces.home import Home, join_overlays, set_up_home
from anyrt.spaces.repo import read_shipped
from anyrt.spaces.resolve import SpaceResolver, UnknownProgram
from anyrt.spaces.secrets import Secrets

log = structlog.get_logger()

T = TypeVar("T")

_REMINDER_S = 30


@dataclass(frozen=True, kw_only=True)
class Booted:
    home: Home
    peer_id: str
    config: AgentConfig
    secrets: Secrets
    resolver: SpaceResolver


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

    async def attempt() -> Booted:
        try:
            return await _boot(client, settings, config, secrets, asked)
        except WireError as error:
            if settings.addr is None or not is_outage(error):
                raise
            raise _NotYet(f"waiting for the `any` server: {error.message}") from None

    return await _patiently(attempt, waiting)


async def _patiently(attempt: Callable[[], Awaitable[T]], waiting: Callable[[str], None]) -> T:
    remind_at, delays = 0.0, backoff_s()
    while True:
        try:
            return await attempt()
        except _NotYet as reason:
            waiting(str(reason))
            notify(f"STATUS={reason}", "EXTEND_TIMEOUT_USEC=120000000")
            if time.monotonic() >= remind_at:
                log.warning("boot.waiting", reason=str(reason))
                remind_at = time.monotonic() + _REMINDER_S
        await asyncio.sleep(next(delays))


async def _boot(
    client: Client,
    settings: Settings,
    values: Mapping[str, Json],
    keys: Mapping[str, str],
    asked: set[str],
) -> Booted:
    home = await set_up_home(client, settings)
    secrets = Secrets(home.secrets, settings.secret_hosts)
    await secrets.seed(keys)
    config = AgentConfig(home.config, secret_refs={*keys, *settings.secret_hosts})
    await config.seed({**settings.config, **values})
    if joining := await join_overlays(client, settings.overlays, asked):
        names = ", ".join(f"{alias} ({status})" for alias, status in joining.items())
        raise _NotYet(f"waiting to be let into the space of overlay {names}")

    resolver = SpaceResolver(client, home.space, home.overlays)
    if settings.addr is None and "agent" not in settings.overlays:
        report = await Deployer(client, home.overlays["agent"], Origin.BOOT).deploy(read_shipped())
        if kept := [k for k, v in (report.programs | report.skills).items() if v == "kept"]:
            log.info("boot.kept_yours", names=kept, undo="anyrt deploy --reset <name>")
    else:
        try:
            await resolver.resolve("agent:toolcaller@v1", None)
        except UnknownProgram:
            log.warning("boot.no_agent_programs", mend="anyrt deploy --reset")
    peer_id = await device_id(client, DataFolder(settings.paths.data).peer_id())
    return Booted(home=home, peer_id=peer_id, config=config, secrets=secrets, resolver=resolver)
