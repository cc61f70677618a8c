"""MCP servers to call, and a program that calls them."""

import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import tomlkit
import uvicorn

from tests.support.daemon import ok
from tests.support.wait import until

UNRULY = {"command": sys.executable, "args": ["-SE", str(Path(__file__).with_name("unruly.py"))]}
KEY = "k3y-9f8e7d6c5b4a-Zz0192837465"
CALLER = """
def main(args):
    if args["confined"]:
        subcell("", "nothing")
    return getattr(use("agent:mcp@v1"), args["function"])(*args["given"])
"""


def toml_of(servers, **tables):
    return tomlkit.dumps({"mcp": {"servers": servers}, **tables})


def mcp(daemon, function, *given, confined=False):
    return daemon.value(CALLER, args={"function": function, "given": given, "confined": confined})


def questions(daemon):
    return ok(daemon.control.get("/questions"))


def answer(daemon, choice):
    """Answer the one open question, and return it."""
    [question] = until(lambda: questions(daemon))
    ok(daemon.control.post(f"/questions/{question['id']}", json={"answer": choice}))
    return question


def written(daemon):
    """All of its log and its traces."""
    files = [
        path for path in daemon.traces.rglob("*") if path.is_file() and "live" not in path.parts
    ]
    return daemon.log + "".join(path.read_text(errors="replace") for path in files)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@contextmanager
def serving(app, port=0):
    """Serve an ASGI application on loopback, and give its address."""
    listening = socket.create_server(("127.0.0.1", port))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listening],))
    thread.start()
    try:
        until(lambda: server.started)
        yield f"127.0.0.1:{listening.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join()
