"""The client against the protocol's own servers, which speak the 2025 revision."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.mcp.support import free_port, mcp, toml_of
from tests.support.node import needs_node, npm_command

pytestmark = needs_node

PORT = free_port()
# It has no option for its address, and would listen on all of them.
LOOPBACK = """data:text/javascript,import {Server} from "net";const {listen}=Server.prototype;
Server.prototype.listen=function(port,done){return listen.call(this,port,"127.0.0.1",done)}"""


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    return tmp_path_factory.mktemp("notes")


@pytest.fixture(scope="module")
def daemon_toml(notes):
    node, everything = npm_command("mcp-server-everything")
    files = npm_command("mcp-server-filesystem")[1]
    return toml_of(
        {
            "everything": {"command": node, "args": [everything]},
            "files": {"command": node, "args": [files, str(notes)]},
            "remote": {"url": f"http://127.0.0.1:{PORT}/mcp"},
        }
    )


@contextmanager
def everything_over_http():
    node, script = npm_command("mcp-server-everything")
    command = [node, "--import", LOOPBACK, script, "streamableHttp"]
    with subprocess.Popen(
        command, env={"PORT": str(PORT)}, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        try:
            assert any(b"listening" in line for line in process.stderr)
            yield
        finally:
            process.kill()


def test_text_structure_images_and_resources(daemon):
    source = """
    def main(args):
        mcp = use("agent:mcp@v1")
        call = lambda tool, **arguments: mcp.call("everything", tool, arguments)
        image = call("get-tiny-image")["content"][1]
        uri = mcp.raw("everything", "resources/list")["result"]["resources"][0]["uri"]
        [document] = mcp.raw("everything", "resources/read", {"uri": uri})["result"]["contents"]
        binary = call("get-resource-reference", resourceType="Blob")["content"][1]["resource"]
        weather = call("get-structured-content", location="Chicago")
        return {
            "sum": call("get-sum", a=2, b=40)["text"],
            "weather": sorted(weather["structuredContent"]),
            "image": [sorted(image), image["blob"].mime, image["blob"].read(4)[1:].decode()],
            "document": document["blob"].text() == document["text"] != "",
            "binary": binary["blob"].text()[:10],
            "misuse": call("get-sum", a="two")["ok"],
        }
    """
    assert daemon.value(source) == {
        "sum": "The sum of 2 and 40 is 42.",
        "weather": ["conditions", "humidity", "temperature"],
        "image": [["blob", "mimeType", "type"], "image/png", "PNG"],
        "document": True,
        "binary": "Resource 1",
        "misuse": False,
    }


def test_files_are_written_and_then_read_unasked(daemon, notes):
    path, text = str(notes / "tea.txt"), "grüner Tee\n" * 50_000
    assert mcp(daemon, "call", "files", "write_file", {"path": path, "content": text})["ok"]
    read = mcp(daemon, "call", "files", "read_text_file", {"path": path}, confined=True)
    assert read["text"] == text


def test_a_session_over_http_is_made_again_after_the_server_restarts(daemon):
    with everything_over_http():
        assert mcp(daemon, "call", "remote", "echo", {"message": "a"})["text"] == "Echo: a"
    assert mcp(daemon, "call", "remote", "echo", {"message": "b"})["type"] == "unavailable"
    with everything_over_http():
        assert mcp(daemon, "call", "remote", "echo", {"message": "c"})["text"] == "Echo: c"
