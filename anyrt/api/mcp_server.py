"""anyrt as an MCP server. A program says what the tools are, and runs them. Slow to import."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

from mcp import Client, MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import ASGIApp

from anyrt import __version__
from anyrt.effects.mcp.failures import causes, explain
from anyrt.protocol.errors import AnyrtError
from anyrt.protocol.values import Object

T = TypeVar("T")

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

    return _serving(on_list_tools=list_tools, on_call_tool=call_tool)


def _serving(**handlers: Any) -> Server[Any]:
    # With no `get_tool_input_schema`, each call would list the tools first.
    return Server("anyrt", version=__version__, get_tool_input_schema=lambda _: None, **handlers)


@asynccontextmanager
async def serving_http(run: Run) -> AsyncIterator[ASGIApp]:
    """With no sessions, so a client goes on after a restart. The port's rules guard it."""
    manager = StreamableHTTPSessionManager(
        _server(run), json_response=True, stateless=True, json_cancel_on_disconnect=True
    )
    async with manager.run():
        yield manager.handle_request


async def serve_stdio(connect: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
    """Each request is passed on in a connection of its own, whose end stops its run."""

    async def passed(request: Callable[[Client], Awaitable[T]]) -> T:
        try:
            async with connect() as client:
                return await request(client)
        except Exception as error:
            if refusal := next(
                (each for each in causes(error) if isinstance(each, MCPError)), None
            ):
                raise refusal from None
            text = str(error) if isinstance(error, AnyrtError) else explain(error).message
            raise MCPError(types.INTERNAL_ERROR, f"the daemon did not answer: {text}") from None

    async def list_tools(*_: object) -> types.ListToolsResult:
        return await passed(lambda client: client.list_tools())

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        request = types.CallToolRequest(
            params=types.CallToolRequestParams(name=asked.name, arguments=asked.arguments)
        )
        return await passed(
            lambda client: client.session.send_request(request, types.CallToolResult)
        )

    server = _serving(on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
