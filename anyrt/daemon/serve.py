"""The daemon: what starts in which order, who owns each task, and how it all stops."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import structlog

from anyrt.agent_space.space import AgentSpace, cursor_records
from anyrt.api import connections
from anyrt.api.app import control_app
from anyrt.api.daily import Daily
from anyrt.api.embedder import searching
from anyrt.api.hooks import HooksApp
from anyrt.api.mcp import McpEndpoint
from anyrt.api.wire import WireApp
from anyrt.channels.service import Channels
from anyrt.chat.publisher import Publisher
from anyrt.chat.questions import QuestionMessages
from anyrt.chat.service import Chats
from anyrt.daemon.boot import boot
from anyrt.daemon.model_setup import ModelSetup
from anyrt.daemon.ports import listening, listening_for_hooks
from anyrt.daemon.wiring import file_secrets, make_oauth, open_runner
from anyrt.deploy.by_hand import KeepingVersions
from anyrt.deploy.resolve import Resolver
from anyrt.durable import Coordinator, Device
from anyrt.durable.dispatcher import wait_until_idle
from anyrt.durable.record_cursors import RecordCursors
from anyrt.durable.scheduler import Scheduler
from anyrt.effects.http.addresses import Reach
from anyrt.election import Election
from anyrt.feeds.feeds import Feeds
from anyrt.hooks.history import History
from anyrt.hooks.receiver import Receiver
from anyrt.oauth.tokens import Storage
from anyrt.protocol.values import Json
from anyrt.retention import pruner
from anyrt.run_queue import host_questions, open_queue
from anyrt.runs import Runner, heap
from anyrt.sandbox import Sandbox
from anyrt.settings import Settings
from anyrt.settings.data_folder import Addresses, DataFolder
from anyrt.triggers.service import Triggers
from anyrt.wire.connect import open_client

log = structlog.get_logger()

_CHORES = ("activity", "daily", "heap", "retention")  # services that hold no state a run depends on


@dataclass(frozen=True, kw_only=True)
class Daemon:
    agent: AgentSpace
    runner: Runner
    scheduler: Scheduler
    control_url: str
    store_url: str
    hooks_url: str | None


@asynccontextmanager
async def open_daemon(
    settings: Settings,
    *,
    config: Mapping[str, Json] | None = None,
    secrets_file: Path | None = None,
    grace_s: float = 20,
    sandbox: Sandbox | None = None,
    wrap_resolver: Callable[[Resolver], Resolver] = lambda deployed: deployed,
) -> AsyncIterator[Daemon]:
    """Serve for as long as the block lasts. Signals and logging are left to the caller.

    Leaving gives runs `grace_s` to end, while they can still be watched and stopped; being
    cancelled meanwhile cuts that short. A service that crashes ends the block in the same way.
    It starts a `sandbox` of its own unless it is given an open one. `wrap_resolver` can offer
    runs other programs than the deployed ones.
    """
    heap.use_one_arena()
    keys = file_secrets(settings, secrets_file)
    ports = {"agent.control_port": settings.agent.control_port}
    if settings.addr is None:
        ports["store.port"] = settings.store.port

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        control, *store_ports = await enter(listening(settings, ports))
        hooks = await enter(listening_for_hooks(*at)) if (at := settings.hooks.address) else None
        store_url = settings.addr or store_ports[0].url
        sandbox = sandbox or await enter(Sandbox(packages=settings.programs.packages))
        client = await enter(open_client(settings, create=True))
        booted = await boot(
            client, settings, config=config or {}, secrets=keys, waiting=control.close
        )
        agent = booted.agent
        search = await enter(searching(settings, client, booted.secrets))
        queue = await enter(open_queue(client.database(), settings.paths.data, agent.space))
        leases = client.coordination(booted.device_id)
        coordinator = Coordinator(leases or RecordCursors(await cursor_records(agent)), agent.space)
        oauth = make_oauth(settings, Storage(booted.secrets, coordinator, agent))
        reach = Reach.parse(settings.http.allow)
        runner = await enter(
            open_runner(
                settings,
                sandbox,
                agent=agent,
                config=booted.config,
                secrets=booted.secrets,
                resolver=wrap_resolver(booted.resolver),
                device=booted.device_id,
                runtime={"any.base_url": store_url},
                status_line=lambda line: election.presence.set_line(line),
                queue=queue,
                cursors=coordinator,
                oauth=oauth,
                reach=reach,
            )
        )
        silence_s = settings.election.silence_s
        election: Election = Election(client, runner, booted.device_id, leases, silence_s)
        scheduler = Scheduler(
            queue, runner, settings.paths.traces, booted.device_id, election.alive
        )
        await scheduler.start()
        # The limit that they wait at may have been changed.
        await queue.persist(lambda: queue.write(host_questions.wake_all, "budget"))
        device = Device(
            agent=agent,
            config=booted.config,
            secrets=booted.secrets,
            oauth=oauth,
            runner=runner,
            scheduler=scheduler,
            election=election,
            coordinator=coordinator,
            feeds=stack.enter_context(closing(Feeds(settings.paths.data, agent.can))),
            traces=settings.paths.traces,
            timezone=settings.agent.timezone,
        )
        triggers = Triggers(device)
        chats, publisher = Chats(device), Publisher(device)
        mcp = McpEndpoint(runner)
        daily = Daily(device.feeds.of(agent.runs), settings.paths.data / "daily.json")
        await election.start()
        stack.push_async_callback(election.stop)
        await triggers.start()

        services = {
            "election": election.serve,
            "scheduler": scheduler.serve,
            "triggers": triggers.serve,
            "chat": chats.serve,
            "activity": publisher.serve,
            "questions": QuestionMessages(device).serve,
            "channels": Channels(device, settings).serve,
            "mcp": mcp.serve,
            "manifests": booted.follow_manifests,
            "daily": daily.serve,
            "heap": heap.keep_small,
            "retention": lambda: pruner.serve(agent, election, settings, queue),
        }
        space = settings.agent.space, agent.space
        addresses = Addresses(pid=os.getpid(), control=control.url, store=store_url, space=space)
        stack.enter_context(DataFolder(settings.paths.data).announcing(addresses))
        group = await enter(asyncio.TaskGroup())
        for name, serve in services.items():
            stack.callback(group.create_task(_keep(name, serve), name=name).cancel)

        @stack.callback
        def close_ports() -> None:
            for listener in filter(None, (control, *store_ports, hooks)):
                listener.close("shutting down")
            client.end_streams()

        stack.push_async_callback(scheduler.drain, 0)  # if the grace is cut short before it begins

        setup = ModelSetup(settings, device, sandbox, reach)
        receiver = Receiver(device, settings.hooks.per_minute)
        history = History(device, receiver, hooks_url := hooks.url if hooks else None)
        control.app = control_app(
            device,
            sandbox,
            triggers,
            chats,
            daily,
            history,
            mcp,
            (search.bind, setup.bind, partial(connections.bind, device=device, settings=settings)),
        )
        if hooks:
            hooks.app = HooksApp(triggers, receiver)
        for listener in store_ports:
            listener.app = WireApp(KeepingVersions.of(agent), gives_secrets=True)
        log.info("daemon.ready", control=control.url, store=store_url, device=booted.device_id)
        try:
            yield Daemon(
                agent=agent,
                runner=runner,
                scheduler=scheduler,
                control_url=control.url,
                store_url=store_url,
                hooks_url=hooks_url,
            )
        finally:
            log.info("daemon.stopping", runs=len(runner.live))
            runner.draining = True
            await election.resign()
            await scheduler.drain(grace_s)
            await wait_until_idle([*chats.responders.values(), *triggers.dispatchers.values()])


async def _keep(name: str, serve: Callable[[], Awaitable[None]]) -> None:
    """A chore that crashes begins again, with its usual wait. Any other ends the daemon."""
    while True:
        try:
            return await serve()
        except Exception:
            log.exception("service.crashed", service=name)
            if name not in _CHORES:
                raise
