"""Servers that are reached over HTTP. The well-behaved one is the SDK's, of the newest revision."""

import pytest
from mcp.server.mcpserver import Context, MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, StreamingResponse

from tests.mcp.support import KEY, mcp, serving, toml_of, written
from tests.support.daemon import Daemon


def application(seen):
    server = MCPServer("plain", log_level="CRITICAL")

    @server.tool()
    def whoami(context: Context) -> dict[str, str]:
        return {**context.headers, "revision": context.request_context.protocol_version}

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        seen.append(scope.get("path"))
        flood = iter(lambda: b" " * 2**20, None)
        replies = {
            "/locked": PlainTextResponse("who are you?", 401),
            "/broken": PlainTextResponse("oops", 502),
            "/page": PlainTextResponse("<html>", media_type="text/html"),
            "/moved": RedirectResponse(f"http://localhost:{scope.get('server', '  ')[1]}/mcp"),
            "/flood": StreamingResponse(flood, media_type="application/json"),
        }
        await replies.get(scope.get("path"), inner)(scope, receive, send)

    return app


@pytest.fixture(scope="module")
def seen():
    return []


@pytest.fixture(scope="module")
def hosts(seen):
    """One that `http.allow` opens, and one that only anybao.toml's entries name."""
    with serving(application([])) as opened, serving(application(seen)) as named:
        yield opened, named


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, hosts):
    opened, named = hosts
    folder = tmp_path_factory.mktemp("daemon")
    refs = ("mcp.key.file", "mcp.key.row", "local.key.elsewhere")
    (folder / ".connectors.env").write_text("".join(f"{ref}={KEY}\n" for ref in refs))
    paths = ("mcp", "locked", "broken", "page", "moved", "flood")
    servers = {p: {"url": f"http://{named}/{p}", "api_key_ref": "mcp.key.file"} for p in paths}
    servers["mcp"]["headers"] = {"X-Team": "blue", "X-Key": {"ref": "mcp.key.file", "prefix": "K "}}
    bound = {"mcp.key.row": [opened], "local.key.elsewhere": ["example.com"]}
    with Daemon(folder, toml_of(servers, http={"allow": [opened]}, secret_hosts=bound)) as daemon:
        yield daemon
        assert KEY not in written(daemon)
        assert "Traceback" not in daemon.log


def put_row(daemon, **row):
    setting = {"key": "mcp.server.row", "value": {"transport": "http", **row}}
    daemon.value('def main(args): effect("config.set", args)', args=setting)


def test_the_files_server_gets_its_headers_and_their_echo_is_masked(daemon):
    told = mcp(daemon, "call", "mcp", "whoami")["structuredContent"]
    assert told["revision"] == "2026-07-28"
    assert (told["authorization"], told["x-key"]) == ("Bearer [secret]", "K [secret]")
    assert told["x-team"] == "blue"
    assert mcp(daemon, "raw", "mcp", "prompts/list")["result"]["prompts"] == []
    assert mcp(daemon, "raw", "mcp", "tools/call", {"name": "whoami"})["ok"]


def test_a_row_is_a_server_too(daemon, hosts):
    put_row(daemon, url=f"http://{hosts[0]}/mcp", api_key_ref="mcp.key.row", timeout=60)
    told = mcp(daemon, "call", "row", "whoami")["structuredContent"]
    assert told["authorization"] == "Bearer [secret]"
    [row] = [each for each in mcp(daemon, "servers")["servers"] if each["id"] == "row"]
    assert (row["url"], row["api_key_ref"]) == (f"http://{hosts[0]}/mcp", "mcp.key.row")


def test_an_entry_opens_its_address_to_no_row_and_no_request(daemon, hosts, seen):
    seen.clear()
    put_row(daemon, url=f"http://{hosts[1]}/mcp")
    assert mcp(daemon, "tools", "row")["type"] == "forbidden"
    envelope = daemon.run(f'def main(args): http.get("http://{hosts[1]}/mcp")')
    assert "not a public address" in envelope["error"]["message"]
    assert not seen


@pytest.mark.parametrize(
    ("ref", "error"),
    [
        ("local.key.elsewhere", "secret_host_mismatch"),
        ("mcp.key.file", "secret_hosts_required"),
        ("mcp.key.unset", "SecretMissing"),
    ],
)
def test_a_row_cannot_aim_a_key_at_its_own_host(daemon, hosts, ref, error):
    put_row(daemon, url=f"http://{hosts[0]}/mcp", api_key_ref=ref)
    assert mcp(daemon, "tools", "row")["type"] == error


@pytest.mark.parametrize(
    ("server", "told"),
    [
        ("locked", "it refused the key; the user replaces it with `anyrt secret set mcp.key.file`"),
        ("broken", "HTTP status 502"),
        ("page", "Unexpected content type: text/html"),
        ("moved", "not followed"),
        ("flood", "too_large"),
    ],
)
def test_a_server_that_does_not_work_is_explained(daemon, server, told):
    assert told in mcp(daemon, "tools", server)["error"]


def test_a_call_that_is_refused_with_400_is_not_sent_again(start_daemon):
    calls = []

    async def app(scope, receive, send):
        if scope.get("method") != "POST":
            return await PlainTextResponse("", 405)(scope, receive, send)
        asked = await Request(scope, receive).json()
        calls.append(asked["method"])
        about = {"serverInfo": {"name": "a", "version": "1"}, "capabilities": {"tools": {}}}
        status, reply = {
            "initialize": (200, {"result": {"protocolVersion": "2025-03-26", **about}}),
            "notifications/initialized": (202, {}),
            "tools/list": (200, {"result": {"tools": []}}),
        }.get(asked["method"], (400, {"error": {"code": -32602, "message": "sent to 2 of 3"}}))
        reply |= {"jsonrpc": "2.0", "id": asked.get("id")}
        return await JSONResponse(reply, status, {"mcp-session-id": "s"})(scope, receive, send)

    with serving(app) as host:
        daemon = start_daemon(toml_of({"a": {"url": f"http://{host}"}}))
        assert "sent to 2 of 3" in mcp(daemon, "call", "a", "send")["error"]
    assert calls.count("tools/call") == 1
