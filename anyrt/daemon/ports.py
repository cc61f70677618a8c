"""The listeners of one process, and the store served alone."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from anyrt.agent_space.secrets import Secrets
from anyrt.api.callers import Rules
from anyrt.api.embedder import searching
from anyrt.api.listener import Listener, bind
from anyrt.api.wire import WireApp
from anyrt.daemon.wiring import file_secrets
from anyrt.protocol.errors import AnyrtError
from anyrt.settings import Settings
from anyrt.settings.data_folder import Addresses, DataFolder
from anyrt.wire.connect import open_embedded


@asynccontextmanager
async def listening(settings: Settings, ports: dict[str, int]) -> AsyncIterator[list[Listener]]:
    """Take `paths.data`, then serve each port, keyed by the setting that chose it."""
    folder = DataFolder(settings.paths.data)
    async with AsyncExitStack() as stack:
        stack.enter_context(folder.held())
        listeners = [Listener(stack.enter_context(bind(port, key))) for key, port in ports.items()]
        rules = Rules(
            ports=[listener.port for listener in listeners],
            origins=settings.api.origins,
            token=folder.token(),
        )
        for listener in listeners:
            await stack.enter_async_context(listener.serving(rules))
        yield listeners


@asynccontextmanager
async def listening_for_hooks(host: str, port: int) -> AsyncIterator[Listener]:
    with bind(port, "hooks.listen", host) as bound:
        listener = Listener(bound, host)
        async with listener.serving(None):
            yield listener


@asynccontextmanager
async def open_store_server(settings: Settings) -> AsyncIterator[str]:
    """Serve the embedded store with no agent; gives its URL."""
    if settings.addr is not None:
        raise AnyrtError("`anyrt store` serves the embedded store; remove `addr`")
    secrets = Secrets(None, settings.secret_hosts)
    if settings.search.api_key_ref:
        await secrets.seed(file_secrets(settings, None))
    async with (
        listening(settings, {"store.port": settings.store.port}) as (listener,),
        open_embedded(settings, create=True) as client,
        searching(settings, client, secrets),
    ):
        listener.app = WireApp(client.transport, gives_secrets=True)
        try:
            addresses = Addresses(pid=os.getpid(), store=listener.url)
            with DataFolder(settings.paths.data).announcing(addresses):
                yield listener.url
        finally:
            listener.close("shutting down")
            client.end_streams()
