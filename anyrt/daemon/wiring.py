"""Put a runner together: the same effects with a daemon or without."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.secrets import Secrets, read_secrets_file
from anyrt.agent_space.space import AgentSpace
from anyrt.deploy.resolve import Resolver
from anyrt.effects import blobs
from anyrt.effects.base import READ, Effect, Perform
from anyrt.effects.basic import StatusLine
from anyrt.effects.checks import check_effects
from anyrt.effects.http import open_http
from anyrt.effects.table import basic_effects
from anyrt.protocol.values import Object
from anyrt.runs import Runner
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings
from anyrt.triggers.effects import EFFECTS as TRIGGER_EFFECTS


def file_secrets(settings: Settings, extra: Path | None) -> dict[str, str]:
    """`.connectors.env` beside the config file, if it is there; `extra` wins per ref."""
    beside = settings.file.with_name(".connectors.env")
    values = read_secrets_file(beside) if beside.exists() else {}
    return values | (read_secrets_file(extra) if extra else {})


@asynccontextmanager
async def open_runner(
    settings: Settings,
    sandbox: Sandbox,
    *,
    agent: AgentSpace | None,
    config: AgentConfig,
    secrets: Secrets,
    resolver: Resolver,
    device: str = "",
    runtime: Object | None = None,
    status_line: StatusLine | None = None,
    stand_ins: Mapping[str, Perform] | None = None,
) -> AsyncIterator[Runner]:
    """Leaving stops the runs that are left. Only a `device` writes `agent_runs`.

    `runtime` overrides what `runtime.get` answers, and `stand_ins` what effects do.
    """
    facts: Object = {"shell": None, "agent.name": settings.agent.name, "overlays.aliases": {}}
    facts["agent.timezone"] = settings.agent.timezone
    if agent:
        facts["any.base_url"] = settings.addr or f"http://127.0.0.1:{settings.store.port or 7001}"
        facts |= {"bao.space": agent.space, "overlays.aliases": agent.overlays}
    facts |= runtime or {}
    traces, runs = settings.paths.traces, agent.runs if agent else None
    effects = basic_effects(config=config, runtime=facts, status_line=status_line, traces=traces)
    async with open_http(
        settings=settings,
        agent=agent,
        base_url=facts.get("any.base_url"),
        secrets=secrets,
        config=config,
    ) as http:
        effects |= http | blobs.EFFECTS | check_effects(sandbox) | TRIGGER_EFFECTS
        for name, perform in (stand_ins or {}).items():
            effects[name] = Effect(perform, effects[name].nature if name in effects else READ)
        runner = Runner(
            sandbox=sandbox,
            effects=effects,
            resolver=resolver,
            traces=traces,
            limits=settings.limits,
            device=device,
            timezone=facts["agent.timezone"],
            summaries=runs if device else None,
        )
        try:
            yield runner
        finally:
            await runner.drain(0)
