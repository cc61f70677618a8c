"""The SDK's own server with two small tools: on stdio, or with `http` on a port that it prints."""

import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("baseline", log_level="WARNING")


@server.tool()
async def empty() -> str:
    return ""


@server.tool()
async def echo(text: str) -> str:
    return text


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        app = server.streamable_http_app(json_response=True, stateless_http=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
    else:
        server.run()
