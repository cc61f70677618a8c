"""A bare Starlette app on uvicorn: `/echo` does nothing, and `/run` runs Monty. Prints its port."""

import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from pydantic_monty import AsyncMonty
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

LIMITS = {"max_suspensions": 10**6}  # host calls per run
HOST_FUNCTIONS = {"effect": lambda name, payload: {"epoch": 1.5, "offset_s": 0, "tz": None}}


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[dict[str, object]]:
    async with AsyncMonty() as pool:
        yield {"pool": pool}


async def echo(request: Request) -> JSONResponse:
    return JSONResponse(json.loads(await request.body()))


async def run(request: Request) -> JSONResponse:
    body = json.loads(await request.body())
    async with request.state.pool.checkout(limits=LIMITS) as session:
        code = body["source"] + "\nmain(args)"
        value = await session.feed_run(
            code, inputs={"args": body["args"]}, external_lookup=HOST_FUNCTIONS
        )
    return JSONResponse({"status": "ok", "value": value})


if __name__ == "__main__":
    routes = [Route("/echo", echo, methods=["POST"]), Route("/run", run, methods=["POST"])]
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    config = uvicorn.Config(
        Starlette(routes=routes, lifespan=lifespan), log_level="warning", timeout_keep_alive=600
    )
    uvicorn.Server(config).run([listener])
