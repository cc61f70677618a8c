"""anyrt as an MCP server. A program says what the tools are, and runs them. Slow to import."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp

from anyrt import __version__
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object

PROGRAM = "agent:mcpServer@v1"

Run = Callable[[Object], Awaitable[Object]]  # from the program's arguments to the run's envelope


def _server(run: Run) -> Server[Any]:
    async def value_of(args: Object) -> Object:
        envelope = await run(args)
        if error := envelope["error"]:
            raise AnyrtError(f"{error['type']}: {error['message']}")
        return dict(envelope["value"])

    async def list_tools(*_: object) -> types.ListToolsResult:
        try:
            return types.ListToolsResult.model_validate(await value_of({}))
        except AnyrtError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            result = await value_of({"name": asked.name, "arguments": asked.arguments or {}})
        except AnyrtError as error:
            result = {"content": [{"type": "text", "text": str(error)}], "isError": True}
        if "unknown" in result:
            raise MCPError(types.INVALID_PARAMS, f"there is no tool {asked.name[:128]!r}")
        return types.CallToolResult.model_validate(result)

    return Server(
        "anyrt",
        version=__version__,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=lambda name: None,  # or each call would list the tools first
    )


@asynccontextmanager
async def serving_http(run: Run) -> AsyncIterator[ASGIApp]:
    """With no sessions, so a client goes on after a restart. The port's rules guard it."""
    manager = StreamableHTTPSessionManager(
        _server(run), json_response=True, stateless=True, json_cancel_on_disconnect=True
    )
    async with manager.run():
        yield manager.handle_request


async def serve_stdio(run: Run) -> None:
    server = _server(run)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
