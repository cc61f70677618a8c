"""`/mcp` on the control port. The SDK is imported at the first request."""

import asyncio
import importlib

from starlette.types import ASGIApp, Receive, Scope, Send

from anyrt.protocol.values import Object
from anyrt.runs import Runner, RunRequest
from anyrt.runs.request import interruption
from anyrt.traces.records import CONFINED


class McpEndpoint:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._wanted = asyncio.Event()
        self._app: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._wanted.set()
        app = self._app.result() if self._app.done() else await asyncio.shield(self._app)
        await app(scope, receive, send)

    async def serve(self) -> None:
        await self._wanted.wait()
        await asyncio.to_thread(importlib.import_module, "anyrt.api.mcp_server")
        from anyrt.api.mcp_server import PROGRAM, serving_http

        async def run(args: Object) -> Object:
            title, confined = (
                f"MCP: {args.get('name', 'tools')}",
                {CONFINED: {"kind": "confined", "why": "mcp"}},
            )
            request = RunRequest(
                program=PROGRAM, origin="api", args=args, title=title, context=confined
            )
            live = self._runner.start(request)
            try:
                return (await live.result()).envelope()
            except asyncio.CancelledError:
                live.stop(interruption("its MCP client left"))
                raise

        async with serving_http(run) as app:
            self._app.set_result(app)
            await asyncio.Event().wait()
