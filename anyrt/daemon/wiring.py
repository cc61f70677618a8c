"""Put a runner together with all its effects, the same with a daemon or without."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from anyrt.agent_space.config import AgentConfig
from anyrt.agent_space.manifest import shipped_manifest
from anyrt.agent_space.secrets import Secrets, read_secrets_file
from anyrt.agent_space.space import AgentSpace
from anyrt.deploy.resolve import Resolver
from anyrt.effects import blobs
from anyrt.effects.base import EffectError
from anyrt.effects.basic import STANDALONE, StatusLine, config_effects, host_effects
from anyrt.effects.http.addresses import Reach
from anyrt.effects.http.effects import Web, http_effects
from anyrt.effects.http.url import Url, parse_url
from anyrt.effects.mcp.effects import Mcp
from anyrt.effects.mcp.servers import FileEntries
from anyrt.effects.mcp.sign_ins import mcp_connections
from anyrt.effects.modules import check_effect, module_effect
from anyrt.effects.notify import notify_effect
from anyrt.effects.oauth import oauth_effects
from anyrt.effects.runs import run_effects
from anyrt.effects.store.gateway import StoreGateway, protected_of
from anyrt.effects.store.hosts import DeclaredHosts
from anyrt.effects.store.needs import StoreNeeds
from anyrt.effects.trace import SearchLimits, trace_effects
from anyrt.oauth.service import OAuth
from anyrt.oauth.tokens import Storage
from anyrt.permissions.grants import Cursors, Grants
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Json, Object
from anyrt.run_queue import RunQueue
from anyrt.run_queue.blobs import download
from anyrt.run_queue.copies import fetch_trace
from anyrt.runs import Runner
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings
from anyrt.spend.budget import Budget, temporary_queue
from anyrt.spend.meter import Meter
from anyrt.traces.index import Index
from anyrt.triggers.effects import EFFECTS as TRIGGER_EFFECTS


def file_secrets(settings: Settings, extra: Path | None) -> dict[str, str]:
    """`.connectors.env` beside the config file, if it is there; `extra` wins per ref."""
    beside = settings.file.with_name(".connectors.env")
    values = read_secrets_file(beside) if beside.exists() else {}
    return values | (read_secrets_file(extra) if extra else {})


def make_oauth(settings: Settings, storage: Storage | Callable[[], Awaitable[Storage]]) -> OAuth:
    """With all that a person can sign in to."""

    async def opened() -> Storage:
        return storage if isinstance(storage, Storage) else await storage()

    return OAuth(settings, opened, partial(mcp_connections, FileEntries(settings), settings.http))


@asynccontextmanager
async def open_runner(
    settings: Settings,
    sandbox: Sandbox,
    *,
    config: AgentConfig,
    secrets: Secrets,
    resolver: Resolver,
    agent: AgentSpace | None = None,
    device: str = "",
    runtime: Object | None = None,
    status_line: StatusLine | None = None,
    queue: RunQueue | None = None,
    cursors: Cursors | None = None,
    budget: Budget | None = None,
    oauth: OAuth | None = None,
    reach: Reach | None = None,
) -> AsyncIterator[Runner]:
    """Leaving stops the runs that are left. Only a `device` writes `agent_runs`.

    With a `queue`, a `Scheduler` must serve it. `runtime` overrides what `runtime.get` answers.
    """
    facts: Object = {"shell": None, "agent.name": settings.agent.name, "overlays.aliases": {}}
    facts["agent.timezone"] = settings.agent.timezone
    defaults = shipped_manifest().config
    facts["config.defaults"] = {k: v for k, v in defaults.items() if k not in settings.config}
    if agent:
        facts["any.base_url"] = settings.addr or f"http://127.0.0.1:{settings.store.port or 7001}"
        facts |= {"bao.space": agent.space, "overlays.aliases": agent.overlays}
    facts |= runtime or {}
    grants = Grants(settings.permissions.allow, secrets, queue, cursors)
    url = _store_url(facts.get("any.base_url"))
    store = needs = None
    if agent:
        needs = StoreNeeds(agent, DeclaredHosts(sandbox, resolver, grants))
        store = StoreGateway(agent, await protected_of(agent), url, needs, grants) if url else None
    oauth = oauth or make_oauth(settings, Storage(secrets))
    reach = reach or Reach.parse(settings.http.allow)
    web = Web(settings.http, url, agent, secrets, config, grants, oauth, reach)
    mcp = Mcp(settings, url, agent, secrets, config, oauth)
    fetch = partial(fetch_trace, queue, settings.paths.traces) if queue else None
    # Every effect that a program can ask for. A new family is one more line.
    effects = {
        **STANDALONE,
        **host_effects(facts, status_line),
        **config_effects(config, needs.of_config if needs else None),
        **http_effects(web, store),
        **oauth_effects(oauth),
        **blobs.EFFECTS,
        **mcp.effects(),
        **trace_effects(Index(settings.paths.traces), SearchLimits(), fetch),
        **TRIGGER_EFFECTS,
        **(run_effects(queue, resolver) if queue else {}),
        "notify.send": notify_effect(secrets),
        "module.resolve": module_effect(resolver),
        "program.check": check_effect(sandbox),
    }
    per_day = settings.limits.max_cost_per_day
    budget = budget or Budget(queue or temporary_queue(), per_day, facts["agent.timezone"])
    runner = Runner(
        sandbox=sandbox,
        effects=effects,
        traces=settings.paths.traces,
        limits=settings.limits,
        grants=grants,
        device=device,
        timezone=facts["agent.timezone"],
        fetch_trace=fetch,
        download_blob=partial(download, queue) if queue else None,
        meter=Meter(settings, budget, config, agent, url, reach),
        summaries=agent.runs if agent and device else None,
    )
    async with aclosing(oauth), aclosing(web), aclosing(mcp), aclosing(budget):
        try:
            yield runner
        finally:
            await runner.drain(0)


def _store_url(given: Json) -> Url | None:
    try:
        return None if given is None else parse_url(str(given))
    except EffectError as error:
        raise AnyrtError(f"any.base_url: {error.message}") from None
